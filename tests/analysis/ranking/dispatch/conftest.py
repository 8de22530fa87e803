from itertools import combinations, pairwise

import pytest


@pytest.fixture(scope="session")
def brute_force():
    """The fewest ranges, and the least worst slowdown with so few, by trying every way to cut.

    `times` has each configuration's time at each size.
    """

    def fewest(times, limit):
        best = [min(column) for column in zip(*times, strict=True)]

        def worst(start, stop):
            return min(max(row[at] / best[at] for at in range(start, stop)) for row in times)

        for cuts in range(len(best)):
            ways = (pairwise([0, *at, len(best)]) for at in combinations(range(1, len(best)), cuts))
            if (least := min(max(worst(*span) for span in way) for way in ways)) <= limit:
                return cuts + 1, least
        raise AssertionError("some size has no usable configuration")

    return fewest
