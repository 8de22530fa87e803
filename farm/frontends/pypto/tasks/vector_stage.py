"""Writes a chain of vector ops as blocks, which run tile by tile with their values kept in UB."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property

from farm.blocks import ir
from farm.blocks.emitting.control import Emitter
from farm.blocks.emitting.core import Core
from farm.blocks.emitting.places import Places
from farm.blocks.placement import Placement, place_plainly
from farm.blocks.refusal import overflow
from farm.blocks.writer import Writer
from farm.device_sim import Profile, TileSpec, View, isa
from farm.device_sim.dtypes import BYTE_BOOL
from farm.device_sim.scalars import Int
from farm.device_sim.steered import SteeredBuilder
from farm.frontends.pypto.graph import Operation, Shape, Value
from farm.kernels.vector.tiling import Grid


def halved(tile: Shape, keep: int | None = None) -> Shape | None:
    """A tile of about half the size that keeps its rows long, or None if there is none."""
    axes = [axis for axis, size in enumerate(tile) if size > 1 and axis != keep]
    if not axes:
        return None
    axis = max(axes, key=lambda a: tile[a] / (64 if a == len(tile) - 1 else 1))
    return (*tile[:axis], (tile[axis] + 1) // 2, *tile[axis + 1 :])


@dataclass(frozen=True)
class Chain:
    """Ops whose live tiles fit UB together."""

    ops: Sequence[Operation]
    blocks: _Blocks

    @property
    def boxes(self) -> list[Value]:
        """What it loads and stores."""
        windows = ((self.ops[step], operand) for step, operand in self.blocks.windows)
        return [op.target or Value.of(op) if n is None else op.values[n] for op, n in windows]

    def emit(self, builder: SteeredBuilder, views: Sequence[View], overlaps_tiles: bool) -> None:
        """`views` are its boxes in global memory."""
        blocks, grid = self.blocks, self.blocks.grid
        placement = blocks.placement
        if overlaps_tiles and blocks.doubled.need_bytes("ub") <= builder.profile.safe_ub_bytes:
            placement = blocks.doubled
        with builder.cores("vector", tasks := grid.count()):
            places = Places(builder, placement, 0, 1)
            for task in builder.tasks(tasks):
                position, windows = grid.position(task), {}
                starts, extents = grid.region(position)
                places.valid = extents[-isa.RANK :]
                for number, box in enumerate(self.boxes):
                    step, operand = blocks.windows[number]
                    op = self.ops[step]
                    corner = [0 if n == 1 else at for n, at in zip(box.valid, starts, strict=True)]
                    shape = box.valid
                    if operand is None and op.kind == "partial":
                        corner[op.axis], shape = position[op.axis], _reduced(op)
                    windows[number] = views[number].window(
                        corner, places.computed(shape[-isa.RANK :])
                    )
                scalars = {scalar: find(position) for scalar, find in blocks.scalars.items()}
                Emitter(Core(builder, places, windows, scalars)).emit(blocks.body)


class Chains:
    """Cuts a trace's stages into chains. Those that a loop repeats share their blocks."""

    def __init__(self, ops: Sequence[Operation], chip: Profile, buffers: int | str) -> None:
        self._uses, self._chip = Counter(value.base for op in ops for value in op.values), chip
        # A task waits for the one before it, so only one of several tiles can use a second slot.
        self._slots = 1 if isinstance(buffers, str) else buffers
        self._known: dict[Hashable, _Blocks] = {}

    def of(self, ops: Sequence[Operation], tile: Shape) -> list[Chain]:
        """PyPTO asks only that each op fits UB, so a chain that does not is cut, never refused."""
        chip, chain = self._chip, self._chain(ops, tile, self._slots)
        # Only the user's own tiles of one op may reach into UB's reserved top, with a warning.
        is_users = len(ops) == 1 or [op.kind for op in ops[1:]] == ["write"]
        if chain.blocks.need_bytes <= (chip.ub_bytes if is_users else chip.safe_ub_bytes):
            return [chain]
        if len(ops) > 1:
            return self.of(ops[: len(ops) // 2], tile) + self.of(ops[len(ops) // 2 :], tile)
        # One step of a composite op, whose float32 tiles are no concern of the user's.
        keep = None if ops[0].kind in ("map", "write") else ops[0].axis
        if (smaller := halved(chain.blocks.grid.tile, keep)) and self._slots == 1:
            return self.of(ops, smaller)
        raise overflow(chain.blocks.placement, "ub", chip.ub_bytes)

    def _chain(self, ops: Sequence[Operation], tile: Shape, slots: int) -> Chain:
        own_uses = Counter(value.base for op in ops for value in op.values)
        stored = tuple(self._uses[op] > own_uses[op] for op in ops)
        numbers: dict[object, int] = {op: step for step, op in enumerate(ops)}

        def form(x: Value | float) -> Hashable:
            if not isinstance(x, Value):
                return repr(x)
            number = numbers[x.base] if x.base in numbers else numbers.setdefault(x, len(numbers))
            return number, x.valid, x.dtype, x.base.name

        forms = (
            (
                op.kind,
                op.function,
                op.shape,
                op.dtype,
                op.axis,
                op.line,
                op.name,
                *map(form, op.operands),
            )
            for op in ops
        )
        if (key := (tile, slots, stored, *forms)) not in self._known:
            self._known[key] = _Blocks(ops, stored, tile, slots)
        return Chain(ops, self._known[key])


def _reduced(op: Operation) -> Shape:
    """A reduction gives one value along its axis for each tile."""
    return (*op.shape[: op.axis], 1, *op.shape[op.axis + 1 :])


class _Blocks(Writer):
    """The work on one tile of a grid. A shape with 1 along an axis is the same all along it."""

    def __init__(
        self, ops: Sequence[Operation], stored: Sequence[bool], tile: Shape, slots: int
    ) -> None:
        super().__init__()
        domain = tuple(map(max, zip(*(op.domain for op in ops), strict=True)))
        axes = tuple(range(len(domain)))
        self.grid = Grid(domain, tuple(map(min, tile, domain)), axes, axes)
        self.windows: list[tuple[int, int | None]] = []  # which op's value, or else its result
        self.scalars: dict[ir.Value, Callable[[Sequence[Int]], Int]] = {}  # of a tile's position
        self._tiles: dict[object, ir.Value] = {}  # by the op that made it, or the box it came from
        with self.inside(ir.Region([ir.Value("int64")])) as self.body:
            for step, op in enumerate(ops):
                self.line = op.line
                operands = [self._operand(step, op, operand) for operand in op.operands]
                self._tiles[op] = operands[0] if op.target else self._compute(op, operands)
                if op.target or stored[step]:
                    self._store(step, op)
        # The builder deals out the turns of this loop as tasks, so only its body is emitted.
        start, stop, one = (self.constant(n, "int64") for n in (0, self.grid.count(), 1))
        self.for_(start, stop, one, (), self.body)
        self.placement = place_plainly(self.region, slots)
        self.need_bytes = self.placement.need_bytes("ub")

    @cached_property
    def doubled(self) -> Placement:
        return place_plainly(self.region, 2)

    def _room(self, shape: Shape, dtype: str) -> tuple[str, Shape]:
        """The dtype and shape in UB of one tile of a tensor. Its rows start on 32 B blocks."""
        shape = tuple(map(min, self.grid.tile, shape))[-isa.RANK :]
        spec = TileSpec("", shape, dtype, packed=shape[-1] == 1)
        return BYTE_BOOL if dtype == "bool" else dtype, spec.padded_shape("ub")

    def _scalar(self, of_position: Callable[[Sequence[Int]], Int]) -> ir.Value:
        self.scalars[scalar := ir.Value("int64")] = of_position
        return scalar

    def _operand(self, step: int, op: Operation, x: Value | float) -> ir.Value:
        if not isinstance(x, Value):
            return self.constant(x, "float32" if isinstance(x, float) else "int64")
        if not (tile := self._tiles.get(x.base) or self._tiles.get(x)):
            tile = self.load_window(len(self.windows), *self._room(x.valid, x.dtype))
            self._tiles[x], tile.name = tile, x.base.name
            self.windows.append((step, op.values.index(x)))
        is_whole = x.valid == op.domain
        return tile if is_whole else self.broadcast(tile, self._room(op.domain, x.dtype)[1])

    def _compute(self, op: Operation, operands: list[ir.Value]) -> ir.Value:
        if op.function == "iota":
            axis = min(op.axis, -1)  # counted from the end
            width = self.grid.tile[axis] * (op.shape[axis] > 1)
            start = self._scalar(lambda position: position[axis] * width)
            tile = self.instruction("iota", *self._room(op.shape, op.dtype), start)
            assert tile.op
            tile.op.options["counts_along"] = axis
        elif op.kind == "map":
            tile = self.instruction(op.function, *self._room(op.shape, op.dtype), *operands)
        else:
            dtype, shape = self._room(_reduced(op), op.dtype)
            axis = op.axis - len(op.shape) + len(shape)
            tile = self.make("reduce", dtype, shape, *operands, function=op.function, axis=axis)
        tile.name = op.name
        return tile

    def _store(self, step: int, op: Operation) -> None:
        adds = op.kind == "write" and op.function == "add"
        self.store_window(len(self.windows), self._tiles[op], adds)
        self.windows.append((step, None))
