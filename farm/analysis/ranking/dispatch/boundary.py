"""Where one range should end and the next begin, from both configurations' times between them.

Times are step functions of the size, and two of them may cross many times. So the boundary is not
the first crossing, but the cut that loses least over all the sizes that have been timed.
"""

from collections.abc import Mapping
from itertools import pairwise
from math import inf
from typing import NamedTuple

from farm.analysis.ranking.dispatch.sizes import Sizes

SCANNED = 6  # sizes spread over the gap; sevenths of it are seldom round
MOST_TIMED = 32  # sizes in one gap

Times = Mapping[int, float]  # by size; infinite where the configuration is not usable


class Cut(NamedTuple):
    """The boundary is somewhere from just after `below` to just before `above`."""

    below: int
    above: int


class Gap:
    """The sizes between the last searched one of a range and the first of the next."""

    def __init__(self, low: int, high: int, lower_us: Times, upper_us: Times, sizes: Sizes) -> None:
        self._low, self._high, self._sizes = low, high, sizes
        self._lower_us, self._upper_us = lower_us, upper_us
        # A time tells something only beside the other configuration's, but a refusal always does.
        refused = {size for times in (lower_us, upper_us) for size in times if times[size] == inf}
        telling = {low, high, *refused, *(lower_us.keys() & upper_us.keys())}
        self.timed = sorted(size for size in telling if low <= size <= high)
        self.cut = self._best_cut()

    def _best_cut(self) -> Cut | None:
        """None if each cut leaves a size to a configuration that is not usable there."""
        lower = [_slowdown(size, self._lower_us, self._upper_us) for size in self.timed]
        upper = [_slowdown(size, self._upper_us, self._lower_us) for size in self.timed]
        losses = {}
        for count, cut in enumerate(pairwise(self.timed), 1):
            slowdowns = lower[:count] + upper[count:]
            losses[Cut(*cut)] = max(slowdowns), sum(slowdown - 1 for slowdown in slowdowns)
        best = min(losses, key=losses.__getitem__)
        return best if losses[best][0] < inf else None

    def scan(self) -> list[int]:
        low, width = self._low, self._high - self._low
        spread = (low + width * part // (SCANNED + 1) for part in range(1, SCANNED + 1))
        return [size for at in spread if (size := self._sizes.near(at, low, self._high))]

    def next_size(self) -> int | None:
        """None once the cut is exact."""
        return self.cut and self._sizes.splitting(*self.cut)

    @property
    def is_unsafe(self) -> bool:
        """Whether neither configuration can be trusted with the sizes that the cut leaves open."""
        assert self.cut
        return self._upper_us.get(self.cut.below) == inf == self._lower_us.get(self.cut.above)

    @property
    def last_of_lower(self) -> int:
        """Sizes that the cut leaves open go to the upper range, unless it is unusable below."""
        assert self.cut
        is_refused = self._upper_us.get(self.cut.below) == inf
        return self.cut.above - 1 if is_refused else self.cut.below


def _slowdown(size: int, own_us: Times, other_us: Times) -> float:
    if (time_us := own_us.get(size)) is None:
        return 1.0
    return inf if time_us == inf else time_us / min(time_us, other_us.get(size, inf))
