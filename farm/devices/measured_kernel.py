"""A kernel that runs on a real device."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.base.source import source_digest
from farm.device_sim import RuleViolation
from farm.device_sim.dtypes import DTYPES
from farm.devices.timing import BUDGET_S
from farm.kernels import tiled_of
from farm.kernels.kernel import Kernel
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.params import Param, by_name, whole_number
from farm.ops.problem import Problem
from farm.ops.tile_forms import Tile

if TYPE_CHECKING:
    from farm.devices.real import Hardware, RealDevice

REPEATS = Param(
    "repeats",
    "auto",
    whole_number(1, 1_000_000, "auto"),
    "timed calls on a real device; auto: until the noise is small",
)
# Bytes that make a NaN of any floating type, and an integer that no op here computes.
_FLOAT_POISON, _INTEGER_POISON = 0xFF, 0x80


@dataclass(frozen=True, kw_only=True)
class KernelSpec:
    """How a real device describes one of its kernels."""

    summary: str
    dtypes: tuple[str, ...]
    # The op's params that it honours. `cache`, `inputs` and `repeats` go without saying.
    params: tuple[str, ...] = ()
    takes_order: bool = False
    auto_tiles: Callable[[Case], Sequence[Tile]] | None = None  # None if it takes no tile
    # Why a case is `invalid`, or None. It runs in the driver too, so it compiles nothing.
    refusal: Callable[[Case], str | None] = lambda case: None


@dataclass(frozen=True)
class Prepared:
    """A trial whose operands are on the device. Its first call may raise RuleViolation."""

    call: Callable[[], object]  # runs the kernel once; the first call may compile it
    results: Callable[[], Sequence[np.ndarray]]  # the outputs, on the host, in storage order


class MeasuredKernel(Kernel["Hardware", Prepared]):
    def __init__(self, device: RealDevice, op: Op, name: str, spec: KernelSpec) -> None:
        self.op, self.name, self.spec, self._device = op, name, spec, device
        self.tile_form = tiled_of(op).tile_form
        self.choices = by_name(*tiled_of(op).choices.values(), REPEATS)
        self.fixed_params = {"dispatch": "static", "target": "any"}  # the others are an NPU's
        self.takes_tile, self.takes_order = spec.auto_tiles is not None, spec.takes_order

    def __str__(self) -> str:
        return f"{super().__str__()} on {self._device.name}"

    @property
    def dtypes(self) -> tuple[str, ...]:
        return self.spec.dtypes

    @property
    def taken_params(self) -> Collection[str]:
        return (*self.spec.params, "cache", "inputs", REPEATS.name)

    @property
    def digest(self) -> str:
        return source_digest(
            type(self._device).__module__, "farm.devices.workbench", *self.op.modules
        )

    def loop_axes(self, rank: int) -> str:
        return tiled_of(self.op).loop_axes(rank)

    def auto_tiles(self, case: Case, chip: Hardware) -> Sequence[Tile]:
        return self.spec.auto_tiles(case) if self.spec.auto_tiles else [()]

    def free_values(self, name: str, chip: Hardware) -> Sequence[Any]:
        if name == "cores" and chip.cores > 1:
            return ("all", chip.cores // 2)
        return (1, 4, 8) if name == "swizzle" else super().free_values(name, chip)

    def cost_s(self, case: Case, verify: bool) -> float:
        return BUDGET_S

    def refusal(self, case: Case, chip: Hardware, seed: int = 0) -> RuleViolation | None:
        reason = self.spec.refusal(case)
        return RuleViolation("kernel_limits", reason) if reason else None

    def warm_up(self, case: Case) -> None:
        if not self.spec.refusal(case):
            with suppress(Exception):  # the trial meets it again, and reports it
                self._device.compile(self.op, self.name, case)

    def build(self, case: Case, chip: Hardware, problem: Problem) -> Prepared:
        if violation := self.refusal(case, chip):
            raise violation
        data = problem.data
        for operand, array in zip(problem.outputs, data.outputs, strict=True):
            poison = _FLOAT_POISON if DTYPES[operand.dtype].is_float else _INTEGER_POISON
            array.reshape(-1).view(np.uint8).fill(poison)
        return self._device.prepare(self.op, self.name, case, data.inputs, data.outputs)
