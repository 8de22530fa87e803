import random
from itertools import permutations

import pytest

from farm.board.agreement.scores import score, score_by_series
from farm.board.measurement import Measurement, Prediction
from farm.device_sim import load_profile
from farm.kernels import tiled_of
from farm.ops import OPS

PROFILE = load_profile("ascend910b3")


def row(tile, board_us, our_us, series="s", weight=1, **params):
    case = tiled_of(OPS["add"]).case([4096], tile=[tile] if tile else (), **params)
    measured = Measurement(
        place="f:1",
        series=series,
        profile=PROFILE,
        op=OPS["add"],
        case=case,
        time_us=board_us,
        weight=weight,
    )
    return Prediction(measured, case, our_us, {}, "")


def test_figures_match_a_hand_computation():
    found = score([row(1, 10, 12), row(2, 11, 11), row(3, 20, 30), row(4, 20.5, 24.6)])
    assert found.median_error == pytest.approx(0.2)
    assert found.p90_error == pytest.approx(0.2 + 0.7 * 0.3)
    assert found.spearman == pytest.approx(1 - 6 * 4 / (4 * 15))
    assert (found.pairs, found.pair_accuracy) == (5, 0.8)
    assert found.regret == pytest.approx({1: 0.1, 3: 0, 10: 0})
    assert found.rankings[0].best_rank == 2


def test_pairs_match_a_count_of_every_pair():
    draw = random.Random(1)
    times = [(draw.randint(50, 90), draw.randint(1, 20)) for _ in range(80)]
    right = [a[1] < b[1] for a, b in permutations(times, 2) if b[0] > 1.05 * a[0]]
    found = score([row(n + 1, *pair) for n, pair in enumerate(times)])
    assert (found.pairs, found.pair_accuracy) == (len(right), sum(right) / len(right))


def test_a_tie_earns_nothing():
    found = score([row(1, 10, 5), row(2, 20, 5)])
    assert (found.spearman, found.pair_accuracy, found.regret[1]) == (0, 0, 1)


def test_only_tilings_of_one_problem_and_series_are_ranked():
    rows = [row(1, 10, 9), row(1, 30, 9), row(2, 5, 9, cache="warm"), row(0, 5, 9)]
    rows.append(row(3, 5, 9, series="t"))
    assert score(rows).rankings == ()
    assert {name: each.rows for name, each in score_by_series(rows).items()} == {"s": 4, "t": 1}


def test_a_row_of_no_weight_counts_for_order_alone():
    found = score([row(1, 10, 11), row(2, 100, 20, weight=0)])
    assert (found.median_error, found.pairs) == (pytest.approx(0.1), 1)
