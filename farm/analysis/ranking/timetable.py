"""What is known of a family's configurations on its shapes, and which trial would tell the most.

A configuration is known by its number, and each searched shape has a column. What a timetable asks
for depends only on the run's rows and on the answers so far. So it asks for the same trials on any
number of workers, and finds them all in the store when a command is repeated.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from itertools import islice, product, takewhile
from math import ceil, inf, log, prod
from typing import NamedTuple, TypeVar

import numpy as np

from farm.analysis.ranking.guesses import guessed_logarithms
from farm.analysis.ranking.moved_trials import MovedTrials
from farm.base.processes import MEMORY_SETTING
from farm.device_sim import limits
from farm.devices.trial import Trial
from farm.ops import OPS
from farm.ops.case import Shape
from farm.runs.follow_up import Answer, Request
from farm.runs.naming import Row
from farm.runs.submission import cost_s

T = TypeVar("T")

# A smaller run is allowed this many trials for each family, as fewer would find no boundary.
LEAST_BUDGET = 32
_ROUND_TRIALS = 12  # for one span of shapes; the least, since a large budget makes longer rounds
_MOST_ROUNDS = 20  # of challengers, roughly; each costs a lookup in the store
_SURE_MARGIN = 0.1  # by which a guess must pass the limit for a failure to be very likely
_RETIMED = 3  # of each problem's fastest, if the run's times are out of date
_COSTS_SAMPLED = 200
_USABLE = ("passed", "unchecked")


class Want(NamedTuple):
    configuration: int
    shape: Shape
    verify: bool = False


class Cell(NamedTuple):
    """What is known of one configuration on one shape."""

    time_us: float  # infinite if it is not usable there
    status: str
    fingerprint: str
    program: str | None
    reason: str | None
    can_be_checked: bool = True


class Timetable:
    def __init__(self, rows: Sequence[Row], trials: MovedTrials, doubted: Collection[str]) -> None:
        """`rows` are the family's, the best of each problem first. Failures that the `doubted`
        runs have found are left to be found again, as they were when those runs were made."""
        self._trials, self._device = trials, trials.job.devices[rows[0]["device"]]
        self.checks_values = trials.job.verify != "none"  # whether the run did
        self.shapes = sorted({tuple(row["shape"]) for row in rows}, key=lambda s: (prod(s), s))
        self._columns = {shape: column for column, shape in enumerate(self.shapes)}
        numbers: dict[tuple[str, ...], int] = {}
        numbered = [(numbers.setdefault(_configuration(row), len(numbers)), row) for row in rows]
        self.configurations = list(dict(numbered).values())  # a row of each
        self._times_us = np.full((len(numbers), len(self.shapes)), np.nan)
        self.cells: list[dict[Shape, Cell]] = [{} for _ in numbers]  # of each configuration
        self.between: dict[tuple[int, Shape], Cell] = {}  # those on shapes that were not searched
        self.barred: dict[int, Shape] = {}  # with the shape that showed each to be unfit
        self.suspects: set[int] = set()  # they have failed somewhere, so each trial is checked
        self.outdated: list[str] = []  # the fingerprints of rows that other code has made
        self._to_retime: dict[Shape, list[Want]] = {}
        for number, row in numbered:
            self._take_row(number, row, doubted)
        self.budget = max(len(rows), LEAST_BUDGET)
        self._asked: set[tuple[int, Shape]] = set()
        sample = _spread(numbered, _COSTS_SAMPLED)
        costs_s = [self._cost_s(Want(number, tuple(row["shape"]))) for number, row in sample]
        self._budget_s = self.budget * float(np.mean(costs_s))
        self._challenged, self._challenged_s = 0, 0.0

    def _take_row(self, number: int, row: Row, doubted: Collection[str]) -> None:
        shape = tuple(row["shape"])
        if not self._trials.is_current(row):
            self.outdated.append(row["fingerprint"])
            wants = self._to_retime.setdefault(shape, [])
            wants += [Want(number, shape)] * (row["eligible"] and len(wants) < _RETIMED)
            return
        is_doubted = row["failed_run_id"] in doubted
        is_disproved = row["failed_ns"] is not None and not is_doubted
        time_us = row["runtime_us"] if row["eligible"] or is_doubted else None
        status = "failed" if is_disproved else row["status"]
        reason = row["failed_reason"] if is_disproved else row["reason"]
        self._set(
            number, shape, Cell(time_us or inf, status, row["fingerprint"], row["program"], reason)
        )
        if row["refused_by"] and not row["eligible"]:  # no further trial would show its fault
            self.barred.setdefault(number, shape)

    @property
    def trials_left(self) -> int:
        return self.budget - len(self._asked)

    def to_retime(self) -> list[Want]:
        return self.lacking([want for wants in self._to_retime.values() for want in wants])

    def lacking(self, wants: Sequence[Want]) -> list[Want]:
        """Those that have no answer yet."""
        return [
            want
            for want in dict.fromkeys(wants)
            if (cell := self._cell(want)) is None
            or (want.verify and cell.status == "unchecked" and cell.can_be_checked)
        ]

    def unchecked(self, configurations: Iterable[int], shapes: Iterable[Shape]) -> list[Want]:
        """The checks that these configurations lack on these shapes."""
        return self.lacking([Want(*pair, True) for pair in product(configurations, shapes)])

    def has_problem(self, shape: Shape) -> bool:
        """Whether the op takes this shape. One that splits its rows in halves takes no odd one."""
        timed = next(number for number, cells in enumerate(self.cells) if _has_a_time(cells))
        return self._trial(Want(timed, shape)) is not None

    def request(self, want: Want) -> Request | None:
        """None if the trial cannot be made, which is then its answer."""
        if (trial := self._trial(want)) is None:
            reason = "the job no longer has its kernel"
            self._set(*want[:2], Cell(inf, "error", "", None, reason))
            return None
        # A user's `where` may say which sizes the kernel is right for. A built-in one takes any.
        is_bound = not self._cell(want) and (trial.user or want.shape in self._columns)
        if is_bound and self._trials.is_excluded(self.configurations[want.configuration], trial):
            self._set(*want[:2], Cell(inf, "invalid", "", None, "the sweep's `where` excludes it"))
            return None
        self._asked.add(want[:2])
        want = want._replace(verify=want.verify or want.configuration in self.suspects)
        if not (want.verify and _is_too_large_to_check(trial)):
            return Request(trial, want.verify or self._device.is_measured)
        if timed := self._cell(want):
            self._set(*want[:2], timed._replace(can_be_checked=False))
        return None if timed else Request(trial, self._device.is_measured)

    def record(self, want: Want, request: Request, answer: Answer) -> None:
        timed = self._cell(want)
        if timed and _outgrew_the_host(answer):
            self._set(*want[:2], timed._replace(can_be_checked=False))
            return
        time_us = answer.runtime_us if answer.status in _USABLE else None
        found = (request.trial.fingerprint, answer.program_hash, answer.reason)
        self._set(*want[:2], Cell(time_us or inf, answer.status, *found))

    def _cell(self, want: Want) -> Cell | None:
        return self.cells[want.configuration].get(want.shape)

    def _set(self, configuration: int, shape: Shape, cell: Cell) -> None:
        self.cells[configuration][shape] = cell
        if shape in self._columns:
            self._times_us[configuration, self._columns[shape]] = cell.time_us
            self._forget_slowdowns()
        else:
            self.between[configuration, shape] = cell
        if cell.status == "failed":
            self.suspects.add(configuration)

    def bar(self, configuration: int, shape: Shape) -> None:
        """From now on, it is neither chosen nor compared with, on any shape."""
        self.barred.setdefault(configuration, shape)
        self._forget_slowdowns()

    @cached_property
    def slowdowns(self) -> np.ndarray:
        """Against each searched shape's best time. NaN is not known, and infinity not usable."""
        times_us = self._times_us.copy()
        times_us[list(self.barred)] = inf
        best_us = np.fmin.reduce(times_us, axis=0, initial=inf)
        return times_us / np.where(best_us < inf, best_us, 1)

    def _forget_slowdowns(self) -> None:
        for name in ("slowdowns", "_guesses"):
            vars(self).pop(name, None)

    def challenges(self, span: range, limit: float, share: float) -> list[Want]:
        """Trials of the likeliest configurations that may yet be within `limit` on all of `span`.

        Each is tried where it is likeliest to fail, and is never tried again for a span in which
        it has failed. There are none once all have failed, or once they have taken this `share` of
        the run's trials, or as much host time as all those are estimated to have cost.
        """
        most = max(_ROUND_TRIALS, self.budget * len(span) // len(self.shapes) // _MOST_ROUNDS)
        wants: list[Want] = []
        for lacking in self._hopefuls(span, limit):
            if len(wants) >= most or self._challenged + 1 > share * self.budget:
                break
            # One that has held up so far gets several trials at once, which saves rounds.
            more = _spread(sorted(lacking[1:]), (len(span) - len(lacking)) // 3)
            batch = [lacking[0], *more]
            wants += takewhile(partial(self._pays_for, share), batch)
        return wants

    def completions(self, span: range, count: int) -> list[Want]:
        """All that the `count` likeliest configurations lack on `span`, whatever their times."""
        wants: list[Want] = []
        for lacking in islice(self._hopefuls(span, np.finfo(float).max / 2), count):
            wants += lacking * (len(wants) + len(lacking) <= self.trials_left)
        self._challenged += len(wants)
        return wants

    def may_be_within(self, span: range, limit: float) -> np.ndarray:
        """The configurations that lack trials on `span`, and are within `limit` on the rest."""
        known = self.slowdowns[:, span.start : span.stop]
        return np.flatnonzero(~(known > limit).any(1) & np.isnan(known).any(1))

    def _hopefuls(self, span: range, limit: float) -> Iterator[list[Want]]:
        """What each of those lacks: the likeliest of them first, and its most doubtful trial."""
        numbers = self.may_be_within(span, limit)
        guesses = self._guesses[numbers, span.start : span.stop]
        # Of the shapes on which it will very likely fail, the smallest is the cheapest to try.
        doubts = np.minimum(guesses, log(limit) + _SURE_MARGIN)
        for at in np.argsort(guesses.max(1), kind="stable"):
            number, columns = int(numbers[at]), span.start + np.argsort(-doubts[at], kind="stable")
            unknown = columns[np.isnan(self.slowdowns[number, columns])]
            yield [Want(number, self.shapes[column]) for column in unknown]

    @cached_property
    def _guesses(self) -> np.ndarray:
        places = np.log2([max(1, prod(shape)) for shape in self.shapes], dtype=float)
        return guessed_logarithms(self.slowdowns, places)

    def _pays_for(self, share: float, want: Want) -> bool:
        """A small shape's tile on a large shape can take the host as long as a whole search."""
        spent, spent_s = self._challenged + 1, self._challenged_s + self._cost_s(want)
        if spent > share * self.budget or spent_s > self._budget_s:
            return False
        self._challenged, self._challenged_s = spent, spent_s
        return True

    def _cost_s(self, want: Want) -> float:
        trial = self._trial(want)
        return cost_s(self._trials.job, trial, verify=False) if trial else 0.0

    def _trial(self, want: Want) -> Trial | None:
        return self._trials.trial(self.configurations[want.configuration], want.shape)


def _spread(items: Sequence[T], most: int) -> Sequence[T]:
    """Some of the items, from all over the sequence."""
    return items[:: ceil(len(items) / most)] if items and most else ()


def _configuration(row: Row) -> tuple[str, ...]:
    return row["kernel"], row["tile"], row["loop_order"], row["params"]


def _has_a_time(cells: Mapping[Shape, Cell]) -> bool:
    return any(cell.time_us < inf for cell in cells.values())


def _is_too_large_to_check(trial: Trial) -> bool:
    """Only a worker can size a user's own op."""
    is_sized = trial.op in OPS
    return is_sized and OPS[trial.op].verification_bytes(trial.case) > limits.host_limit_bytes()


def _outgrew_the_host(check: Answer) -> bool:
    """Such a check says nothing against a trial that has been timed."""
    lacks_memory = check.status == "error" and MEMORY_SETTING in (check.reason or "")
    return lacks_memory or check.status == "timeout"
