"""Gives each tile a buffer, and each buffer an address, as the compiler does."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from random import Random

from farm.blocks.ir import Op, Region, Value
from farm.blocks.layout import fills_buffer, holder_of
from farm.blocks.lives import NOWHERE, Lives, Room
from farm.blocks.padding import Padding
from farm.blocks.recipes import Recipe, plain_recipe_of, recipe_of
from farm.blocks.staging import TURNS
from farm.blocks.steps import plain_steps
from farm.device_sim import Profile, isa

_SHUFFLES = 20  # of the choices between inputs to overwrite, before the plan is given up
_FEW_TRIES = 3  # are enough for a plan that is far from fitting
_ERA_STEPS = 32  # buffers are listed by era, so that few are looked at for each new one


@dataclass(eq=False)
class Buffer:
    """Room for tiles that take each other's place."""

    rooms: list[Room]
    slots: int = 1
    addresses: list[int] = field(default_factory=list)  # one for each slot

    def __post_init__(self) -> None:
        first = self.rooms[0]
        self.memory, self.slot_bytes = first.memory, first.size_bytes
        self.start, self.stop = first.start, first.stop

    @property
    def size_bytes(self) -> int:
        return self.slots * self.slot_bytes

    @cached_property
    def tiles(self) -> list[Value]:
        return [tile for room in self.rooms for tile in room.tiles]

    @cached_property
    def is_copied(self) -> bool:
        """Whether a load or a store uses it."""
        return any(room.is_loaded or room.is_stored for room in self.rooms)

    @property
    def name(self) -> str:
        names = "/".join(dict.fromkeys(tile.name for tile in self.tiles if tile.name))
        return names or ("unnamed" if self.tiles else "scratch")

    def slots_under(self, other: "Buffer") -> list[int]:
        """Those of its slots that share bytes with another buffer."""
        return [
            slot
            for slot, mine in enumerate(self.addresses if self.memory == other.memory else ())
            if any(
                -other.slot_bytes < theirs - mine < self.slot_bytes for theirs in other.addresses
            )
        ]


@dataclass(frozen=True)
class Placement:
    buffers: list[Buffer]
    sizes: Padding
    recipe_of: Callable[[Op], Recipe]

    @cached_property
    def buffer_of(self) -> dict[Value, Buffer]:
        """This has every tile that is neither uniform nor a view."""
        return {tile: buffer for buffer in self.buffers for tile in buffer.tiles}

    def writes_across(self, result: Value, x: Value) -> bool:
        """Whether a result covers an operand, other than lane upon lane."""
        new, old = self.buffer_of.get(result), self.buffer_of.get(holder_of(x))
        if new is old:
            # Narrower lanes trail the operand's only if one instruction goes through them all.
            is_shifted = len(x.shape) > isa.RANK and x.element_bytes != result.element_bytes
            return bool(new) and (is_shifted or not fills_buffer(x))
        return bool(new and old and new.slots_under(old))

    def need_bytes(self, memory: str) -> int:
        return _top([buffer for buffer in self.buffers if buffer.memory == memory])

    def overflowing(self, profile: Profile) -> str | None:
        full = (m for m in ("ub", "l1", "l0c") if self.need_bytes(m) > profile.capacity_bytes(m))
        return next(full, None)


def place_plainly(region: Region, slots: int) -> Placement:
    """In little room, and with none of the compiler's habits."""
    lives = Lives(region, Padding(Region()), plain_steps)
    for room in lives.rooms:  # lanes of another size would overwrite their neighbours
        size_bytes = room.tiles[0].element_bytes
        room.overwritable = [x for x in room.overwritable if x.tiles[0].element_bytes == size_bytes]
    buffers = _merged(lives.rooms, {"ub": slots}, False, None)
    for buffer in buffers:
        if buffer.slots > 1:  # its copies overlap the turns before and after
            steps = next(room.loop_steps for room in buffer.rooms if room.loop_steps)
            buffer.start, buffer.stop = min(buffer.start, steps[0]), max(buffer.stop, steps[-1])
    _first_fit(sorted(buffers, key=lambda buffer: (buffer.start, -buffer.stop)), 0)
    return Placement(buffers, lives.sizes, plain_recipe_of)


def place(
    lives: Lives, profile: Profile, slots: Mapping[str, int], waiting: Collection[Value]
) -> Placement:
    """The first plan that fits, or else the smallest.

    A tile that a loop copies gets `slots`, and one that is `waiting` gets them for each turn.
    """
    tried = []
    for buffers in _ways_to_merge(lives.rooms, slots):
        for buffer in buffers if waiting else ():
            if buffer.slots > 1 and buffer.tiles[0] in waiting:
                buffer.slots *= TURNS
        for memory in {buffer.memory for buffer in buffers}:
            limit_bytes = 0 if memory == NOWHERE else profile.capacity_bytes(memory)
            _assign_addresses([b for b in buffers if b.memory == memory], limit_bytes)
        tried.append(placement := Placement(buffers, lives.sizes, recipe_of))
        if placement.overflowing(profile) != "ub":
            return placement
        if len(tried) > _FEW_TRIES and placement.need_bytes("ub") > 2 * profile.ub_bytes:
            break
    return min(tried, key=lambda placement: placement.need_bytes("ub"))


def _ways_to_merge(rooms: list[Room], slots: Mapping[str, int]) -> Iterator[list[Buffer]]:
    if "ub" in slots:
        yield _merged(rooms, slots, True, None)
    yield _merged(rooms, slots, False, None)
    if any(len(room.overwritable) > 1 for room in rooms):
        for seed in range(_SHUFFLES):
            yield _merged(rooms, slots, False, Random(seed))


def _merged(
    rooms: list[Room], slots: Mapping[str, int], avoids_stalls: bool, chance: Random | None
) -> list[Buffer]:
    """A result takes the place of an input that dies there, and that is at least as large.

    A load stalls if it has to wait for a store from its buffer, with little work in between.
    """
    buffers: list[Buffer] = []
    buffer_of: dict[Room, Buffer] = {}
    for room in rooms:
        choices = [
            buffer_of[old]
            for old in room.overwritable
            if old.memory == room.memory and old.size_bytes >= room.size_bytes
            if not old.is_carried and (not room.is_carried or room.op.kind == "insert")
        ]
        if avoids_stalls and room.is_stored and room.loop_steps:
            choices = [b for b in choices if not any(old.is_loaded for old in b.rooms[-2:])]
        if choices:
            buffer = chance.choice(choices) if chance else choices[0]
            buffer.rooms.append(room)
            buffer.stop = room.stop
        else:
            buffers.append(buffer := Buffer([room]))
        buffer_of[room] = buffer
        if room.loop_steps and (room.is_loaded or room.is_stored):
            buffer.slots = slots.get(room.memory, 1)
    return buffers


def _top(buffers: list[Buffer]) -> int:
    return max((max(buffer.addresses) + buffer.slot_bytes for buffer in buffers), default=0)


def _assign_addresses(buffers: list[Buffer], limit_bytes: int) -> None:
    """Room is used again only if it has to be, since that makes one pipe wait for another."""
    if sum(buffer.size_bytes for buffer in buffers) <= limit_bytes:
        top = 0
        for buffer in buffers:
            buffer.addresses = [top + slot * buffer.slot_bytes for slot in range(buffer.slots)]
            top += buffer.size_bytes
        return
    buffers = sorted(
        buffers, key=lambda b: 0 if b.is_copied else 1 + any(room.is_scalar for room in b.rooms)
    )
    _first_fit(buffers, limit_bytes)
    if _top(buffers) > limit_bytes:
        _first_fit(buffers, 0)


def _first_fit(buffers: list[Buffer], limit_bytes: int) -> None:
    """Each takes the lowest gap. That is above all copied buffers, if it stays within the limit."""
    eras: dict[int, list[Buffer]] = defaultdict(list)
    copied_top = 0
    for buffer in buffers:
        start, stop = buffer.start, buffer.stop
        own_eras = [eras[era] for era in range(start // _ERA_STEPS, stop // _ERA_STEPS + 1)]
        taken = {
            (address, address + other.slot_bytes)
            for era in own_eras
            for other in era
            if other.start <= stop and start <= other.stop
            for address in other.addresses
        }
        # One stride leads from slot to slot, so only two slots can lie apart.
        parts = buffer.slots if buffer.slots == 2 else 1
        size_bytes, buffer.addresses = buffer.size_bytes // parts, []
        for _ in range(parts):
            address = _lowest_gap(taken, size_bytes, copied_top)
            if address + size_bytes > limit_bytes:
                address = _lowest_gap(taken, size_bytes, 0)
            buffer.addresses += range(address, address + size_bytes, buffer.slot_bytes)
            taken.add((address, address + size_bytes))
            copied_top = max(copied_top, (address + size_bytes) * buffer.is_copied)
        buffer.addresses.sort()
        for era in own_eras:
            era.append(buffer)


def _lowest_gap(taken: set[tuple[int, int]], size_bytes: int, address: int) -> int:
    for start, stop in sorted(taken):
        if start >= address + size_bytes:
            break
        address = max(address, stop)
    return address
