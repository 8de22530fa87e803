"""The ranges that a run's own times give, with no further trial.

They end at searched sizes, so they leave gaps, and more trials might save some of them.
"""

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

import numpy as np

from farm.analysis.ranking.dispatch.cover import best_cover
from farm.ops import OPS
from farm.runs.naming import Row, unusual_params

_FEWEST_SIZES = 3


class Family(NamedTuple):
    over: str
    axis: int
    problems: Sequence[Row]  # from the smallest


class Sketched(NamedTuple):
    low: int
    high: int
    worst_slowdown: float
    trial_id: str


def families_among(problems: Sequence[Row]) -> Iterator[Family]:
    """Of each sweep's problems, those that differ only in the size that has the most values."""
    sweeps: dict[object, list[Row]] = {}
    for row in problems:
        given = unusual_params(row, of_problem=True)
        key = (row["sweep"], row["device"], row["op"], row["dtype"], len(row["shape"]), *given)
        sweeps.setdefault(key, []).append(row)
    for rows in sweeps.values():
        rank, op = len(rows[0]["shape"]), OPS.get(rows[0]["op"])
        if len(rows) < _FEWEST_SIZES or not op:  # only its code names the sizes of a user's op
            continue
        axis = max(range(rank), key=lambda at: len({row["shape"][at] for row in rows}))
        keyed = [(row["shape"][:axis] + row["shape"][axis + 1 :], row) for row in rows]
        keyed.sort(key=lambda pair: (pair[0], pair[1]["shape"][axis]))
        for _, family in groupby(keyed, lambda pair: pair[0]):
            if len(members := [row for _, row in family]) >= _FEWEST_SIZES:
                yield Family(op.shape_axes(rank)[axis], axis, members)


def sketch(trials: Sequence[Row], within: float) -> list[Sketched]:
    """Each of one family's usable trials has a `size` and a `configuration` that names it."""
    sizes = sorted({row["size"] for row in trials})
    columns = {size: column for column, size in enumerate(sizes)}
    numbers: dict[object, int] = {}
    cells = {
        (numbers.setdefault(row["configuration"], len(numbers)), columns[row["size"]]): row
        for row in trials
    }
    times_us = np.full((len(numbers), len(sizes)), np.nan)
    for cell, row in cells.items():
        times_us[cell] = row["runtime_us"]
    slowdowns = times_us / np.nanmin(times_us, axis=0)
    return [
        Sketched(
            sizes[span[0]],
            sizes[span[-1]],
            float(slowdowns[number, span].max()),
            cells[number, span[-1]]["trial_id"],
        )
        for number, span in best_cover(slowdowns, 1 + within / 100)
    ]
