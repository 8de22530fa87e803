"""`swiglu` and `add_rms_norm` that quantise their result in UB, so that it is never stored wide."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.ops.case import Case, Operand, Shape
from farm.ops.dynamic_quant import DynamicQuant, QuantisedRows, quantising_specs
from farm.ops.halves import SWIGLU, halves_of
from farm.ops.norms import ADD_RMS_NORM, RMS_EPSILON, SummedRows
from farm.ops.pointwise import logistic
from farm.ops.rows import RowKernel
from farm.ops.vector_tiling import Grid, is_widened

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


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


class _HalvesKernel(RowKernel):
    def tiled_shape(self, case: Case) -> Shape:
        return SWIGLU.tiled_shape(case)

    def joined_axes(self, case: Case) -> int:
        return SWIGLU.joined_axes(case)


class SwiGluQuant(DynamicQuant):
    name = "swiglu_quant"
    summary = "dynamic_quant of swiglu, in one kernel; shape is x's"
    kernel_class = _HalvesKernel

    def validate(self, case: Case) -> None:
        super().validate(case)
        SWIGLU.validate(case)

    def quantised_shape(self, case: Case) -> Shape:
        return SWIGLU.tiled_shape(case)

    def flops(self, case: Case) -> int:
        return SWIGLU.flops(case) + super().flops(case)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.quantisers import SwiGluQuantCheck

        return SwiGluQuantCheck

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
        self.to_inverse_rms(self.squares, RMS_EPSILON)
        self.builder.vector("mul", scale, scale, self.squares)


class AddRmsNormQuant(DynamicQuant):
    name = "add_rms_norm_quant"
    summary = "sum = x + residual; out and scale = dynamic_quant(rms_norm(sum)), in one kernel"
    scratch_copies = 3

    def inputs(self, case: Case) -> list[Operand]:
        return ADD_RMS_NORM.inputs(case)

    def outputs(self, case: Case) -> list[Operand]:
        return [*super().outputs(case), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return ADD_RMS_NORM.flops(case) + super().flops(case)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.quantisers import AddRmsNormQuantCheck

        return AddRmsNormQuantCheck

    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        return _NormedRows(builder, case, grid, tensors, quantising_specs(case, grid))


OPS = (SwiGluQuant(), AddRmsNormQuant())
