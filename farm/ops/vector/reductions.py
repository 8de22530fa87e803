"""Sums and maxima along any axis."""

from math import prod

from farm.ops.case import Case, Operand
from farm.ops.params import AXIS, COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector.vector_op import VectorOp


class Reduction(VectorOp):
    """The output lacks the reduced axis; that of a 1-D input has one element."""

    function: str  # sum or max
    problem_params = by_name(*COMMON_GIVENS, LAYOUT, AXIS)
    family, subfamily = "reducing", "reduction"
    profiler_reader = "reduction"

    def outputs(self, case: Case) -> list[Operand]:
        shape = list(case.shape)
        del shape[case.params["axis"]]
        return [Operand("out", tuple(shape) or (1,), case.dtype)]

    def flops(self, case: Case) -> int:
        return prod(case.shape)


class ReduceSum(Reduction):
    name = "reduce_sum"
    summary = "out = sum(x) along `axis`"
    function = "sum"
    check_name = "farm.ops.checks.reductions:SumCheck"
    scratch_copies = 1
    vendor_types = ("ReduceSum", "ReduceSumD", "ReduceMean", "ReduceMeanD")


class ReduceMax(Reduction):
    name = "reduce_max"
    summary = "out = max(x) along `axis`"
    function = "max"
    check_name = "farm.ops.checks.reductions:MaxCheck"
    vendor_types = ("ReduceMax", "ReduceMaxD")


OPS = (ReduceSum(), ReduceMax())
