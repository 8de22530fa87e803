"""What the ops on one tensor of any rank have in common."""

from farm.base.errors import InputError
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.tile_forms import VECTOR_AXES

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
