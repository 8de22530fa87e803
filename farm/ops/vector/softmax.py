"""Softmax along any axis."""

from math import prod

from farm.ops.case import Case
from farm.ops.params import AXIS, COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector.vector_op import VectorOp


class Softmax(VectorOp):
    name = "softmax"
    summary = "out = exp(x - max) / sum(exp(x - max)) along `axis`"
    problem_params = by_name(*COMMON_GIVENS, LAYOUT, AXIS)
    check_name = "farm.ops.checks.softmax:SoftmaxCheck"
    family, subfamily = "reducing", "softmax"
    vendor_types = ("Softmax",)
    profiler_reader = "rows"

    def flops(self, case: Case) -> int:
        return 5 * prod(case.shape)  # max, subtract, exp, sum, divide


SOFTMAX = Softmax()
OPS = (SOFTMAX,)
