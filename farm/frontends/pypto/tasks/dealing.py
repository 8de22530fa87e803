"""Deals the tasks of each subgraph to the cores, and puts their waits around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np

from farm.device_sim import Buffer, Profile, TileSpec, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.steered import SteeredBuilder
from farm.frontends.pypto.tasks.dependencies import Work
from farm.frontends.pypto.tasks.subgraphs import Subgraph

Tiles = Callable[[Int], Iterable[Int]]  # a task's tiles of one work


class DealingBuilder(SteeredBuilder):
    """Hands out tasks in turn, starting at the core where the last subgraph stopped.

    The code that emits a work calls `cores` and `tasks` as a kernel of its own would. Within a
    subgraph's task, those give it that task's core and its tiles.
    """

    warns_of_reserved_ub = True

    def __init__(self, profile: Profile, core_limit: int | None) -> None:
        super().__init__(profile, "pypto")
        self.core_limit = core_limit
        self.dealt: Counter[str] = Counter()
        self.tile_names: Mapping[str, str] = {}  # the user's, for those of a built-in kernel
        self._block: tuple[str, int, Int] = ("", 1, 0)
        self._work: Work
        self._tiles: Callable[[], Iterable[Int]] | None = None  # of the work, in the open task
        self._shares: dict[Work, Tiles] = {}
        self._lists: dict[bytes, int] = {}
        self._numbers: list[int] = []

    # Lists of numbers, which all share one table

    def listed(self, numbers: Sequence[int] | np.ndarray) -> Callable[[Int], Int]:
        """A function that looks a number up as a core runs. `close_lists` must follow."""
        array = np.asarray(numbers, np.int32)
        start = self._lists.setdefault(array.tobytes(), len(self._numbers))
        if start == len(self._numbers):
            self._numbers += array.tolist()
        return lambda place: self.read(self._table, [place + start])

    def close_lists(self) -> None:
        if self._numbers:
            contents = np.array(self._numbers, np.int32)
            self._table = self.tensor("lists", contents.shape, "int32", contents=contents)

    def share_out(self, subgraph: Subgraph) -> None:
        """Work out how each task finds its tiles. This comes before `close_lists`."""
        for work, tasks in subgraph.works.items():
            if subgraph.tasks == 1:
                self._shares[work] = partial(self._all, work.tiles)
            elif tasks is None:
                self._shares[work] = lambda task: [task]
            else:
                self._shares[work] = self._share(tasks, subgraph.tasks)

    def _all(self, tiles: int, task: Int) -> Iterable[Int]:
        return self.loop(tiles)

    def _share(self, tasks: np.ndarray, count: int) -> Tiles:
        tiles, each = len(tasks), int(np.count_nonzero(tasks == 0))
        if each and ceil_div(tiles, each) == count and (tasks == np.arange(tiles) // each).all():
            if each == 1:
                return lambda task: [task]
            return lambda task: self.loop(task * each, minimum(task * each + each, tiles))
        order = tasks.argsort(kind="stable")
        tile_at, start_of = (
            self.listed(order),
            self.listed(tasks[order].searchsorted(range(count + 1))),
        )
        return lambda task: map(tile_at, self.loop(start_of(task), start_of(task + 1)))

    # Tasks

    def deal(self, subgraph: Subgraph, emit: Callable[[Work], None]) -> None:
        works = list(subgraph.works)
        if subgraph.first.grid is None:
            self._work = subgraph.first
            emit(subgraph.first)
            return
        follows = any(work.awaited for work in works)
        with self.cores(subgraph.first.kind, subgraph.tasks):
            for task in self._turns(subgraph.tasks):
                for work in works:
                    for tile in self._shares[work](task) if work.awaited else ():
                        work.wait(self, tile)
                self.task(task, follows)
                for work in works:
                    if work is not works[0]:
                        self.drain()  # it may read the last work's results, and takes its buffers
                    self._tiles = partial(self._shares[work], task)
                    emit(work)
                self._tiles = None
                for work in works:
                    for tile in self._shares[work](task) if work.is_awaited else ():
                        work.announce(self, tile, work.tiles)
        if idle_tasks := subgraph.idle_tasks:
            with self.cores(subgraph.first.kind, idle_tasks):
                for task in self._turns(idle_tasks):
                    self.task(task, follows=True)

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
            self._work.wait(self, task)
            self.task(task, follows=bool(self._work.awaited))
            yield task
            self._work.announce(self, task, count)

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
