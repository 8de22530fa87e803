"""Runs a job's guided searches side by side, so that one's wait for a round is another's work."""

import time
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

from threadpoolctl import threadpool_limits

from farm.devices.trial import Trial
from farm.jobs.job import Job
from farm.jobs.searches import Search
from farm.kernels.kernel import Kernel
from farm.runs.submission import Submission
from farm.search.guided import Checks, Result, search

_MOST_OPEN = 2048  # problems at a time; each holds some hundred kilobytes
_CHOOSING_S = 0.1  # after so long, the workers get what has been chosen so far
_REPLAYING_S = 2.0  # the same, while the store has every trial and no worker waits

OnChoice = Callable[[int, Sequence[Trial]], None]  # hears a sweep's index and the trials it chose


class ProblemSearch:
    """The searches of one problem, one after another. They share their results.

    Each candidate has one to itself, so that a batch's rounds do not wait for each other.
    """

    def __init__(
        self, job: Job, searches: Sequence[Search], on_choice: OnChoice | None = None
    ) -> None:
        self._on_choice, self.problem_id = on_choice, searches[0].problem_id
        self.expected_trials = sum(search.expected_trials for search in searches)
        self.results: dict[str, Result] = {}  # by trial id
        self.awaited: dict[str, Trial] = {}  # what its round still lacks
        self.is_checking = False  # whether that round needs verdicts
        self._checked: set[str] = set()
        self._rounds = self._all_rounds(job, searches)

    def choose(self) -> bool:
        """Go on to the next round that needs a trial to run. False if there is none."""
        for each, trials, is_checking in self._rounds:
            if self._on_choice:
                self._on_choice(each.block.sweep_index, trials)
            self.is_checking = is_checking
            known = self._checked if self.is_checking else self.results
            self.awaited = {
                trial.trial_id: trial for trial in trials if trial.trial_id not in known
            }
            if self.awaited:
                return True
        return False

    def record(
        self, trial: Trial, status: str, runtime_us: float | None, program: str | None
    ) -> bool:
        """True if the trial is new, and not one that has now been checked."""
        is_new = trial.trial_id not in self.results
        if is_new:
            self.results[trial.trial_id] = Result(runtime_us, program or trial.trial_id, False)
        if self.is_checking:
            self._checked.add(trial.trial_id)
            result = self.results[trial.trial_id]
            self.results[trial.trial_id] = result._replace(has_passed=status == "passed")
        del self.awaited[trial.trial_id]
        return is_new

    def _all_rounds(
        self, job: Job, searches: Sequence[Search]
    ) -> Generator[tuple[Search, list[Trial], bool], None, None]:
        for each in searches:
            of_all = each.device.is_measured or job.verify == "all"
            of_fastest = job.verify if isinstance(job.verify, int) and not of_all else 0
            checks = Checks(of_all, of_fastest, bool(of_fastest) and not each.kernel.is_built_in)
            budget = each.budget
            if baseline := each.baseline():
                yield each, [baseline], of_all or bool(of_fastest)
                if budget is not None and not (budget := budget - 1):
                    continue
            opened = each.opened()
            rounds = search(opened.space, each.seed, budget, checks)
            with suppress(StopIteration):
                points, is_checked = next(rounds)
                while True:
                    trials = opened.trials(points)
                    yield each, trials, is_checked
                    points, is_checked = rounds.send([self.results[t.trial_id] for t in trials])


def problem_searches(
    job: Job, devices: Collection[str], on_choice: OnChoice | None = None
) -> dict[str, ProblemSearch]:
    by_problem: dict[str, list[Search]] = {}
    for each in job.searches:
        if each.device.name in devices:
            by_problem.setdefault(_key(each.problem_id, each.kernel), []).append(each)
    return {key: ProblemSearch(job, searches, on_choice) for key, searches in by_problem.items()}


def _key(problem_id: str, kernel: Kernel | None) -> str:
    return f"{problem_id} {kernel.name}" if kernel and kernel.is_candidate else problem_id


def by_check(problems: Iterable[ProblemSearch]) -> Iterator[tuple[list[Trial], bool]]:
    """The trials that these problems await: those to time, and then those to check."""
    for verify in (False, True):
        wanted = (problem for problem in problems if problem.is_checking == verify)
        if trials := [trial for problem in wanted for trial in problem.awaited.values()]:
            yield trials, verify


def record_stored(
    problems: dict[str, ProblemSearch], trials: list[Trial], rows: Iterable[Mapping[str, Any]]
) -> int:
    """Give the problems these trials' stored rows. Returns how many of them were new."""
    by_fingerprint, new = {trial.fingerprint: trial for trial in trials}, 0
    for row in rows:
        trial = by_fingerprint[row["fingerprint"]]
        new += problems[_key(trial.problem_id, trial.user)].record(
            trial, row["status"], row["runtime_us"], row["program_hash"]
        )
    return new


def run_searches(job: Job, devices: Collection[str], submission: Submission) -> None:
    if problems := problem_searches(job, devices, submission.record_choice):
        # The matrices are small, and more threads would only take cores from the workers.
        with threadpool_limits(1):
            _Runner(problems, submission).run()


class _Runner:
    def __init__(self, problems: dict[str, ProblemSearch], submission: Submission) -> None:
        self._problems, self._submission = problems, submission
        self._unopened = deque(problems)
        self._ready: deque[str] = deque()  # those whose round is complete
        self._choosing_s = _CHOOSING_S

    def run(self) -> None:
        pool = self._submission.pool
        while self._problems:
            while self._unopened and len(self._problems) - len(self._unopened) < _MOST_OPEN:
                self._ready.append(self._unopened.popleft())
            if not pool.full:
                self._start(self._chosen())
            if pool.unfinished:
                self._collect()

    def _chosen(self) -> list[str]:
        chosen, until_s = [], time.monotonic() + self._choosing_s
        while self._ready and time.monotonic() < until_s:
            problem = self._problems[key := self._ready.popleft()]
            if goes_on := problem.choose():
                chosen.append(key)
            else:
                self._submission.searched.update(self._problems.pop(key).results)
            asked = len(problem.results.keys() | problem.awaited)
            expected = max(asked + 1, problem.expected_trials) if goes_on else asked
            self._submission.advance(total=expected - problem.expected_trials)
            problem.expected_trials = expected
        return chosen

    def _start(self, chosen: list[str]) -> None:
        problems = [self._problems[key] for key in chosen]
        for trials, verify in by_check(problems):
            rows = self._submission.reuse(trials, verify).to_pylist()
            reused = record_stored(self._problems, trials, rows)
            self._submission.advance(done=reused, reused=reused)
        for trials, verify in by_check(problems):
            for trial in trials:
                self._submission.start(trial, verify)
        self._choosing_s = _CHOOSING_S if self._submission.pool.unfinished else _REPLAYING_S
        self._ready += (problem for problem in chosen if not self._problems[problem].awaited)

    def _collect(self) -> None:
        new = reused = 0
        for each in self._submission.collect():
            trial, outcome = each.task.trial, each.outcome
            problem = self._problems[key := _key(trial.problem_id, trial.user)]
            if problem.record(trial, outcome.status, outcome.runtime_us, outcome.program_hash):
                new, reused = new + 1, reused + outcome.reused
            if not problem.awaited:
                self._ready.append(key)
        self._submission.advance(done=new, reused=reused)
