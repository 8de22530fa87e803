"""The kernel of an op that is written in Triton alone."""

from collections.abc import Iterator
from typing import Any, NoReturn

from farm.device_sim import Profile
from farm.kernels.targets import ANY, TRITON, Target, target_of
from farm.kernels.tiled import TiledKernel
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.params import TARGET
from farm.ops.tile_forms import Tile


class OnlyInTriton(TiledKernel):
    """It has the axes and proposes the tiles, and `kernel_for` puts the source in its place.

    A trial that names no target has the target triton. Any other target refuses the op.
    """

    def __init__(self, op: Op) -> None:
        super().__init__(op, "tiled", _emit_nothing)

    def target(self, case: Case) -> Target:
        return TRITON if target_of(case) is ANY else target_of(case)

    def canonical_params(self, case: Case) -> dict[str, Any]:
        return super().canonical_params(case) | {TARGET.name: self.target(case).name}

    def loop_axes(self, rank: int) -> str:
        return "i"  # the source fixes the order of its blocks

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """For users' kernels, and to carry another target's refusal. The source has its own."""
        tiles = list(self.candidate_tiles(case, chip))
        return tiles if self.target(case) is TRITON else tiles[:1]

    def repairs(self, case: Case) -> Iterator[Tile]:
        tile = list(case.tile)
        while max(tile) > 1:
            tile[tile.index(max(tile))] //= 2
            yield tuple(tile)


def _emit_nothing(*arguments: Any) -> NoReturn:
    raise AssertionError("under the target triton, `kernel_for` gives the kernel to build")
