"""What the ops on one tensor of any rank have in common."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

from farm.base.errors import InputError
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.tile_forms import VECTOR_AXES

if TYPE_CHECKING:
    from farm.ops.checks.base import Check

FLOATS = ("float32", "float16", "bfloat16")


class VectorOp(Op):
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


class Elementwise(VectorOp):
    """Each element comes from the inputs at the same place, in so many `steps` of arithmetic."""

    problem_params = by_name(*COMMON_GIVENS, LAYOUT)

    def __init__(
        self,
        name: str,
        summary: str,
        input_names: Sequence[str],
        steps: int = 1,
        dtypes: tuple[str, ...] = FLOATS,
    ) -> None:
        self.name, self.summary, self.dtypes = name, summary, dtypes
        self.input_names, self.steps = input_names, steps
        self.scratch_copies = int(steps > 1)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, name) for name in self.input_names]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return self.steps * prod(self.outputs(case)[0].shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import ElementwiseCheck

        return ElementwiseCheck
