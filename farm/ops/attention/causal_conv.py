"""The short convolution over the tokens that comes before a linear attention."""

from collections.abc import Mapping
from math import prod
from typing import Any

from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, by_name, whole_number
from farm.ops.vector.vector_op import FLOATS


class CausalConv(Op):
    name = "causal_conv"
    summary = (
        "out = silu(each channel's last `width` tokens of x, summed by weight[width, channels]); "
        "state and new_state hold the width - 1 tokens before x and at its end"
    )
    dtypes = FLOATS
    ranks = range(3, 4)
    scratch_copies = 4
    family = "recurrent"
    problem_params = by_name(
        *COMMON_GIVENS,
        Param("width", 4, whole_number(2, 16), "the tokens that a result sums", of_problem=True),
    )

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "tokens", "channels")

    def inputs(self, case: Case) -> list[Operand]:
        (batches, _, channels), width = case.shape, case.params["width"]
        return [
            Operand("x", case.shape, case.dtype),
            Operand("weight", (width, channels), case.dtype),
            Operand("state", (batches, width - 1, channels), case.dtype),
        ]

    def outputs(self, case: Case) -> list[Operand]:
        x, _, state = self.inputs(case)
        return [Operand("out", x.shape, x.dtype), Operand("new_state", state.shape, state.dtype)]

    def flops(self, case: Case) -> int:
        return int((2 * case.params["width"] + 3) * prod(case.shape))

    @staticmethod
    def reference(params: Mapping[str, Any], x: Any, weight: Any, state: Any) -> list[Any]:
        import torch

        history, tokens = torch.cat([state, x], 1), x.shape[1]
        sums: Any = sum(history[:, tap : tap + tokens] * row for tap, row in enumerate(weight))
        return [sums * sums.sigmoid(), history[:, tokens:].contiguous()]


CAUSAL_CONV = CausalConv()
OPS = (CAUSAL_CONV,)
