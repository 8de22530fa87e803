"""The actors of one crew: hiring them, relaying their answers, and replacing the lost."""

import itertools
import socket
from concurrent.futures import Future
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import ray

from farm.workers.messages import Batch, Failure, Hire, Lost, Report
from farm.workers.ray_host.loop import Loop, Patience, last_line
from farm.workers.supervisor import Supervisor

# Ray waits silently for a worker that it cannot start, and for one that is frozen.
JOIN_LIMIT_S = 180.0
ANSWER_LIMIT_S = 60.0

_names = (f"ray-{number}" for number in itertools.count())


class Actor(Supervisor):
    def join(self) -> tuple[str, str]:
        return ray.get_runtime_context().get_node_id(), socket.gethostname()


@dataclass(eq=False)
class Member:
    name: str
    actor: Any
    node_id: str | None = None  # until it has joined
    silence: Patience | None = None  # while it owes an answer


class Staff:
    """A fixed number of actors, on an embedded Ray."""

    def __init__(self, loop: Loop, order: Hire) -> None:
        self._loop = loop
        self._order = order
        self._actor_class = ray.remote(Actor)
        self._joining: list[Member] = []
        self._working: dict[str, Member] = {}
        self._nobody_joins = Patience(JOIN_LIMIT_S)

    def assign(self, worker: str, batches: list[Batch]) -> None:
        member = self._working[worker]
        member.silence = Patience(ANSWER_LIMIT_S)
        call = member.actor.exchange.remote(batches)
        self._loop.when_answered(call, partial(self._answered, member))

    def review(self) -> None:
        for member in list(self._working.values()):
            if member.silence and member.silence.runs_out():
                self._lose(member, f"it did not answer for {ANSWER_LIMIT_S:g} s")
        self._fill_places()

    def dismiss(self) -> None:
        self._withdraw_joining()
        while self._working:
            ray.kill(self._working.popitem()[1].actor)

    def _withdraw_joining(self) -> None:
        while self._joining:
            ray.kill(self._joining.pop().actor)

    def _fill_places(self) -> None:
        for _ in range(self._order.workers - len(self._joining) - len(self._working)):
            self._hire(num_cpus=1)
        if self._working:
            self._nobody_joins = Patience(JOIN_LIMIT_S)
        elif self._nobody_joins.runs_out():
            self._loop.tell(Failure(f"no worker started within {JOIN_LIMIT_S:g} s"))

    def _hire(self, **options: Any) -> None:
        name = next(_names)
        member = Member(name, self._actor_class.options(**options).remote(name, self._order.launch))
        self._joining.append(member)
        self._loop.when_answered(member.actor.join.remote(), partial(self._joined, member))

    def _joined(self, member: Member, answer: Future[tuple[str, str]]) -> None:
        if member not in self._joining:
            return
        self._joining.remove(member)
        try:
            member.node_id, hostname = answer.result()
        except ray.exceptions.RayError as error:
            self._failed_to_join(member, last_line(error))
            return
        if self._order.launch.environment is None:
            member.name += f"@{hostname}"
        self._working[member.name] = member
        self._loop.tell(Report(member.name))

    def _failed_to_join(self, member: Member, reason: str) -> None:
        self._lose(member, reason)

    def _answered(self, member: Member, answer: Future[Report]) -> None:
        if member.name not in self._working:
            return
        member.silence = None
        try:
            report = answer.result()
        except ray.exceptions.RayError as error:
            self._lose(member, last_line(error))
        else:
            self._relay(member, replace(report, worker=member.name))

    def _relay(self, member: Member, report: Report) -> None:
        self._loop.tell(report)

    def _lose(self, member: Member, reason: str, blameless: bool = False) -> None:
        self._working.pop(member.name, None)
        ray.kill(member.actor)
        self._loop.tell(Lost(member.name, reason, blameless))
