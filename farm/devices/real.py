"""What the real devices share: a trial is run on poison, checked, timed, and checked again."""

from __future__ import annotations

import statistics
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import inf
from typing import Any

import numpy as np

from farm.base.errors import FarmError
from farm.base.processes import loading_libraries
from farm.base.source import digest
from farm.devices.device import Check, Device, Resource
from farm.devices.exclusive import exclusive
from farm.devices.measured_kernel import KernelSpec, MeasuredKernel, Prepared
from farm.devices.timing import noise, times_s
from farm.kernels.kernel import Kernel
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem

Roofs = dict[str, dict[str, float]]  # {"compute": {name: flop/s}, "memory": {name: bytes/s}}


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The machine behind a real device. In a job it stands where a chip profile would."""

    name: str  # of the device: cpu or cuda
    description: str  # the maker's name for the chip
    cores: int
    details: str  # all else that can change a time: caches, driver, compiler and library versions
    time_error: None = None  # a measured row has its own `noise` instead

    @property
    def digest(self) -> str:
        return digest(f"{self.name}|{self.description}|{self.cores}|{self.details}")

    def in_place_of(self, wanted: Hardware) -> str:
        """Why a node with this hardware is refused."""
        theirs, ours = (f"{each.description} ({each.details})" for each in (self, wanted))
        return f"it has {theirs}, and the run measures on {ours}"


class RealDevice(Device[Hardware]):
    """A subclass lists its kernels in `specs`, and says how to call and time them."""

    summary: str
    how_to_choose = ""  # ends the message for a job that names one of several, as in `cuda:1`
    specs: Mapping[str, Mapping[str, KernelSpec]]  # by op and name; the first is the default
    is_measured = True
    runs_users_kernels = False
    resource: Resource | None = None
    memory_bytes = inf  # only running a trial shows whether it fits

    def __init__(self, hardware: Hardware | None = None) -> None:
        self._given = hardware
        self._kernels: dict[Op, Mapping[str, Kernel]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker keeps one object for the device, whose buffers then last from batch to batch."""
        from farm.devices import real_device

        return real_device, (self.name, self.chip)

    @cached_property
    def chip(self) -> Hardware:  # type: ignore[override]
        return self._given or self.hardware()

    @cached_property
    def digest(self) -> str:  # type: ignore[override]
        return self.chip.digest

    def kernels(self, op: Op) -> Mapping[str, Kernel]:
        if op not in self._kernels:
            specs = self.specs.get(op.name, {}).items()
            self._kernels[op] = {name: MeasuredKernel(self, op, name, spec) for name, spec in specs}
        return self._kernels[op]

    @contextmanager
    def reserved(self) -> Iterator[None]:
        on_gpu = self.resource == "GPU"
        if on_gpu and (found := self.hardware()) != self.chip:  # a node may hold several kinds
            raise FarmError(found.in_place_of(self.chip))
        with exclusive(gpu_only=on_gpu):
            yield

    def warm_up(self, verify: bool) -> None:
        _load_comparison()

    def run(self, kernel: Kernel, case: Case, problem: Problem, check: Check | None) -> Outcome:
        assert check, "a measured trial is always checked"
        prepared: Prepared = kernel.build(case, self.chip, problem)
        prepared.call()

        def checked(outcome: Outcome) -> Outcome:
            outputs = [np.ascontiguousarray(each) for each in prepared.results()]
            return check(outcome, problem.data, outputs)

        known = Outcome(status="unchecked", flops=problem.flops, min_bytes=problem.min_bytes)
        outcome, repeats = checked(known), case.params["repeats"]
        times = times_s(
            self,
            prepared.call,
            cold=case.params["cache"] == "cold",
            repeats=None if repeats == "auto" else repeats,
        )
        outcome = with_times(outcome, times)
        # A kernel may be right only on its first call, as one that never clears a workspace is.
        return checked(outcome) if outcome.status == "passed" else outcome

    @abstractmethod
    def hardware(self) -> Hardware:
        """Raises InputError, saying what is missing, if this machine has no such device."""

    @abstractmethod
    def prepare(
        self,
        op: Op,
        kernel: str,
        case: Case,
        inputs: Sequence[np.ndarray],
        outputs: Sequence[np.ndarray],
    ) -> Prepared:
        """Arrays are contiguous, in storage order, and bfloat16 comes as uint16.

        `outputs` arrive poisoned: the kernel must write into them, or into copies of them.
        """

    def compile(self, op: Op, kernel: str, case: Case) -> None:
        """Slow work that many trials share, done before a trial's timeout starts to run."""

    def time_s(self, call: Callable[[], object]) -> float:
        """How long one call takes."""
        start = time.perf_counter()
        call()
        return time.perf_counter() - start

    @abstractmethod
    def flush_caches(self) -> None:
        """Push the operands out of the caches, for `cache: cold`."""

    @abstractmethod
    def roofs(self) -> Roofs:
        """Measured now, on all cores."""


def with_times(outcome: Outcome, calls_s: Sequence[float]) -> Outcome:
    return replace(
        outcome,
        runtime_us=1e6 * statistics.median(calls_s),
        repeats=len(calls_s),
        min_us=1e6 * min(calls_s),
        mean_us=1e6 * statistics.mean(calls_s),
        max_us=1e6 * max(calls_s),
        noise=noise(calls_s),
    )


@cache
@loading_libraries()
def _load_comparison() -> None:
    from farm.device_sim.values.compare import compare

    compare(np.zeros(1, np.float32), "float32", np.zeros(1), 0, 0)
