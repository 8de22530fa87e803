"""Deals the tasks of each task group to the cores, and puts its waits around them."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace

from farm.device_sim import Buffer, Profile, TileSpec, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.steered import SteeredBuilder
from farm.frontends.pypto.tasks.dependencies import TaskGroup


class DealingBuilder(SteeredBuilder):
    """Hands out tasks in turn, starting at the core where the last group stopped."""

    warns_of_reserved_ub = True

    def __init__(self, profile: Profile, core_limit: int | None) -> None:
        super().__init__(profile, "pypto")
        self.core_limit = core_limit
        self.dealt: Counter[str] = Counter()
        self.tile_names: Mapping[str, str] = {}  # the user's, for those of a built-in kernel
        self.group = TaskGroup((), None)
        self.merged = 1  # how many of the group's tiles make one task
        self._block: tuple[str, int, Int] = ("", 1, 0)

    def buffers(
        self, memory: str, tiles: Sequence[TileSpec], slots: int | str = "auto", sync: bool = True
    ) -> list[Buffer]:
        if names := self.tile_names:
            tiles = [replace(tile, name=names.get(tile.name, tile.name)) for tile in tiles]
        return super().buffers(memory, tiles, slots, sync)

    def barrier(self, count: int | None = None, kind: str | None = None) -> None:
        """Within a group, such as a split product, later tasks wait only for earlier ones."""
        if not self.group.ops:
            super().barrier(count, kind)
            return
        earlier = TaskGroup((), None, latch=self.group.latch)
        self.group.producers, self.group.latch = {(earlier, None): None}, self.new_latches(1)
        self.merged = 1

    @contextmanager
    def cores(self, kind: str, count: int | None = None, first: int = 0) -> Iterator[Int]:
        limit = self.core_limit or self.core_count(kind)
        if limit > self.core_count(kind) and kind == "cube":
            limit = self.core_count(kind)  # a limit meant for the more numerous vector cores
        turn, width = self.dealt[kind] % limit, count or limit
        wraps = turn + width > limit or limit > self.core_count(kind)
        width = limit if wraps else width
        with super().cores(kind, width, 0 if wraps else turn) as core:
            self._block = (kind, width, (core + (limit - turn)) % limit if wraps and turn else core)
            yield core

    def tasks(self, count: Int) -> Iterator[Int]:
        kind, width, first = self._block
        assert isinstance(count, int)
        tasks = ceil_div(count, self.merged)
        self.dealt[kind] += tasks
        for task in self._text.loop(first, tasks, width, tasks / width):
            for tile in self._tiles_of(task, count):
                self.group.wait(self, tile)
            self.task(task)
            yield from self._tiles_of(task, count)
            for tile in self._tiles_of(task, count):
                self.group.announce(self, tile, count)

    def _tiles_of(self, task: Int, count: int) -> Iterable[Int]:
        first = task * self.merged
        return [task] if self.merged == 1 else self.loop(first, minimum(first + self.merged, count))
