"""Batches that wait for a worker, and which one a worker should get."""

from collections import Counter, OrderedDict, deque
from dataclasses import dataclass

from farm.devices.trial import Trial


@dataclass(slots=True)  # a frozen one takes four times as long to make
class Task:
    trial: Trial
    verify: bool
    cost_s: float  # estimated
    losses: int = 0  # workers lost while they held it


class Backlog:
    """The batches that are ready to deal. No operation's cost grows with them or the workers."""

    def __init__(self) -> None:
        self.batches = self.trials = 0
        self._by_problem: OrderedDict[str, deque[list[Task]]] = OrderedDict()
        self._unheld: OrderedDict[str, None] = OrderedDict()  # those that no worker has
        self._holders: Counter[str] = Counter()

    def add(self, tasks: list[Task]) -> None:
        problem_id = tasks[0].trial.problem_id
        self._by_problem.setdefault(problem_id, deque()).append(tasks)
        self._note(problem_id)
        self.batches += 1
        self.trials += len(tasks)

    def take(self, held: str) -> list[Task]:
        """Inputs and reference cost more than a trial, so prefer the problem that the worker has
        `held`, then one that no other has."""
        problem_id = held
        if problem_id not in self._by_problem:
            problem_id = next(iter(self._unheld or self._by_problem))
        tasks = self._by_problem[problem_id].popleft()
        if not self._by_problem[problem_id]:
            del self._by_problem[problem_id]
        self._note(problem_id)
        self.batches -= 1
        self.trials -= len(tasks)
        return tasks

    def swap(self, before: str, after: str) -> None:
        """Record that a worker has another problem now; "" for none."""
        for each, change in ((before, -1), (after, 1)):
            if each:
                self._holders[each] += change
                if not self._holders[each]:
                    del self._holders[each]
                self._note(each)

    def _note(self, problem_id: str) -> None:
        if problem_id in self._by_problem and problem_id not in self._holders:
            self._unheld[problem_id] = None
        else:
            self._unheld.pop(problem_id, None)
