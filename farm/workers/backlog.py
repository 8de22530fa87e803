"""The tasks that no worker has yet, and how a batch is cut from them."""

from collections import OrderedDict, deque
from dataclasses import dataclass
from math import inf

from farm.devices.trial import Trial

BATCH_TRIALS = 256


@dataclass(frozen=True, slots=True)
class Task:
    trial: Trial
    verify: bool
    cost_s: float  # estimated
    losses: int = 0  # how many workers were lost while they held it


class Backlog:
    def __init__(self) -> None:
        self.trials, self.cost_s = 0, 0.0
        self._by_problem: OrderedDict[str, deque[Task]] = OrderedDict()
        self._spent: dict[tuple[str, str], tuple[float, float]] = {}  # real and estimated seconds

    def add(self, task: Task) -> None:
        self._by_problem.setdefault(task.trial.problem_id, deque()).append(task)
        self.trials += 1
        self.cost_s += task.cost_s

    def take(self, problem_id: str, room_s: float) -> list[Task]:
        """A batch that fills `room_s`. Inputs and reference cost more than a trial, so a worker
        stays with its last problem, and then gets the one that has gone longest without one."""
        batch: list[Task] = []
        while self.trials and len(batch) < BATCH_TRIALS:
            if problem_id not in self._by_problem:
                problem_id = next(iter(self._by_problem))
            tasks = self._by_problem[problem_id]
            room_s -= self._expected_s(tasks[0])
            if batch and room_s < 0:
                break
            batch.append(tasks.popleft())
            self.trials -= 1
            self.cost_s -= batch[-1].cost_s
            self._by_problem.move_to_end(problem_id)
            if not tasks:
                del self._by_problem[problem_id]
        return batch

    def note_time(self, task: Task, seconds: float) -> None:
        real_s, estimated_s = self._spent.get(kernel := (task.trial.op, task.trial.kernel), (0, 0))
        self._spent[kernel] = real_s + seconds, estimated_s + task.cost_s

    def _expected_s(self, task: Task) -> float:
        """An estimate can be far too low, above all for a user's kernel. So a kernel's tasks go
        out one at a time until its real times can correct it."""
        real_s, estimated_s = self._spent.get((task.trial.op, task.trial.kernel), (0, 0))
        return task.cost_s * max(1, real_s / estimated_s) if estimated_s else inf
