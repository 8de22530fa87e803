"""Tile types, tiles at explicit addresses, and the groups that rotate through them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from farm.device_sim import View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro import elements
from farm.frontends.pro.trace import FIRST_MUTEX_LOCK, MUTEX_IDS, SCALE_TABLE_BYTES, Trace, current
from farm.frontends.pro.vocabulary import (
    DataType,
    MemorySpace,
    TensorLayout,
    TilePad,
    element_type,
)
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.source import Site, callers, user_frame
from farm.frontends.tracing.unknown_names import unknown_name
from farm.frontends.tracing.variables import variable_among

Shape = tuple[int, int]
_LAYOUTS = {  # the default comes first
    "ub": ("ND", "DN", "NZ"),
    "l1": ("NZ", "ZN", "ND"),
    "l0a": ("NZ", "ZZ"),
    "l0b": ("ZN",),
    "l0c": ("NZ",),
    "bias": ("ND",),
    "scaling": ("ND",),
}


@dataclass(frozen=True)
class TileType:
    shape: Sequence[int]
    dtype: DataType
    target_memory: MemorySpace = MemorySpace.Vec
    valid_shape: Sequence[int] | None = None
    layout: TensorLayout | None = None
    fractal: int | None = None
    pad: TilePad | None = None
    compact: int | None = None

    def __post_init__(self) -> None:
        shape, memory = tuple(map(operator.index, self.shape)), self.target_memory.value
        if len(shape) != 2 or min(shape) < 1:
            raise fault(f"a tile has two positive sizes, not {list(shape)}")
        is_column = memory == "ub" and shape[1] == 1
        layout = self.layout or TensorLayout["DN" if is_column else _LAYOUTS[memory][0]]
        if layout.name not in _LAYOUTS[memory]:
            legal = " or ".join(_LAYOUTS[memory])
            raise fault(f"a {self.target_memory} tile's layout is {legal}, not {layout}")
        axis = 0 if layout.name in ("DN", "ZN") else 1
        run_bytes = shape[axis] * ELEMENT_TYPES[element_type(self.dtype)].size_bytes
        if run_bytes % isa.BLOCK_BYTES:
            raise fault(
                f"a misaligned tile: a {('column', 'row')[axis]} of {list(shape)} {self.dtype} "
                f"in layout {layout} is {run_bytes} B, not a multiple of {isa.BLOCK_BYTES} B"
            )
        valid = _valid_shape(self.valid_shape or shape, shape, whole=-1)
        for name, value in (("shape", shape), ("layout", layout), ("valid_shape", valid)):
            object.__setattr__(self, name, value)


def _valid_shape(sizes: Sequence[int], shape: Sequence[int], whole: int | None = None) -> Shape:
    if len(sizes) == 2:
        rows = shape[0] if sizes[0] == whole else sizes[0]
        columns = shape[1] if sizes[1] == whole else sizes[1]
        if 0 <= rows <= shape[0] and 0 <= columns <= shape[1]:
            return operator.index(rows), operator.index(columns)
    raise fault(
        f"a valid shape out of bounds: {list(sizes)} is not between [0, 0] and {list(shape)}"
    )


class Storage:
    """The bytes of one tile, at the same address in every core."""

    def __init__(
        self, trace: Trace, name: str, type: TileType, address: int, locks: Sequence[int]
    ) -> None:
        self._trace, self.name, self.type, self.address = trace, name, type, address
        self.memory, self.dtype = type.target_memory.value, type.dtype.value
        self.shape: Shape = type.shape[0], type.shape[1]
        self.span = range(address, address + _size_bytes(type))
        self.locks = tuple(locks) if trace.auto_mutex else ()
        layout = (self.memory, str(type.layout))
        self.is_plain = layout[1] in ("ND", "DN") or 1 in self.shape  # a board has no strips in it
        # Only UB really holds strips, since vector functions address its bytes. Left tiles are held
        # by column so that, as on a board, two that lie end to end are one that is twice as deep.
        self.is_in_strips = layout == ("ub", "NZ")
        self.is_by_column = layout in (("ub", "DN"), ("l1", "ZN"), ("l0a", "NZ"))
        self._strides = (1, self.shape[0]) if self.is_by_column else (self.shape[1], 1)
        self._whole: View | None = None
        self._windows: dict[object, View] = {}

    @property
    def number(self) -> int | None:
        """The tile's number in the Program, or None until it has been used."""
        return None if self._whole is None else self._whole.tensor

    def overlaps(self, other: Storage) -> bool:
        ours, theirs = self.span, other.span
        return self.memory == other.memory and ours.start < theirs.stop and theirs.start < ours.stop

    def join(self, other: Storage) -> None:
        """From now on the hazard checker takes the two as one tile."""
        if self.declared().tensor != other.declared().tensor:
            self._whole = replace(self.declared(), tensor=other.declared().tensor)
            self._windows.clear()

    def declared(self) -> View:
        if self._whole is None:
            self._whole = self._declare()
        return self._whole

    def _declare(self) -> View:
        """A tile and its transpose at one address are one tile to the hazard checker."""
        mirrored = self.memory, self.span, self.dtype, self.shape[::-1], self._strides[::-1]
        for other in self._trace.storages.values():
            layout = other.memory, other.span, other.dtype, other.shape, other._strides
            if other._whole is not None and layout == mirrored:
                return other._whole.transpose()
        tile = self.name, self.memory, self.address, self.shape, self.dtype, self._strides
        declarations = self._trace.declarations
        if self.memory == "ub":
            declarations.ub_top = max(declarations.ub_top, self.span.stop)
        return declarations.tile(*tile)

    def window(self, origin: Shape, shape: Shape, lock: int | None = None) -> View:
        """A view of part of the tile, which the tile's own mutexes guard, or else `lock`."""
        view = self._windows.get((origin, shape, lock))
        if view is not None:
            return view
        if 0 in shape:
            self._trace.has_empty_views = True
            return self.guarded(self.declared().restride(shape, self._strides, 0), lock)
        if self.is_in_strips and shape != self.shape:
            raise unsupported(f"using a part of {self.name}, an NZ tile, other than to copy it,")
        view = self.guarded(self.declared().window(origin, shape), lock)
        self._windows[origin, shape, lock] = view
        return view

    def guarded(self, view: View, lock: int | None = None) -> View:
        trace, locks = self._trace, self.locks if lock is None else (lock,)
        view = replace(view, lock=locks[0] if locks else isa.NO_LOCK)
        trace.spans[view] = self.span
        if locks[1:]:
            trace.further_locks[view] = locks[1:]
        return view


def _size_bytes(type: TileType) -> int:
    return type.shape[0] * type.shape[1] * ELEMENT_TYPES[type.dtype.value].size_bytes


class Tile:
    """A storage, or a slice of one, and how much of it is valid."""

    __slots__ = ("_view", "form", "origin", "shape", "storage", "valid_shape")

    def __init__(self, storage: Storage, origin: Shape, shape: Shape, valid_shape: Any) -> None:
        self.storage, self.origin, self.shape = storage, origin, shape
        self.valid_shape: Shape = valid_shape
        self.form = storage.memory, storage.dtype, shape, storage.is_in_strips
        self._view: View | None = None

    def __class_getitem__(cls, parts: Any) -> type[Tile]:
        """`pl.Tile[[rows, columns], dtype]` is only an annotation."""
        return cls

    def __add__(self, elements: int) -> Address:
        return Address(self, elements)

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("pl.Tile", name)

    @property
    def dtype(self) -> DataType:
        return self.storage.type.dtype

    @property
    def address(self) -> int:
        """The address of the tile's first element, in bytes."""
        storage, (top, side) = self.storage, self.origin
        rows, columns = storage.shape
        if storage.is_in_strips:
            first = side * rows + top * isa.BLOCK_BYTES // ELEMENT_TYPES[storage.dtype].size_bytes
        else:
            first = top + side * rows if storage.is_by_column else top * columns + side
        return storage.address + first * ELEMENT_TYPES[storage.dtype].size_bytes

    def view(self, shape: Shape) -> View:
        """A view of the tile's first `shape` elements."""
        view = self._view
        if view is None or view.shape != shape:
            view = self._view = self.storage.window(self.origin, shape)
        return view

    def forget_view(self) -> None:
        self._view = None

    def part(self, start: Sequence[int], shape: Shape, lock: int | None = None) -> View:
        if all(shape):
            self.check_inside(start, shape)
        origin = self.origin[0] + start[0], self.origin[1] + start[1]
        return self.storage.window(origin, shape, lock)

    def check_inside(self, start: Sequence[int], shape: Shape) -> None:
        for axis in (0, 1):
            end = start[axis] + shape[axis]
            if not 0 <= start[axis] < end <= self.shape[axis]:
                raise fault(
                    f"an access out of bounds: [{start[axis]}:{end}] along axis {axis} of {self}"
                )

    def _indices(self, index: Any) -> tuple[Any, Any]:
        if not isinstance(index, tuple) or len(index) != 2:
            raise fault(f"a tile takes two indices, not {index!r}")
        return index

    def __getitem__(self, index: Any) -> Any:
        rows, columns = index = self._indices(index)
        if not isinstance(rows, slice) and not isinstance(columns, slice):
            return elements.read(self, rows, columns)
        if not all(isinstance(part, slice) and part.step in (None, 1) for part in index):
            raise unsupported("a tile slice with a step, or beside a plain index,")
        top, left = rows.start or 0, columns.start or 0
        height = (self.shape[0] if rows.stop is None else rows.stop) - top
        width = (self.shape[1] if columns.stop is None else columns.stop) - left
        self.check_inside((top, left), (height, width))
        valid_rows, valid_columns = self.valid_shape
        valid = max(0, min(height, valid_rows - top)), max(0, min(width, valid_columns - left))
        origin = self.origin[0] + top, self.origin[1] + left
        is_past_valid = all(self.valid_shape) and not all(valid)
        return Tile(
            self.storage, origin, (height, width), (height, width) if is_past_valid else valid
        )

    def __setitem__(self, index: Any, value: float) -> None:
        if any(isinstance(part, slice) for part in self._indices(index)):
            raise unsupported("assigning to a tile slice (use pl.move)")
        elements.write(self, index[0], index[1], value)

    def __repr__(self) -> str:
        storage = self.storage
        return f"{storage.name} ({storage.type.target_memory} {list(self.shape)} {self.dtype})"


@dataclass(frozen=True)
class Address:
    """`tile + offset`, which counts elements of the tile's memory as it lies."""

    tile: Tile
    offset: int

    def __add__(self, elements: int) -> Address:
        return Address(self.tile, self.offset + elements)


class TileGroup:
    def __init__(self, tiles: list[Tile]) -> None:
        self.tiles = tiles
        self._cursor = len(tiles) - 1

    def next(self) -> Tile:
        self._cursor = cursor = (self._cursor + 1) % len(self.tiles)
        return self.tiles[cursor]

    def current(self) -> Tile:
        return self.tiles[self._cursor]

    def previous(self) -> Tile:
        return self.tiles[self._cursor - 1]

    def __getitem__(self, slot: int) -> Tile:
        if not 0 <= slot < len(self.tiles):
            raise fault(f"an access out of bounds: slot {slot} of a group of {len(self.tiles)}")
        return self.tiles[slot]

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("TileGroup", name)


def _call_site() -> tuple[Site, ...]:
    """The user's whole stack, so that two calls of one helper make two tiles."""
    return tuple(callers(user_frame()))


def _tile(type: TileType, address: int, size: int, slot: int | None, locks: Sequence[int]) -> Tile:
    trace = current().trace
    site = _call_site()
    key = (
        tuple((id(code), offset) for code, offset in site),
        type,
        address,
        size,
        slot,
        tuple(locks),
    )
    storage = trace.storages.get(key)
    if storage is None:
        name = (variable_among(site) or "tile") + ("" if slot is None else f"[{slot}]")
        memory, space = type.target_memory.value, type.target_memory
        alignment = isa.ADDRESS_ALIGNMENT_BYTES.get(memory, isa.BLOCK_BYTES)
        if address % alignment:
            raise fault(
                f"a misaligned tile: {name} is at {address:#x}, but {space} addresses are "
                f"multiples of {alignment} B"
            )
        tables = {"bias": trace.call.profile.bias_table_bytes, "scaling": SCALE_TABLE_BYTES}
        room = tables.get(memory) or trace.call.profile.capacity_bytes(memory)
        if address < 0 or address + size > room:
            raise fault(
                f"a tile over capacity: {name} takes bytes {address} to {address + size}, "
                f"but {space} ({memory.upper()}) holds {room} B"
            )
        if memory in ("l0a", "l0c") and type.shape[0] > 1 and type.shape[0] % isa.FRACTAL_ROWS:
            trace.warn(
                f"{name} has {type.shape[0]} rows, which are not whole fractals of "
                f"{isa.FRACTAL_ROWS}, and may not compile; round them up and set a valid shape"
            )
        storage = trace.storages[key] = Storage(trace, name, type, address, locks)
    return Tile(storage, (0, 0), storage.shape, type.valid_shape)


def make_tile(type: TileType, *, addr: int, size: int | None = None) -> Tile:
    if size is not None and size < _size_bytes(type):
        raise fault(f"a tile over capacity: it needs {_size_bytes(type)} B, but size is {size}")
    return _tile(type, addr, size or _size_bytes(type), None, ())


def mutex_lock_number(mutex_id: int) -> int:
    if not 0 <= mutex_id < MUTEX_IDS:
        raise fault(f"mutex id {mutex_id} is not between 0 and {MUTEX_IDS - 1}")
    return FIRST_MUTEX_LOCK + mutex_id


def make_tile_group(
    *,
    type: TileType,
    addrs: int | Sequence[int],
    mutex_ids: Sequence[int | Sequence[int]] | None = None,
    depth: int | None = None,
) -> TileGroup:
    slots = mutex_ids or [()] * (depth or 0)
    if not slots or depth not in (None, len(slots)):
        raise fault(f"a group needs mutex_ids or a depth, which agree: got {mutex_ids} and {depth}")
    size = _size_bytes(type)
    if not isinstance(addrs, Sequence):
        addrs = range(addrs, addrs + len(slots) * size, size)
    if len(addrs) != len(slots):
        raise fault(f"a group of {len(slots)} slots is given {len(addrs)} addresses")
    tiles = []
    for slot, (address, ids) in enumerate(zip(addrs, slots, strict=True)):
        locks = [mutex_lock_number(n) for n in (ids if isinstance(ids, Sequence) else [ids])]
        tiles.append(_tile(type, address, size, slot if len(slots) > 1 else None, locks))
    return TileGroup(tiles)


def set_validshape(tile: Tile | TileGroup, shape: Sequence[int]) -> None:
    for each in tile.tiles if isinstance(tile, TileGroup) else (tile,):
        each.valid_shape = _valid_shape(shape, each.shape)


def expect(tile: Any, *memories: str) -> Storage:
    """The storage of an operand, which must be a tile in one of `memories`."""
    if type(tile) is not Tile:
        hint = ": take one with next() or current()" if isinstance(tile, TileGroup) else ""
        raise fault(f"a tile is needed here, not a {type(tile).__name__}{hint}")
    if tile.storage.memory not in memories:
        spaces = " or ".join(str(MemorySpace(memory)) for memory in memories)
        raise fault(f"a {spaces} tile is needed here, not {tile}")
    return tile.storage


def expect_rows(*tiles: Any) -> None:
    """Refuse NZ tiles as operands of a vector op that tells rows from columns."""
    for tile in tiles:
        if expect(tile, "ub").is_in_strips:
            raise unsupported(f"this operation on {tile}, an NZ tile,")
