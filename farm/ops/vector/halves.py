"""Elementwise ops that combine the two halves of the last axis: SwiGLU and GeGLU."""

from farm.base.errors import InputError
from farm.ops.case import Case, Operand, Shape
from farm.ops.params import COMMON_GIVENS, by_name
from farm.ops.vector.vector_op import Elementwise


def check_even(splitter: str, what: str, size: int, shape: Shape) -> None:
    if size % 2:
        raise InputError(
            f"{splitter} splits {what} into two halves, so it must be even, "
            f"but in {list(shape)} it is {size}"
        )


def halved(shape: Shape) -> Shape:
    return (*shape[:-1], shape[-1] // 2)


class Gated(Elementwise):
    problem_params = by_name(*COMMON_GIVENS)
    check_name = "farm.ops.checks.elementwise:GatedCheck"
    profiler_reader = "rows"

    def __init__(self, name: str, activation: str, vendor_type: str, steps: int) -> None:
        summary = f"out = {activation}(first half of x's last axis) * second half; shape is x's"
        super().__init__(name, summary, ("gate", "up"), (vendor_type,), steps)
        self.subfamily, self.scratch_copies = name, 0

    def validate(self, case: Case) -> None:
        super().validate(case)
        check_even(self.name, "the last axis", case.shape[-1], case.shape)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", halved(case.shape), case.dtype)]


SWIGLU = Gated("swiglu", "silu", "SwiGlu", steps=5)
GEGLU = Gated("geglu", "gelu_tanh", "GeGlu", steps=8)
OPS = (SWIGLU, GEGLU)
