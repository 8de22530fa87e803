"""The sizes that a family's axis can take, and which of them are worth a trial."""

from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice

_MOST_STEPS = 1024  # through sizes that the op refuses, to the next that it takes
_RAGGED_CANDIDATES = 16
_LEAST_RAGGED = 256  # a kernel that is run as written does not tell its tiles


class Sizes:
    def __init__(self, step: int, is_taken: Callable[[int], bool]) -> None:
        """Only those multiples of `step` occur which the op takes."""
        self._step, self._is_taken = step, is_taken

    def upward(self, first: int, last: int) -> Iterator[int]:
        return self._taken(range(first + -first % self._step, last + 1, self._step))

    def downward(self, first: int, last: int) -> Iterator[int]:
        return self._taken(range(first - first % self._step, last - 1, -self._step))

    def _taken(self, sizes: Iterable[int]) -> Iterator[int]:
        return filter(self._is_taken, islice(sizes, _MOST_STEPS))

    def near(self, size: int, low: int, high: int) -> int | None:
        """This size or a close one, strictly between `low` and `high`."""
        size = min(max(size, low + 1), high - 1)
        above = next(self.upward(max(size, low + 1), high - 1), None)
        return above or next(self.downward(size, low + 1), None)

    def splitting(self, low: int, high: int) -> int | None:
        """A size that halves the sizes between these two, roughly.

        Times step just after a multiple of a tile. So this is the roundest size near the middle,
        and at the end the one that follows a round size.
        """
        if high - low <= 16 and low % 16 == 0:
            return self.near(low + 1, low, high)
        quarter = (high - low) // 4
        first, last = low + quarter, high - max(1, quarter)  # the choice excludes `first`
        zeros = max(0, (first ^ last).bit_length() - 1)
        return self.near(last >> zeros << zeros, low, high)

    def ragged(
        self, low: int, high: int, tile_sizes: Collection[int], checked: Collection[int]
    ) -> int | None:
        """A size from `low` to `high` that no tile divides, or else the least round one.

        Small sizes are cheap to check, so it is only as large as it takes to hold whole tiles as
        well as a part of one. A size that is `checked` anyway is preferred.
        """
        largest = max(_LEAST_RAGGED, *tile_sizes, 0)
        enough = min(high, max(low + 2 * self._step, 2 * largest))
        fresh = islice(self.downward(enough, max(low, 2)), _RAGGED_CANDIDATES)
        known = [size for size in checked if max(low, 2, enough // 2 + 1) <= size <= high]

        def roundness(size: int) -> tuple[int, int]:
            return sum(size % tile == 0 for tile in tile_sizes if tile > 1), size & -size

        return min([*sorted(known), *fresh], key=roundness, default=None)
