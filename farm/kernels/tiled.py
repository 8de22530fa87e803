"""A built-in kernel for the AI cores: a function that emits its Program, and its tiles."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cache
from itertools import islice
from math import inf
from typing import TYPE_CHECKING, Any

import numpy as np

from farm.device_sim import Builder, Profile, Program, RuleViolation, limits, rules
from farm.kernels.simulation import ProgramSimulation, SimulatedKernel
from farm.kernels.targets import target_of
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem
from farm.ops.tile_forms import CUBE_TILE, Tile, size_rows

if TYPE_CHECKING:
    from farm.ops.base import Op

# Every loop order shares the automatic tiles, and some take this many times more instructions.
_LOOP_ORDER_FACTOR = 3
_CORE_SHARES = (0.8, 0.6, 0.4, 0.2, 0.1)

# Rough costs on one host core.
_BUILD_S = 1e-3
_TIMING_S_PER_TILE = 3e-7
_VALUES_S_PER_TILE = 1e-6
_VALUES_S_PER_BYTE = 4e-10
_VALUES_S_PER_FLOP = 2e-11


class TiledKernel(SimulatedKernel):
    """`emit(builder, case, *inputs, *outputs)` gets each tensor as a View of device memory."""

    max_auto_tiles: int
    core_kind = "cube"  # the cores that its param `cores` counts

    def __init__(
        self, op: Op, name: str, emit: Callable[..., None], like: TiledKernel | None = None
    ) -> None:
        """`like` is the op's first kernel, if this is a variant of it."""
        self.op, self.name, self.emit, self._like = op, name, emit, like

    @property
    def swept_like(self) -> TiledKernel:
        return self._like or self

    def core_kind_for(self, case: Case) -> str:
        return self.core_kind

    @abstractmethod
    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Tiles worth trying, the likeliest first. They need not be legal."""

    @abstractmethod
    def repairs(self, case: Case) -> Iterator[Tile]:
        """The case's tile made to meet the rules of form, then ever smaller ones."""

    @abstractmethod
    def tile_count(self, case: Case) -> int:
        """About how many times the kernel's innermost loop body runs."""

    def program(self, case: Case, profile: Profile) -> Program:
        """Raises RuleViolation if the device refuses the case."""
        return self._emitted(Builder(profile, case.params["dispatch"]), case)

    def _emitted(self, builder: Builder, case: Case) -> Program:
        target = target_of(case)
        target.check(self.op, case, builder.profile)
        target.check_kernel(self)
        target.check_settings(target.unsettable(self, case))
        tensors, known = [], self.op.known_inputs(case)
        for role, operands in (("input", self.op.inputs(case)), ("output", self.op.outputs(case))):
            for operand in operands:
                shape, contents = operand.stored_shape, known.get(operand.name)
                tensor = builder.tensor(operand.name, shape, operand.dtype, role, contents=contents)
                tensors.append(tensor.transpose() if operand.column_major else tensor)
        self.emit(builder, case, *tensors)
        return limits.short_enough(builder.finish())

    def build(self, case: Case, chip: Profile, problem: Problem) -> ProgramSimulation:
        program = self.program(case, chip)
        known = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=problem.flops,
            min_bytes=problem.min_bytes,
        )
        return ProgramSimulation(known, program, chip, warm=case.params["cache"] == "warm")

    def cost_s(self, case: Case, verify: bool) -> float:
        tiles = self.tile_count(case)
        seconds = _BUILD_S + tiles * _TIMING_S_PER_TILE
        if verify:
            seconds += tiles * _VALUES_S_PER_TILE + self.op.flops(case) * _VALUES_S_PER_FLOP
            seconds += self.op.minimum_bytes(case) * _VALUES_S_PER_BYTE
        return seconds

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """Legal tiles that suit the shape, dtype, params and device, the likeliest first.

        They stay out of UB's reserved top, unless none can.
        """
        tiles = self.legal_tiles(case, chip)
        if chip.ub_reserved_bytes and self.tile_form is not CUBE_TILE:
            below = [tile for tile in tiles if self.preview(replace(case, tile=tile), chip, True)]
            return below or tiles
        return tiles

    def legal_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """The likeliest `max_auto_tiles` of the candidates.

        If the device refuses the case whatever its tile, this is one tile, to carry the refusal.
        """
        candidates = list(islice(self.candidate_tiles(case, chip), 20 * self.max_auto_tiles))
        most = limits.MAX_INSTRUCTIONS // _LOOP_ORDER_FACTOR
        lengths = cache(lambda tile: self._instructions(case, tile, chip))
        tiles = list(islice((t for t in candidates if lengths(t) <= most), self.max_auto_tiles))
        if tiles:
            return tiles
        shortest = min(candidates, key=lengths)
        if lengths(shortest) < inf:
            return [shortest]
        return [self.nearest_legal_tile(replace(case, tile=shortest), chip) or shortest]

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        """Some of these tiles may be illegal. A search previews each just before it tries it."""
        tiles = islice(self.candidate_tiles(case, chip), 20 * self.max_auto_tiles)
        return size_rows(self.tile_form, list(tiles))

    def free_values(self, name: str, chip: Profile) -> Sequence[Any]:
        if name == "cores":  # fewer cores start sooner, and may share the work more evenly
            cores = chip.vector_cores if self.core_kind == "vector" else chip.cube_cores
            return ("all", *dict.fromkeys(max(1, round(cores * share)) for share in _CORE_SHARES))
        return ("auto", 1, 3) if name == "buffers" else super().free_values(name, chip)

    def preview(self, case: Case, chip: Profile, is_own_tile: bool = False) -> str | None:
        try:
            program = self.program(case, chip)
        except RuleViolation:
            return None
        is_risky = is_own_tile and rules.reaches_reserved_ub(chip, program.allocations)
        return None if is_risky else program.digest

    def nearest_legal_tile(self, case: Case, chip: Profile) -> Tile | None:
        for tile in self.repairs(case):
            if (length := self._instructions(case, tile, chip)) < inf:
                # The remaining repairs are smaller tiles, which would take even more instructions.
                return tile if length <= limits.MAX_INSTRUCTIONS else None
        return None

    def _instructions(self, case: Case, tile: Tile, profile: Profile) -> float:
        """The Program's length: just past the limit if it is too long, and infinite if refused."""
        try:
            return self.program(replace(case, tile=tile), profile).estimated_instructions
        except RuleViolation as violation:
            return limits.MAX_INSTRUCTIONS + 1 if violation.rule == limits.INSTRUCTION_RULE else inf
