"""Deals the tasks of each subgraph to the cores, and puts their waits around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

from farm.device_sim import Buffer, Profile, TileSpec
from farm.device_sim.scalars import Int
from farm.frontends.pypto.tasks.lists import ListingBuilder
from farm.frontends.pypto.tasks.repeats import Placed, Repeats
from farm.kernels.vector.tiling import unravel


class DealingBuilder(ListingBuilder):
    """Hands out tasks in turn, starting at the core where the last subgraph stopped.

    The code that emits a work calls `cores` and `tasks` as a kernel of its own would. Within a
    subgraph's task, those give it that task's core and its tiles.
    """

    warns_of_reserved_ub = True

    def __init__(self, profile: Profile, core_limit: int | None) -> None:
        super().__init__(profile)
        self.core_limit = core_limit
        self.dealt: Counter[str] = Counter()
        self.tile_names: Mapping[str, str] = {}  # the user's, for those of a built-in kernel
        self._block: tuple[str, int, Int] = ("", 1, 0)
        self._placed: Placed  # work that deals its own tasks
        self._tiles: Callable[[], Iterable[Int]] | None = None  # of the work, in the open task

    def deal(self, repeats: Repeats, emit: Callable[[Placed], None]) -> None:
        kind, tasks = repeats.subgraph.first.kind, repeats.subgraph.tasks
        if repeats.subgraph.first.grid is None:
            (self._placed,) = repeats.placed
            emit(self._placed)
            return
        with self.cores(kind, repeats.count * tasks):
            for number in self._turns(repeats.count * tasks):
                repeat, task = unravel(number, (repeats.count, tasks))
                tiles = [partial(share, task) for share in repeats.shares]
                self._run_task(number, repeats.placed_at(self, repeat), tiles, emit)
        if repeats.idle_tasks:
            with self.cores(kind, repeats.idle_tasks):
                for number in self._turns(repeats.idle_tasks):
                    self.task(number, follows=True)

    def _run_task(
        self,
        number: Int,
        works: Sequence[Placed],
        tiles: Sequence[Callable[[], Iterable[Int]]],
        emit: Callable[[Placed], None],
    ) -> None:
        """A task starts once all that it needs is there, and gives its results when it ends."""
        for placed, own_tiles in zip(works, tiles, strict=True):
            for tile in own_tiles() if placed.work.awaited else ():
                placed.work.wait(self, tile, placed.latches)
        self.task(number, follows=any(placed.work.awaited for placed in works))
        for placed, own_tiles in zip(works, tiles, strict=True):
            self._tiles = own_tiles
            if placed is not works[0]:
                self.drain()  # it may read the last work's results, and takes its buffers
            emit(placed)
        self._tiles = None
        for placed, own_tiles in zip(works, tiles, strict=True):
            for tile in own_tiles() if any(placed.work.is_awaited) else ():
                placed.work.announce(self, tile, placed.work.tiles, placed.latches)

    @contextmanager
    def cores(self, kind: str, count: int | None = None, first: int = 0) -> Iterator[Int]:
        if self._tiles:
            with self.own_buffers():
                yield 0
            return
        limit = self.core_limit or self.core_count(kind)
        if limit > self.core_count(kind) and kind == "cube":
            limit = self.core_count(kind)  # a limit meant for the more numerous vector cores
        turn, width = self.dealt[kind] % limit, count or limit
        wraps = turn + width > limit or limit > self.core_count(kind)
        width = limit if wraps else width
        with super().cores(kind, width, 0 if wraps else turn) as core:
            self._block = (kind, width, (core + (limit - turn)) % limit if wraps and turn else core)
            yield core

    def _turns(self, tasks: int) -> Iterator[Int]:
        kind, width, first = self._block
        self.dealt[kind] += tasks
        return self._text.loop(first, tasks, width, tasks / width)

    def tasks(self, count: Int) -> Iterator[Int]:
        if self._tiles:
            yield from self._tiles()
            return
        assert isinstance(count, int)
        for task in self._turns(count):
            work, latches = self._placed.work, self._placed.latches
            work.wait(self, task, latches)
            self.task(task, follows=bool(work.awaited))
            yield task
            work.announce(self, task, count, latches)

    def subtask(self) -> None:
        """The steps along k are all within one task, so they cost the scheduler nothing."""

    def end_phase(self, stitches: bool) -> None:
        """Between two batches the runtime pauses, as it does before the first."""
        self.barrier()
        if stitches:
            with super().cores(next(iter(self.dealt)), 1):
                self.stand_in("scalar", cycles=round(self.profile.task_stitch_cycles))
            self.barrier()

    def buffers(
        self, memory: str, tiles: Sequence[TileSpec], slots: int | str = "auto", sync: bool = True
    ) -> list[Buffer]:
        if names := self.tile_names:
            tiles = [replace(tile, name=names.get(tile.name, tile.name)) for tile in tiles]
        return super().buffers(memory, tiles, slots, sync)
