"""A crew of Ray actors. Ray places and restarts them, and adds nodes for those that wait."""

import itertools
import pickle
import time
from concurrent.futures import Future, wait
from dataclasses import dataclass
from typing import Any

import ray

from farm.base.errors import FarmError
from farm.base.source import loaded_file_digests
from farm.devices.device import Resource
from farm.workers.cluster import START_LIMIT_S, Cluster, Shortage, last_line, warn
from farm.workers.messages import REPORT_INTERVAL_S, Batch, Lost, Report, WorkerSetup
from farm.workers.on_node import Actor
from farm.workers.ray_process import LEAVE_LIMIT_S, threads

ANSWER_LIMIT_S = 60.0  # Ray waits silently for an actor that is frozen
STRANDED_LIMIT_S = 60.0  # time for the last usable node to restart, or to be replaced
RESTART_PAUSE_S = 5.0  # after an actor has died as it started


@dataclass(eq=False)
class _Worker:
    actor: Any
    name: str = ""  # empty while it is starting
    node_id: str = ""
    asked_s: float = 0.0


def _kill(worker: _Worker) -> Future[None]:
    return threads.submit(ray.kill, worker.actor)


class Actors:
    """An embedded Ray gets `most` actors. A cluster gets as many as it has room or work for."""

    def __init__(
        self, setup: WorkerSetup, most: int, cluster: Cluster | None, resource: Resource
    ) -> None:
        self._start_arguments = loaded_file_digests() if cluster else None, pickle.dumps(setup)
        self._most, self._cluster, self._resource = most, cluster, resource
        self._shortage = cluster and Shortage(cluster, resource, STRANDED_LIMIT_S, announces=True)
        self._actor_class = ray.remote(Actor)
        self._numbers = itertools.count()
        self._working: dict[str, _Worker] = {}
        self._calls: dict[Any, _Worker] = {}  # no worker has more than one
        self._reviewed_s = self._worked_s = self._paused_until_s = time.monotonic()
        self._review(needed=0)

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        asked = self._working[worker]
        asked.asked_s = time.monotonic()
        self._calls[asked.actor.exchange.remote(worker, batches, wait_s)] = asked

    def receive(self, needed: int) -> list[Report | Lost]:
        if not (calls := list(self._calls)):  # Ray would return at once
            time.sleep(REPORT_INTERVAL_S)
        ready, _ = ray.wait(calls, timeout=REPORT_INTERVAL_S)
        if ready and len(calls) > 1:
            ready, _ = ray.wait(calls, num_returns=len(calls), timeout=0)
        answers = [answer for call in ready if (answer := self._answer_to(call))]
        if time.monotonic() - self._reviewed_s >= REPORT_INTERVAL_S:
            answers += self._review(needed)
        return answers

    def close(self) -> None:
        if self._cluster:  # an embedded Ray ends with the driver
            workers = {*self._working.values(), *self._calls.values()}
            wait([_kill(worker) for worker in workers], LEAVE_LIMIT_S)

    def _answer_to(self, call: Any) -> Report | Lost | None:
        worker = self._calls.pop(call)
        try:
            answer = ray.get(call)
        except ray.exceptions.RayError as error:
            return self._lose(worker, last_line(error))
        if not worker.name:
            return self._admit(worker, *answer)
        if self._cluster and answer.fatal and not answer.answers:
            reason = f"its worker could not start: {answer.fatal}"
            self._cluster.refuse(worker.node_id, self._resource, reason)
            _kill(self._working.pop(worker.name))
            return Lost(worker.name, reason, blameless=True)
        return answer

    def _admit(self, worker: _Worker, node_id: str, host: str, fault: str | None) -> Report | None:
        if self._cluster and fault:
            self._cluster.refuse(node_id, self._resource, fault)
        if self._cluster and node_id in self._cluster.refused[self._resource]:
            _kill(worker)
            return None
        worker.name = f"ray-{next(self._numbers)}" + f"@{host}" * bool(self._cluster)
        worker.node_id = node_id
        self._working[worker.name] = worker
        return Report(worker.name)

    def _lose(self, worker: _Worker, reason: str) -> Lost | None:
        if self._working.pop(worker.name, None):
            self._start(worker.actor)  # the call waits until Ray has restarted the actor
            return Lost(worker.name, reason)
        _kill(worker)
        self._paused_until_s = time.monotonic() + RESTART_PAUSE_S
        if self._working:  # Ray does not say on which node it died, and the run can go on
            warn(f"a worker died as it started: {reason}")
        return None if self._working else Lost("", reason)

    def _start(self, actor: Any) -> None:
        call = actor.start.options(max_task_retries=2).remote(*self._start_arguments)
        self._calls[call] = _Worker(actor)

    def _review(self, needed: int) -> list[Lost]:
        self._reviewed_s = now_s = time.monotonic()
        self._worked_s = now_s if self._working else self._worked_s
        self.size = wanted = self._most
        if self._cluster and self._shortage:
            self._shortage.review(is_served=bool(self._working))
            self.size = min(self._most, max(1, self._cluster.places(self._resource)))
            wanted = min(self._most, max(self.size, needed))
        elif now_s - self._worked_s > START_LIMIT_S:
            raise FarmError(f"no worker started within {START_LIMIT_S:g} s")
        lost = []
        for call, worker in list(self._calls.items()):
            if worker.name and now_s - worker.asked_s > ANSWER_LIMIT_S:
                del self._working[worker.name]
                _kill(self._calls.pop(call))
                lost.append(Lost(worker.name, f"it did not answer for {ANSWER_LIMIT_S:g} s"))
        starting = [call for call, worker in self._calls.items() if not worker.name]
        vacant = max(0, wanted - len(self._working))
        for call in starting[vacant:]:  # or the autoscaler would still add nodes for them
            _kill(self._calls.pop(call))
        for _ in range(vacant - len(starting) if now_s >= self._paused_until_s else 0):
            self._start(self._new_actor())
        return lost

    def _new_actor(self) -> Any:
        refused = ",".join(self._cluster.refused[self._resource]) if self._cluster else ""
        return self._actor_class.options(
            num_cpus=int(self._resource == "CPU"),
            num_gpus=int(self._resource == "GPU"),
            max_restarts=-1,
            label_selector={"ray.io/node-id": f"!in({refused})"} if refused else None,
            enable_task_events=False,  # only Ray's dashboard reads them
        ).remote()
