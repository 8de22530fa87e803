"""How well simulated times agree with a board's: in size, and in order."""

from bisect import bisect_left, insort
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean, median

import numpy as np
from scipy.stats import spearmanr

from farm.board.measurement import Measurement, Prediction
from farm.kernels import params_of

TOP_K = (1, 3, 10)
DISTINCT_RATIO = 1.05  # two runs on a board seldom agree on the order of closer times


@dataclass(frozen=True)
class Ranking:
    """The configurations of one problem in one series. Repeats count once, at their median.

    Among equal simulated times the board's slowest comes first, so a tie earns no credit.
    """

    best: Prediction  # the board's fastest
    best_us: float  # its median on the board
    configurations: int
    best_rank: int  # where `best` stands in our order, from 1
    spearman: float | None  # None if the board's times are all equal
    pairs: int  # how many pairs differ by over 5% on the board
    right_pairs: int
    regret: dict[int, float]  # by k: how much slower than the board's best our best k can do


@dataclass(frozen=True)
class Score:
    """Shares are fractions, and None where there is nothing to measure."""

    rows: int
    median_error: float | None  # absolute, over the rows whose weight is not 0
    p90_error: float | None
    spearman: float | None  # the mean over problems
    pairs: int
    pair_accuracy: float | None
    regret: dict[int, float]  # by k, in the worst problem; empty if there are no rankings
    rankings: tuple[Ranking, ...]  # one per problem with several configurations


def score(predictions: Sequence[Prediction]) -> Score:
    errors = [abs(row.error) for row in predictions if row.measurement.weight > 0]
    rankings = tuple(_rankings(predictions))
    correlations = [each.spearman for each in rankings if each.spearman is not None]
    pairs = sum(each.pairs for each in rankings)
    return Score(
        rows=len(predictions),
        median_error=median(errors) if errors else None,
        p90_error=float(np.percentile(errors, 90)) if errors else None,
        spearman=fmean(correlations) if correlations else None,
        pairs=pairs,
        pair_accuracy=sum(each.right_pairs for each in rankings) / pairs if pairs else None,
        regret={k: max(each.regret[k] for each in rankings) for k in TOP_K if rankings},
        rankings=rankings,
    )


def score_by_series(predictions: Iterable[Prediction]) -> dict[str, Score]:
    series = defaultdict(list)
    for row in predictions:
        series[row.measurement.series].append(row)
    return {name: score(rows) for name, rows in series.items()}


def problem_key(row: Measurement) -> Hashable:
    """Equal for rows that a sweep would rank against each other."""
    params = params_of(row.op)  # a user's kernel has further ones
    given = sorted(i for i in row.case.params.items() if i[0] in params and params[i[0]].of_problem)
    return row.series, row.profile.name, row.op.name, row.case.shape, row.case.dtype, str(given)


def configuration_key(row: Measurement) -> Hashable:
    return row.kernel, row.case.tile, row.case.loop_order, str(sorted(row.case.params.items()))


def _rankings(predictions: Iterable[Prediction]) -> Iterable[Ranking]:
    problems: dict[Hashable, dict[Hashable, list[Prediction]]] = defaultdict(dict)
    for row in predictions:
        if row.measurement.is_configured:  # a library's unknown tiling has no place in a sweep
            configurations = problems[problem_key(row.measurement)]
            configurations.setdefault(configuration_key(row.measurement), []).append(row)
    return (_rank(list(found.values())) for found in problems.values() if len(found) > 1)


def _rank(configurations: Sequence[Sequence[Prediction]]) -> Ranking:
    board = [median(row.measurement.time_us for row in rows) for rows in configurations]
    ours = [median(row.time_us for row in rows) for rows in configurations]
    order = sorted(range(len(board)), key=lambda index: (ours[index], -board[index]))
    board_in_our_order = [board[index] for index in order]
    position = board_in_our_order.index(min(board))
    spearman = None
    if len(set(board)) > 1:
        spearman = float(spearmanr(board, ours).statistic) if len(set(ours)) > 1 else 0.0
    pairs, right_pairs = _count_pairs(board, ours)
    return Ranking(
        best=configurations[order[position]][0],
        best_us=min(board),
        configurations=len(board),
        best_rank=position + 1,
        spearman=spearman,
        pairs=pairs,
        right_pairs=right_pairs,
        regret={k: min(board_in_our_order[:k]) / min(board) - 1 for k in TOP_K},
    )


def _count_pairs(board: Sequence[float], ours: Sequence[float]) -> tuple[int, int]:
    """Pairs that differ on the board, and those in our order too, without visiting each pair."""
    times = sorted(zip(board, ours, strict=True))
    faster: list[float] = []  # our times for what is clearly faster on the board, sorted
    pairs = right = 0
    for board_us, our_us in times:
        while times[len(faster)][0] * DISTINCT_RATIO < board_us:
            insort(faster, times[len(faster)][1])
        pairs += len(faster)
        right += bisect_left(faster, our_us)
    return pairs, right
