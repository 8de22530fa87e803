"""Applies a formula to the user's tensors and numbers, on the vector tile that is in force."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.primitives import (
    Operand,
    Steps,
    broadcast,
    is_float,
)
from farm.frontends.pypto.refusals.operands import check_broadcasts, check_rank
from farm.frontends.pypto.refusals.tiles import check_elementwise, tile_in_force
from farm.frontends.pypto.tensors import Tensor, number_for, value_of
from farm.frontends.tracing.faults import fault, unsupported
from farm.kernels.targets.pypto import spelled

Formula = Callable[..., Value]  # called with a Steps, then the operands

_GIVING_BOOL = (
    *("eq", "ne", "lt", "le", "gt", "ge"),
    *("logical_not", "signbit", "isfinite", "isnan"),
)


def operands_of(name: str, given: tuple[Any, ...], dtype: str | None = None) -> list[Operand]:
    values = [value_of(operand) for operand in given if isinstance(operand, Tensor)]
    dtypes = list(dict.fromkeys(value.dtype for value in values)) or [dtype or ""]
    if len(dtypes) > 1:
        raise fault(f"{name} takes one dtype, not {' and '.join(map(spelled, dtypes))}: cast one")
    if not dtypes[0]:
        raise fault(f"{name} needs a PyPTO tensor")
    found = iter(values)
    return [next(found) if isinstance(o, Tensor) else number_for(dtypes[0], o) for o in given]


def steps_for(name: str, operands: list[Operand], dtype: str | None = None) -> Steps:
    values = [operand for operand in operands if isinstance(operand, Value)]
    rank = max(value.rank for value in values)
    shape, _ = broadcast([value.with_rank(rank) for value in values])
    result = (shape, dtype or values[-1].dtype)
    tile = tile_in_force(name, result, values)
    check_rank(name, rank)
    check_broadcasts(shape, values)
    check_elementwise(name, result, values, has_number=len(values) < len(operands))
    return Steps(tile)


def dtype_among(*operands: Operand) -> str:
    return next(operand.dtype for operand in operands if isinstance(operand, Value))


def apply(name: str, formula: str | Formula, *given: Any, only: str = "") -> Tensor:
    """`formula` may be a vector function's name. `only` is "floats", "integers" or empty."""
    operands = operands_of(name, given)
    dtype = dtype_among(*operands)
    if only == "floats" and not is_float(dtype):
        raise unsupported(f"{name} of a {spelled(dtype)} tensor")
    if only == "integers" and is_float(dtype):
        raise fault(f"{name} takes integers, not a {spelled(dtype)} tensor")
    do = steps_for(name, operands, "bool" if name in _GIVING_BOOL else None)
    return Tensor._of(
        do(formula, *operands) if isinstance(formula, str) else formula(do, *operands)
    )


def in_float32(formula: Formula) -> Formula:
    """For a formula of several steps, each of which would round a narrow float."""

    def widened(do: Steps, *operands: Operand) -> Value:
        if is_float(dtype := dtype_among(*operands)):
            operands = tuple(do.cast(o, "float32") if isinstance(o, Value) else o for o in operands)
        return do.cast(formula(do, *operands), dtype)

    return widened
