"""The few steps that every operation is made of, on values rather than on the user's tensors."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any

from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import ceil_div
from farm.frontends.pypto.graph import Operation, Shape, Storage, Value
from farm.frontends.pypto.refusals.tiles import check_side_by_side, tile_in_force
from farm.frontends.pypto.tracing import current, own_tile
from farm.frontends.tracing.faults import fault, unsupported

Operand = Value | float
# The engine holds a uint64 as the int64 of its bits, which these functions would take as signed.
_OF_UINT64 = {"div": "quotient", "mod": "rem", "abs": "copy", "relu": "copy"}


def is_float(dtype: str) -> bool:
    return ELEMENT_TYPES[dtype].is_float


def axis_of(value: Value, dim: int) -> int:
    if not -value.rank <= dim < value.rank:
        raise fault(f"shape {list(value.shape)} has no axis {dim}")
    return int(dim) % value.rank


def broadcast(values: Sequence[Value]) -> tuple[Shape, Shape]:
    """The shape and valid shape of an elementwise result, from operands of one rank."""
    shape, valid = [], []
    for axis in range(values[0].rank):
        size = max(value.shape[axis] for value in values)
        if any(value.shape[axis] not in (1, size) for value in values):
            shapes = " and ".join(str(list(value.shape)) for value in values)
            raise fault(f"shapes {shapes} do not broadcast")
        shape.append(size)
        valid.append(min(v.valid[axis] for v in values if v.shape[axis] == size or v.is_empty))
    return tuple(shape), tuple(valid)


def user_tile(name: str, result: tuple[Shape, str], inputs: Sequence[Value] = ()) -> Shape:
    """The vector tile in force, for an op that has a buffer for its result and for each input."""
    tile = tile_in_force(name, result, inputs)
    check_side_by_side(name, result, inputs)
    return tile


def moving_tile(value: Value) -> Shape:
    """The tile of a plain copy, for which the user need not have set one."""
    tile = current().settings.tiles.vector
    return tile if len(tile) >= value.rank else own_tile(value.valid)


class Steps:
    """Records vector work on one tile."""

    def __init__(self, tile: Shape) -> None:
        self.tile = tile

    def __call__(self, function: str, *operands: Operand, dtype: str | None = None) -> Value:
        """An elementwise function. The result has the last tensor's dtype unless one is given."""
        rank = max(o.rank for o in operands if isinstance(o, Value))
        ranked = [o.with_rank(rank) if isinstance(o, Value) else o for o in operands]
        values = [o for o in ranked if isinstance(o, Value)]
        shape, valid = broadcast(values)
        cropped = [o.cropped(valid) if isinstance(o, Value) else o for o in ranked]
        if dtype is None:
            dtype = "bool" if function in ("eq", "ne", "lt", "le") else values[-1].dtype
        return self.generate(function, cropped, shape, valid, dtype)

    def generate(
        self, function: str, operands: Sequence[Operand], shape: Shape, valid: Shape, dtype: str
    ) -> Value:
        trace = current()
        trace.flops += prod(valid) * (function != "copy")
        function = _OF_UINT64.get(function, function) if dtype == "uint64" else function
        op = trace.record("map", tuple(operands), valid, dtype, function=function, tile=self.tile)
        return Value.of(op, shape)

    def cast(self, value: Value, dtype: str) -> Value:
        return value if value.dtype == dtype else self("copy", value, dtype=dtype)

    def reduce(self, function: str, value: Value, axis: int, dtype: str | None = None) -> Value:
        """The result keeps the axis. If no tile spans it, the tiles' results are reduced again."""
        if axis < value.rank - isa.RANK:
            raise unsupported(f"a reduction along axis {axis} of {value.rank}")
        trace, dtype = current(), dtype or value.dtype

        def along(shape: Shape, size: int) -> Shape:
            return (*shape[:axis], size, *shape[axis + 1 :])

        shape = along(value.shape, 1)
        if value.valid[axis] == 0:
            least, most = ELEMENT_TYPES[dtype].extremes
            neutral = {"sum": 0, "mul": 1, "max": least, "min": most}[function]
            return self.generate("copy", [neutral], shape, along(value.valid, 1), dtype)
        trace.flops += prod(value.valid)
        pieces = ceil_div(value.valid[axis], self.tile[axis])
        valid = along(value.valid, pieces)
        more: dict[str, Any] = {"function": function, "tile": self.tile, "axis": axis}
        if pieces == 1:
            return Value.of(trace.record("reduce", (value,), valid, dtype, **more), shape)
        wide = "float32" if is_float(dtype) else dtype
        parts = trace.record("partial", (value,), valid, wide, **more)
        tile = own_tile(along(tuple(map(min, self.tile, valid)), pieces), keep=axis)
        return Steps(tile).reduce(function, Value.of(parts, along(shape, pieces)), axis, dtype)


def counting(size: int, dtype: str = "int32") -> Value:
    """A vector that holds 0, 1, 2 and so on."""
    return Steps(own_tile((size,))).generate("iota", [], (size,), (size,), dtype)


def places_along(do: Steps, like: Value, axis: int) -> Value:
    """Each element's place along one axis, as int32. Every tile of `like` counts for itself."""
    is_last = axis == like.rank - 1
    shape, valid = (
        tuple(
            size if other == axis or is_last else min(size, 1) for other, size in enumerate(sizes)
        )
        for sizes in (like.shape, like.valid)
    )
    op = current().record(
        "map", (), valid, "int32", function="iota", tile=do.tile, axis=axis - like.rank
    )
    return Value.of(op, shape)


def nothing(shape: Shape, valid: Shape, dtype: str) -> Value:
    """A result whose valid shape is empty."""
    return Steps(own_tile(valid)).generate("copy", [0], shape, valid, dtype)


def copied(value: Value) -> Value:
    return Steps(moving_tile(value))("copy", value)


def temporary(name: str, shape: Shape, dtype: str, *, padded: bool = False) -> Value:
    """A new storage. With `padded`, parts of it are meant to stay unwritten."""
    return Value.of(Storage(name, shape, dtype, starts_written=padded))


def write(
    target: Value,
    offsets: Sequence[int],
    source: Value,
    *,
    parallel: bool = False,
    function: str = "",
) -> None:
    """Put the valid part of `source` into a storage.

    With the function `add` it is added atomically. `initial` marks a storage's first contents.
    """
    if source.is_empty:
        return
    spans = zip(offsets, source.valid, target.shape, strict=True)
    if any(start < 0 or start + size > whole for start, size, whole in spans):
        raise fault(
            f"an access out of bounds: a write of {list(source.valid)} at {list(offsets)} "
            f"into shape {list(target.shape)}"
        )
    target = target.window(offsets, source.valid, source.valid)
    if isinstance(source.base, Storage) and source.memory is target.memory:
        is_unchanged = source.time > source.base.last_write and function != "add"
        if is_unchanged and source.is_alias_of(target):
            return
        source = copied(source)
    tile = moving_tile(source)
    # In the shape in which it was computed, a result can be stored straight from its stage.
    computed = source.base.shape
    was_reshaped = (
        isinstance(source.base, Operation) and source.is_whole and source.valid != computed
    )
    if was_reshaped and (reshaped := target.reshaped(computed)):
        target, source, tile = reshaped, Value.of(source.base), own_tile(computed)
    more = {"tile": tile, "target": target, "parallel": parallel, "function": function}
    current().record("write", (source,), source.valid, source.dtype, **more)


def dense(value: Value, shape: Shape) -> Value:
    """The valid elements in another shape, copied if they must be."""
    value = value.without_overhang()
    result = value.reshaped(shape) or copied(value).reshaped(shape)
    assert result is not None
    return result


def with_shape(value: Value, shape: Shape) -> Value:
    return replace(value, shape=shape)
