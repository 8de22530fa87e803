"""A PyPTO source as a built-in kernel. Its proposals and forecast are the tiled kernel's."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache

import numpy as np

from farm.device_sim import Profile, RuleViolation, rules
from farm.frontends.kernel import Compiled
from farm.kernels.simulation import ProgramSimulation
from farm.kernels.targets import ANY
from farm.ops.base import Op
from farm.ops.case import Case, Configurations
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import Tile
from farm.search.space import Forecast
from farm.source_kernels.calls import Call
from farm.source_kernels.kernel import SourceKernel
from farm.source_kernels.pypto import recording
from farm.source_kernels.pypto.calls import call_of, in_rows, is_nz, source_of

_TRACING_S = 5e-3


@dataclass(frozen=True)
class _NzSimulation(ProgramSimulation):
    """The op's data hold B in fractals. A kernel takes it in rows, with a tag that says NZ."""

    def results(self, data: ProblemData) -> Sequence[np.ndarray]:
        a, b, *others = data.inputs
        rows = np.ascontiguousarray(b.swapaxes(-2, -3))
        return super().results(replace(data, inputs=[a, rows, *others]))


class PyptoKernel(SourceKernel):
    def __init__(self, op: Op) -> None:
        super().__init__(op, source_of(op.name))

    def call(self, case: Case, chip: Profile) -> Call:
        return call_of(self.op.name, case)

    def cost_s(self, case: Case, verify: bool) -> float:
        return _TRACING_S + self._tiled.cost_s(case, verify)

    def compiled(
        self, case: Case, chip: Profile, tiles: Mapping[int | str, Tile] | None = None
    ) -> Compiled:
        """`tiles` replace those that the source sets, by line. It may raise RuleViolation."""
        op, plain = self.op, in_rows(case)
        operands = (op.inputs(plain), op.outputs(plain), op.known_inputs(case))
        return recording.compiled(self.call(case, chip), *operands, chip, tiles or {})

    def build(self, case: Case, chip: Profile, problem: Problem) -> ProgramSimulation:
        self._check(case, chip)
        return self._simulation(self.compiled(case, chip), case, chip, problem)

    def retiled_us(self, case: Case, chip: Profile, line: int, tile: Tile) -> float:
        """The time with this tile at that line of the source."""
        compiled, problem = self.compiled(case, chip, {line: tile}), self.op.problem(case, seed=0)
        return self._simulation(compiled, case, chip, problem).timed().runtime_us or 0.0

    def _simulation(
        self, compiled: Compiled, case: Case, chip: Profile, problem: Problem
    ) -> ProgramSimulation:
        program, warm = compiled.program, case.params["cache"] == "warm"
        known = Outcome(
            status="unchecked",
            warnings=program.warnings,
            flops=problem.flops,
            min_bytes=problem.min_bytes,
        )
        simulation = _NzSimulation if is_nz(case) else ProgramSimulation
        return simulation(known, program, chip, warm=warm, anatomy=compiled.anatomy)

    def preview(self, case: Case, chip: Profile, is_own_tile: bool = False) -> Hashable | None:
        try:
            self._check(case, chip)
            program = self.compiled(case, chip).program
        except RuleViolation:
            return None
        is_risky = is_own_tile and rules.reaches_reserved_ub(chip, program.allocations)
        return None if is_risky else program.digest

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """If the case is refused whatever its tile, this is one tile, to carry the refusal."""
        tiles = self._tiled.auto_tiles(_for_any_target(case), chip)
        legal = [tile for tile in tiles if self.preview(replace(case, tile=tile), chip, True)]
        return legal or [self.nearest_legal_tile(replace(case, tile=tiles[0]), chip) or tiles[0]]

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        return self._tiled.free_tiles(case, chip)

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast] | None:
        return self._tiled.forecaster(case, chip)


def _for_any_target(case: Case) -> Case:
    return replace(case, params={**case.params, "target": ANY.name})


pypto_kernel = cache(PyptoKernel)
