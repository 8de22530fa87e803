"""Rotary embedding, alone or after an RMS norm of each head of Q and K."""

from math import prod

from farm.base.errors import InputError
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, by_name, whole_number
from farm.ops.vector.halves import check_even
from farm.ops.vector.norms import RMS_NORM
from farm.ops.vector.vector_op import Elementwise

_ROTARY_SIZE = Param(
    "rotary_size",
    0,
    whole_number(0, 1 << 30),
    "only so many of a head's first elements are turned, and cos and sin are that wide; 0: all",
    of_problem=True,
    shape_axis="head_size",
)
_KV_HEADS = Param(
    "kv_heads",
    0,
    whole_number(0, 1 << 30),
    "the last so many heads are K's, which take k_gamma; the others take q_gamma",
    of_problem=True,
    shape_axis="heads",
)


def rotary_size(case: Case) -> int:
    return case.params.get("rotary_size") or case.shape[-1]


class Rope(Elementwise):
    subfamily = "rope"
    ranks = range(3, 4)
    problem_params = by_name(*COMMON_GIVENS, _ROTARY_SIZE)
    check_name = "farm.ops.checks.rope:RopeCheck"
    profiler_reader: str | None = "rope"

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("tokens", "heads", "head_size")

    def validate(self, case: Case) -> None:
        super().validate(case)
        turned, shape = rotary_size(case), list(case.shape)
        if turned > shape[-1]:
            raise InputError(f"rotary_size {turned} is more than the head size in {shape}")
        what = "rotary_size" if turned < shape[-1] else "the head size"
        check_even(self.name, what, turned, case.shape)

    def canonical_params(self, case: Case) -> dict[str, object]:
        is_whole = rotary_size(case) == case.shape[-1]
        return super().canonical_params(case) | ({"rotary_size": 0} if is_whole else {})

    def inputs(self, case: Case) -> list[Operand]:
        shape = (case.shape[0], 1, rotary_size(case))
        tables = (Operand(name, shape, case.dtype) for name in ("cos", "sin"))
        return [self.operand(case, "x"), *tables]

    def flops(self, case: Case) -> int:
        return self.steps * prod(case.shape[:2]) * rotary_size(case)


class QkNormRope(Rope):
    family, subfamily = "reducing", "qk_norm_rope"
    epsilon = RMS_NORM.epsilon
    problem_params = by_name(*COMMON_GIVENS, _KV_HEADS, _ROTARY_SIZE)
    check_name = "farm.ops.checks.rope:QkNormRopeCheck"
    profiler_reader = None

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.params["kv_heads"] > case.shape[1]:
            raise InputError(
                f"kv_heads {case.params['kv_heads']} is more than the heads in {list(case.shape)}, "
                f"which count Q's and K's together"
            )

    def inputs(self, case: Case) -> list[Operand]:
        x, *tables = super().inputs(case)
        gammas = (Operand(name, case.shape[-1:], case.dtype) for name in ("q_gamma", "k_gamma"))
        return [x, *gammas, *tables]

    def flops(self, case: Case) -> int:
        return RMS_NORM.flops(case) + super().flops(case)

    def verification_bytes(self, case: Case) -> int:
        return super().verification_bytes(case) + 2 * self.outputs(case)[0].float64_bytes


ROPE = Rope(
    "rope",
    "out = x * cos + (-second half, first half of x) * sin; heads share cos and sin",
    ("x", "cos", "sin"),
    ("RotaryPositionEmbedding", "RotaryMul", "ApplyRotaryPosEmb", "InterleaveRope"),
    steps=3,
)
QK_NORM_ROPE = QkNormRope(
    "qk_norm_rope",
    "rope of the rms_norm of each head, in one kernel; heads counts Q's and K's together",
    ("x", "q_gamma", "k_gamma", "cos", "sin"),
    vendor_types=(),
    steps=3,
)
OPS = (ROPE, QK_NORM_ROPE)
