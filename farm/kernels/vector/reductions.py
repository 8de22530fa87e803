"""Sums and maxima along any axis."""

from collections.abc import Sequence
from dataclasses import replace

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.kernels.vector.library import STREAMING, with_library
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.tiling import Grid, VectorKernel, cores_for, is_widened, replaced
from farm.ops.case import Case
from farm.ops.vector.reductions import OPS, Reduction


class ReductionKernel(VectorKernel):
    def __init__(self, op: Reduction) -> None:
        super().__init__(op, "tiled", self._emit)
        self._function = op.function

    def works_in_float32(self, case: Case) -> bool:
        return is_widened(case.dtype, rounds_once=self._function == "max")

    def _emit(self, builder: Builder, case: Case, x: View, out: View) -> None:
        """A core keeps its rows if the reduced axis is the innermost of several loops. If not,
        each tile leaves its own result in a workspace, which is then reduced in its turn."""
        grid = Grid.of(builder, case, inputs=1)
        rank, logical = len(case.shape), case.params["axis"] % len(case.shape)
        axis, x = grid.logical_axes.index(logical), grid.stored(x)
        strides = [*out.strides[:logical], 0, *out.strides[logical:]][:rank]
        out = grid.stored(out.restride(replaced(case.shape, logical, 1), strides, 0))
        pieces = grid.counts[axis]
        if pieces > 1 and (rank == 1 or grid.order[-1] != axis):
            shape = tuple(replaced(grid.shape, axis, pieces))
            parts = builder.tensor("parts", shape, "float32")
            self._pass(builder, case, grid, axis, x, parts)
            builder.barrier()
            tile = tuple(replaced(grid.tile, axis, min(grid.tile[axis], pieces)))
            x, grid = parts, replace(grid, shape=shape, tile=tile)
        self._pass(builder, case, grid, axis, x, out)

    def _pass(self, builder: Builder, case: Case, grid: Grid, axis: int, x: View, to: View) -> None:
        """Reduce whole rows or, if `to` has room for them, each tile by itself."""
        kept = axis if to.shape[axis] == 1 else None
        one_per_row = tuple(replaced(grid.tile, axis, 1))
        specs = [
            TileSpec("x", grid.tile, x.dtype),
            TileSpec("out", one_per_row, to.dtype, packed=True),
            TileSpec("total", one_per_row, "float32", streamed=False, packed=True),
            TileSpec("piece", one_per_row, "float32", streamed=False, packed=True),
        ]
        widened = [TileSpec("x_float32", grid.tile, "float32", streamed=False)]
        specs += widened * is_widened(x.dtype, rounds_once=self._function == "max")
        is_last = axis == len(grid.shape) - 1
        layout = RowLayout.of(builder, case, grid.shape, grid.tile, specs, widened, is_last)
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count(kept))):
            tiles, results, totals, parts, *wide = layout.buffers(builder, case).values()

            def fold(into: View, position: Sequence[Int]) -> None:
                starts, extents = grid.region(position)
                tile = tiles.next(extents)
                builder.copy(tile, x.window(starts, extents))
                if wide:
                    builder.vector("copy", wide[0].current(extents), tile)
                    tile = wide[0].current(extents)
                builder.reduce(self._function, into, tile, axis)

            for task in builder.tasks(grid.count(kept)):
                position = grid.position(task, without=kept)
                starts, extents = grid.region(position)
                shape = replaced(extents, axis, 1)
                total, part, result = (
                    totals.current(shape),
                    parts.current(shape),
                    results.next(shape),
                )
                fold(total, position)
                for piece in builder.loop(1, 1 if kept is None else grid.counts[axis]):
                    builder.subtask()
                    fold(part, replaced(position, axis, piece))
                    builder.vector("add" if self._function == "sum" else "max", total, total, part)
                builder.vector("copy", result, total)
                builder.copy(to.window(replaced(starts, axis, position[axis]), shape), result)


KERNELS = tuple(
    kernel for op in OPS for kernel in with_library(ReductionKernel(op), habits=STREAMING)
)
