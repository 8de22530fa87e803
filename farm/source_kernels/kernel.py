"""A source as a built-in kernel, which sweeps, searches and `explain` treat as any other."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from farm.base.source import source_digest
from farm.device_sim import Profile, RuleViolation
from farm.device_sim.source_lines import Line
from farm.kernels import tiled_of
from farm.kernels.simulation import SIMULATOR_MODULES, SimulatedKernel
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.tile_forms import VECTOR_TILE, Tile
from farm.source_kernels.calls import Call, Source


class SourceKernel(SimulatedKernel):
    """It has the name and the axes of the op's tiled kernel."""

    def __init__(self, op: Op, source: Source) -> None:
        self._tiled = tiled = tiled_of(op)
        self.op, self.name, self.source = op, tiled.name, source
        self.tile_form, self.choices = tiled.tile_form, tiled.choices

    @abstractmethod
    def call(self, case: Case, chip: Profile) -> Call:
        """How a board runs the case as it was timed. It may raise RuleViolation."""

    @property
    def digest(self) -> str:
        own = (type(self).__module__, self.source.module, self._tiled.module)
        return source_digest(*SIMULATOR_MODULES, *own, *self.op.modules)

    def source_line(self, line: Line) -> str:
        return "".join(self.source.text.split("\n")[line[1] - 1 : line[1]])

    def loop_axes(self, rank: int) -> str:
        return self._tiled.loop_axes(rank)

    def free_values(self, name: str, chip: Profile) -> Sequence[Any]:
        return self._tiled.free_values(name, chip)

    def nearest_legal_tile(self, case: Case, chip: Profile) -> Tile | None:
        repairs = self._tiled.repairs(case)
        nearest = next((x for x in repairs if self.preview(replace(case, tile=x), chip)), None)
        return None if nearest == case.tile else nearest

    def _check(self, case: Case, chip: Profile) -> None:
        """Raises RuleViolation if the case cannot even be put to the source."""
        target = self.target(case)
        target.check(self.op, case, chip)
        target.check_settings(target.unsettable(self, case))
        if self.tile_form is VECTOR_TILE and 0 < len(case.tile) < (rank := len(case.shape)):
            message = f"tile {list(case.tile)} needs a size for each of the shape's {rank} axes"
            raise RuleViolation("tile_rank", message)
