"""Swaps the last two axes, a tile at a time in UB."""

from collections.abc import Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.kernels.vector.library import with_library
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.tiling import Grid, Size, VectorKernel, cores_for
from farm.ops.case import Case
from farm.ops.vector.transpose import TRANSPOSE


def _swapped(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def tiled_transpose(builder: Builder, case: Case, x: View, out: View) -> None:
    grid = Grid.of(builder, case, inputs=1)
    x, out = grid.stored(x), grid.stored(out)
    x_rows, out_rows = (
        RowLayout.of(builder, case, shape, tile, [TileSpec(name, tile, case.dtype)])
        for name, shape, tile in (
            ("x", grid.shape, grid.tile),
            ("out", _swapped(grid.shape), _swapped(grid.tile)),
        )
    )
    is_changed = x_rows.is_changed or out_rows.is_changed
    layout = RowLayout(x_rows.specs + out_rows.specs, is_changed=is_changed)
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        tiles, results = layout.buffers(builder, case).values()
        for task in builder.tasks(grid.count()):
            starts, extents = grid.region(grid.position(task))
            tile, result = tiles.next(extents), results.next(_swapped(extents))
            builder.copy(tile, x.window(starts, extents))
            builder.vector("copy", result, tile.transpose())
            builder.copy(out.window(_swapped(starts), result.shape), result)


class TransposeKernel(VectorKernel):
    burst_axes = 2

    def works_in_float32(self, case: Case) -> bool:
        return False


KERNELS = with_library(TransposeKernel(TRANSPOSE, "tiled", tiled_transpose))
