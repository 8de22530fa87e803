"""A Triton source as a built-in kernel."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import numpy as np

from farm import blocks
from farm.base.text import in_one_line
from farm.device_sim import Profile, RuleViolation
from farm.frontends.triton.anatomy import anatomy_of
from farm.kernels.simulation import Simulation
from farm.kernels.targets.target import enforce
from farm.kernels.targets.triton import offsets_limit
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem
from farm.ops.tile_forms import Tile, size_rows
from farm.source_kernels.calls import Call
from farm.source_kernels.kernel import SourceKernel
from farm.source_kernels.triton.calls import call_of, source_of
from farm.source_kernels.triton.recording import Recording, recorded
from farm.source_kernels.triton.simulation import (
    TritonSimulation,
    declaration,
    one_after_another,
    steered,
)
from farm.source_kernels.triton.tiles import candidate_tiles

_AUTO_TILES, _SEARCHED_TILES = 12, 36
_SINGLE_BUFFERED_SHARE = 4  # at most one in so many proposed tiles fits only single-buffered
_PLANNING_S = 0.02


@dataclass(frozen=True)
class Shipped:
    """How a case is launched on one chip."""

    call: Call
    programs: int  # the cores that it may use
    multibuffer: bool
    fits_only_single_buffered: bool  # some compilers refuse it unless `multibuffer` is false


class TritonKernel(SourceKernel):
    def __init__(self, op: Op) -> None:
        super().__init__(op, source_of(op.name))

    def call(self, case: Case, chip: Profile) -> Call:
        shipped = self.shipped(case, chip)
        options = {"programs": shipped.programs, "multibuffer": shipped.multibuffer}
        return replace(shipped.call, options=options)

    def cost_s(self, case: Case, verify: bool) -> float:
        return _PLANNING_S + self._tiled.cost_s(case, verify)

    def shipped(self, case: Case, chip: Profile) -> Shipped:
        """Raises RuleViolation if the case is refused."""
        recording, plans = self._planned(case, chip)
        is_single = _are_single(recording.plans(chip, multibuffer=True))
        call, cores = call_of(self.op.name, case), self._cores(case, chip)
        return Shipped(call, cores, _is_doubled(case, plans), is_single)

    def portable(self, case: Case, chip: Profile) -> list[dict[str, Any]]:
        """The case's launches, as the vendor's compiler is given them."""
        from farm.frontends.triton.portable import portable_launch  # it loads torch

        recording, plans = self._planned(case, chip)
        options = {"multibuffer": _is_doubled(case, plans)}
        return [portable_launch(x.kernel, dict(x.forms), options) for x in recording.launches]

    def _cores(self, case: Case, chip: Profile) -> int:
        kind, asked = self._tiled.core_kind_for(case), case.params["cores"]
        available: int = getattr(chip, f"{kind}_cores")
        if asked != "all" and asked > available:
            reason = f"{asked} {kind} cores are asked for, but the device has {available}"
            raise RuleViolation("core_count", reason)
        return available if asked == "all" else asked

    def _planned(self, case: Case, chip: Profile) -> tuple[Recording, list[blocks.Plan]]:
        self._check(case, chip)
        operands = self.op.inputs(case) + self.op.outputs(case)
        recording = recorded(call_of(self.op.name, case), operands, self._cores(case, chip))
        enforce([offsets_limit(recording.tensors)])
        plans = recording.plans(chip, multibuffer=case.params["buffers"] != 1)
        for plan in plans:
            if plan.is_single_buffered and case.params["buffers"] == 2:
                reason = f"it fits only single-buffered: {in_one_line(plan.doubled_overflow)}"
                memory = "ub" if self._tiled.core_kind_for(case) == "vector" else "l1"
                raise RuleViolation(f"{memory}_capacity", reason)
        return recording, plans

    def build(self, case: Case, chip: Profile, problem: Problem) -> Simulation:
        recording, plans = self._planned(case, chip)
        # What fits only single-buffered is launched so, and no compiler can refuse it for that.
        launched = recording.plans(chip, _is_doubled(case, plans))
        known = Outcome(status="unchecked", flops=problem.flops, min_bytes=problem.min_bytes)
        simulations = []
        for launch, asked, plan in zip(recording.launches, plans, launched, strict=True):
            lowered = blocks.Launch(
                grid=(launch.programs, 1, 1),
                parameters=launch.parameters,
                memories=list(map(declaration, recording.tensors)),
                addresses=(),
            )
            program = blocks.lower(plan, chip, lowered)
            if program.needs_values:
                program = steered(program, recording.tensors, self.op.known_inputs(case))
            simulations.append(
                TritonSimulation(
                    replace(known, warnings=program.warnings),
                    program,
                    chip,
                    warm=case.params["cache"] == "warm",
                    anatomy=anatomy_of(asked, multibuffer=case.params["buffers"] != 1),
                )
            )
        if len(simulations) == 1:
            return simulations[0]
        names = [launch.kernel.fn.__name__ for launch in recording.launches]
        scratch = recording.tensors[len(problem.inputs + problem.outputs) :]
        return one_after_another(dict(zip(names, simulations, strict=True)), self.source, scratch)

    def preview(self, case: Case, chip: Profile, is_own_tile: bool = False) -> Hashable | None:
        try:
            recording, plans = self._planned(case, chip)
        except RuleViolation:
            return None
        return *((x.forms, x.programs) for x in recording.launches), _is_doubled(case, plans)

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """If the case is refused whatever its tile, this is one tile, to carry the refusal."""
        return (
            self._legal_tiles(case, chip, _AUTO_TILES) or candidate_tiles(self.op, case, chip)[:1]
        )

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        tiles = self._legal_tiles(case, chip, _SEARCHED_TILES) or self.auto_tiles(case, chip)
        return size_rows(self.tile_form, tiles)

    def _legal_tiles(self, case: Case, chip: Profile, most: int) -> list[Tile]:
        doubled: list[Tile] = []
        single: list[Tile] = []
        too_large: list[Mapping[str, int]] = []
        for tile in candidate_tiles(self.op, case, chip):
            sizes = self.tile_form.sizes(tile)
            if any(all(sizes[axis] >= large[axis] for axis in sizes) for large in too_large):
                continue
            try:
                _, plans = self._planned(replace(case, tile=tile), chip)
            except RuleViolation as violation:
                if not violation.rule.endswith("_capacity"):
                    break
                too_large.append(sizes)
                continue
            (single if _are_single(plans) else doubled).append(tile)
            if len(doubled) + min(len(single), most // _SINGLE_BUFFERED_SHARE) >= most:
                break
        return (doubled + single)[:most]


def _are_single(plans: Sequence[blocks.Plan]) -> bool:
    """A launcher gives all its launches the same options, so one of them decides for all."""
    return any(plan.is_single_buffered for plan in plans)


def _is_doubled(case: Case, plans: Sequence[blocks.Plan]) -> bool:
    return case.params["buffers"] != 1 and not _are_single(plans)


triton_kernel = cache(TritonKernel)
