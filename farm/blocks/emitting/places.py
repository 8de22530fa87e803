"""Where each value is while a core runs.

An integer scalar is in a register, and a tile is in its planned buffer. The rest has no room that
the engine could use: a float scalar is in a register too, and a mask is a bit for each lane. Those
lie in workspaces of the core's own, which cost nothing to reach.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import prod
from typing import Any

from farm.blocks.ir import Shape, Value
from farm.blocks.lives import NOWHERE
from farm.blocks.placement import Buffer, Placement
from farm.device_sim import View, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.program import Allocation
from farm.device_sim.scalars import Int, Rotor, multiply_add, round_up
from farm.device_sim.steered import SteeredBuilder
from farm.device_sim.views import dense_strides

Place = Any  # an Int or a float, for a scalar or a uniform tile; otherwise a View
_WORD_BYTES = 8
_LISTED_SHARE = 0.05
_CELLS = 256  # scalars in a workspace


@dataclass
class _Lock:
    """Buffers whose slots start at the same addresses share their locks."""

    first: int
    widest: Buffer
    is_copied: bool = False


class Places:
    def __init__(
        self, builder: SteeredBuilder, placement: Placement, core: Int, cores: int
    ) -> None:
        """`core` and `cores` count those whose turns may interleave, as the others can share."""
        self.builder, self.placement, self._core, self._cores = builder, placement, core, cores
        self.valid: Sequence[Int] = ()  # if given, only so much of each axis is computed
        self._workspaces: dict[object, View] = {}
        self._cells = 0
        self._namesakes: dict[tuple[str, str], dict[int, int]] = {}  # their numbers, by address
        self._locks: dict[tuple[str, Shape], _Lock] = {}
        self._rotors: dict[Buffer, Rotor] = {}
        self._slots: dict[Buffer, Int] = {}
        self._mask_bytes, self._nowhere_bytes = 0, placement.need_bytes(NOWHERE)
        for buffer in placement.buffers:
            self._declare(buffer)

    def _name(self, buffer: Buffer, address: int) -> str:
        """An explanation lists each name once, so large namesakes that lie apart are numbered."""
        if buffer.size_bytes < _LISTED_SHARE * self.builder.profile.capacity_bytes(buffer.memory):
            return buffer.name
        numbers = self._namesakes.setdefault((buffer.memory, buffer.name), {})
        number = numbers.setdefault(address, len(numbers) + 1)
        return buffer.name + f" #{number}" * (number > 1)

    def _declare(self, buffer: Buffer) -> None:
        if buffer.memory == NOWHERE:
            return
        first, room = next(iter(buffer.tiles), None), buffer.slot_bytes
        shape, dtype = (first.shape, first.dtype) if first else ((room,), "uint8")
        end = buffer.addresses[-1] + room
        is_joined = end - buffer.addresses[0] == buffer.size_bytes
        for address in buffer.addresses[: 1 if is_joined else None]:
            layout = (shape, dtype, buffer.slots if is_joined else 1, room, address)
            self.builder.allocate(Allocation(self._name(buffer, address), buffer.memory, *layout))
        if not first:
            return
        if (key := self._lock_key(buffer)) not in self._locks:
            self._locks[key] = _Lock(self.builder.new_locks(buffer.slots), buffer)
        lock = self._locks[key]
        lock.widest = max(lock.widest, buffer, key=lambda buffer: buffer.slot_bytes)
        lock.is_copied |= buffer.is_copied
        if buffer.slots > 1:
            self._rotors[buffer] = self.builder.rotor(buffer.slots)
        if any(tile.dtype == "bool" for tile in buffer.tiles):
            self._mask_bytes = max(self._mask_bytes, 8 * end)

    @staticmethod
    def _lock_key(buffer: Buffer) -> tuple[str, Shape]:
        return buffer.memory, tuple(buffer.addresses)

    def _own(self, key: object, room_bytes: int, dtype: str, shape: Shape, byte: int = 0) -> View:
        room_bytes = round_up(room_bytes, _WORD_BYTES)
        if key not in self._workspaces:
            self._workspaces[key] = self.builder.tensor("own", (self._cores, room_bytes), "uint8")
        offset = self._core * (room_bytes // ELEMENT_TYPES[dtype].size_bytes)
        tensor = self._workspaces[key].tensor
        return View("gm", dtype, shape, dense_strides(shape), offset, byte, tensor)

    def cell(self, dtype: str) -> View:
        """New room for one scalar."""
        page, number = divmod(self._cells, _CELLS)
        self._cells += 1
        return self._own(("cells", page), _CELLS * _WORD_BYTES, dtype, (), number * _WORD_BYTES)

    def spare(self, dtype: str, shape: Shape, number: int = 0) -> View:
        """Room that any later op may use again. One op tells its own apart by `number`."""
        room_bytes = 1 << (prod(shape) * ELEMENT_TYPES[dtype].size_bytes - 1).bit_length()
        return self._own(("spare", number, room_bytes), room_bytes, dtype, shape)

    def computed(self, shape: Shape) -> tuple[Int, ...]:
        """The part of a tile that instructions work on. An axis of size 1 stays so."""
        if not self.valid:
            return shape
        return tuple([1 if size == 1 else n for size, n in zip(shape, self.valid, strict=True)])

    def aside(self, owner: object, dtype: str, shape: Shape) -> View:
        """Room that only its owner uses."""
        return self._own(owner, prod(shape) * ELEMENT_TYPES[dtype].size_bytes, dtype, shape)

    def tile(self, value: Value, pipe: str) -> View:
        """Where a new tile goes. The pipe that is to write it waits for the room's last users."""
        buffer, (dtype, shape) = self.placement.buffer_of[value], (value.dtype, value.shape)
        address = buffer.addresses[0]
        if buffer.memory == NOWHERE:
            return self._own(NOWHERE, self._nowhere_bytes, dtype, shape, address)
        if value is buffer.tiles[0]:
            self._slots[buffer] = self._rotors[buffer].next() if buffer.slots > 1 else 0
            self._wait_for_room(buffer, pipe)
        slot, step_bytes = self._slots[buffer], buffer.addresses[buffer.slots > 1] - address
        if dtype == "bool":
            view = self._own("masks", self._mask_bytes, dtype, shape, 8 * address)
            view.offset = multiply_add(slot, 8 * step_bytes, view.offset)
        else:
            offset = slot * (step_bytes // value.element_bytes)
            view = View(
                buffer.memory, dtype, self.computed(shape), dense_strides(shape), offset, address
            )
        view.lock = slot + self._locks[self._lock_key(buffer)].first
        return view

    def _wait_for_room(self, buffer: Buffer, pipe: str) -> None:
        """The vector pipe keeps its own work in order, so only a copy's room needs a wait."""
        own = self._locks[self._lock_key(buffer)]
        for lock in self._locks.values():
            if (lock.is_copied or pipe != "vec") and lock is not own:
                for slot in lock.widest.slots_under(buffer):
                    self.builder.lock(pipe, lock.first + slot)


def spread(place: Place, shape: Sequence[Int]) -> Place:
    return place.broadcast_to(tuple(shape)) if isinstance(place, View) else place


def shifted(view: View, starts: Sequence[Int], shape: Sequence[Int]) -> View:
    """As `View.window`, but the window may leave the view."""
    offset = view.offset
    for start, stride in zip(starts, view.strides, strict=True):
        offset = multiply_add(start, stride, offset)
    return view.restride(shape, view.strides, offset)


def retyped(view: View, dtype: str) -> View:
    return view if view.dtype == dtype else replace(view, dtype=dtype)


def by_instruction(
    builder: SteeredBuilder, places: Sequence[Place], axis: int | None = None, rank: int = isa.RANK
) -> Iterator[tuple[list[Place], int]]:
    """Loop over the axes that one instruction has no room for.

    Yields the views' parts, and what has become of `axis`, along which their sizes may differ.
    """
    shape = next(place for place in places if isinstance(place, View)).shape
    if len(shape) <= rank:
        yield list(places), axis or 0
        return
    sizes = [size if isinstance(size, int) else size.typical for size in shape]
    kept = (axis, len(shape) - 1) if rank > 1 else (axis,)
    looped = min((a for a in range(len(shape)) if a not in kept), key=sizes.__getitem__)

    def part(view: View, index: Int) -> View:
        others = [a for a in range(len(shape)) if a != looped]
        offset = multiply_add(index, view.strides[looped], view.offset)
        return view.restride(
            [view.shape[a] for a in others], [view.strides[a] for a in others], offset
        )

    for index in builder.loop(shape[looped]):
        parts = [part(place, index) if isinstance(place, View) else place for place in places]
        yield from by_instruction(builder, parts, axis and axis - (looped < axis), rank)
