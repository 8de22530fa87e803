"""Deals batches to a crew, and runs again what a lost worker held."""

import math
import pickle
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from farm.base.errors import FarmError
from farm.ops.outcome import Outcome
from farm.workers.backlog import Backlog, Task
from farm.workers.messages import REPORT_INTERVAL_S, Batch, Crew, Fault, Lost, Report

# A short batch is long enough to hide its round trip of a few milliseconds, and short enough that
# the workers finish together. Long ones cost the driver less while there is plenty of work.
SHORT_BATCH_S, LONG_BATCH_S = 0.25, 2.0
BATCHES_LEFT = 4  # a batch takes at most a quarter of a worker's share of the backlog
WORK_AHEAD_S = 16.0  # per worker. With much to choose from, workers keep to separate problems
TRIALS_AHEAD = 65_536  # for any number of workers, which bounds the driver's memory
REPORTS_PER_S = 400  # from all busy workers together, as each costs the driver about a millisecond
WORK_PER_WORKER_S = 10.0  # a cluster is asked for another worker only if it would get so much work
LOSSES_PER_TRIAL = 3
LOSSES_WITHOUT_PROGRESS = 5  # per worker, before the run is given up


class Finished(NamedTuple):
    task: Task
    outcome: Outcome
    worker: str


@dataclass
class _Worker:
    batches: deque[deque[Task]] = field(default_factory=deque)  # sent, and not yet reported
    problem_id: str = ""  # the problem whose inputs and reference it will hold


class Pool:
    """`add` tasks until it is `full`, and `collect` while any are `unfinished`.

    The crew starts with the first task.
    """

    def __init__(self, start_crew: Callable[[], Crew]) -> None:
        self.unfinished = 0
        self._start_crew = start_crew
        self._crew: Crew | None = None
        self._size = self._largest_size = 1
        self._workers: dict[str, _Worker] = {}
        self._listening: deque[str] = deque()  # those that owe no report, the busy ones first
        self._backlog = Backlog()
        self._suspects: deque[Task] = deque()  # their workers were lost
        self._answered = self._busy_s = 0.0  # of the trials so far, with older ones fading
        self._losses_without_progress = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._crew:
            self._crew.close()

    @property
    def full(self) -> bool:
        backlog = self._backlog
        return backlog.cost_s >= WORK_AHEAD_S * self._size or backlog.trials >= TRIALS_AHEAD

    def add(self, task: Task) -> None:
        if self._crew is None:
            self._crew = self._start_crew()
            self._size = self._crew.size
        self._backlog.add(task)
        self.unfinished += 1

    def collect(self, trials_left: int = 0) -> list[Finished]:
        """Keep the workers busy, and return what finishes within about half a second.

        A cluster may grow for the trials that the whole run has left.
        """
        self._deal()
        finished = self._receive(trials_left)
        self._deal()
        return finished

    def drain(self) -> list[Finished]:
        """Deal nothing more, and return what the workers have finished but not yet reported."""
        finished: list[Finished] = []
        for _ in range(2):  # a report that is already on its way may be an old one
            self._ask_all()
            deadline_s = time.monotonic() + self._report_interval_s + 2 * REPORT_INTERVAL_S
            while len(self._listening) < len(self._workers) and time.monotonic() < deadline_s:
                finished += self._receive()
        return finished

    @property
    def _report_interval_s(self) -> float:
        return max(self._size / REPORTS_PER_S, REPORT_INTERVAL_S)

    def _ask_all(self) -> None:
        while self._crew and self._listening:
            self._crew.send(self._listening.popleft(), [], 0)

    def _deal(self) -> None:
        while self._crew and self._listening:
            worker, batches = self._workers[self._listening[0]], []
            while tasks := self._next_batch(worker):
                worker.batches.append(deque(tasks))
                worker.problem_id = tasks[-1].trial.problem_id
                payload = pickle.dumps([(task.trial, task.verify) for task in tasks])
                batches.append(Batch(payload, tuple(task.trial.timeout_s for task in tasks)))
            if not worker.batches:
                return  # there is no work for it, nor for the idle workers behind it
            self._crew.send(self._listening.popleft(), batches, self._report_interval_s)

    def _next_batch(self, worker: _Worker) -> list[Task]:
        # A task whose worker was lost runs alone, so that another loss is its own doing.
        if worker.batches and (self._suspects or worker.batches[0][0].losses):
            return []
        if self._suspects:
            return [self._suspects.popleft()]
        share_s = self._backlog.cost_s / self._size
        # A second batch waits at the worker, but the last ones go to whoever is free first.
        if len(worker.batches) >= (2 if share_s >= SHORT_BATCH_S else 1):
            return []
        batch_s = min(max(share_s / BATCHES_LEFT, SHORT_BATCH_S), LONG_BATCH_S)
        return self._backlog.take(worker.problem_id, batch_s)

    def _receive(self, trials_left: int = 0) -> list[Finished]:
        assert self._crew
        finished = []
        trial_s = min(self._busy_s / (self._answered or 1), WORK_PER_WORKER_S)
        for answer in self._crew.receive(math.ceil(trials_left * trial_s / WORK_PER_WORKER_S)):
            finished += self._lose(answer) if isinstance(answer, Lost) else self._accept(answer)
        self._size = self._crew.size
        self._largest_size = max(self._largest_size, self._size)  # a node dies with all its workers
        self.unfinished -= len(finished)
        return finished

    def _accept(self, report: Report) -> list[Finished]:
        if report.fatal and not report.answers:
            raise FarmError(f"worker {report.worker} could not start: {report.fatal}")
        worker, finished = self._workers.setdefault(report.worker, _Worker()), []
        for answer, seconds in report.answers:
            task = worker.batches[0].popleft()
            if not worker.batches[0]:
                worker.batches.popleft()
            if isinstance(answer, Fault):
                outcome = Outcome(status=answer.status, reason=answer.reason)
            else:
                outcome = pickle.loads(answer)
            finished.append(Finished(task, outcome, report.worker))
            self._backlog.note_time(task, seconds)
            self._losses_without_progress = 0
        busy_s = sum(seconds for _, seconds in report.answers)
        fading = math.exp(-busy_s / (WORK_PER_WORKER_S * self._size))
        self._answered = fading * self._answered + len(finished)
        self._busy_s = fading * self._busy_s + busy_s
        (self._listening.appendleft if worker.batches else self._listening.append)(report.worker)
        return finished

    def _lose(self, lost: Lost) -> list[Finished]:
        batches = self._workers.pop(lost.worker, _Worker()).batches
        tasks = [task for batch in batches for task in batch]
        if lost.blameless:
            for task in tasks:
                self._backlog.add(task)
            return []
        self._losses_without_progress += 1
        if self._losses_without_progress > LOSSES_WITHOUT_PROGRESS * self._largest_size:
            raise FarmError(f"workers keep dying before they finish a trial: {lost.reason}")
        # Idle workers on the same node may be dead too. They are asked now, or each would be given
        # one of these tasks and count as another loss against it.
        if tasks:
            self._ask_all()
        finished = []
        for task in tasks:
            if task.losses + 1 < LOSSES_PER_TRIAL:
                # A task that was lost twice goes first, so that it is given up before the losses
                # that it causes make the pool give up the whole run.
                retry = self._suspects.appendleft if task.losses else self._suspects.append
                retry(replace(task, losses=task.losses + 1))
            else:
                reason = f"its worker was lost {LOSSES_PER_TRIAL} times: {lost.reason}"
                finished.append(Finished(task, Outcome(status="error", reason=reason), lost.worker))
                self._losses_without_progress = 0
        return finished
