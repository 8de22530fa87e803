"""`swiglu` and `add_rms_norm` that quantise their result in UB, so that it is never stored wide."""

from collections.abc import Sequence

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.kernels.vector.dynamic_quant import QuantisedRows, QuantKernel, quantising_specs
from farm.kernels.vector.halves import halves_of
from farm.kernels.vector.library import with_library
from farm.kernels.vector.norms import SummedRows
from farm.kernels.vector.pointwise import logistic
from farm.kernels.vector.tiling import Grid, is_widened
from farm.ops.case import Case, Shape
from farm.ops.norms import ADD_RMS_NORM
from farm.ops.quantisers import ADD_RMS_NORM_QUANT, SWIGLU_QUANT


class _GatedRows(QuantisedRows):
    def __init__(self, builder: Builder, case: Case, grid: Grid, x: View) -> None:
        gate, self.up = halves_of(x, grid)
        specs = [*quantising_specs(case, grid), TileSpec("up", grid.tile, case.dtype)]
        specs += [TileSpec("up_float32", grid.tile, "float32", False)] * is_widened(case.dtype)
        super().__init__(builder, case, grid, gate, specs)

    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        loaded = up = self.buffers["up"].next(values.shape)
        self.builder.copy(loaded, self.up.window(starts, values.shape))
        if "up_float32" in self.buffers:
            up = self.buffers["up_float32"].current(values.shape)
            self.builder.vector("copy", up, loaded)
        logistic(self.builder, work, values, times_x=True)
        self.builder.vector("mul", values, work, up)


class _GatedKernel(QuantKernel):
    def tiled_shape(self, case: Case) -> Shape:
        return self.op.quantised_shape(case)

    def joined_axes(self, case: Case) -> int:
        return 1  # the other half lies between one row and the next

    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        return _GatedRows(builder, case, grid, *tensors)


class _NormedRows(SummedRows, QuantisedRows):
    """It quantises the sum times gamma, and the norm goes into the scale: two passes, not three."""

    def quantise(self, position: Sequence[Int], out: View, scales: View) -> None:
        self.squares = self.buffers["mean"].current([*self.grid.region(position)[1][:-1], 1])
        if not self.whole:
            self.builder.vector("copy", self.squares, 0.0)
        super().quantise(position, out, scales)

    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        super().prepare(starts, values, work, first_pass)
        if first_pass:
            self.builder.vector("mul", work, values, values)
            self.fold("sum", self.squares, work)
        if not self.keeps_weights:
            self.load_weights(starts[-1], values.shape[-1])
        self.builder.vector("mul", values, values, self.buffers["gamma"].current(values.shape[-1:]))

    def finish_scale(self, scale: View) -> None:
        self.to_inverse_rms(self.squares, ADD_RMS_NORM.epsilon)
        self.builder.vector("mul", scale, scale, self.squares)


class _NormedKernel(QuantKernel):
    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        return _NormedRows(builder, case, grid, tensors, quantising_specs(case, grid))


KERNELS = (
    *with_library(_GatedKernel(SWIGLU_QUANT)),
    *with_library(_NormedKernel(ADD_RMS_NORM_QUANT)),
)
