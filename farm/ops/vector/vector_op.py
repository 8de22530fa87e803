"""What the ops on one tensor of any rank have in common."""

from collections.abc import Sequence
from math import prod

from farm.base.errors import InputError
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.tile_forms import VECTOR_AXES

FLOATS = ("float32", "float16", "bfloat16")


class VectorOp(Op):
    """Unless it says otherwise, it has an input `x` and an output `out` of the case's shape."""

    dtypes: tuple[str, ...] = FLOATS
    ranks = range(1, 5)

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return tuple(VECTOR_AXES[:rank])

    def validate(self, case: Case) -> None:
        super().validate(case)
        rank = len(case.shape)
        if case.params.get("layout") == "ji" and rank != 2:
            raise InputError(f"layout ji needs a 2-D shape, not {list(case.shape)}")
        if not -rank <= case.params.get("axis", -1) < rank:
            raise InputError(f"shape {list(case.shape)} has no axis {case.params['axis']}")

    def canonical_params(self, case: Case) -> dict[str, object]:
        params, rank = dict(case.params), len(case.shape)
        if "axis" in params:
            axis = params["axis"] % rank
            params["axis"] = -1 if axis == rank - 1 else axis
        return params

    def operand(self, case: Case, name: str) -> Operand:
        return Operand(name, case.shape, case.dtype, case.params.get("layout") == "ji")

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]


class Elementwise(VectorOp):
    """Each element comes from the inputs at the same place, in so many `steps` of arithmetic."""

    problem_params = by_name(*COMMON_GIVENS, LAYOUT)
    check_name = "farm.ops.checks.elementwise:ElementwiseCheck"
    family = "elementwise"
    profiler_reader: str | None = "flat"

    def __init__(
        self,
        name: str,
        summary: str,
        input_names: Sequence[str],
        vendor_types: tuple[str, ...],
        steps: int = 1,
        dtypes: tuple[str, ...] = FLOATS,
    ) -> None:
        self.name, self.summary, self.dtypes = name, summary, dtypes
        self.input_names, self.vendor_types, self.steps = input_names, vendor_types, steps
        self.scratch_copies = int(steps > 1)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, name) for name in self.input_names]

    def flops(self, case: Case) -> int:
        return self.steps * prod(self.outputs(case)[0].shape)
