"""Quantises each row of the last axis to int8, with a scale that its largest value sets."""

from collections.abc import Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int
from farm.kernels.vector.library import ROW_BY_ROW, with_library
from farm.kernels.vector.rows import RowKernel, Rows, one_per_row
from farm.kernels.vector.tiling import Grid, cores_for
from farm.ops.case import Case
from farm.ops.vector.quantisers import DYNAMIC_QUANT, DynamicQuant

_LARGEST_INT8 = 127.0


# A row of zeros is divided by this instead, so that it stays zeros and does not become NaN.
_LEAST_PEAK = 2 * _LARGEST_INT8 / DTYPES["float32"].largest


def quantising_specs(case: Case, grid: Grid) -> list[TileSpec]:
    specs = [TileSpec("x", grid.tile, case.dtype), TileSpec("out", grid.tile, "int8")]
    specs += [one_per_row(name, grid, name == "scale") for name in ("scale", "peak", "piece")]
    return [*specs, TileSpec("work", grid.tile, "float32", streamed=False)]


class QuantisedRows(Rows):
    """A subclass that quantises something else than its input makes that in `prepare`."""

    def quantise(self, position: Sequence[Int], out: View, scales: View) -> None:
        builder, (first_row, extents) = self.builder, self.grid.region(position)
        peak, scale = (self.buffers[name].next([*extents[:-1], 1]) for name in ("peak", "scale"))
        if not self.whole:
            builder.vector("copy", peak, 0.0)
        for _, values, work in self.pieces(position, first_pass=True):
            builder.vector("abs", work, values)
            self.fold("max", peak, work)
        builder.vector("div", scale, peak, _LARGEST_INT8)
        self.finish_scale(scale)
        builder.copy(scales.window(first_row, scale.shape), scale)
        # Multiplying is quicker than dividing, so the peak's tile takes the scale's reciprocal.
        builder.vector("max", peak, peak, _LEAST_PEAK)
        builder.vector("div", peak, _LARGEST_INT8, peak)
        for starts, values, work in self.pieces(position, first_pass=False):
            builder.vector("mul", work, values, peak)
            builder.vector("rint", work, work)
            self.store(out, starts, work)

    def finish_scale(self, scale: View) -> None:
        """A factor that a whole row shares changes no integer, so a subclass applies it here."""


class QuantKernel(RowKernel):
    op: DynamicQuant

    def __init__(self, op: DynamicQuant) -> None:
        super().__init__(op, "tiled", self._emit)

    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        """`tensors` are all but `out` and `scale`."""
        return QuantisedRows(builder, case, grid, tensors[0], quantising_specs(case, grid))

    def _emit(self, builder: Builder, case: Case, *tensors: View) -> None:
        inputs, last = len(self.op.inputs(case)), len(case.shape) - 1
        grid = Grid.of(builder, case, inputs, self.op.quantised_shape(case))
        out, scales, *other_outputs = tensors[inputs:]
        scales = scales.restride([*case.shape[:last], 1], [*scales.strides[:last], 1], 0)
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count(last))):
            rows = self.rows(builder, case, grid, *tensors[:inputs], *other_outputs)
            for task in builder.tasks(grid.count(last)):
                rows.quantise(grid.position(task, without=last), out, scales)


KERNELS = with_library(QuantKernel(DYNAMIC_QUANT), habits=ROW_BY_ROW)
