"""Batches trials by problem and cost, deals them to workers, and retries what a lost one held."""

import os
import pickle
import time
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple, Self

from farm.base.errors import FarmError
from farm.base.processes import chosen_memory_limit_bytes, inherited_environment
from farm.base.source import FINGERPRINTED, loaded_file_digests
from farm.devices.device import Device
from farm.devices.packing import Packed, packed_outcome, packed_trial, unpacked_outcome
from farm.ops.outcome import Outcome
from farm.workers.backends import EmbeddedRayBackend, LocalBackend
from farm.workers.backlog import Backlog, Task
from farm.workers.cluster import Cluster
from farm.workers.messages import (
    REPORT_INTERVAL_S,
    Backend,
    Batch,
    Fault,
    Lost,
    Report,
    WorkerSetup,
)
from farm.workers.pacing import BATCH_COST_S, batch_cost_s, report_interval_s

BATCH_TRIALS = 256
BATCHES_IN_FLIGHT = 2  # per worker: one running, one waiting
# Batches ready to deal, per worker. With many to choose from, workers keep to separate problems.
BATCHES_AHEAD = 32
# These hold for any number of workers, and bound the driver's memory.
TRIALS_AHEAD = 16_384
TRIALS_IN_FLIGHT = 98_304
LOSSES_PER_TRIAL = 3
LOSSES_WITHOUT_PROGRESS = 5  # per worker, before the run is given up


class Finished(NamedTuple):
    task: Task
    packed_outcome: Packed
    worker: str

    @property
    def outcome(self) -> Outcome:
        return unpacked_outcome(self.packed_outcome)

    @property
    def is_reused(self) -> bool:
        return self.task.trial.stored is not None and self.outcome.reused


@dataclass
class _Worker:
    batches: deque[deque[Task]] = field(default_factory=deque)  # sent and not yet reported
    problem_id: str = ""  # the problem whose inputs and reference it will hold
    owes_report: bool = False


class Pool:
    """`add` tasks until it is `full`, and `collect` while any are `unfinished`.

    No process starts before the first task. `workers` of None means one local worker and no Ray.
    On a `cluster` it is the most to start, and `workers_now` have room. The devices are either
    simulated, or one real device; while a pool measures, no other pool of the run may exist.
    """

    def __init__(
        self,
        devices: Sequence[Device],
        workers: int | None,
        workbench: str = "farm.devices.workbench:Workbench",
        *,
        cluster: Cluster | None = None,
        workers_now: int = 1,
    ) -> None:
        self.unfinished = 0
        self.expected = 0  # about how many more tasks will be added, if the caller knows
        self._workers_now = workers_now
        self._resource = devices[0].resource
        self._asked = workers
        self._cluster = cluster
        self._setup = WorkerSetup(
            None if cluster else inherited_environment(),
            None if cluster else os.getcwd(),
            workbench,
            pickle.dumps({device.name: device for device in devices}),
            measures=devices[0].is_measured,
            source={n: d for n, d in loaded_file_digests().items() if n.startswith(FINGERPRINTED)},
            memory_limit_bytes=chosen_memory_limit_bytes(),
        )
        self._backend: Backend | None = None
        self._workers: dict[str, _Worker] = {}
        self._listening: deque[str] = deque()  # those that owe no report, the busy ones first
        self._in_flight = 0
        self._ready = Backlog()
        self._filling: list[Task] = []
        self._room_s = 0.0  # how much more the batch that is being filled may cost
        self._suspects: deque[Task] = deque()
        self._losses_without_progress = 0
        self._largest_size = 1  # a dead node takes all its workers with it

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._backend:
            self._backend.close()

    @property
    def full(self) -> bool:
        return (
            self._ready.batches >= BATCHES_AHEAD * self._size or self._ready.trials >= TRIALS_AHEAD
        )

    def add(self, task: Task) -> None:
        if self._backend is None:
            self._backend = self._start_workers()
        if self._filling:
            new_problem = task.trial.problem_id != self._filling[-1].trial.problem_id
            # Problems too small to pay for a round trip share a batch. Others start a new one,
            # so that fewer workers have to make their inputs.
            needed_s = task.cost_s + (BATCH_COST_S * 3 / 4 if new_problem else 0)
            if needed_s > self._room_s or len(self._filling) == BATCH_TRIALS:
                self._seal()
        if not self._filling:
            workers = max(self._size, self._workers_now)
            self._room_s = batch_cost_s(self.expected * task.cost_s, workers)
        self._filling.append(task)
        self._room_s -= task.cost_s
        self.expected -= 1
        self.unfinished += 1

    def collect(self) -> list[Finished]:
        """Keep the workers busy, and return what finishes within about half a second."""
        self._deal()
        finished = self._receive()
        self._deal()
        return finished

    def drain(self) -> list[Finished]:
        """Deal nothing more, and return what the workers have finished but not yet reported."""
        if self._backend is None:
            return []
        finished: list[Finished] = []
        asked: set[str] = set()  # a report that is already on its way may be an old one
        deadline = time.monotonic() + report_interval_s(self._size) + 3 * REPORT_INTERVAL_S
        while time.monotonic() < deadline:
            for name in [n for n in self._listening if self._workers[n].batches and n not in asked]:
                self._ask_for_report(name)
                asked.add(name)
            if not any(worker.owes_report for worker in self._workers.values()):
                break
            finished += self._receive()
        return finished

    @property
    def _size(self) -> int:
        return (len(self._workers) if self._cluster else self._asked) or 1

    def _start_workers(self) -> Backend:
        if self._asked is None:
            return LocalBackend(self._setup)
        if self._cluster:
            assert self._resource, "a device that holds no resource stays on the driver"
            return self._cluster.start_workers(self._setup, self._asked, self._resource)
        return EmbeddedRayBackend(self._setup, self._asked)

    def _ask_for_report(self, name: str) -> None:
        assert self._backend
        self._listening.remove(name)
        self._backend.send(name, [], REPORT_INTERVAL_S)
        self._workers[name].owes_report = True

    def _seal(self) -> None:
        self._ready.add(self._filling)
        self._filling = []

    def _deal(self) -> None:
        assert self._backend
        while self._listening:
            name = self._listening[0]
            worker, batches = self._workers[name], []
            while tasks := self._next_batch(worker):
                worker.batches.append(deque(tasks))
                self._in_flight += len(tasks)
                self._ready.swap(worker.problem_id, tasks[-1].trial.problem_id)
                worker.problem_id = tasks[-1].trial.problem_id
                batches.append(self._pack(tasks))
            if not worker.batches:
                return  # there is no work for it, nor for the idle workers behind it
            self._backend.send(self._listening.popleft(), batches, report_interval_s(self._size))
            worker.owes_report = True

    def _next_batch(self, worker: _Worker) -> list[Task] | None:
        # A task whose worker was lost runs alone, so that another loss is its own doing.
        if worker.batches and (self._suspects or worker.batches[0][0].losses):
            return None
        if self._suspects:
            return [self._suspects.popleft()]
        if self._filling and not self._ready.batches:
            self._seal()
        # The last batches go to whoever is free first, not into a busy worker's queue.
        plenty = self._ready.batches >= self._size or self._ready.trials >= TRIALS_AHEAD // 2
        if len(worker.batches) >= (BATCHES_IN_FLIGHT if plenty else 1):
            return None
        # A second batch must not use up the room for another worker's first.
        if worker.batches and 2 * len(worker.batches[0]) * self._size > TRIALS_IN_FLIGHT:
            return None
        if not self._ready.batches or self._in_flight >= TRIALS_IN_FLIGHT:
            return None
        return self._ready.take(worker.problem_id)

    def _pack(self, tasks: list[Task]) -> Batch:
        payload = pickle.dumps([(packed_trial(task.trial), task.verify) for task in tasks])
        return Batch(payload, tuple([task.trial.timeout_s for task in tasks]))

    def _receive(self) -> list[Finished]:
        assert self._backend
        message = self._backend.receive()
        if message is None:
            return []
        finished = self._lose(message) if isinstance(message, Lost) else self._accept(message)
        self.unfinished -= len(finished)
        if finished:
            self._losses_without_progress = 0
        return finished

    def _accept(self, report: Report) -> list[Finished]:
        if report.fatal and not report.answers:
            raise FarmError(f"worker {report.worker} could not start: {report.fatal}")
        worker = self._workers.setdefault(report.worker, _Worker())
        worker.owes_report = False
        self._in_flight -= len(report.answers)
        finished = []
        for answer in report.answers:
            task = worker.batches[0].popleft()
            if not worker.batches[0]:
                worker.batches.popleft()
            if isinstance(answer, Fault):
                outcome = packed_outcome(Outcome(status=answer.status, reason=answer.reason))
            else:
                outcome = pickle.loads(answer)
            finished.append(Finished(task, outcome, report.worker))
        (self._listening.appendleft if worker.batches else self._listening.append)(report.worker)
        return finished

    def _lose(self, lost: Lost) -> list[Finished]:
        self._largest_size = max(self._largest_size, self._size)
        worker = self._workers.pop(lost.worker, _Worker())
        self._ready.swap(worker.problem_id, "")
        self._in_flight -= sum(map(len, worker.batches))
        if lost.worker in self._listening:
            self._listening.remove(lost.worker)
        if lost.blameless:
            for tasks in worker.batches:
                self._ready.add(list(tasks))
            return []
        self._losses_without_progress += 1
        if self._losses_without_progress > LOSSES_WITHOUT_PROGRESS * self._largest_size:
            raise FarmError(f"workers keep dying before they finish a trial: {lost.reason}")
        # Idle workers may have died with it, unnoticed. Its trials must not be blamed for them.
        for name in list(self._listening) if worker.batches else ():
            self._ask_for_report(name)
        finished = []
        for tasks in worker.batches:
            for task in tasks:
                if task.losses + 1 < LOSSES_PER_TRIAL:
                    retry = replace(task, losses=task.losses + 1)
                    # A task that was lost twice goes first, so that it is given up before the
                    # losses that it causes make the pool give up the whole run.
                    (self._suspects.appendleft if task.losses else self._suspects.append)(retry)
                else:
                    reason = f"its worker was lost {LOSSES_PER_TRIAL} times: {lost.reason}"
                    outcome = packed_outcome(Outcome(status="error", reason=reason))
                    finished.append(Finished(task, outcome, lost.worker))
        return finished
