"""Lists of numbers that tasks look up as they run. All share one table."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from farm.device_sim import Profile, minimum
from farm.device_sim.scalars import Int, ceil_div
from farm.device_sim.steered import SteeredBuilder

Tiles = Callable[[Int], Iterable[Int]]  # loops over a task's tiles of one work


class ListingBuilder(SteeredBuilder):
    """All lists are made before `close_lists`, and are read after it."""

    def __init__(self, profile: Profile) -> None:
        super().__init__(profile, "pypto")
        self._starts: dict[bytes, int] = {}
        self._numbers: list[int] = []

    def listed(self, numbers: Sequence[int] | np.ndarray) -> int:
        """The place of the list's first number."""
        array = np.asarray(numbers, np.int32)
        start = self._starts.setdefault(array.tobytes(), len(self._numbers))
        if start == len(self._numbers):
            self._numbers += array.tolist()
        return start

    def close_lists(self) -> None:
        if self._numbers:
            contents = np.array(self._numbers, np.int32)
            self._table = self.tensor("lists", contents.shape, "int32", contents=contents)

    def look_up(self, place: Int) -> Int:
        return self.read(self._table, [place])

    def share(self, tiles: int, tasks: np.ndarray | None, count: int) -> Tiles:
        """`tasks` says which of `count` tasks has each tile. With None, each has its own."""
        each = 1 if tasks is None else int(np.count_nonzero(tasks == 0))
        if count == 1:
            return lambda task: self.loop(tiles)
        is_even = each and ceil_div(tiles, each) == count
        if tasks is None or (is_even and (tasks == np.arange(tiles) // each).all()):
            if each == 1:
                return lambda task: [task]
            return lambda task: self.loop(task * each, minimum(task * each + each, tiles))
        order = tasks.argsort(kind="stable")
        ends = self.listed(self.listed(order) + tasks[order].searchsorted(range(count + 1)))
        return lambda task: map(
            self.look_up, self.loop(self.look_up(task + ends), self.look_up(task + (ends + 1)))
        )
