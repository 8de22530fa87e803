"""The gated delta rule, a linear attention that keeps a state in place of a cache of keys."""

from math import prod
from typing import Any

from farm.base.errors import InputError
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, by_name, whole_number
from farm.ops.vector.vector_op import FLOATS


class GatedDeltaRule(Op):
    """The tensors lie as servers hold them, with the tokens outside the heads."""

    name = "gated_delta_rule"
    summary = (
        "linear attention. q and k are L2-normalised, and then for each token: state *= exp(g); "
        "state += outer(k, beta * (v - k @ state)); out = q @ state / sqrt(key_size). "
        "q, k, v and out are [batch, tokens, heads, size], g (float32) and beta are "
        "[batch, tokens, value_heads], and state and new_state (float32) are "
        "[batch, value_heads, key_size, value_size]"
    )
    dtypes = FLOATS
    ranks = range(5, 6)
    scratch_copies = 3
    family = "recurrent"
    epsilon = 1e-6  # added to the sum of squares of each query and key
    problem_params = by_name(
        *COMMON_GIVENS,
        Param(
            "key_heads",
            0,
            whole_number(0, 1 << 20),
            "heads of q and k, each shared by a group of value heads; 0: as many as value heads",
            of_problem=True,
            shape_axis="value_heads",
        ),
    )
    check_name = "farm.ops.checks.delta_rule:DeltaRuleCheck"

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("batch", "value_heads", "tokens", "key_size", "value_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.shape[1] % (key_heads := _key_heads(case)):
            raise InputError(
                f"key_heads {key_heads} does not divide the {case.shape[1]} value heads of "
                f"{list(case.shape)}: each head of q and k serves the same number of them"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        is_default = case.shape[1:2] == (case.params["key_heads"],)
        return super().canonical_params(case) | ({"key_heads": 0} if is_default else {})

    def inputs(self, case: Case) -> list[Operand]:
        batches, heads, tokens, key_size, value_size = case.shape
        of_keys = (batches, tokens, _key_heads(case), key_size)
        return [
            Operand("q", of_keys, case.dtype),
            Operand("k", of_keys, case.dtype),
            Operand("v", (batches, tokens, heads, value_size), case.dtype),
            Operand("g", (batches, tokens, heads), "float32"),
            Operand("beta", (batches, tokens, heads), case.dtype),
            Operand("state", (batches, heads, key_size, value_size), "float32"),
        ]

    def outputs(self, case: Case) -> list[Operand]:
        _, _, v, _, _, state = self.inputs(case)
        return [Operand("out", v.shape, v.dtype), Operand("new_state", state.shape, state.dtype)]

    def flops(self, case: Case) -> int:
        """Only a token's three products with the state count, not the further ones of chunks."""
        return 6 * prod(case.shape)


def _key_heads(case: Case) -> int:
    return int(case.params["key_heads"] or case.shape[1])


GATED_DELTA_RULE = GatedDeltaRule()
OPS = (GATED_DELTA_RULE,)
