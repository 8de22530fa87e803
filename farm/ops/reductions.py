"""Sums and maxima along any axis."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand
from farm.ops.params import AXIS, COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class Reduction(VectorOp):
    """The output lacks the reduced axis; that of a 1-D input has one element."""

    problem_params = by_name(*COMMON_GIVENS, LAYOUT, AXIS)

    def __init__(self, function: str) -> None:
        self.name, self.summary = f"reduce_{function}", f"out = {function}(x) along `axis`"
        self.function = function
        self.scratch_copies = int(function == "sum")

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        shape = list(case.shape)
        del shape[case.params["axis"]]
        return [Operand("out", tuple(shape) or (1,), case.dtype)]

    def flops(self, case: Case) -> int:
        return prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.reductions import MaxCheck, SumCheck

        return SumCheck if self.function == "sum" else MaxCheck


OPS = (Reduction("sum"), Reduction("max"))
