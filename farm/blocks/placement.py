"""Gives each tile a buffer, and each buffer an address, by when they are alive."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from math import prod

from farm.blocks.ir import Op, Region, Value
from farm.blocks.layout import fills_buffer, holder_of, is_view
from farm.blocks.recipes import Recipe
from farm.blocks.rewriting import carried
from farm.blocks.simplify import is_uniform
from farm.device_sim import Profile, RuleViolation, TileSpec, isa
from farm.device_sim.scalars import ceil_div, round_up
from farm.device_sim.source_lines import Line

# The memory of the offsets that a gather works out as it goes. The chip holds no such tile.
NOWHERE = "nowhere"
_MOST_LISTED = 8


@dataclass(eq=False)
class Buffer:
    """Room for tiles that take each other's place. A bool takes one bit of it."""

    memory: str
    slot_bytes: int
    line: Line
    start: int  # it is alive from this moment to `stop`, both included
    stop: int
    tiles: list[Value] = field(default_factory=list)  # none, if it is an op's scratch
    slots: int = 1
    address: int = 0
    is_copied: bool = False  # a load or a store uses it

    @property
    def size_bytes(self) -> int:
        return self.slots * self.slot_bytes

    @property
    def name(self) -> str:
        names = "/".join(dict.fromkeys(tile.name for tile in self.tiles if tile.name))
        return names or ("unnamed" if self.tiles else "scratch")


@dataclass(frozen=True)
class Placement:
    buffers: list[Buffer]
    buffer_of: dict[Value, Buffer]  # of every tile that is neither uniform nor a view
    recipe_of: Callable[[Op], Recipe]  # the recipes that it has made room for

    def need_bytes(self, memory: str) -> int:
        return max(
            (b.address + b.size_bytes for b in self.buffers if b.memory == memory), default=0
        )

    def check(self, profile: Profile) -> None:
        for memory in ("l0c", "l1", "ub"):
            if self.need_bytes(memory) > profile.capacity_bytes(memory):
                raise self._overflow(memory, profile.capacity_bytes(memory))

    def _overflow(self, memory: str, limit_bytes: int) -> RuleViolation:
        own = [buffer for buffer in self.buffers if buffer.memory == memory]
        last = max(own, key=lambda buffer: buffer.address + buffer.size_bytes)
        alive = sorted(
            (b for b in own if b.start <= last.start <= b.stop), key=lambda b: -b.size_bytes
        )
        items = ", ".join(
            f"{b.name} (line {b.line[1]}) {b.size_bytes:,} B" for b in alive[:_MOST_LISTED]
        )
        return RuleViolation(
            f"{memory}_capacity",
            f"{last.line[0]}:{last.line[1]}: {memory.upper()} overflows: it needs "
            f"{self.need_bytes(memory):,} B and holds {limit_bytes:,} B. Alive there: {items}",
        )


def place(
    region: Region, is_cube: bool, slots: int, recipe_of: Callable[[Op], Recipe]
) -> Placement:
    """A tile that is copied inside a loop gets so many `slots`."""
    placer = _Placer(region, is_cube, slots, recipe_of)
    placer.visit(region, None)
    _assign_addresses(placer.buffers)
    return Placement(placer.buffers, placer.buffer_of, recipe_of)


def _tile_bytes(tile: Value, memory: str) -> int:
    if tile.dtype == "bool" and memory == "ub":
        return round_up(ceil_div(tile.size, 8), isa.BLOCK_BYTES)
    if memory in ("l1", "l0c"):
        return prod(tile.shape[:-2]) * TileSpec("", tile.shape[-2:], tile.dtype).slot_bytes(memory)
    is_packed = memory == NOWHERE or tile.shape[-1] == 1
    return TileSpec("", tile.shape, tile.dtype, packed=is_packed).slot_bytes("ub")


class _Placer:
    def __init__(
        self, region: Region, is_cube: bool, slots: int, recipe_of: Callable[[Op], Recipe]
    ) -> None:
        self.is_cube, self.slots, self.recipe_of = is_cube, slots, recipe_of
        self.buffers: list[Buffer] = []
        self.buffer_of: dict[Value, Buffer] = {}
        self.starts: dict[Op, int] = {}  # the moment of each op, and that after its regions
        self.stops: dict[Op, int] = {}
        self.last_use: dict[Value, int] = {}
        self.needed_until: dict[Buffer, int] = {}  # the last use of what it now holds
        self._moment = 0
        self._depths: dict[Value, int] = {}  # how many loops are around a value's making
        self._outliving: dict[Op, list[Value]] = defaultdict(list)
        self._find_last_uses(region, [])

    def _find_last_uses(self, region: Region, loops: list[Op]) -> None:
        """What a loop reads from outside is needed until the loop ends."""

        def use(values: list[Value]) -> None:
            self._moment += 1
            for holder in map(holder_of, values):
                self.last_use[holder] = self._moment
                if (depth := self._depths.get(holder, len(loops))) < len(loops):
                    self._outliving[loops[depth]].append(holder)

        self._depths.update(dict.fromkeys(region.arguments, len(loops)))
        for op in region.ops:
            use(op.inputs)
            self.starts[op] = self._moment
            for inner in op.regions:
                self._find_last_uses(inner, loops if op.kind == "if" else [*loops, op])
            self._moment += bool(op.regions)
            self.stops[op] = self._moment
            self.last_use.update(dict.fromkeys(self._outliving.pop(op, ()), self._moment))
            self._depths.update(dict.fromkeys(op.results, len(loops)))
        use(region.yields)

    def visit(self, region: Region, loop: Op | None) -> None:
        for op in region.ops:
            if op.regions:
                self._control(op, loop)
                continue
            for tile in op.results:
                if not (is_uniform(tile) or is_view(tile)):
                    self._put(tile, self._taken_over(op) or self._new(op, tile))
            if scratch_bytes := round_up(self.recipe_of(op).scratch_bytes, isa.BLOCK_BYTES):
                moment = self.starts[op]
                self.buffers.append(Buffer("ub", scratch_bytes, op.line, moment, moment))
            if op.kind in ("load", "receive", "store", "atomic", "send"):
                tile = op.result if op.kind in ("load", "receive") else op.operands[0]
                self._copied(self.buffer_of.get(holder_of(tile)), loop)

    def _copied(self, buffer: Buffer | None, loop: Op | None) -> None:
        if buffer is None:
            return
        buffer.is_copied = True
        is_streamed = (
            loop
            and buffer.start > self.starts[loop]
            and buffer.tiles[0].kind not in ("if", "for", "while")
        )
        if loop and is_streamed and self.slots > 1 and buffer.memory in ("ub", "l1"):
            buffer.slots = self.slots
            buffer.start, buffer.stop = self.starts[loop] + 1, max(buffer.stop, self.stops[loop])

    def _new(self, op: Op, tile: Value) -> Buffer:
        memory = NOWHERE if op.options.get("is_address") else "ub"
        if self.is_cube:
            memory = "l1" if op.kind in ("load", "receive") else "l0c"
        self.buffers.append(
            Buffer(memory, _tile_bytes(tile, memory), op.line, self.starts[op], self.stops[op])
        )
        return self.buffers[-1]

    def _put(self, tile: Value, buffer: Buffer) -> None:
        self.buffer_of[tile] = buffer
        buffer.tiles.append(tile)
        self.needed_until[buffer] = self.last_use.get(tile, 0)
        buffer.stop = max(buffer.stop, self.needed_until[buffer])

    def _free_after(self, op: Op, source: Value, tile: Value) -> Buffer | None:
        """The buffer of one of an op's inputs, if the op may overwrite it with this tile."""
        buffer = self.buffer_of.get(holder_of(source))
        if not buffer or self.needed_until[buffer] != self.starts[op] or not fills_buffer(source):
            return None
        others = (x for x in op.inputs if x is not source or op.regions)
        if sum(self.buffer_of.get(holder_of(x)) is buffer for x in others) > bool(op.regions):
            return None
        is_alike = (source.element_bytes, source.dtype == "bool") == (
            tile.element_bytes,
            tile.dtype == "bool",
        )
        return (
            buffer
            if is_alike and (buffer.memory == NOWHERE) == bool(op.options.get("is_address"))
            else None
        )

    def _taken_over(self, op: Op) -> Buffer | None:
        if op.kind == "dot":
            return self.buffer_of[op.operands[2]] if op.operands[2:] else None
        sources = op.operands if op.kind in ("map", "cast") else op.operands[: op.kind == "insert"]
        return next(filter(None, (self._free_after(op, x, op.result) for x in sources)), None)

    def _control(self, op: Op, loop: Op | None) -> None:
        slots = [(same, sources) for same, sources in carried(op) if same[0].shape]
        buffers = []
        for (result, *_), sources in slots:
            buffer = self._free_after(op, sources[0], result) if op.kind != "if" else None
            buffers.append(buffer or self._new(op, result))
        for ((result, *_), _), buffer in zip(slots, buffers, strict=True):
            self._put(result, buffer)
            buffer.stop = max(buffer.stop, self.stops[op])
        for number, inner in enumerate(op.regions):
            for ((_, *arguments), _), buffer in zip(slots, buffers, strict=True):
                if arguments:
                    self._put(arguments[number], buffer)
                if op.kind == "while" and number == 0:  # the test must leave it for the body
                    self.needed_until[buffer] = self.stops[op]
            self.visit(inner, loop if op.kind == "if" else op)
        for ((result, *_), _), buffer in zip(slots, buffers, strict=True):
            self.needed_until[buffer] = self.last_use.get(result, 0)


def _assign_addresses(buffers: list[Buffer]) -> None:
    """Each buffer, as it comes to life, takes the lowest gap that is large enough."""
    alive: list[Buffer] = []
    for buffer in sorted(buffers, key=lambda buffer: (buffer.start, -buffer.stop)):
        alive = [other for other in alive if other.stop >= buffer.start]
        for other in sorted(alive, key=lambda other: other.address):
            if other.memory == buffer.memory and other.address < buffer.address + buffer.size_bytes:
                buffer.address = max(buffer.address, other.address + other.size_bytes)
        alive.append(buffer)
