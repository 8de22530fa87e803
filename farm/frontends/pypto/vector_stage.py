"""Runs a chain of vector ops tile by tile, with the values between them kept in UB."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from farm.device_sim import Builder, Profile, TileSpec, View, isa
from farm.device_sim.scalars import Int
from farm.frontends.pypto.graph import Operation, Shape, Value
from farm.kernels.vector.tiling import Grid

Held = Operation | Value  # what a slot of UB holds: a result, or something loaded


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
    grid: Grid
    specs: list[TileSpec]
    slot_of: dict[Held, int]

    @classmethod
    def plan(cls, ops: Sequence[Operation], tile: Shape) -> Chain:
        """Give each tile a slot, which is used again once nothing later reads the tile."""
        domain = tuple(map(max, zip(*(op.domain for op in ops), strict=True)))
        tile = tuple(map(min, tile, domain))
        members = set(ops)
        reads = [[v.base if v.base in members else v for v in op.values] for op in ops]
        last_use = {held: step for step, read in enumerate(reads) for held in read}
        specs: list[TileSpec] = []
        slot_of: dict = {}
        names: dict[int, dict[str, None]] = defaultdict(dict)  # of all that a slot holds in turn
        free: dict[tuple[Shape, str], list[int]] = defaultdict(list)

        def take(held: object, shape: Shape, dtype: str, name: str) -> None:
            shape = tuple(map(min, tile, shape))[-isa.RANK :]
            if not free[shape, dtype]:
                free[shape, dtype].append(len(specs))
                specs.append(TileSpec(name, shape, dtype, shape[-1] > 1, packed=shape[-1] == 1))
            slot_of[held] = slot = free[shape, dtype].pop()
            names[slot][name] = None

        def release(held: object) -> None:
            spec = specs[slot_of[held]]
            free[spec.shape, spec.dtype].append(slot_of[held])

        for step, (op, read) in enumerate(zip(ops, reads, strict=True)):
            for held, value in zip(read, op.values, strict=True):
                if held not in slot_of:
                    take(held, value.valid, value.dtype, value.base.name)
            for held in dict.fromkeys(read):
                if last_use[held] == step:
                    release(held)
            if op.kind != "write":
                take(op, _tile_domain(op), op.dtype, op.name)
                if op not in last_use:
                    release(op)
        axes = tuple(range(len(domain)))
        specs = [replace(spec, name="/".join(names[slot])) for slot, spec in enumerate(specs)]
        return cls(ops, Grid(domain, tile, axes, axes), specs, slot_of)

    def size_bytes(self, slots: int) -> int:
        return sum(spec.slot_bytes("ub") * (slots if spec.streamed else 1) for spec in self.specs)


def _tile_domain(op: Operation) -> Shape:
    """The result's shape, with 1 along an axis on which each tile gives one value."""
    return (*op.shape[: op.axis], 1, *op.shape[op.axis + 1 :]) if op.kind == "partial" else op.shape


def chains_of(ops: Sequence[Operation], tile: Shape, chip: Profile, slots: int) -> list[Chain]:
    """PyPTO asks only that each op fits UB, so a chain that does not is cut, never refused."""
    chain = Chain.plan(ops, tile)
    # Only the user's own tiles of one op may reach into UB's reserved top, with a warning.
    is_users = len(ops) == 1 or [op.kind for op in ops[1:]] == ["write"]
    if chain.size_bytes(slots) <= (chip.ub_bytes if is_users else chip.safe_ub_bytes):
        return [chain]
    if len(ops) > 1:
        halves = (ops[: len(ops) // 2], ops[len(ops) // 2 :])
        return [part for half in halves for part in chains_of(half, tile, chip, slots)]
    # One step of a composite op, whose float32 tiles are no concern of the user's.
    smaller = halved(chain.grid.tile, None if ops[0].kind in ("map", "write") else ops[0].axis)
    return chains_of(ops, smaller, chip, slots) if smaller and slots == 1 else [chain]


def emit_chain(
    builder: Builder,
    chain: Chain,
    cores: int,
    slots: int | str,
    locate: Callable[[Value], View],
    stored: Callable[[Operation], bool],
) -> None:
    """`locate` finds a value in global memory; `stored` says which results must go there."""
    with builder.cores("vector", cores):
        buffers = builder.buffers("ub", chain.specs, slots)
        for task in builder.tasks(chain.grid.count()):
            tile = _Tile(builder, chain, task, [buffer.next() for buffer in buffers])
            for op in chain.ops:
                builder.line = op.line
                operands: list = []
                for operand in op.operands:
                    if not isinstance(operand, Value):
                        operands.append(operand)
                    elif (found := tile.held.get(operand.base, tile.held.get(operand))) is not None:
                        operands.append(found)
                    else:
                        operands.append(tile.hold(operand, operand.valid))
                        builder.copy(operands[-1], tile.window(locate(operand), operand.valid))
                if op.target:
                    tile.store(op, locate(op.target), operands[0])
                    continue
                result = tile.hold(op, _tile_domain(op))
                if op.function == "iota":
                    builder.vector("iota", result, tile.starts[-1] if op.shape[-1] > 1 else 0)
                elif op.kind == "map":
                    builder.vector(op.function, result, *operands)
                else:
                    builder.reduce(op.function, result, operands[0], op.axis - len(op.shape))
                if stored(op):
                    tile.store(op, locate(Value.of(op)), result)


class _Tile:
    """One task's place in the grid. A shape with 1 along an axis is the same all along it."""

    def __init__(self, builder: Builder, chain: Chain, task: Int, slots: list[View]) -> None:
        self.builder, self.chain, self.slots = builder, chain, slots
        self.position = chain.grid.position(task)
        self.starts, self.extents = chain.grid.region(self.position)
        self.held: dict[object, View] = {}

    def hold(self, what: Held, shape: Shape) -> View:
        slot = self.slots[self.chain.slot_of[what]]
        self.held[what] = slot.restride(self.extents_of(shape), slot.strides, slot.offset)
        return self.held[what]

    def extents_of(self, shape: Shape) -> list[Int]:
        extents = [1 if size == 1 else n for size, n in zip(shape, self.extents, strict=True)]
        return extents[-isa.RANK :]

    def window(self, tensor: View, shape: Shape) -> View:
        starts = [0 if size == 1 else s for size, s in zip(shape, self.starts, strict=True)]
        return tensor.window(starts, self.extents_of(shape))

    def store(self, op: Operation, tensor: View, tile: View) -> None:
        if op.kind == "partial":
            shift = self.position[op.axis] * tensor.strides[op.axis]
            tensor = tensor.restride(tensor.shape, tensor.strides, tensor.offset + shift)
        # Of the tasks that compute one broadcast value, the first stores it.
        repeats = sum(p for size, p in zip(op.domain, self.position, strict=True) if size == 1)
        with self.builder.when(repeats == 0):
            adds = op.kind == "write" and op.function == "add"
            self.builder.copy(self.window(tensor, _tile_domain(op)), tile, atomic_add=adds)
