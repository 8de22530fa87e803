"""The search on made-up landscapes, whose best points are known."""

from contextlib import suppress

import numpy as np
import pytest

from farm.search.guided import Checks, Result, search
from farm.search.space import Axis, Forecast, Space, row_hashes

NO_CHECKS = Checks()


def tried(
    space, time_us, *, budget=None, checks=NO_CHECKS, is_right=lambda point: True, knows=False
):
    """The points that were timed, and those that passed. With `knows`, verdicts come unasked."""
    timed, passed, rounds = [], [], search(space, 0, budget, checks)
    with suppress(StopIteration):
        points, is_checked = next(rounds)
        while True:
            points = list(map(tuple, points.tolist()))
            timed += [point for point in points if point not in timed]
            passed += [point for point in points if is_checked and is_right(point)]
            verdicts = [(is_checked or knows) and is_right(point) for point in points]
            points, is_checked = rounds.send(
                list(map(Result, map(time_us, points), points, verdicts))
            )
    return timed, passed


def three_slots(seed, values=6):
    """Each slot adds a time of its own that its sizes do not foretell, and one tile is refused."""
    chance = np.random.default_rng(seed)
    axes = [Axis.of_tiles(2 ** chance.integers(1, 9, (values, 2))) for _ in range(3)]
    parts_us = chance.uniform(10, 30, (3, values))
    refused = chance.integers(values)

    def time_us(point):
        return None if point[1] == refused else sum(parts_us[range(3), point])

    every = [time_us(point) or np.inf for point in np.ndindex(values, values, values)]
    return Space(axes, preview=tuple), time_us, min(every)


@pytest.mark.parametrize("seed", range(8))
def test_the_winners_of_three_slots_are_combined_in_a_fifth_of_the_trials(seed):
    space, time_us, best_us = three_slots(seed)
    timed, _ = tried(space, time_us)
    assert len(timed) < space.size / 5
    assert min(filter(None, map(time_us, timed))) <= 1.02 * best_us


@pytest.mark.parametrize("budget", [1, 7, 100, 1000])
def test_a_budget_is_spent_until_the_space_ends(budget):
    space, time_us, _ = three_slots(0)
    assert len(tried(space, time_us, budget=budget)[0]) == min(budget, space.size)


@pytest.mark.parametrize(("each_leader", "budget"), [(False, None), (True, 120)])
def test_it_leaves_a_fast_region_that_proves_wrong(each_leader, budget):
    space = Space([Axis.of_values([2**n for n in range(12)])] * 3, preview=tuple)

    def time_us(point):
        return 10 + point[0] + abs(point[1] - 5) + abs(point[2] - 8)

    checks = Checks(of_fastest=10, of_each_leader=each_leader)
    options = {"checks": checks, "budget": budget, "is_right": lambda point: point[0] >= 3}
    timed, passed = tried(space, time_us, **options)
    assert len(passed) >= 10 and min(passed, key=time_us) == (3, 5, 8)
    assert tried(space, time_us, **options, knows=True)[0] == timed


def test_no_trial_is_spent_on_what_a_bound_a_refusal_or_a_twin_rules_out():
    def forecast(points):
        size = points[:, 0]
        likely_us = np.where(size == 4, np.inf, 100.0 + size)
        return Forecast(np.where(size > 40, 1000.0, 1.0), likely_us, row_hashes([size]))

    axes = [Axis.of_values(range(1, 101)), Axis.of_values(["plain", "twin"], is_ranked=True)]
    space = Space(axes, preview=lambda p: None if p[0] == 7 else tuple(p), forecast=forecast)
    timed, _ = tried(space, lambda point: 100.0 + point[0], budget=100)
    assert {twin for _, twin in timed} == {0}
    sizes = {size for size, _ in timed}
    assert sizes >= set(range(41)) - {4, 7} and not sizes & {4, 7}
    assert sum(size > 40 for size in sizes) < 12  # only before ten times are known
