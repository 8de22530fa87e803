"""Swapping the last two axes."""

from __future__ import annotations

from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import FLOATS, VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class Transpose(VectorOp):
    name = "transpose"
    summary = "out = x with its last two axes swapped; shape and tile are the input's"
    dtypes = (*FLOATS, "int32", "int64")
    ranks = range(2, 5)
    problem_params = by_name(*COMMON_GIVENS, LAYOUT)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        *leading, height, width = case.shape
        return [
            Operand("out", (*leading, width, height), case.dtype, case.params["layout"] == "ji")
        ]

    def flops(self, case: Case) -> int:
        return 0

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import TransposeCheck

        return TransposeCheck


TRANSPOSE = Transpose()
OPS = (TRANSPOSE,)
