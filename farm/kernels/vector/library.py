"""The kernel `library`: an op's arithmetic, done in the way that the vendor's timings show.

On a 910B, the vendor's ops that reduce rows spend twice our time on the vector pipe, although its
simple ops spend what ours do. That fits a slow reduce instruction for every repeat, where we fold
rows first. Their totals fit a few rows at a time, each loaded only once the last has been stored.
On a 950 they show neither habit.
"""

from collections.abc import Iterator, Sequence
from math import isqrt

from farm.device_sim import Builder, Profile, View
from farm.kernels.vector.tiling import VectorKernel
from farm.ops.case import Case
from farm.ops.tile_forms import Tile

LIBRARY = "library"
_ELEMENTS_AT_A_TIME = 4096  # rows are taken together only while they stay within this


class _LibraryKernel(VectorKernel):
    def __init__(self, tiled: VectorKernel) -> None:
        super().__init__(tiled.op, LIBRARY, self._emit, like=tiled)
        self._tiled, self.burst_axes = tiled, tiled.burst_axes

    def _emit(self, builder: Builder, case: Case, *tensors: View) -> None:
        builder.folds_reductions = builder.overlaps_tasks = builder.profile.is_950
        self._tiled.emit(builder, case, *tensors)

    def tiled_shape(self, case: Case) -> tuple[int, ...]:
        return self._tiled.tiled_shape(case)

    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        return self._tiled.rereads_rows(case, tile)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """If rows are contiguous, only the library's own tile, which is repaired if too large."""
        if profile.is_950 or case.params.get("axis", -1) != -1 or case.params.get("layout") == "ji":
            return super().candidate_tiles(case, profile)
        *leading, length = self.tiled_shape(case)
        if self.burst_axes == 2:  # a transpose has no rows to keep whole, so it takes squares
            length = min(length, isqrt(_ELEMENTS_AT_A_TIME))
        tile, rows = [length], max(1, _ELEMENTS_AT_A_TIME // length)
        for size in reversed(leading):
            tile.insert(0, min(size, rows))
            rows //= tile[0]
        return iter([tuple(tile)])


def with_library(tiled: VectorKernel) -> tuple[VectorKernel, VectorKernel]:
    """An op's kernels: this one, which is the default, and its library form."""
    return tiled, _LibraryKernel(tiled)
