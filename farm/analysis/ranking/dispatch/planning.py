"""The rounds of trials that make one family's dispatch table.

Each round takes the best table that the answers so far allow, and asks for the first thing that it
lacks: challengers that might save a range, checks at the searched sizes, times around the
boundaries, and checks at the ends. Any answer may change the table, so nothing is carried over.
"""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from math import inf

import numpy as np

from farm.analysis.ranking.dispatch.boundary import MOST_TIMED, SCANNED, Gap
from farm.analysis.ranking.dispatch.cover import Savings, Span, best_cover, savings
from farm.analysis.ranking.dispatch.sizes import Sizes
from farm.analysis.ranking.filling import Rounds
from farm.analysis.ranking.timetable import Cell, Timetable, Want
from farm.ops.case import Shape
from farm.runs.naming import Row, is_users

_SHARE = 0.6  # of the budget, for challengers; the rest is for boundaries and checks
_CHECKS_OF_A_RANGE = 3  # at its two ends, and at a ragged size
_TRIALS_OF_A_SCAN = 2 * SCANNED + 20  # with the halving that must still follow it
_MOST_REPLACED = 32  # once the budget is spent


@dataclass(frozen=True, kw_only=True)
class Range:
    low: int
    high: int
    cells: Mapping[int, Cell]  # its configuration's trials in the range, by size
    slowdowns: Mapping[int, float]  # at the searched sizes, against the best time there
    between: Mapping[int, float]  # at other sizes, against the others that were timed there


@dataclass(frozen=True, kw_only=True)
class Planned:
    ranges: Sequence[Range] = ()  # none if some size has no usable configuration
    unserved: Sequence[int] = ()  # the searched sizes that have none
    barred: Sequence[tuple[Row, int, Cell]] = ()  # each configuration, and where it proved unfit
    untried: int = 0  # configurations that might have saved a range, had the budget lasted
    open_cuts: Sequence[tuple[int, int]] = ()  # boundaries that the budget left inexact


def plan(
    axes: Mapping[str, int], limit: float, step: int, family: str, table: Timetable
) -> Rounds[Planned]:
    """`axes` has the place of the size in each family's shapes."""
    planner = _Planner(table, axes[family], limit, step)
    while wants := planner.wants():
        yield wants
    return planner.result()


class _Planner:
    def __init__(self, table: Timetable, axis: int, limit: float, step: int) -> None:
        self._table, self._axis, self._limit = table, axis, limit
        self._searched = [shape[axis] for shape in table.shapes]
        self._sizes = Sizes(step, cache(lambda n: table.has_problem(self._shape(n))))
        self._unfit_before = self._unfit_count
        self._spans: list[Span] = []
        self._gaps: list[Gap] = []

    @property
    def _unfit_count(self) -> int:
        return len(self._table.suspects | self._table.barred.keys())

    def _shape(self, size: int) -> Shape:
        shape = self._table.shapes[0]
        return (*shape[: self._axis], size, *shape[self._axis + 1 :])

    def wants(self) -> list[Want]:
        """The next round. It is empty once the table is final, or none can be made."""
        table = self._table
        self._spans, self._gaps = [], []
        self._bar_the_choosy()
        slowdowns = table.slowdowns
        self._is_served = (slowdowns < inf).any(0)
        if table.trials_left <= 0 and self._unfit_count - self._unfit_before > _MOST_REPLACED:
            return []
        lone = [range(column, column + 1) for column in np.flatnonzero(~self._is_served)]
        if wants := [want for span in lone for want in table.completions(span, 3)]:
            return table.lacking(wants)
        served = np.flatnonzero(self._is_served)
        if not len(served) or served[-1] - served[0] >= len(served):
            return []
        self._columns = range(served[0], served[-1] + 1)
        if wants := self._challenges():
            return wants
        cover = best_cover(slowdowns[:, self._columns], self._limit)
        self._spans = [Span(number, self._shifted(columns)) for number, columns in cover]
        self._gaps = [self._gap(*pair) for pair in pairwise(self._spans)]
        for span, gap in zip(self._spans, self._gaps, strict=False):
            if not gap.cut:
                refused = (n for n in gap.timed if self._times(span.configuration).get(n) == inf)
                table.bar(span.configuration, self._shape(next(refused)))
                return self.wants()
        return self._first_checks() or self._probes() or self._last_checks()

    def _shifted(self, columns: range) -> range:
        return self._columns[columns.start : columns.stop]

    def _cells(self, configuration: int) -> dict[int, Cell]:
        cells = self._table.cells[configuration]
        return {shape[self._axis]: cells[shape] for shape in sorted(cells)}

    def _times(self, configuration: int) -> dict[int, float]:
        return {size: cell.time_us for size, cell in self._cells(configuration).items()}

    def _bar_the_choosy(self) -> None:
        """A configuration that is unfit for a size between two that it takes may be so for any.

        One that is unfit only beyond some size, as a block that must hold a row is, keeps the rest.
        """
        table = self._table
        for (number, shape), cell in table.between.items():
            if cell.time_us == inf and cell.status != "failed":
                usable = [size for size, time_us in self._times(number).items() if time_us < inf]
                self._bar_if_among(number, shape[self._axis], usable)
        for number in sorted(table.suspects):
            statuses = {size: cell.status for size, cell in self._cells(number).items()}
            passed = [size for size, status in statuses.items() if status == "passed"]
            for size in (size for size, status in statuses.items() if status == "failed"):
                self._bar_if_among(number, size, passed)

    def _bar_if_among(self, configuration: int, size: int, taken: Sequence[int]) -> None:
        if taken and taken[0] < size < taken[-1] and configuration not in self._table.barred:
            self._table.bar(configuration, self._shape(size))

    def _savings(self) -> Savings:
        found = savings(self._table.slowdowns[:, self._columns], self._limit)
        return Savings(*([self._shifted(span) for span in spans] for spans in found))

    def _challenges(self) -> list[Want]:
        """A bridge saves a range at once, so bridges get the first half of the share."""
        table, limit, found = self._table, self._limit, self._savings()
        for spans, share in ((found.bridges, _SHARE / 2), (found.steps, _SHARE)):
            if wants := [want for span in spans for want in table.challenges(span, limit, share)]:
                return table.lacking(wants)
        return []

    def _first_checks(self) -> list[Want]:
        """A ragged size goes first, since it is the likeliest to fail."""
        table, ragged, searched = self._table, [], []
        for number, columns in self._spans:
            sizes = [self._searched[column] for column in columns]
            ragged += self._checks(number, self._ragged(number, sizes[0], sizes[-1], sizes))
            if number in table.suspects:  # a pass beyond its failure would show that it is erratic
                sizes = self._searched[max(0, columns.start - 1) : columns.stop + 1]
            searched += self._checks(number, sizes)
        # A wrong kernel is often fast, and must not set the time that the others are held to.
        for column in self._columns:
            leader = int(np.nanargmin(self._table.slowdowns[:, column]))
            if is_users(table.configurations[leader]):
                searched += self._checks(leader, [self._searched[column]])
        return ragged or table.lacking(searched)

    def _checks(self, configuration: int, sizes: Sequence[int]) -> list[Want]:
        return self._table.unchecked([configuration], map(self._shape, sizes))

    def _ragged(self, configuration: int, low: int, high: int, checked: Sequence[int]) -> list[int]:
        row = self._table.configurations[configuration]
        values = [json.loads(row["tile"]), *json.loads(row["params"]).values()]
        tile_sizes = set(map(int, re.findall(r"(?<![\d.])\d+(?![\d.])", json.dumps(values))))
        size = self._sizes.ragged(low, high, tile_sizes, checked)
        return [size] if size else []

    def _gap(self, lower: Span, upper: Span) -> Gap:
        ends = self._searched[lower.columns[-1]], self._searched[upper.columns[0]]
        times = self._times(lower.configuration), self._times(upper.configuration)
        return Gap(*ends, *times, self._sizes)

    def _probes(self) -> list[Want]:
        """Both neighbours are timed at the gap's ends, across it, and then where it is cut."""
        table, wants = self._table, list[Want]()
        room = table.trials_left - _CHECKS_OF_A_RANGE * len(self._spans)
        scans = room >= _TRIALS_OF_A_SCAN * len(self._gaps)
        for pair, gap in zip(pairwise(self._spans), self._gaps, strict=True):
            ends = [gap.timed[0], gap.timed[-1]]
            halving = gap.next_size() if len(gap.timed) < MOST_TIMED or gap.is_unsafe else None
            for sizes in (ends, gap.scan() * scans, [halving] if halving else []):
                both = [Want(span.configuration, self._shape(n)) for n in sizes for span in pair]
                if lacking := table.lacking(both):
                    wants += lacking * (len(wants) + len(lacking) <= room or gap.is_unsafe)
                    break
        return table.lacking(wants)

    def _limits(self) -> Iterator[tuple[Span, int, int]]:
        """Each span, with the first and last size of its range."""
        low = self._searched[self._columns[0]]
        highs = [*(gap.last_of_lower for gap in self._gaps), self._searched[self._columns[-1]]]
        for span, high in zip(self._spans, highs, strict=True):
            yield span, low, high
            low = high + 1

    def _last_checks(self) -> list[Want]:
        wants = []
        for (number, _), low, high in self._limits():
            ends = (self._sizes.upward(low, high), self._sizes.downward(high, low))
            sizes = [size for end in ends if (size := next(end, None))]
            passed = [size for size, cell in self._cells(number).items() if cell.status == "passed"]
            wants += self._checks(number, sizes + self._ragged(number, low, high, passed + sizes))
        return wants

    def result(self) -> Planned:
        table = self._table
        barred = [
            (table.configurations[number], shape[self._axis], table.cells[number][shape])
            for number, shape in table.barred.items()
        ]
        unserved = [self._searched[column] for column in np.flatnonzero(~self._is_served)]
        if not self._spans:
            return Planned(unserved=unserved, barred=barred)
        hopeful = (table.may_be_within(span, self._limit) for span in self._savings().steps)
        return Planned(
            ranges=[self._range(*limits) for limits in self._limits()],
            unserved=unserved,
            barred=barred,
            untried=len({number for numbers in hopeful for number in numbers}),
            open_cuts=[gap.cut for gap in self._gaps if gap.cut and gap.next_size()],
        )

    def _range(self, span: Span, low: int, high: int) -> Range:
        table, number = self._table, span.configuration
        cells = {size: cell for size, cell in self._cells(number).items() if low <= size <= high}
        between: dict[int, float] = {}
        for (other, shape), cell in table.between.items():
            if (size := shape[self._axis]) in cells and other not in (number, *table.barred):
                between[size] = max(between.get(size, 1.0), cells[size].time_us / cell.time_us)
        slowdowns = {
            self._searched[c]: float(self._table.slowdowns[number, c]) for c in span.columns
        }
        return Range(low=low, high=high, cells=cells, slowdowns=slowdowns, between=between)
