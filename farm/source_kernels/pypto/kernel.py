"""A PyPTO source as a built-in kernel."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import islice

import numpy as np

from farm.device_sim import Profile, RuleViolation
from farm.frontends.kernel import Compiled
from farm.kernels.simulation import ProgramSimulation
from farm.ops.base import Op
from farm.ops.case import Case, Configurations
from farm.ops.outcome import Outcome
from farm.ops.problem import Problem, ProblemData
from farm.ops.tile_forms import VECTOR_TILE, Tile, size_rows
from farm.search.space import Forecast
from farm.source_kernels.calls import Call
from farm.source_kernels.kernel import SourceKernel
from farm.source_kernels.pypto import tiles
from farm.source_kernels.pypto.calls import call_of, is_nz, source_of
from farm.source_kernels.pypto.recording import recorded

_VECTOR_TILES, _MOST_PREVIEWS = 12, 100  # a search tries so many, of those that are previewed
_SAFE_CHIPS: dict[str, Profile] = {}
_TRACING_S = 5e-3  # for each turn of its loops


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
        return _TRACING_S * tiles.turns(self.op, case) + self._tiled.cost_s(case, verify)

    def compiled(self, case: Case, chip: Profile) -> Compiled:
        """It may raise RuleViolation."""
        return recorded(self.op, case, chip).compiled()

    def build(self, case: Case, chip: Profile, problem: Problem) -> ProgramSimulation:
        self._check(case, chip)
        compiled = self.compiled(case, chip)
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
        """Only a vector op is traced. A product's forecast knows the rules, and the other sources
        cut a tile down to what fits."""
        try:
            self._check(case, chip)
            if self.tile_form is VECTOR_TILE:
                recorded(self.op, case, _without_reserved_ub(chip) if is_own_tile else chip).check()
        except RuleViolation:
            return None
        return tiles.behaviour(self.op, case, chip)

    def nearest_legal_tile(self, case: Case, chip: Profile) -> Tile | None:
        repairs = (replace(case, tile=tile) for tile in self._tiled.repairs(case))
        nearest = next((each.tile for each in repairs if not self.refusal(each, chip)), None)
        return None if nearest == case.tile else nearest

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """If the case is refused whatever its tile, this is one tile, to carry the refusal."""
        proposed = tiles.automatic(self.op, case, chip)
        legal = [tile for tile in proposed if self.preview(replace(case, tile=tile), chip, True)]
        first = replace(case, tile=proposed[0])
        return legal or [self.nearest_legal_tile(first, chip) or first.tile]

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        if self.tile_form is not VECTOR_TILE:
            return tiles.searched(self.op, case, chip)
        proposed = islice(tiles.vector_tiles(self.op, case, chip), _MOST_PREVIEWS)
        legal = (tile for tile in proposed if self.preview(replace(case, tile=tile), chip, True))
        return size_rows(
            VECTOR_TILE, [*islice(legal, _VECTOR_TILES)] or self.auto_tiles(case, chip)
        )

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast] | None:
        """Only a product runs much as the tiled kernel's does."""
        return self._tiled.forecaster(case, chip) if self.op.is_product else None


def _without_reserved_ub(chip: Profile) -> Profile:
    if chip.digest not in _SAFE_CHIPS:
        _SAFE_CHIPS[chip.digest] = chip.replace(ub_bytes=chip.safe_ub_bytes, ub_reserved_bytes=0)
    return _SAFE_CHIPS[chip.digest]


pypto_kernel = cache(PyptoKernel)
