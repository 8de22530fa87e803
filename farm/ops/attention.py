"""Scaled dot-product attention: its operands and reference."""

from __future__ import annotations

from itertools import product
from math import sqrt
from typing import TYPE_CHECKING

from farm.base.errors import InputError
from farm.device_sim.dtypes import DTYPES
from farm.ops.attention_kernel import fused_attention
from farm.ops.attention_tiles import AttentionKernel
from farm.ops.base import Op
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name
from farm.ops.vector_op import FLOATS

if TYPE_CHECKING:
    import torch

_REFERENCE_SCORES = 1 << 22  # held at a time, so that long sequences need little host memory


class Attention(Op):
    name = "attention"
    summary = (
        "out = softmax(q @ k.T / sqrt(d)) @ v; a shape is batch, heads, query length, key length, d"
    )
    dtypes = FLOATS
    ranks = range(5, 6)
    scratch_copies = 1
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "causal",
            False,
            boolean,
            "a query sees no later key; the last query is aligned with the last key",
            of_problem=True,
        ),
    )

    def __init__(self) -> None:
        self.kernels = {"fused": AttentionKernel(self, "fused", fused_attention)}

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "heads", "queries", "keys", "head_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.params["causal"] and case.shape[2] > case.shape[3]:
            raise InputError(
                f"causal attention needs at least as many keys as queries, not {list(case.shape)}"
            )

    def inputs(self, case: Case) -> list[Operand]:
        batches, heads, queries, keys, head_size = case.shape
        lengths = {"q": queries, "k": keys, "v": keys}
        return [
            Operand(n, (batches, heads, size, head_size), case.dtype) for n, size in lengths.items()
        ]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", self.inputs(case)[0].shape, case.dtype)]

    def flops(self, case: Case) -> int:
        """Those of the two products, over the scores that are not masked."""
        batches, heads, queries, keys, head_size = case.shape
        masked = queries * (queries - 1) // 2 if case.params["causal"] else 0
        return 4 * batches * heads * (queries * keys - masked) * head_size

    def verification_bytes(self, case: Case) -> int:
        queries, keys = case.shape[2:4]
        scores = min(queries * keys, max(_REFERENCE_SCORES, keys))
        return super().verification_bytes(case) + 3 * 8 * scores  # last, raw and scaled

    def special_values(self) -> tuple[float, ...]:
        return (0.0, -0.0)

    def large_scale(self, case: Case) -> float:
        return 10.0  # scores near 100 overflow a naive softmax

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        import torch

        q, k, v = (tensor.flatten(0, 1) for tensor in inputs)
        _, _, queries, keys, head_size = case.shape
        out, step = torch.empty_like(q), max(1, _REFERENCE_SCORES // keys)
        for head, first in product(range(len(q)), range(0, queries, step)):
            scores = q[head, first : first + step] @ k[head].T / sqrt(head_size)
            if case.params["causal"]:
                later = torch.ones_like(scores, dtype=torch.bool).triu(first + keys - queries + 1)
                scores.masked_fill_(later, float("-inf"))
            out[head, first : first + step] = scores.softmax(-1) @ v[head]
        return [out.reshape(inputs[0].shape)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        """Weights are rounded to the dtype, and those errors average out over the keys."""
        dtype, (_, _, queries, keys, head_size) = DTYPES[case.dtype], case.shape
        q, k, v = (float(tensor.square().mean().sqrt()) for tensor in inputs)
        fewest_keys = keys - queries + 1 if case.params["causal"] else keys
        averaging = min(1.0, 8 * max(1.0, q * k) ** 2 / sqrt(fewest_keys))
        scores = 8 * DTYPES["float32"].epsilon * (1 + q * k * sqrt(head_size))
        return Tolerance(rtol=dtype.epsilon, atol=v * (2 * dtype.epsilon * averaging + scores))


OPS = (Attention(),)
