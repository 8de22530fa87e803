"""Swapping the last two axes."""

from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector.vector_op import FLOATS, VectorOp


class Transpose(VectorOp):
    name = "transpose"
    summary = "out = x with its last two axes swapped; shape and tile are the input's"
    dtypes = (*FLOATS, "int32", "int64")
    ranks = range(2, 5)
    problem_params = by_name(*COMMON_GIVENS, LAYOUT)
    check_name = "farm.ops.checks.elementwise:TransposeCheck"
    family = subfamily = "transpose"
    vendor_types = ("Transpose", "TransposeD")
    profiler_reader = "transpose"

    def outputs(self, case: Case) -> list[Operand]:
        *leading, height, width = case.shape
        return [
            Operand("out", (*leading, width, height), case.dtype, case.params["layout"] == "ji")
        ]

    def flops(self, case: Case) -> int:
        return 0


TRANSPOSE = Transpose()
OPS = (TRANSPOSE,)
