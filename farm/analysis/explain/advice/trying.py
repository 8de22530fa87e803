"""Times changes to a trial, as a short guided search chooses them, and puts the best into words."""

import json
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from math import inf, prod
from typing import Any, NamedTuple

import numpy as np

from farm.base.errors import FarmError
from farm.base.text import as_text
from farm.device_sim import limits
from farm.kernels.launches import Launches
from farm.kernels.simulation import ProgramSimulation, Simulation
from farm.search.guided import Checks, Result, search
from farm.search.space import Space
from farm.user_code.isolation import NoAnswer

MOST_TRIES = 24  # that searches choose; a few more show which changes are needless
_TRACED_INSTRUCTIONS = 1_500_000  # in the text of all tries together, which bounds their tracing
_MOST_CHECKS = 4  # in one search
_LEAST_GAIN = 0.03
_NEEDLESS_GAIN = 0.015  # a change that adds less than this to the others is left out

# The new values, by `tile`, `loop_order` or a param's name, or by the line of a tile setter.
Changes = Mapping[str | int, Any]


class Tried(NamedTuple):
    """Several launches have no one count of cores, tasks or instructions, so theirs are zero."""

    runtime_us: float
    program: str
    cores: int
    tasks: int  # or a Triton kernel's programs
    moved_bytes: int
    instructions: int
    effort: float  # its share of the work that advice may cost the host

    @classmethod
    def of(cls, simulation: ProgramSimulation, runtime_us: float, moved_bytes: int) -> "Tried":
        program, anatomy = simulation.program, simulation.anatomy
        tasks = (
            (prod(program.steering.grid) if anatomy.blocking else anatomy.tasks) if anatomy else 0
        )
        instructions = program.estimated_instructions
        effort = len(program.code) / _TRACED_INSTRUCTIONS + instructions / limits.MAX_INSTRUCTIONS
        cores = program.cube_cores or program.vector_cores
        return cls(runtime_us, program.digest, cores, tasks, moved_bytes, instructions, effort)

    @classmethod
    def of_launches(cls, simulation: Launches) -> "Tried":
        known = simulation.known
        assert simulation.longest and known.launches
        tried = cls.of(simulation.longest, known.runtime_us or 0, known.bytes or 0)
        tried = tried._replace(program=str(known.program_hash))
        if (count := sum(each["count"] for each in json.loads(known.launches))) == 1:
            return tried
        return tried._replace(cores=0, tasks=0, instructions=0, effort=count * tried.effort)


class Tries:
    def __init__(
        self,
        start: Tried,
        build: Callable[[Changes], Simulation],
        passes: Callable[[Changes], bool] | None = None,
    ) -> None:
        """Both may raise FarmError. With `passes`, only a checked change is advised."""
        self._start, self._build, self._passes = start, build, passes
        self._timed: dict[frozenset[Any], Tried | None] = {frozenset(): start}
        self._verdicts: dict[frozenset[Any], bool] = {frozenset(): True}
        self._effort, self._checks_left = 0.0, 0
        self._best: Changes = {}

    @property
    def count(self) -> int:
        """Of the changes that the device took."""
        return sum(map(bool, self._timed.values())) - 1

    @property
    def best(self) -> Tried:
        found = self._time(self._best)
        assert found
        return found

    def search(
        self,
        space: Space,
        changes_at: Callable[[np.ndarray], Changes],
        budget: int = MOST_TRIES,
        patience: float = inf,
    ) -> None:
        """Each point's changes are made on top of the best that earlier searches found.

        After `patience` timed tries in a row that gain nothing, no more are timed.
        """
        earlier, self._checks_left = self._best, _MOST_CHECKS
        record_us, idle_tries = self.best.runtime_us, 0

        def result(changes: Changes, is_checked: bool) -> Result:
            nonlocal record_us, idle_tries
            is_new = frozenset(changes.items()) not in self._timed
            if is_new and idle_tries >= patience:
                return Result(None, None, has_passed=False)
            found = self._result(changes, is_checked)
            if found.runtime_us and found.runtime_us < (1 - _NEEDLESS_GAIN) * record_us:
                record_us, idle_tries = found.runtime_us, 0
            elif found.runtime_us and is_new:
                idle_tries += 1
            return found

        rounds = search(space, 0, budget, Checks(of_fastest=1 if self._passes else 0))
        with suppress(StopIteration):
            points, is_checked = next(rounds)
            while True:
                asked = [{**earlier, **changes_at(point)} for point in points]
                points, is_checked = rounds.send([result(each, is_checked) for each in asked])
        self._drop_needless_changes()

    def advice(self) -> str | None:
        """None unless some change is clearly faster."""
        best, start = self.best, self._start
        if (gain := 1 - best.runtime_us / start.runtime_us) < _LEAST_GAIN:
            return None
        *others, last = (f"{_named(key)} to {as_text(value)}" for key, value in self._best.items())
        changes = f"{', '.join(others)} and {last}" if others else last
        checked = " Its values are right." * bool(self._passes)
        return (
            f"Set {changes}: that takes {best.runtime_us:,.2f} us simulated, {gain:.0%} less, "
            f"the best of {self.count} tried.{_cause(start, best)}{checked}"
        )

    def _result(self, changes: Changes, is_checked: bool) -> Result:
        if not (tried := self._time(changes)):
            return Result(None, None, has_passed=False)
        is_gain = tried.runtime_us < self.best.runtime_us
        if is_gain and (is_checked or not self._passes):
            if not self._is_right(changes):
                return Result(tried.runtime_us, tried.program, has_passed=False)
            self._best = changes
        return Result(tried.runtime_us, tried.program, has_passed=True)

    def _time(self, changes: Changes) -> Tried | None:
        """None if the change is refused, or if the tries so far have cost enough."""
        if (key := frozenset(changes.items())) not in self._timed and self._effort < 1:
            self._timed[key] = None
            with self._failing_quietly():
                self._timed[key] = tried = _timed(self._build(changes))
                self._effort += tried.effort if tried else 0
        return self._timed.get(key)

    def _is_right(self, changes: Changes) -> bool:
        if self._passes is None:
            return True
        key = frozenset(changes.items())
        if key not in self._verdicts and self._checks_left:
            self._checks_left -= 1
            with self._failing_quietly():
                self._verdicts[key] = self._passes(changes)
        return self._verdicts.get(key, False)

    @contextmanager
    def _failing_quietly(self) -> Iterator[None]:
        """A change that hangs or crashes the user's code ends the tries, as others would too."""
        with suppress(FarmError):
            try:
                yield
            except NoAnswer:
                self._effort, self._checks_left = 1, 0

    def _drop_needless_changes(self) -> None:
        limit_us = (1 + _NEEDLESS_GAIN) * self.best.runtime_us
        for name in reversed(list(self._best)):
            fewer = {key: value for key, value in self._best.items() if key != name}
            tried = self._time(fewer)
            if tried and tried.runtime_us <= limit_us and self._is_right(fewer):
                self._best = fewer


def _timed(simulation: Simulation) -> Tried | None:
    outcome = simulation.timed()
    if isinstance(simulation, Launches) and simulation.longest:
        return Tried.of_launches(simulation)
    if isinstance(simulation, ProgramSimulation) and outcome.runtime_us:
        return Tried.of(simulation, outcome.runtime_us, outcome.bytes or 0)
    return None


def _named(key: str | int) -> str:
    if isinstance(key, int):
        return f"the tile at line {key}"
    return {"tile": "the tile", "loop_order": "the loop order"}.get(key, key)


def _cause(start: Tried, best: Tried) -> str:
    """What the change does away with, as far as the two Programs show it."""
    causes = []
    if 0 < 1.25 * start.cores <= best.cores:
        causes.append(f"runs on {best.cores} cores, not {start.cores}")
    if 0 < best.moved_bytes <= 0.8 * start.moved_bytes:
        causes.append(f"moves {1 - best.moved_bytes / start.moved_bytes:.0%} fewer bytes")
    if 0 < 2 * best.tasks <= start.tasks:
        causes.append(f"runs as {best.tasks:,} tasks, not {start.tasks:,}")
    elif 0 < 2 * best.instructions <= start.instructions:
        causes.append(f"takes 1/{start.instructions / best.instructions:,.0f} of the instructions")
    return f" It then {', and '.join(causes[:2])}." * bool(causes)
