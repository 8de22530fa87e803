"""The choice of trials and ranges, on times that the tests make up."""

import json
import random
from functools import partial
from math import ceil, inf, log2

import numpy as np
import pytest

from farm.analysis.ranking import across
from farm.analysis.ranking.dispatch.cover import best_cover, savings
from farm.analysis.ranking.dispatch.planning import plan
from farm.analysis.ranking.guesses import guessed_logarithms
from farm.analysis.ranking.moved_trials import MovedTrials
from farm.analysis.ranking.timetable import LEAST_BUDGET, Timetable, Want
from farm.base.yaml_file import parse_yaml
from farm.jobs.job import job_of
from farm.ops.outcome import Outcome
from farm.runs.follow_up import Answer
from farm.store.rows import trial_row

UNDISPUTED = dict.fromkeys(["failed_ns", "failed_run_id", "program", "refused_by"])


@pytest.fixture
def play(tmp_path):
    """Plays a plan on `relu [i, 64]`, whose configurations are the tiles [1, 64] to [count, 64].

    `time_of(rows of the tile, i)` is infinite where the trial is invalid. The run has the trials
    that `was_tried`, and a check fails those that `is_wrong`.
    """

    def play(rounds, sizes, count, time_of, was_tried=lambda *_: True, is_wrong=lambda *_: False):
        tiles = {"i": {"from": 1, "to": count}, "j": 64}
        sweep = {"op": "relu", "shapes": {"i": sizes, "j": 64}, "tiles": tiles}
        job = job_of(parse_yaml(tmp_path / "job.yaml", json.dumps({"sweeps": sweep})))

        def outcome(trial, verify):
            if (time_us := time_of(*point(trial))) == inf:
                return Outcome(status="invalid")
            verdict = "failed" if is_wrong(*point(trial)) else "passed"
            return Outcome(status=verdict if verify else "unchecked", runtime_us=time_us)

        rows = [
            trial_row(trial, job.devices[trial.device], outcome(trial, False), None)
            for trial in job.trials()
            if was_tried(*point(trial))
        ]
        rows = [row | UNDISPUTED | {"eligible": row["status"] == "unchecked"} for row in rows]
        table, asked = Timetable(rows, MovedTrials(job), ()), []
        playing = rounds("family", table)
        try:
            while True:
                for want in next(playing):
                    if request := table.request(want):
                        asked.append((*point(request.trial), request.verify))
                        table.record(want, request, Answer.of(vars(outcome(*request))))
        except StopIteration as end:
            assert len(set(asked)) == len(asked)
            return end.value, table, asked

    return play


def point(trial):
    return trial.case.tile[0], trial.case.shape[0]


def within(limit, step=1):
    return partial(plan, {"family": 0}, limit, step)


def named(planned, table):
    """Each range as its ends, and the rows of its tile."""
    tiles = {
        cell.fingerprint: json.loads(row["tile"])[0]
        for row, cells in zip(table.configurations, table.cells, strict=True)
        for cell in cells.values()
    }
    return [
        (each.low, each.high, tiles[each.cells[each.low].fingerprint]) for each in planned.ranges
    ]


def test_the_cover_is_that_of_brute_force(brute_force):
    rng = np.random.default_rng(0)
    for _ in range(150):
        times = rng.choice([1, 1.02, 1.05, 1.09, 1.2, 2, inf], rng.integers(1, 8, 2))
        times[0, times.min(0) == inf] = 3
        slowdowns = times / times.min(0)
        spans = best_cover(slowdowns, 1.1)
        assert [column for span in spans for column in span.columns] == [*range(times.shape[1])]
        worst = max(slowdowns[span.configuration, span.columns].max() for span in spans)
        assert (len(spans), worst) == brute_force(times.tolist(), 1.1)


def bowls(seed, count):
    """Each configuration is at its best around some size, and some are broader than others."""
    rng = random.Random(seed)
    shapes = [
        (rng.uniform(0, 9), rng.uniform(0.002, 0.1), rng.uniform(1, 1.3)) for _ in range(count)
    ]

    def time_of(tile, size):
        centre, steepness, floor = shapes[tile - 1]
        return size * (floor + steepness * (log2(size) - centre) ** 2)

    return time_of


def as_a_search(time_of, sizes, count, kept):
    """Only each size's fastest were tried."""
    tiles = range(1, count + 1)
    fastest = {n: sorted(tiles, key=lambda tile: time_of(tile, n))[:kept] for n in sizes}
    return lambda tile, size: tile in fastest[size]


@pytest.mark.parametrize("seed", range(4))
def test_a_search_gets_the_ranges_of_the_whole_product_for_less_than_it_cost(
    play, brute_force, seed
):
    sizes, time_of = [2**power for power in range(10)], bowls(seed, 100)
    planned, table, asked = play(
        within(1.1), sizes, 100, time_of, as_a_search(time_of, sizes, 100, 15)
    )
    tiles = [json.loads(row["tile"])[0] for row in table.configurations]
    fewest, _ = brute_force([[time_of(tile, size) for size in sizes] for tile in tiles], 1.1)
    assert len(planned.ranges) == fewest > 1
    assert len({trial[:2] for trial in asked}) <= 15 * len(sizes)
    for low, high, tile in named(planned, table):
        wanted = {low, high, *(size for size in sizes if low <= size <= high)}
        assert {(tile, size, True) for size in wanted} <= set(asked)


@pytest.mark.parametrize("seed", range(4))
def test_across_finds_the_best_worst_cases_of_the_whole_product(play, seed):
    sizes, time_of = [2**power for power in range(10)], bowls(seed, 100)
    tried = as_a_search(time_of, sizes, 100, 15)
    _, table, asked = play(partial(across._rounds, 2), sizes, 100, time_of, tried)
    best = {size: min(time_of(tile, size) for tile in range(1, 101)) for size in sizes}
    worst = sorted(
        max(time_of(json.loads(row["tile"])[0], size) / best[size] for size in sizes)
        for row in table.configurations
    )
    assert sorted(np.nan_to_num(table.slowdowns.max(1), nan=inf))[:2] == worst[:2]
    assert len({trial[:2] for trial in asked}) <= 15 * len(sizes)


def test_a_bridge_is_the_least_that_saves_a_span():
    served = ["1110000000", "0011110000", "0000011100", "0000000111"]
    slowdowns = np.array([[1 if mark == "1" else np.nan for mark in row] for row in served])
    found = savings(slowdowns, 1.1)
    assert found.bridges == [range(0, 5), range(3, 7), range(6, 10)]
    assert found.steps == [range(0, 4), range(3, 7), range(6, 10)]


def test_each_direction_has_the_drift_that_its_trials_show():
    nan, places = np.nan, np.array([0.0, 5, 10])
    slowdowns = np.array([[1, nan, np.e], [1, nan, nan], [nan, nan, 1], [nan, nan, nan]])
    upward, downward = (1 + 0.05 * 10) / (10 + 10), 0.05
    guesses = guessed_logarithms(slowdowns, places)
    assert guesses[1:3] == pytest.approx(np.array([upward * places, downward * places[::-1]]))
    assert guesses[3].min() > guesses[:3].max()


def test_a_boundary_is_exact(play):
    def time_of(tile, size):  # 10 + 3 x 13 < 50 < 10 + 3 x 14, and 13 tiles hold 1,300 rows
        return {1: 10 + 3 * ceil(size / 100), 2: 50}.get(tile, 999)

    planned, table, _ = play(within(1.1), [100, 5000], 40, time_of)
    assert named(planned, table) == [(100, 1300, 1), (1301, 5000, 2)]
    assert not planned.open_cuts


def test_a_boundary_is_not_the_first_crossing(play):
    def time_of(tile, size):  # the second is a little ahead around the middle, and far behind later
        second = 0.99 if 400 <= size <= 600 else 0.5 if size > 850 else 2
        return {1: 1, 2: second}.get(tile, 999)

    planned, table, _ = play(within(1.1), [10, 1000], 40, time_of)
    assert named(planned, table) == [(10, 850, 1), (851, 1000, 2)]
    assert max(planned.ranges[0].between.values()) == 1 / 0.99


def test_a_range_ends_where_its_configuration_stops_being_legal(play):
    def time_of(tile, size):
        return {1: 1 if size <= 777 else inf, 2: 2}.get(tile, 999)

    planned, table, _ = play(within(1.1), [10, 1000], 40, time_of)
    assert named(planned, table) == [(10, 777, 1), (778, 1000, 2)]


def test_a_tiny_run_gets_a_rough_boundary_and_is_told_so(play):
    def time_of(tile, size):
        return {1: size, 2: 123_467}[tile]

    planned, _table, asked = play(within(1.1), [1, 200_000], 2, time_of)
    [(below, above)] = planned.open_cuts
    assert below == planned.ranges[0].high < 123_467 < above
    assert len({trial[:2] for trial in asked}) <= LEAST_BUDGET


@pytest.mark.parametrize("fault", ["wrong", "invalid"])
def test_what_needs_whole_tiles_is_replaced_unless_only_such_sizes_occur(play, fault):
    def time_of(tile, size):
        is_refused = fault == "invalid" and tile == 8 and size % 8
        return inf if is_refused else {8: 1, 4: 2}.get(tile, 999)

    def is_wrong(tile, size):
        return fault == "wrong" and tile == 8 and size % 8

    planned, table, _ = play(within(1.1), [8, 64, 512], 8, time_of, is_wrong=is_wrong)
    assert named(planned, table) == [(8, 512, 4)]
    assert [row["tile"] for row, *_ in planned.barred] == ["[8,64]"]
    assert set(planned.ranges[0].slowdowns.values()) == {1}
    planned, table, asked = play(within(1.1, step=8), [8, 64, 512], 8, time_of, is_wrong=is_wrong)
    assert named(planned, table) == [(8, 512, 8)] and not any(size % 8 for _, size, _ in asked)


def test_a_size_that_is_too_large_to_check_keeps_its_time(play):
    planned, _, asked = play(within(1.1), [8, 2**27], 2, lambda tile, _: tile)
    [only] = planned.ranges
    assert only.high == 2**27 and not only.cells[2**27].can_be_checked
    assert only.cells[8].status == "passed" and (1, 2**27, True) not in asked


def test_a_kernel_that_is_always_wrong_is_given_up(play):
    planned, _, asked = play(
        within(1.1), [8, 64], 200, lambda tile, _: tile, is_wrong=lambda _, size: size % 2
    )
    assert not planned.ranges and len(asked) <= 400


def test_sizes_with_nothing_usable_are_left_out_only_at_the_ends(play):
    def refusing(refused):
        return lambda tile, size: inf if size == refused else tile

    planned, table, _ = play(within(1.1), [8, 64, 512], 2, refusing(512))
    assert (named(planned, table), planned.unserved) == ([(8, 64, 1)], [512])
    planned, *_ = play(within(1.1), [8, 64, 512], 2, refusing(64))
    assert (planned.ranges, planned.unserved) == ((), [64])


@pytest.mark.parametrize("edges", [(64, 512), (100, 777)])
def test_what_is_wrong_only_above_a_size_serves_the_sizes_below(play, edges):
    def is_wrong(tile, size):
        return tile < 3 and size > edges[tile - 1]

    planned, table, _ = play(
        within(1.1), [64, 512, 4096], 60, lambda tile, _: min(tile, 4), is_wrong=is_wrong
    )
    first, second = edges
    assert named(planned, table) == [(64, first, 1), (first + 1, second, 2), (second + 1, 4096, 3)]


def test_what_is_wrong_here_and_there_serves_no_size(play):
    def time_of(tile, size):
        return {1: size, 2: 300}.get(tile, 9999)

    def is_wrong(tile, size):
        return tile == 1 and 290 <= size <= 310

    planned, table, _ = play(within(1.1), [64, 4096], 60, time_of, is_wrong=is_wrong)
    assert named(planned, table) == [(64, 4096, 2)]


def test_no_trial_is_run_on_a_searched_size_that_the_sweeps_where_excludes(tmp_path):
    sweep = {"op": "relu", "shapes": {"i": [4, 64], "j": 64}, "tiles": {"i": [2, 32], "j": 64}}
    text = json.dumps({"sweeps": sweep | {"where": "i <= shape_i"}})
    job = job_of(parse_yaml(tmp_path / "job.yaml", text))
    timed = Outcome(status="unchecked", runtime_us=1.0)
    rows = [trial_row(trial, job.devices[trial.device], timed, None) for trial in job.trials()]
    table = Timetable([row | UNDISPUTED | {"eligible": True} for row in rows], MovedTrials(job), ())
    assert table.request(Want(1, (4, 64))) is None
    assert table.cells[1][4, 64].time_us == inf
    assert table.request(Want(1, (40, 64))).trial.case.tile == (32, 64)
