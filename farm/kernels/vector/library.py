"""The kernel `library`: an op's arithmetic, done in the way that the vendor's timings show.

The vendor's kernels for these ops serve every shape, and spend a fixed time before their first
load. On a 910B each also has `Habits`, of which a 950 shows none.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import isqrt, prod

from farm.device_sim import Builder, Profile, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.kernels.vector.tiling import VectorKernel
from farm.ops.case import Case
from farm.ops.tile_forms import Tile

LIBRARY = "library"


@dataclass(frozen=True)
class Habits:
    """How one of the vendor's kernels for the 910B walks its rows."""

    # Rows are taken together only while their inputs stay within this. None: it takes any tile.
    elements: int | None = 4096
    overlaps: bool = False  # else it loads rows only once it has stored the last
    folds: bool = False  # else the slow reduce instruction takes every repeat of a row


FEW_ROWS = Habits()
FEW_FOLDED_ROWS = Habits(folds=True)
ROW_BY_ROW = Habits(elements=1, overlaps=True)
STREAMING = Habits(elements=None, overlaps=True)


class _LibraryKernel(VectorKernel):
    def __init__(self, tiled: VectorKernel, imitation: VectorKernel, habits: Habits) -> None:
        super().__init__(tiled.op, LIBRARY, self._emit, like=tiled)
        self._tiled, self._habits, self.burst_axes = imitation, habits, tiled.burst_axes

    def _emit(self, builder: Builder, case: Case, *tensors: View) -> None:
        builder.is_general = True
        builder.folds_reductions = builder.profile.is_950 or self._habits.folds
        builder.overlaps_tasks = builder.profile.is_950 or self._habits.overlaps
        self._tiled.emit(builder, case, *tensors)

    def tiled_shape(self, case: Case) -> tuple[int, ...]:
        return self._tiled.tiled_shape(case)

    def needs_whole_rows(self, case: Case) -> bool:
        return self._tiled.needs_whole_rows(case)

    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        return self._tiled.rereads_rows(case, tile)

    def reduces_rows(self, case: Case) -> bool:
        return self._tiled.reduces_rows(case)

    def joined_axes(self, case: Case, chip: Profile) -> int:
        return self._tiled.joined_axes(case, chip)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """On a 910B, mostly just the library's own tile, which is repaired if too large."""
        axis, elements = case.params.get("axis", -1), self._habits.elements
        if profile.is_950 or elements is None or case.params.get("layout") == "ji":
            if axis != -1:
                return self._tall_tiles(case, profile, axis)
            return super().candidate_tiles(case, profile)
        *leading, length = shape = self.tiled_shape(case)
        inputs = (prod(operand.shape) for operand in self.op.inputs(case))
        streams = sum(size // prod(shape) for size in inputs if size >= prod(case.shape))
        if self.burst_axes == 2:  # a transpose has no rows to keep whole, so it takes squares
            length = min(length, isqrt(elements))
        tile, rows = [length], max(1, elements // (streams * length))
        for size in reversed(leading):
            tile.insert(0, min(size, rows))
            rows //= tile[0]
        return iter([tuple(tile)])

    def _tall_tiles(self, case: Case, profile: Profile, axis: int) -> Iterator[Tile]:
        """Of the tiles whose rows fill a sector, those that cut the axis least come first."""
        shortest = profile.l2_sector_bytes // DTYPES[case.dtype].size_bytes

        def rank(tile: Tile) -> tuple[bool, int]:
            return tile[-1] < min(shortest, case.shape[-1]), ceil_div(case.shape[axis], tile[axis])

        return iter(sorted(super().candidate_tiles(case, profile), key=rank))


def with_library(
    tiled: VectorKernel, imitation: VectorKernel | None = None, habits: Habits = FEW_ROWS
) -> tuple[VectorKernel, VectorKernel]:
    """An op's kernels: this one, which is the default, and its library form.

    That runs the same code, or that of an `imitation`.
    """
    return tiled, _LibraryKernel(tiled, imitation or tiled, habits)
