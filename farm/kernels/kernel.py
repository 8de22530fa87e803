"""What a kernel is: one way to compute an op, on one kind of device.

Built-in, AI CPU, users' and measured kernels all have this interface, so that one sweep reader
and one workbench serve them all.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np

from farm.base.errors import InputError, unknown_word
from farm.device_sim import Profile, RuleViolation
from farm.kernels.targets import ANY, Target, target_of
from farm.ops.case import Case, Configurations
from farm.ops.params import COMMON_CHOICES, TARGET, Param, by_name
from farm.ops.problem import Problem
from farm.ops.tile_forms import Tile, TileForm, size_rows
from farm.search.space import Forecast

if TYPE_CHECKING:
    from farm.ops.base import Op

DEFAULT_DEVICE = "ascend910b3"

Chip = TypeVar("Chip")  # what describes the device: a chip profile, or a real machine's Hardware
Built = TypeVar("Built")  # what that device runs


def check_device_memory(problem: Problem, chip: Profile) -> None:
    """For a kernel that has no Program, whose rules would see to this."""
    if problem.size_bytes > chip.memory_bytes:
        reason = f"device memory needs {problem.size_bytes} B but holds {chip.memory_bytes} B"
        raise RuleViolation("memory_capacity", reason)


class Kernel(ABC, Generic[Chip, Built]):
    op: Op
    name: str
    default_device = DEFAULT_DEVICE  # for a job that names none
    is_built_in = True  # else it is a user's, which travels with its trials and runs isolated
    is_candidate = False  # it is one of a batch of users' kernels, which a leaderboard compares

    # The kernel's axes. A sweep may list values for an axis that a kernel does not take, for the
    # sake of the sweep's other kernels. This one then runs once, not once for each value.
    tile_form: TileForm
    choices: Mapping[str, Param] = by_name(*COMMON_CHOICES)  # the params of its configuration
    fixed_params: Mapping[str, Any] = MappingProxyType({})  # the only values that it runs with
    slots: Mapping[str, TileForm] = MappingProxyType({})  # the choices that are further tiles
    required: frozenset[str] = frozenset({"tile"})  # the axes for which it has no value of its own
    takes_tile = True
    takes_order = True
    others_params: Sequence[str] = ()  # those that only the other candidates of its batch take
    # The configs of each of its autotuners, as params, where those are the sweep's trials.
    configs: Sequence[Sequence[Mapping[str, Any]]] = ()
    runs_as_written = False  # it needs nothing from a sweep, so every problem also runs it so

    def __str__(self) -> str:
        return f"{self.op.name}'s {self.name} kernel" if self.is_built_in else self.name

    @property
    def dtypes(self) -> tuple[str, ...]:
        return self.op.dtypes

    @cached_property
    def params(self) -> Mapping[str, Param]:
        """All the params that its trials record: the problem's, and the kernel's choices."""
        return {**self.op.problem_params, **self.choices}

    @property
    def taken_params(self) -> Collection[str]:
        """The params that a sweep may set. The rest stay at their defaults."""
        return self.params

    def takes_param(self, name: str) -> bool:
        return name in self.taken_params and name in self.params and name not in self.fixed_params

    def ignores_param(self, name: str) -> bool:
        """Whether a sweep may list it although it means nothing on this kernel's device."""
        return False

    def target(self, case: Case) -> Target:
        """The case's toolchain. A user's own param that is named `target` names no toolchain."""
        return target_of(case) if self.params.get(TARGET.name) is TARGET else ANY

    def canonical_params(self, case: Case) -> dict[str, Any]:
        dispatch = self.target(case).dispatch
        return self.op.canonical_params(case) | ({"dispatch": dispatch} if dispatch else {})

    def why_without(self, axis: str) -> str:
        """Ends the message for a sweep that lists an axis which none of its kernels takes."""
        return "see `farm ops`"

    @property
    def swept_like(self) -> Kernel:
        """The kernel whose axes this one shares. Those that share axes are sampled together."""
        return self

    @abstractmethod
    def loop_axes(self, rank: int) -> str:
        """The natural loop order; any permutation of its letters is an order."""

    @abstractmethod
    def auto_tiles(self, case: Case, chip: Chip) -> Sequence[Tile]:
        """The tiles that `tiles: auto` tries, the likeliest first."""

    # The next four methods serve a guided search, which also works if a kernel overrides none.

    def free_tiles(self, case: Case, chip: Chip) -> np.ndarray:
        """The tiles to search if the sweep lists none, likeliest first, as `size_rows` gives."""
        return size_rows(self.tile_form, self.auto_tiles(case, chip))

    def free_values(self, name: str, chip: Chip) -> Sequence[Any]:
        """The values to search of a choice that the sweep does not list, its default first."""
        return (self.params[name].default,)

    def forecaster(self, case: Case, chip: Chip) -> Callable[[Configurations], Forecast] | None:
        """A function that foresees the times of configurations of this problem, if it has one."""
        return None

    def preview(self, case: Case, chip: Chip, is_own_tile: bool = False) -> Hashable | None:
        """None if the trial would be refused, else a key that is equal for those that run alike.

        A tile that the kernel proposed itself must also stay out of UB's reserved top.
        """
        return None if self.is_built_in and self.refusal(case, chip) else repr(case)

    @property
    @abstractmethod
    def digest(self) -> str:
        """Changes with the source that its trials run, and with no other."""

    @abstractmethod
    def cost_s(self, case: Case, verify: bool) -> float:
        """About how long a trial takes the host. Only batches and estimates use this."""

    def warm_up(self, case: Case) -> None:
        """Slow work that many trials share, done before a trial's timeout starts to run."""

    @abstractmethod
    def build(self, case: Case, chip: Chip, problem: Problem) -> Built:
        """Makes what the device runs. Raises RuleViolation if the device refuses the case."""

    def build_alone(self, case: Case, chip: Chip, seed: int = 0) -> Built:
        """Builds the case for a caller that has no Problem to share between trials."""
        return self.build(case, chip, self.op.problem(case, seed))

    def refusal(self, case: Case, chip: Chip, seed: int = 0) -> RuleViolation | None:
        """Why the trial would be `invalid`, found without running it."""
        try:
            self.build_alone(case, chip, seed)
        except RuleViolation as violation:
            return violation
        return None

    def nearest_legal_tile(self, case: Case, chip: Chip) -> Tile | None:
        return None

    def case(
        self,
        shape: Sequence[int],
        dtype: str | None = None,
        tile: Any = (),
        loop_order: str | None = None,
        **params: Any,
    ) -> Case:
        """A checked case, with defaults filled in."""
        op = self.op
        dtype = op.default_dtype if dtype is None else dtype
        for name in params:
            if name not in self.params:
                raise InputError(unknown_word(f"param of {op.name}", name, self.params))
        if op.dtype_named(dtype) not in op.dtypes:
            raise InputError(unknown_word(f"dtype of {op.name}", dtype, op.dtypes))
        if any(size < op.smallest_size for size in shape):
            raise InputError(f"shape {list(shape)} has a size that is not positive")
        natural = self.loop_axes(len(shape))
        case = Case(
            tuple(shape),
            op.dtype_named(dtype),
            {n: p.parse(params[n]) if n in params else p.default for n, p in self.params.items()},
            self.tile_form.parse(tile) if tile else (),
            loop_order or natural,
        )
        op.validate(case)
        if sorted(case.loop_order) != sorted(natural):
            raise InputError(f"loop order {loop_order!r} is not an order of {natural!r}")
        return replace(case, params=self.canonical_params(case))
