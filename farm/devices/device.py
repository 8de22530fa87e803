"""What a real device is. Importing one loads neither torch nor a compiler."""

from __future__ import annotations

import hashlib
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from farm.ops.base import Case, Op
from farm.ops.tile_forms import Tile

if TYPE_CHECKING:
    import numpy as np

Roofs = dict[str, dict[str, float]]  # {"compute": {name: flop/s}, "memory": {name: bytes/s}}


@dataclass(frozen=True, kw_only=True)
class Hardware:
    """The machine behind a real device. In a job it stands where a profile would."""

    name: str  # of the device: cpu or cuda
    description: str  # the maker's name for the chip
    cores: int
    details: str  # all else that can change a time: caches, driver, compiler and library versions
    time_error: None = None  # a measured row has its own `noise` instead

    @property
    def digest(self) -> str:
        text = f"{self.name}|{self.description}|{self.cores}|{self.details}"
        return hashlib.sha256(text.encode()).hexdigest()[:16]


@dataclass(frozen=True, kw_only=True)
class DeviceKernel:
    """What a job may ask of one kernel. An axis that it has no use for is not swept for it."""

    summary: str
    dtypes: tuple[str, ...]
    # The op's params that it honours. `cache`, `inputs` and `repeats` go without saying.
    params: tuple[str, ...] = ()
    takes_order: bool = False
    # None if it takes no tile. The empty tile stands for untiled.
    auto_tiles: Callable[[Case], Sequence[Tile]] | None = None
    # Why a case is `invalid`, or None. It runs in the driver too, so it compiles nothing.
    refusal: Callable[[Case], str | None] = lambda case: None


class Refused(Exception):
    """Only compiling showed that the device cannot run this trial, which is then `invalid`."""


@dataclass(frozen=True)
class Prepared:
    """A trial whose operands are on the device."""

    call: Callable[[], object]  # runs the kernel once; the first call may compile it
    results: Callable[[], Sequence[np.ndarray]]  # the outputs, on the host, in storage order


class Device(ABC):
    name: str
    kernels: Mapping[str, Mapping[str, DeviceKernel]]  # by op and name; the first is the default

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

    def compile(self, op: Op, kernel: str, case: Case) -> None:  # noqa: B027 - optional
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
