"""Which tasks each task waits for.

A task group is one piece of work, cut into tasks. Those are numbered along its first axis that has
several tiles, so its result is finished band by band along that axis. A task that reads some of
those bands waits for just them. Any other waits for the whole group.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from farm.device_sim import Builder, clipped, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.frontends.pypto.graph import Operation, Value
from farm.frontends.pypto.tasks.footprints import MOST_AWAITED
from farm.kernels.vector.tiling import Grid

_MOST_BANDS = 64  # of one group; past that, a band is several tiles high


@dataclass(eq=False)
class TaskGroup:
    ops: Sequence[Operation]
    grid: Grid | None  # the group's tasks, if they are the tiles of its result in order
    # The groups that it waits for, each with the part of the result that its bands follow, if any.
    producers: dict[tuple[TaskGroup, Value | None], None] = field(default_factory=dict)
    latch: int | None = None  # it opens when all of its tasks have ended
    first_band_latch: int | None = None

    def __post_init__(self) -> None:
        counts = self.grid.counts if self.grid else ()
        self.axis = next((axis for axis, count in enumerate(counts) if count > 1), None)
        if self.grid and self.axis is not None:
            self._step, self._tasks_per_step = self.grid.tile[self.axis], self.grid.count(self.axis)
            self._steps_per_band = ceil_div(counts[self.axis], _MOST_BANDS)
            self._bands = ceil_div(counts[self.axis], self._steps_per_band)

    def provide_latches(self, builder: Builder) -> None:
        """Give this group's producers the latches that it will wait for."""
        for producer, part in self.producers:
            if part is None and producer.latch is None:
                producer.latch = builder.new_latches(1)
            elif part is not None and producer.first_band_latch is None:
                producer.first_band_latch = builder.new_latches(producer._bands)

    def wait(self, builder: Builder, task: Int) -> None:
        for producer, part in self.producers:
            if part is None:
                assert producer.latch is not None
                builder.await_latch(producer.latch)
                continue
            assert producer.axis is not None and producer.first_band_latch is not None
            start, size = part.starts[producer.axis], part.extents[producer.axis]
            top = task // self._tasks_per_step * self._step
            last = start + minimum(top + self._step, size) - 1
            height = producer._step * producer._steps_per_band
            for band in builder.loop((start + top) // height, last // height + 1):
                builder.await_latch(producer.first_band_latch + band)

    def announce(self, builder: Builder, task: Int, tasks: int) -> None:
        if self.latch is not None:
            builder.arrive(self.latch, tasks)
        if self.first_band_latch is not None:
            size = self._tasks_per_step * self._steps_per_band
            band = task // size
            builder.arrive(self.first_band_latch + band, clipped(band * size, size, tasks))

    def follows_bands(self, op: Operation, number: int, producer: TaskGroup) -> bool:
        """Whether this group reads an operand band by band, as its producer finishes it."""
        if not (self.grid and producer.grid) or self.axis is None or producer.axis is None:
            return False
        value, from_end = op.values[number], self.axis - len(self.grid.shape)
        if op.kind == "matmul" and from_end >= -2:  # rows come from A, and columns from B
            if number != from_end + 2:
                return False
            from_end = -3 - from_end if op.options[("a_trans", "b_trans")[number]] else from_end
        made = producer.grid.shape
        return (
            value.frame == value.base.shape
            and len(value.frame) == len(made)
            and value.frame[producer.axis] == made[producer.axis]
            and value.rank >= -from_end
            and value.axes[from_end] == producer.axis
            and value.valid[from_end] == self.grid.shape[self.axis]
        )


def link(
    levels: Sequence[Sequence[TaskGroup]], after: Mapping[Operation, Sequence[Operation] | None]
) -> set[int]:
    """Find each group's producers. Returns the levels that need a barrier before them instead.

    `after` has the ops that one must follow because they use its memory, or None for very many.
    """
    barriers: set[int] = set()
    running: dict[object, TaskGroup] = {}  # by op: the groups since the last barrier
    for number, level in enumerate(levels):
        if not all(_find_producers(group, running, after) for group in level):
            barriers.add(number)
            running.clear()
            for group in level:
                group.producers.clear()
        running.update((op, group) for group in level for op in group.ops)
    return barriers


def _find_producers(
    group: TaskGroup,
    running: Mapping[object, TaskGroup],
    after: Mapping[Operation, Sequence[Operation] | None],
) -> bool:
    """Note the groups that this one waits for. False if there are too many to await singly."""
    for op in group.ops:
        if (earlier := after.get(op, ())) is None:
            return False
        group.producers.update(
            {(running[other], None): None for other in earlier if other in running}
        )
        for number, value in enumerate(op.values):
            if producer := running.get(value.base):
                group.producers[
                    producer, value if group.follows_bands(op, number, producer) else None
                ] = None
    return len(group.producers) <= MOST_AWAITED
