"""The fewest spans of searched sizes, each with one configuration that is within a limit on all.

`slowdowns` has a row for each configuration and a column for each size. NaN is not within a limit.
"""

from bisect import bisect_left
from itertools import groupby
from typing import NamedTuple

import numpy as np


class Span(NamedTuple):
    configuration: int
    columns: range


def longest_spans(slowdowns: np.ndarray, limit: float) -> list[range]:
    """Each span reaches as far as any configuration does from its start, so none can be saved.

    A size at which nothing is within the limit is a span of its own.
    """
    is_within, spans, start = slowdowns <= limit, [], 0
    holding = is_within[:, 0]
    for column in range(1, is_within.shape[1]):
        if not (holding := holding & is_within[:, column]).any():
            spans.append(range(start, column))
            start, holding = column, is_within[:, column]
    return [*spans, range(start, is_within.shape[1])]


class Savings(NamedTuple):
    bridges: list[range]  # a configuration that serves any one of these saves a span
    steps: list[range]  # if none serves any of these, no span can be saved


def savings(slowdowns: np.ndarray, limit: float) -> Savings:
    """A bridge joins the longest spans from the left to those from the right, with one span fewer.

    Only several new configurations together may save a span. Then one of them must reach a step
    further than a span from the left does, or reach the end from the last span but one.
    """
    count = slowdowns.shape[1]
    from_left = longest_spans(slowdowns, limit)
    stops = [count - span.start for span in reversed(longest_spans(slowdowns[:, ::-1], limit))]
    bridges = [range(span.start, stop) for span, stop in zip(from_left, stops[1:], strict=False)]
    steps = [range(span.start, span.stop + 1) for span in from_left[:-2]]
    return Savings(bridges, steps + bridges[-1:])


def best_cover(slowdowns: np.ndarray, limit: float) -> list[Span]:
    """Of the covers with the fewest spans, that with the least worst slowdown, and then the least
    mean. Some configuration must be within the limit at every size."""
    numbers = np.flatnonzero((slowdowns <= limit).any(1))
    slowdowns = slowdowns[numbers]
    fewest, limits = len(longest_spans(slowdowns, limit)), np.unique(slowdowns[slowdowns <= limit])

    def suffices(tighter: float) -> bool:
        is_served = (slowdowns <= tighter).any(0).all()
        return bool(is_served) and len(longest_spans(slowdowns, tighter)) == fewest

    least = limits[bisect_left(limits, True, key=suffices)]
    losses = np.where(slowdowns <= least, np.log(slowdowns), np.inf)
    chosen = _cheapest_path(losses, change_cost=1 + losses.shape[1] * np.log(least))
    spans, start = [], 0
    for row, run in groupby(chosen):
        spans.append(Span(int(numbers[row]), range(start, start := start + len(list(run)))))
    return spans


def _cheapest_path(losses: np.ndarray, change_cost: float) -> list[int]:
    """A row for each column, by dynamic programming. Equal paths take the earlier rows."""
    totals, steps = losses[:, 0], []
    for column in losses.T[1:]:
        leader = int(totals.argmin())
        changes = totals[leader] + change_cost < totals
        steps.append((leader, changes))
        totals = np.where(changes, totals[leader] + change_cost, totals) + column
    path = [int(totals.argmin())]
    for leader, changes in reversed(steps):
        path.append(leader if changes[path[-1]] else path[-1])
    return path[::-1]
