"""Ray actors as workers: starting them, relaying their answers, and replacing the lost."""

import itertools
import socket
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray

from farm.workers.messages import Batch, Failure, Lost, Report, StartWorkers
from farm.workers.ray_host.loop import Countdown, Loop, last_line
from farm.workers.supervisor import Supervisor

# Ray waits silently for a worker that it cannot start, and for one that is frozen.
JOIN_LIMIT_S = 180.0
ANSWER_LIMIT_S = 60.0

_names = (f"ray-{number}" for number in itertools.count())


class Actor(Supervisor):
    def join(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), socket.gethostname()


@dataclass(eq=False)
class Worker:
    name: str
    actor: Any
    node_id: str | None = None  # until it has joined
    silence: Countdown | None = None  # while it owes an answer


class Actors:
    """A fixed number of actors, on an embedded Ray."""

    def __init__(self, loop: Loop, order: StartWorkers) -> None:
        self._loop = loop
        self._order = order
        self._actor_class = ray.remote(Actor)
        self._joining: list[Worker] = []
        self._working: dict[str, Worker] = {}
        self._nobody_joins = Countdown(JOIN_LIMIT_S)

    def assign(self, name: str, batches: list[Batch], wait_s: float) -> None:
        worker = self._working[name]
        worker.silence = Countdown(ANSWER_LIMIT_S)
        call = worker.actor.exchange.remote(batches, wait_s)
        self._loop.when_answered(call, partial(self._answered, worker))

    def review(self) -> None:
        for worker in list(self._working.values()):
            if worker.silence and worker.silence.runs_out():
                self._lose(worker, f"it did not answer for {ANSWER_LIMIT_S:g} s")
        self._fill_places()

    def stop(self) -> None:
        self._withdraw_joining()
        while self._working:
            ray.kill(self._working.popitem()[1].actor)

    def _withdraw_joining(self) -> None:
        while self._joining:
            ray.kill(self._joining.pop().actor)

    def _fill_places(self) -> None:
        for _ in range(self._order.workers - len(self._joining) - len(self._working)):
            self._start_actor(num_cpus=1)
        if self._working:
            self._nobody_joins = Countdown(JOIN_LIMIT_S)
        elif self._nobody_joins.runs_out():
            self._loop.tell(Failure(f"no worker started within {JOIN_LIMIT_S:g} s"))

    def _start_actor(self, **options: Any) -> None:
        name = next(_names)
        options["enable_task_events"] = False  # only Ray's dashboard reads them
        worker = Worker(name, self._actor_class.options(**options).remote(name, self._order.setup))
        self._joining.append(worker)
        self._loop.when_answered(worker.actor.join.remote(), partial(self._joined, worker))

    def _joined(self, worker: Worker, answer: Future[tuple[str, str]]) -> None:
        if worker not in self._joining:
            return
        self._joining.remove(worker)
        try:
            worker.node_id, hostname = answer.result()
        except ray.exceptions.RayError as error:
            self._failed_to_join(worker, last_line(error))
            return
        if self._order.setup.environment is None:
            worker.name += f"@{hostname}"
        self._working[worker.name] = worker
        self._loop.tell(Report(worker.name))

    def _failed_to_join(self, worker: Worker, reason: str) -> None:
        self._lose(worker, reason)

    def _answered(self, worker: Worker, answer: Future[Report]) -> None:
        if worker.name not in self._working:
            return
        worker.silence = None
        try:
            report = answer.result()
        except ray.exceptions.RayError as error:
            self._lose(worker, last_line(error))
        else:
            self._relay(worker, replace(report, worker=worker.name))

    def _relay(self, worker: Worker, report: Report) -> None:
        self._loop.tell(report)

    def _lose(self, worker: Worker, reason: str, blameless: bool = False) -> None:
        self._working.pop(worker.name, None)
        ray.kill(worker.actor)
        self._loop.tell(Lost(worker.name, reason, blameless))
