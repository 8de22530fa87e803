"""The norms, which read a row up to three times if a tile does not hold it."""

from collections.abc import Mapping, Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.kernels.vector.library import FEW_FOLDED_ROWS, with_library
from farm.kernels.vector.rows import RowKernel, Rows, one_per_row
from farm.kernels.vector.tiling import Grid, cores_for, is_widened
from farm.ops.case import Case
from farm.ops.vector.norms import OPS, AddRmsNorm, Norm


class NormRows(Rows):
    def __init__(
        self,
        builder: Builder,
        case: Case,
        grid: Grid,
        x: View,
        weights: Mapping[str, View],
        more_specs: Sequence[TileSpec] = (),
    ) -> None:
        self.weights, row = weights, grid.tile[-1:]
        specs = [TileSpec(name, grid.tile, case.dtype) for name in ("x", "out")]
        specs += [one_per_row(name, grid) for name in ("mean", "scale", "piece")]
        specs += [TileSpec(name, row, "float32", streamed=False) for name in self.weights]
        if is_widened(case.dtype):
            specs.append(TileSpec("weight", row, case.dtype, streamed=False))
        super().__init__(builder, case, grid, x, [*specs, *more_specs])
        # A launched block finds nothing in UB, so each one loads the weights again.
        self.keeps_weights = self.whole and builder.dispatch != "blocks"
        if self.keeps_weights:
            self.load_weights(0, case.shape[-1])

    def to_inverse_rms(self, squares: View, epsilon: float) -> None:
        """Turn each row's sum of squares into what normalises the row."""
        self.builder.vector("mul", squares, squares, 1 / self.grid.shape[-1])
        self.builder.vector("add", squares, squares, epsilon)
        self.builder.vector("rsqrt", squares, squares)

    def load_weights(self, start: Int, length: Int) -> None:
        for name, weight in self.weights.items():
            wide = self.buffers[name].current([length])
            narrow = self.buffers.get("weight", self.buffers[name]).current([length])
            self.builder.copy(narrow, weight.window([start], [length]))
            if narrow.dtype != wide.dtype:
                self.builder.vector("copy", wide, narrow)


class SummedRows(NormRows):
    """Rows of x + residual. The sum is stored on the first pass, from the residual's slot."""

    def __init__(
        self,
        builder: Builder,
        case: Case,
        grid: Grid,
        tensors: Sequence[View],
        more_specs: Sequence[TileSpec] = (),
    ) -> None:
        x, self.residual, gamma, self.sum = tensors
        specs = [TileSpec("residual", grid.tile, case.dtype), *more_specs]
        super().__init__(builder, case, grid, x, {"gamma": gamma}, specs)

    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        builder, tile = self.builder, self.buffers["residual"].next(values.shape)
        builder.copy(tile, self.residual.window(starts, values.shape))
        is_wide = "x_float32" in self.buffers
        if is_wide:
            builder.vector("copy", work, tile)
        builder.vector("add", values, values, work if is_wide else tile)
        if first_pass:
            builder.vector("copy", tile, values)
            builder.copy(self.sum.window(starts, values.shape), tile)


class NormKernel(RowKernel):
    op: Norm

    def __init__(self, op: Norm) -> None:
        super().__init__(op, "tiled", self._emit)

    def _rows(self, builder: Builder, case: Case, grid: Grid, out: View, *others: View) -> NormRows:
        specs = [TileSpec("out", grid.tile, out.dtype)]
        if isinstance(self.op, AddRmsNorm):
            return SummedRows(builder, case, grid, others, specs)
        weights = dict(zip(("gamma", "beta"), others[1:], strict=False))
        return NormRows(builder, case, grid, others[0], weights, specs)

    def _emit(self, builder: Builder, case: Case, *tensors: View) -> None:
        inputs = len(self.op.inputs(case))
        grid, out = Grid.of(builder, case, inputs), tensors[inputs]
        last, length = len(case.shape) - 1, case.shape[-1]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count(last))):
            rows = self._rows(builder, case, grid, out, *tensors[:inputs], *tensors[inputs + 1 :])
            for task in builder.tasks(grid.count(last)):
                position = grid.position(task, without=last)
                column = [*grid.region(position)[1][:-1], 1]
                mean, scale = (rows.buffers[n].current(column) for n in ("mean", "scale"))
                if not rows.whole:
                    builder.vector("copy", mean, 0.0)
                    builder.vector("copy", scale, 0.0)
                if self.op.centres:
                    for _, values, _ in rows.pieces(position, first_pass=True):
                        rows.fold("sum", mean, values)
                    builder.vector("mul", mean, mean, 1 / length)
                for _, values, work in rows.pieces(position, first_pass=not self.op.centres):
                    if self.op.centres:
                        builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, values)
                    rows.fold("sum", scale, work)
                rows.to_inverse_rms(scale, self.op.epsilon)
                for starts, values, work in rows.pieces(position, first_pass=False):
                    if not rows.keeps_weights:
                        rows.load_weights(starts[-1], values.shape[-1])
                    if self.op.centres and not rows.whole:
                        builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, scale)
                    for function, name in zip(("mul", "add"), rows.weights, strict=False):
                        builder.vector(
                            function, work, work, rows.buffers[name].current(work.shape[-1:])
                        )
                    rows.store(out, starts, work)


KERNELS = tuple(
    kernel for op in OPS for kernel in with_library(NormKernel(op), habits=FEW_FOLDED_ROWS)
)
