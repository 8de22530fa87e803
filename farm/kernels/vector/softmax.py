"""Softmax along any axis, for rows of any length."""

from collections.abc import Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int
from farm.kernels.vector.library import FEW_FOLDED_ROWS, with_library
from farm.kernels.vector.packing import RowLayout
from farm.kernels.vector.tiling import Grid, VectorKernel, cores_for, is_widened, replaced
from farm.ops.case import Case
from farm.ops.vector.softmax import SOFTMAX

# Stands in for a maximum of minus infinity, so that a fully masked piece of a row gives no NaN.
LOWEST = -DTYPES["float32"].largest


class _Rows:
    """One core's buffers, and the steps that the three schedules are made of."""

    def __init__(self, builder: Builder, case: Case, grid: Grid, axis: int) -> None:
        self.builder, self.axis = builder, axis
        one_per_row = (*grid.tile[:axis], 1, *grid.tile[axis + 1 :])
        specs = [TileSpec(name, grid.tile, case.dtype) for name in ("x", "out")]
        wide = [TileSpec("work", grid.tile, "float32", streamed=False)]
        specs += wide * is_widened(case.dtype)
        statistics = ["max", "sum"]
        if grid.counts[axis] > 1:
            statistics += ["piece_max", "piece_sum", "scale"]
        specs += [TileSpec(n, one_per_row, "float32", False, packed=True) for n in statistics]
        is_last = axis == len(grid.shape) - 1
        layout = RowLayout.of(builder, case, grid.shape, grid.tile, specs, wide, is_last)
        self.buffers = layout.buffers(builder, case)

    def statistics(self, extents: Sequence[Int], *names: str) -> list[View]:
        return [self.buffers[name].current(replaced(extents, self.axis, 1)) for name in names]

    def load(self, source: View) -> tuple[View, View]:
        """Bring in a tile. Returns it in float32, and a float32 tile to work in."""
        tile = self.buffers["x"].next(source.shape)
        result = self.buffers["out"].next(source.shape)
        self.builder.copy(tile, source)
        if "work" not in self.buffers:
            return tile, result
        work = self.buffers["work"].current(source.shape)
        self.builder.vector("copy", work, tile)
        return work, work

    def exponentiate(self, work: View, tile: View, row_max: View) -> None:
        self.builder.vector("sub", work, tile, row_max)
        self.builder.vector("exp", work, work)

    def measure(self, source: View, row_max: View, row_sum: View, whole_rows: bool) -> View:
        """Find each row's maximum, and the sum of the exponentials, which are returned."""
        tile, work = self.load(source)
        self.builder.reduce("max", row_max, tile, self.axis)
        if not whole_rows:
            self.builder.vector("max", row_max, row_max, LOWEST)
        self.exponentiate(work, tile, row_max)
        self.builder.reduce("sum", row_sum, work, self.axis)
        return work

    def reset(self, extents: Sequence[Int]) -> None:
        row_max, row_sum = self.statistics(extents, "max", "sum")
        self.builder.vector("copy", row_max, LOWEST)
        self.builder.vector("copy", row_sum, 0.0)

    def merge(self, extents: Sequence[Int]) -> None:
        """Fold a piece's maximum and sum into the row's, rescaling both sums."""
        names = ("max", "sum", "piece_max", "piece_sum", "scale")
        row_max, row_sum, piece_max, piece_sum, scale = self.statistics(extents, *names)
        self.builder.vector("copy", scale, row_max)
        self.builder.vector("max", row_max, row_max, piece_max)
        for old_max, total in ((scale, row_sum), (piece_max, piece_sum)):
            self.exponentiate(old_max, old_max, row_max)
            self.builder.vector("mul", total, total, old_max)
        self.builder.vector("add", row_sum, row_sum, piece_sum)

    def absorb(self, source: View) -> None:
        """Fold a piece of the rows into their maximum and sum."""
        names = ("max", "sum", "piece_max", "piece_sum", "scale")
        row_max, row_sum, piece_max, piece_sum, scale = self.statistics(source.shape, *names)
        tile, work = self.load(source)
        self.builder.reduce("max", piece_max, tile, self.axis)
        self.builder.vector("max", piece_max, piece_max, row_max)
        self.exponentiate(scale, row_max, piece_max)
        self.builder.vector("copy", row_max, piece_max)
        self.exponentiate(work, tile, row_max)
        self.builder.reduce("sum", piece_sum, work, self.axis)
        self.builder.vector("mul", row_sum, row_sum, scale)
        self.builder.vector("add", row_sum, row_sum, piece_sum)

    def store(self, to: View, exponentials: View, row_sum: View) -> None:
        self.builder.vector("div", exponentials, exponentials, row_sum)
        result = self.buffers["out"].current(to.shape)
        if "work" in self.buffers:
            self.builder.vector("copy", result, exponentials)
        self.builder.copy(to, result)

    def normalise(self, to: View, source: View) -> None:
        row_max, row_sum = self.statistics(to.shape, "max", "sum")
        tile, work = self.load(source)
        self.exponentiate(work, tile, row_max)
        self.store(to, work, row_sum)


def tiled_softmax(builder: Builder, case: Case, x: View, out: View) -> None:
    grid = Grid.of(builder, case, inputs=1)
    axis = grid.logical_axes.index(case.params["axis"] % len(case.shape))
    x, out = grid.stored(x), grid.stored(out)
    if grid.counts[axis] == 1:
        _whole_rows(builder, case, grid, axis, x, out)
    elif grid.order[-1] == axis:
        _two_passes(builder, case, grid, axis, x, out)
    else:
        _rows_across_cores(builder, case, grid, axis, x, out)


def _whole_rows(builder: Builder, case: Case, grid: Grid, axis: int, x: View, out: View) -> None:
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        rows = _Rows(builder, case, grid, axis)
        for task in builder.tasks(grid.count()):
            region = grid.region(grid.position(task))
            row_max, row_sum = rows.statistics(region[1], "max", "sum")
            exponentials = rows.measure(x.window(*region), row_max, row_sum, whole_rows=True)
            rows.store(out.window(*region), exponentials, row_sum)


def _two_passes(builder: Builder, case: Case, grid: Grid, axis: int, x: View, out: View) -> None:
    """The reduced axis is the innermost loop: a core keeps its rows, and reads them twice."""
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count(axis))):
        rows = _Rows(builder, case, grid, axis)
        for task in builder.tasks(grid.count(axis)):
            position = grid.position(task, without=axis)
            rows.reset(grid.region(position)[1])
            for piece in builder.loop(grid.counts[axis]):
                builder.subtask()
                region = grid.region(replaced(position, axis, piece))
                rows.absorb(x.window(*region))
            for piece in builder.loop(grid.counts[axis]):
                builder.subtask()
                region = grid.region(replaced(position, axis, piece))
                rows.normalise(out.window(*region), x.window(*region))


def _rows_across_cores(
    builder: Builder, case: Case, grid: Grid, axis: int, x: View, out: View
) -> None:
    """The reduced axis is an outer loop: cores share a row, and meet in a workspace."""
    pieces = grid.counts[axis]
    # The last entry holds the whole row's figure.
    shape = (pieces + 1, *grid.shape[:axis], 1, *grid.shape[axis + 1 :])
    workspaces = [builder.tensor(name, shape, "float32") for name in ("maxima", "sums")]

    def exchange(piece: Int, position: Sequence[Int], *names: str, store: bool) -> None:
        starts, extents = grid.region(replaced(position, axis, 0))
        for tile, workspace in zip(rows.statistics(extents, *names), workspaces, strict=True):
            window = workspace.window([piece, *starts], tile.shape)
            builder.copy(*((window, tile) if store else (tile, window)))

    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        rows = _Rows(builder, case, grid, axis)
        for task in builder.tasks(grid.count()):
            position = grid.position(task)
            region = grid.region(position)
            piece_max, piece_sum = rows.statistics(region[1], "piece_max", "piece_sum")
            rows.measure(x.window(*region), piece_max, piece_sum, whole_rows=False)
            exchange(position[axis], position, "piece_max", "piece_sum", store=True)
        builder.barrier()
        for task in builder.tasks(grid.count(axis)):
            position = grid.position(task, without=axis)
            extents = grid.region(position)[1]
            rows.reset(extents)
            for piece in builder.loop(pieces):
                exchange(piece, position, "piece_max", "piece_sum", store=False)
                rows.merge(extents)
            exchange(pieces, position, "max", "sum", store=True)
        builder.barrier()
        for task in builder.tasks(grid.count()):
            position = grid.position(task)
            exchange(pieces, position, "max", "sum", store=False)
            region = grid.region(position)
            rows.normalise(out.window(*region), x.window(*region))


class SoftmaxKernel(VectorKernel):
    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        return tile[case.params["axis"]] < case.shape[case.params["axis"]]


KERNELS = with_library(SoftmaxKernel(SOFTMAX, "tiled", tiled_softmax), habits=FEW_FOLDED_ROWS)
