"""What a device is. Importing one loads neither torch nor a compiler."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Generic, Literal

import numpy as np

from farm.kernels.kernel import Chip, Kernel
from farm.kernels.trust import Trust
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem, ProblemData

Resource = Literal["CPU", "GPU"]  # as Ray names them
# Gives an outcome its verdict on the outputs that a kernel made of this data.
Check = Callable[[Outcome, ProblemData, Sequence[np.ndarray]], Outcome]


class Device(ABC, Generic[Chip]):
    name: str
    chip: Chip  # what its kernels are told about it
    digest: str  # of all about the chip that can change a result
    links_digest = ""  # of what changes only the time of communication
    # Its times come from a clock, so its trials run alone on the machine and are always checked.
    is_measured: bool
    runs_users_kernels: bool
    resource: Resource | None  # what its worker holds on a cluster; None keeps it on the driver
    memory_bytes: float  # its rules refuse a problem that needs more
    time_error: float | None = None  # relative, between two configurations of one problem
    simulator_digest: str | None = None  # a change to it makes the rows of every op stale

    def trust(self, op: str, dispatch: str, case: Case, min_bytes: int | None) -> Trust | None:
        """How far its times are from a board's, if they are simulated."""
        return None

    @abstractmethod
    def kernels(self, op: Op) -> Mapping[str, Kernel]:
        """Its built-in kernels for the op, by name. The first is the default."""

    def users_kernels(self, kernels: Sequence[Kernel], are_simulated: bool) -> Sequence[Kernel]:
        """Those of a sweep's own kernels that it runs, in its own form.

        If they `are_simulated` in the job, it may pass over some. Otherwise it must refuse those.
        """
        return kernels if self.runs_users_kernels else []

    def reserved(self) -> AbstractContextManager[None]:
        """Held while a batch of its trials runs."""
        return nullcontext()

    def needs_compiling(self, verify: bool) -> bool:
        """Whether `warm_up` on this machine would have to wait for its engines to be compiled."""
        return False

    def compiling(self, verify: bool) -> AbstractContextManager[None]:
        """While this is held, other processes compile what `warm_up` on this machine will need."""
        return nullcontext()

    @abstractmethod
    def warm_up(self, verify: bool) -> None:
        """Load or compile what all its trials need, so that none of them pays for it."""

    @abstractmethod
    def run(self, kernel: Kernel, case: Case, problem: Problem, check: Check | None) -> Outcome:
        """Time one trial and, with a `check`, judge its values. Raises what `kernel.build` does."""

    def run_built(self, built: Any, problem: Problem, check: Check | None) -> Outcome:
        """The rest of `run` for a user's kernel, on a simulated device."""
        raise NotImplementedError

    def measure_users(
        self, kernel: Kernel, case: Case, seed: int, rtol: float | None, atol: float | None
    ) -> Outcome:
        """The whole trial of a user's kernel, on a real device that `runs_users_kernels`."""
        raise NotImplementedError
