"""When each tile is alive, counted in the steps of a core's part.

The values that a loop or a branch carries share a room, as do a sum and what is added to it in L0C.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from farm.blocks import padding
from farm.blocks.ir import Op, Region, Value
from farm.blocks.layout import fills_buffer, holder_of, takes_no_room
from farm.blocks.padding import Padding
from farm.blocks.rewriting import carried
from farm.blocks.simplify import is_uniform
from farm.blocks.steps import Passing, Step
from farm.device_sim import isa
from farm.device_sim.scalars import round_up
from farm.device_sim.source_lines import Line

# The memory of what is worked out piece by piece, such as the offsets of a gather.
NOWHERE = "nowhere"
_Tile = Value | Passing


@dataclass(eq=False)
class Room:
    memory: str
    size_bytes: int
    op: Op  # the one that needs it first
    start: int  # it is alive from this step to `stop`, both included
    stop: int
    loop_steps: range  # of the loop around its start; none, if there is a `while` or no loop
    tiles: list[Value] = field(default_factory=list)  # none, if only its op uses it
    overwritable: list["Room"] = field(default_factory=list)  # it may take the place of one
    is_carried: bool = False
    is_loaded: bool = False
    is_stored: bool = False
    is_scalar: bool = False  # the scalar unit reads or writes it

    @property
    def line(self) -> Line:
        return self.op.line


class Lives:
    def __init__(
        self,
        region: Region,
        sizes: Padding,
        steps_of: Callable[[Op, Padding], list[Step]],
        is_cube: bool = False,
        is_mixed: bool = False,
    ) -> None:
        self.rooms: list[Room] = []
        self.sizes, self._steps_of = sizes, steps_of
        self._is_cube, self._is_mixed = is_cube, is_mixed
        self._room_of: dict[_Tile, Room] = {}
        self._steps: dict[Op, list[Step]] = {}
        self._starts: dict[Op, int] = {}  # of each op's first step
        self._stops: dict[Op, int] = {}  # of its last, or of the end of its regions
        self._now = 0
        self._last_use: dict[_Tile, int] = {}
        self._depths: dict[_Tile, int] = {}  # how many loops are around a tile's making
        self._outliving: dict[Op, set[_Tile]] = defaultdict(set)
        self._sources: dict[_Tile, set[_Tile]] = {}  # the real tiles behind one that is nowhere
        self._needed_until: dict[Room, int] = {}  # the last use of what a room now holds
        self._homes: dict[Value, Room] = {}  # where a region is to leave a value
        self._find_last_uses(region, [])
        self._visit(region, [])

    def _holders(self, tiles: Sequence[_Tile]) -> Iterator[_Tile]:
        for tile in tiles:
            holder = holder_of(tile) if isinstance(tile, Value) else tile
            yield holder
            yield from self._sources.get(holder, ())

    def _use(self, tiles: Sequence[_Tile], loops: list[Op]) -> None:
        """What a loop reads from outside is needed until the loop ends."""
        self._now += 1
        for holder in self._holders(tiles):
            self._last_use[holder] = self._now
            if (depth := self._depths.get(holder, len(loops))) < len(loops):
                self._outliving[loops[depth]].add(holder)

    def _find_last_uses(self, region: Region, loops: list[Op]) -> None:
        self._depths.update(dict.fromkeys(region.arguments, len(loops)))
        for op in region.ops:
            self._starts[op] = self._now + 1
            if op.regions:
                self._use(op.operands, loops)
                for inner in op.regions:
                    self._find_last_uses(inner, loops if op.kind == "if" else [*loops, op])
                self._now += 1
                self._last_use.update(dict.fromkeys(self._outliving.pop(op, ()), self._now))
            elif any(x.shape for x in (*op.results, *op.inputs)):
                self._steps[op] = self._steps_of(op, self.sizes)
                for step in self._steps[op]:
                    self._use(step.reads, loops)
                if takes_no_room(op):
                    self._sources[op.result] = set(self._holders(self._steps[op][0].reads))
            self._stops[op] = self._now
            self._depths.update(dict.fromkeys(op.results, len(loops)))
        self._use(region.yields, loops)

    def _visit(self, region: Region, loops: list[Op]) -> None:
        for op in region.ops:
            if op.regions:
                self._control(op, loops)
            for now, step in enumerate(self._steps.get(op, ()), self._starts[op]):
                self._step(op, step, now, loops)

    def _room(self, tile: _Tile) -> Room | None:
        return self._room_of.get(holder_of(tile) if isinstance(tile, Value) else tile)

    def _step(self, op: Op, step: Step, now: int, loops: list[Op]) -> None:
        if tile := step.writes:
            room = self._given_room(op, tile) if isinstance(tile, Value) else None
            if not room:
                room = self._new(op, tile, now, loops)
                if step.may_overwrite and room.memory != NOWHERE:
                    room.overwritable = self._overwritable(op, step, now)
            self._put(tile, room)
        if step.scratch_bytes:
            self._new(op, Passing(step.scratch_bytes), now, loops)
        if step.copies and (room := self._room(step.copies)):
            is_load = op.kind in ("load", "receive") or not step.reads
            room.is_loaded |= is_load
            room.is_stored |= not is_load
        for room in map(self._room, (*step.reads, tile) if tile else step.reads):
            if room and step.is_scalar:
                room.is_scalar = True

    def _new(self, op: Op, tile: _Tile, now: int, loops: list[Op]) -> Room:
        if isinstance(tile, Passing):
            memory, size_bytes = "ub", round_up(tile.size_bytes, isa.BLOCK_BYTES)
        elif takes_no_room(op):
            memory, size_bytes = NOWHERE, round_up(tile.size * tile.element_bytes, isa.BLOCK_BYTES)
        elif self._is_cube:
            memory = "l1" if op.kind in ("load", "receive") else "l0c"
            size_bytes = padding.fractal_bytes(tile, memory)
        else:
            memory, size_bytes = "ub", self.sizes.room_bytes(tile)
        loop = loops[-1] if {loop.kind for loop in loops} == {"for"} else None
        loop = op if isinstance(tile, Passing) and tile.is_streamed else loop
        steps = range(self._starts[loop], self._stops[loop] + 1) if loop else range(0)
        self.rooms.append(Room(memory, size_bytes, op, now, now, steps))
        return self.rooms[-1]

    def _put(self, tile: _Tile, room: Room) -> None:
        self._room_of[tile] = room
        if isinstance(tile, Value):
            room.tiles.append(tile)
        self._needed_until[room] = self._last_use.get(tile, 0)
        room.stop = max(room.stop, self._needed_until[room])

    def _lie_whole(self, room: Room, tiles: Sequence[_Tile]) -> bool:
        """Whether those of the tiles that lie in a room fill it, so lane meets lane."""
        return all(
            isinstance(x, Passing) or fills_buffer(x) for x in tiles if self._room(x) is room
        )

    def _overwritable(self, op: Op, step: Step, now: int) -> list[Room]:
        reads = op.operands[:1] if op.kind == "insert" else list(self._holders(step.reads))
        return [
            room
            for room in dict.fromkeys(map(self._room, reads))
            if room and self._needed_until[room] == now and self._lie_whole(room, step.reads)
        ]

    def _given_room(self, op: Op, tile: Value) -> Room | None:
        """The room that a result has to go to, or had better go to."""
        if op.kind == "dot" and op.operands[2:]:
            return self._room(op.operands[2])
        if op.kind == "insert":
            # A carried room is filled again by its loop, so whoever uses it must be known here.
            for room in self._overwritable(op, self._steps[op][-1], self._stops[op]):
                if room.is_carried and room.size_bytes >= self.sizes.room_bytes(tile):
                    return room
        home = self._homes.get(tile)
        if (
            not home
            or home.memory != "ub"
            or takes_no_room(op)
            or home.size_bytes < self.sizes.room_bytes(tile)
        ):
            return None
        if self._needed_until[home] < self._starts[op]:
            return home
        is_by_lanes = op.kind in ("map", "insert") and self._lie_whole(home, op.inputs)
        return home if is_by_lanes and self._needed_until[home] <= self._stops[op] else None

    def _inherited(self, op: Op, source: Value, result: Value) -> Room | None:
        """The room of a value that flows into a loop or a branch, if nothing else needs it."""
        room = self._room(source)
        if not room or room.memory == NOWHERE or not fills_buffer(source):
            return None
        if op.kind == "if":
            is_free = self._starts[op] < self._needed_until[room] < self._stops[op]
            return room if is_free else None
        is_fill = source.op and source.kind == "copy" and is_uniform(source.op.operands[0])
        is_once = sum(self._room(x) is room for x in op.operands) == 1
        is_free = is_once and self._needed_until[room] == self._starts[op]
        return room if is_free and not (is_fill and self._is_mixed) else None

    def _control(self, op: Op, loops: list[Op]) -> None:
        start, stop = self._starts[op], self._stops[op]
        homes: dict[Room, list[Value]] = {}
        for same, sources in carried(op):
            if not (result := same[0]).shape:
                continue
            first = sources if op.kind == "if" else sources[:1]
            found = [self._inherited(op, source, result) for source in first]
            if (outer := self._homes.get(result)) and self._needed_until[outer] < start:
                found.append(outer)
            home = next((x for x in found if x and x not in homes), None)
            if not home:
                home = self._new(op, result, start, loops)
                self._needed_until[home] = 0
            home.is_carried, home.stop = True, max(home.stop, stop)
            home.tiles.append(result)
            homes[home] = same
            for source in sources if op.kind == "if" else sources[1:]:
                if fills_buffer(source):
                    self._homes.setdefault(holder_of(source), home)
        before = {home: self._needed_until[home] for home in homes}
        for number, inner in enumerate(op.regions):
            for home, (_, *arguments) in homes.items():
                self._needed_until[home] = before[home]
                if arguments:
                    self._put(arguments[number], home)
                if op.kind == "while" and number == 0:  # the test must leave it for the body
                    self._needed_until[home] = stop
            self._visit(inner, loops if op.kind == "if" else [*loops, op])
        for home, (result, *_) in homes.items():
            self._put(result, home)
