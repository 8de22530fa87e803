"""`a[i, j] = i + j`: nothing but stores, so its time shows what loop order and layout cost."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class Fill(VectorOp):
    name = "fill"
    summary = "out[i, j] = i + j; untiled unless tiles are listed"
    dtypes = ("int32",)
    default_dtype = "int32"
    ranks = range(2, 3)
    problem_params = by_name(*COMMON_GIVENS, LAYOUT)

    def inputs(self, case: Case) -> list[Operand]:
        return []

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import FillCheck

        return FillCheck


FILL = Fill()
OPS = (FILL,)
