"""`swiglu` and `add_rms_norm` that quantise their result in UB, so that it is never stored wide."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int
from farm.ops.case import Case, Operand, Shape, Tolerance
from farm.ops.dynamic_quant import DynamicQuant, QuantisedRows, quantising_specs
from farm.ops.halves import SWIGLU, halves_of
from farm.ops.norms import ADD_RMS_NORM, RMS_EPSILON, SummedRows
from farm.ops.pointwise import logistic
from farm.ops.rows import RowKernel
from farm.ops.vector_tiling import Grid, is_widened

if TYPE_CHECKING:
    import torch

# Besides the quantiser's own steps, a value and its row's peak have each been through several.
_ROUNDING_RTOL = 16 * DTYPES["float32"].epsilon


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
    kernel_class, rounding_rtol = _HalvesKernel, _ROUNDING_RTOL

    def validate(self, case: Case) -> None:
        super().validate(case)
        SWIGLU.validate(case)

    def quantised_shape(self, case: Case) -> Shape:
        return SWIGLU.tiled_shape(case)

    def flops(self, case: Case) -> int:
        return SWIGLU.flops(case) + super().flops(case)

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        """Both halves peak at the same place, and the gate is open there."""
        gate, up = inputs[0].chunk(2, -1)
        for half in (gate, up):
            super().make_telling(case, seed, half)
        gate.scatter_(-1, *reversed(gate.abs().max(-1, keepdim=True)))

    def unquantised(self, case: Case, *inputs: torch.Tensor) -> torch.Tensor:
        return SWIGLU.reference(case, *inputs)[0]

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
    rounding_rtol, scratch_copies = _ROUNDING_RTOL, 3

    def inputs(self, case: Case) -> list[Operand]:
        return ADD_RMS_NORM.inputs(case)

    def outputs(self, case: Case) -> list[Operand]:
        return [*super().outputs(case), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return ADD_RMS_NORM.flops(case) + super().flops(case)

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        ADD_RMS_NORM.make_telling(case, seed, *inputs)

    def unquantised(self, case: Case, *inputs: torch.Tensor) -> torch.Tensor:
        return ADD_RMS_NORM.reference(case, *inputs)[0]

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [*super().reference(case, *inputs), inputs[0] + inputs[1]]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        return replace(ADD_RMS_NORM.tolerance(case), ties=super().tolerance(case, *inputs).ties)

    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        return _NormedRows(builder, case, grid, tensors, quantising_specs(case, grid))


OPS = (SwiGluQuant(), AddRmsNormQuant())
