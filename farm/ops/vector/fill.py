"""`a[i, j] = i + j`: nothing but stores, so its time shows what loop order and layout cost."""

from math import prod

from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector.vector_op import VectorOp


class Fill(VectorOp):
    name = "fill"
    summary = "out[i, j] = i + j; untiled unless tiles are listed"
    dtypes = ("int32",)
    default_dtype = "int32"
    ranks = range(2, 3)
    has_inputs = False
    problem_params = by_name(*COMMON_GIVENS, LAYOUT)
    check_name = "farm.ops.checks.elementwise:FillCheck"

    def inputs(self, case: Case) -> list[Operand]:
        return []

    def flops(self, case: Case) -> int:
        return prod(case.shape)


FILL = Fill()
OPS = (FILL,)
