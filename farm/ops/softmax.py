"""Softmax along any axis."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand
from farm.ops.params import AXIS, COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class Softmax(VectorOp):
    name = "softmax"
    summary = "out = exp(x - max) / sum(exp(x - max)) along `axis`"
    problem_params = by_name(*COMMON_GIVENS, LAYOUT, AXIS)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return 5 * prod(case.shape)  # max, subtract, exp, sum, divide

    def check_class(self) -> type[Check]:
        from farm.ops.checks.softmax import SoftmaxCheck

        return SoftmaxCheck


SOFTMAX = Softmax()
OPS = (SOFTMAX,)
