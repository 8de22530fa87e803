"""Elementwise ops that combine the two halves of the last axis: SwiGLU and rotary embedding."""

from farm.base.errors import InputError
from farm.ops.case import Case, Operand, Shape
from farm.ops.params import COMMON_GIVENS, by_name
from farm.ops.vector.vector_op import Elementwise


class _OnHalves(Elementwise):
    problem_params = by_name(*COMMON_GIVENS)
    halved = "last axis"  # as messages name it

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.shape[-1] % 2:
            raise InputError(
                f"{self.name} splits the {self.halved} into two halves, so it must be even, "
                f"but in {list(case.shape)} it is {case.shape[-1]}"
            )


def halved(shape: Shape) -> Shape:
    return (*shape[:-1], shape[-1] // 2)


class SwiGlu(_OnHalves):
    subfamily = "swiglu"
    check_name = "farm.ops.checks.elementwise:SwiGluCheck"
    profiler_reader = "rows"

    def __init__(self) -> None:
        summary = "out = silu(first half of x's last axis) * second half; shape is x's"
        super().__init__("swiglu", summary, ("gate", "up"), ("SwiGlu",), steps=5)
        self.scratch_copies = 0

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", halved(case.shape), case.dtype)]


class Rope(_OnHalves):
    subfamily = "rope"
    ranks = range(3, 4)
    halved = "head size"
    check_name = "farm.ops.checks.elementwise:RopeCheck"
    profiler_reader = "rope"

    def __init__(self) -> None:
        summary = "out = x * cos + (-second half, first half of x) * sin; heads share cos and sin"
        types = ("RotaryPositionEmbedding", "RotaryMul", "ApplyRotaryPosEmb", "InterleaveRope")
        super().__init__("rope", summary, ("x", "cos", "sin"), types, steps=3)

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("tokens", "heads", "head_size")

    def inputs(self, case: Case) -> list[Operand]:
        tokens, _, head_size = case.shape
        tables = (Operand(name, (tokens, 1, head_size), case.dtype) for name in ("cos", "sin"))
        return [self.operand(case, "x"), *tables]


SWIGLU, ROPE = SwiGlu(), Rope()
OPS = (SWIGLU, ROPE)
