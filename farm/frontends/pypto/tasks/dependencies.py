"""Pieces of work, and which tiles of others each of their tiles waits for.

A piece's tiles are numbered along its first axis that has several, so its result is finished band
by band along that axis. A tile that reads some of those bands waits for just them. Any other waits
for the whole piece.
"""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod

from farm.device_sim import Builder, clipped, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.frontends.pypto.graph import FUSABLE, Operation, Value
from farm.frontends.pypto.tasks.overlaps import Walk
from farm.frontends.pypto.tasks.vector_stage import Chain
from farm.kernels.vector.tiling import Grid

_MOST_BANDS = 64  # of one piece; past that, a band is several tiles high

# An op, the number of one of its values, and the earlier op that gave that value its elements.
# With None for the number, the two only use the same memory.
Need = tuple[Operation, int | None, Operation]


@dataclass(eq=False)
class Work:
    """A vector chain, or another op and perhaps the write of its result."""

    ops: Sequence[Operation]
    grid: Grid | None  # None if only the code that emits it knows its tiles
    chain: Chain | None = None
    needs: dict[Work, list[Need]] = field(default_factory=dict)
    # The work that it waits for, each with the part of the result that its bands follow, if any.
    awaited: dict[tuple[Work, Value | None], None] = field(default_factory=dict)
    is_reshaped: bool = False  # its result is read in another shape
    latch: int | None = None  # it opens when all of its tiles are done
    first_band_latch: int | None = None

    def __post_init__(self) -> None:
        self.kind = "cube" if self.ops[0].kind == "matmul" else "vector"
        self.counts = self.grid.counts if self.grid else ()
        self.tiles = self.grid.count() if self.grid else 1
        self.tiling = next((op.tiling for op in self.ops if op.tiling), None)
        self.axis = next((axis for axis, count in enumerate(self.counts) if count > 1), None)
        if self.grid and self.axis is not None:
            self._step, self._tiles_per_step = self.grid.tile[self.axis], self.grid.count(self.axis)
            self._steps_per_band = ceil_div(self.counts[self.axis], _MOST_BANDS)
            self._bands = ceil_div(self.counts[self.axis], self._steps_per_band)

    @property
    def copying_tasks(self) -> int:
        """PyPTO copies each matrix of a batched product, unless it is read just as it was made."""
        op = self.ops[0]
        is_batched = self.kind == "cube" and op.values[0].rank > 2
        return prod(op.shape[:-2]) * (is_batched and (self.is_reshaped or len(self.ops) > 1))

    # Which elements its tiles use

    def _axes_read(self, op: Operation, number: int) -> list[int | None]:
        """For each axis of one of an op's values, the axis of the grid that walks along it."""
        value, rank = op.values[number], len(self.counts)
        axes: list[int | None] = [*range(rank - value.rank, rank)]
        if op.kind == "matmul" and number < 2:  # rows come from A, and columns from B
            matrix = (rank - 2, None) if number == 0 else (None, rank - 1)
            is_transposed = op.options[("a_trans", "b_trans")[number]]
            axes[-2:] = matrix[::-1] if is_transposed else matrix
        elif op.kind in ("take", "put") and value.rank == 1:
            axes = [0 if number == 1 else None]
        if (op.kind == "take" and number == 0) or ("pages" in op.options and number == 1):
            return [None] * value.rank
        return [None if size == 1 else axis for axis, size in zip(axes, value.valid, strict=True)]

    def reading(self, op: Operation, number: int) -> Walk:
        assert self.grid
        axes, tile = self._axes_read(op, number), self.grid.tile
        steps = [None if axis is None else (axis, tile[axis]) for axis in axes]
        return Walk.of(op.values[number], self.counts, steps)

    def writing(self, op: Operation, box: Value) -> Walk:
        """`box` is the op's result or its target."""
        assert self.grid
        tile = list(self.grid.tile)
        if op.kind in ("partial", "sort"):
            axis, kept = (op.axis, 1) if op.kind == "partial" else (1, op.options["k"])
            tile[axis] = kept
        steps = [
            None if size == 1 or op.kind == "put" else step
            for size, step in zip(box.valid, enumerate(tile), strict=True)
        ]
        return Walk.of(box, self.counts, steps)

    # Waiting

    def await_results_of(self, producer: Work, builder: Builder) -> None:
        """Note what to wait for, and give the producer the latches for that."""
        for op, number, source in self.needs[producer]:
            part = None
            if number is not None and self._follows_bands(op, number, source, producer):
                part = op.values[number]
            self.awaited[producer, part] = None
            if part is None and producer.latch is None:
                producer.latch = builder.new_latches(1)
            elif part is not None and producer.first_band_latch is None:
                producer.first_band_latch = builder.new_latches(producer._bands)

    def _follows_bands(self, op: Operation, number: int, source: Operation, producer: Work) -> bool:
        """Whether this work reads an operand band by band, as its producer finishes it."""
        if not (self.grid and producer.grid) or self.axis is None or producer.axis is None:
            return False
        value, made, axes = op.values[number], producer.grid.shape, self._axes_read(op, number)
        return (
            value.base is source
            and source.kind in (*FUSABLE, "matmul", "take")
            and value.frame == source.shape
            and value.frame[producer.axis] == made[producer.axis]
            and self.axis in axes
            and value.axes[axes.index(self.axis)] == producer.axis
        )

    @property
    def latches(self) -> list[int]:
        """Its own two, and for each wait the producer's first and where the awaited part starts."""
        numbers = [self.latch or 0, self.first_band_latch or 0]
        for producer, part in self.awaited:
            if part is None:
                numbers += [producer.latch or 0, 0]
            else:
                numbers += [producer.first_band_latch or 0, part.starts[producer.axis or 0]]
        return numbers

    @property
    def waits(self) -> tuple[tuple[int, int] | None, ...]:
        """For each wait for some bands: the size of the awaited part, and the height of a band."""
        return tuple(
            None
            if part is None
            else (part.extents[producer.axis or 0], producer._step * producer._steps_per_band)
            for producer, part in self.awaited
        )

    @property
    def is_awaited(self) -> tuple[bool, bool]:
        """As a whole, and by bands."""
        return self.latch is not None, self.first_band_latch is not None

    def wait(self, builder: Builder, tile: Int, latches: Sequence[Int]) -> None:
        for bands, latch, start in zip(self.waits, latches[2::2], latches[3::2], strict=True):
            if bands is None:
                builder.await_latch(latch)
                continue
            (size, height), top = bands, tile // self._tiles_per_step * self._step
            last = start + minimum(top + self._step, size) - 1
            for band in builder.loop((start + top) // height, last // height + 1):
                builder.await_latch(latch + band)

    def announce(self, builder: Builder, tile: Int, tiles: int, latches: Sequence[Int]) -> None:
        if self.latch is not None:
            builder.arrive(latches[0], tiles)
        if self.first_band_latch is not None:
            size = self._tiles_per_step * self._steps_per_band
            band = tile // size
            builder.arrive(latches[1] + band, clipped(band * size, size, tiles))


def provide_latches(subgraphs: Sequence[Collection[Work]], builder: Builder) -> None:
    """For the waits among these subgraphs. Within one, a task needs only its own results."""
    running = {work: subgraph for subgraph in subgraphs for work in subgraph}
    for work, subgraph in running.items():
        for producer in work.needs:
            if running.get(producer, subgraph) is not subgraph:
                work.await_results_of(producer, builder)


def link(works: Sequence[Work], after: Mapping[Operation, Sequence[Operation] | None]) -> None:
    """Find what each needs of the others. `after` has the ops whose memory each op uses."""
    work_of = {op: work for work in works for op in work.ops}
    for work in works:
        for op in work.ops:
            needs: list[Need] = [
                (op, number, value.base)
                for number, value in enumerate(op.values)
                if isinstance(value.base, Operation)
            ]
            for value in op.values:
                if isinstance(value.base, Operation) and value.frame != value.base.shape:
                    work_of[value.base].is_reshaped = True
            needs += [(op, _value_from(op, other), other) for other in after.get(op) or ()]
            for need in needs:
                if (producer := work_of[need[2]]) is not work:
                    work.needs.setdefault(producer, []).append(need)


def _value_from(op: Operation, earlier: Operation) -> int | None:
    """The op's one value in what the earlier op wrote, if nothing else ties the two together."""
    if not earlier.target:
        return None
    numbers = [n for n, value in enumerate(op.values) if value.memory is earlier.target.memory]
    touched = {box.memory for box in (*earlier.values, earlier.target)}
    if len(numbers) != 1 or (op.target and op.target.memory in touched):
        return None
    return numbers[0] if op.values[numbers[0]].base is earlier.target.base else None
