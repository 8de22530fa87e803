"""SwiGLU and the RMS norms that quantise their result in UB, so that it is never stored wide."""

from collections.abc import Sequence
from copy import copy
from dataclasses import replace

from farm.device_sim import Builder, Profile, View
from farm.device_sim.scalars import Int
from farm.kernels.vector.dynamic_quant import QuantisedRows, QuantKernel, quantising_specs
from farm.kernels.vector.halves import SWIGLU_BY_HALVES, GatedRows, loads_halves_together
from farm.kernels.vector.library import with_library
from farm.kernels.vector.norms import NormKernel, NormRows, SummedRows
from farm.kernels.vector.pointwise import logistic
from farm.kernels.vector.tiling import Grid, VectorKernel
from farm.ops.case import Case, Shape
from farm.ops.vector.norms import ADD_RMS_NORM, RMS_NORM
from farm.ops.vector.quantisers import (
    ADD_RMS_NORM_QUANT,
    DYNAMIC_QUANT,
    RMS_NORM_QUANT,
    SWIGLU_QUANT,
)


class _GatedRows(GatedRows, QuantisedRows):
    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        up = self.up(starts, values.shape)
        logistic(self.builder, work, values, times_x=True)
        self.builder.vector("mul", values, work, up)


class _GatedKernel(QuantKernel):
    def tiled_shape(self, case: Case) -> Shape:
        return self.op.quantised_shape(case)

    def joined_axes(self, case: Case, chip: Profile) -> int:
        return len(case.shape) if loads_halves_together(self, case, chip) else 1

    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        return _GatedRows(builder, case, grid, tensors[0], quantising_specs(case, grid))


class _NormedRows(NormRows, QuantisedRows):
    """It quantises a row times gamma, and the norm goes into the scale: two passes, not three."""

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
        self.to_inverse_rms(self.squares, RMS_NORM.epsilon)
        self.builder.vector("mul", scale, scale, self.squares)


class _SummedNormedRows(_NormedRows, SummedRows):
    """The same for rows of x + residual."""


class _NormedKernel(QuantKernel):
    def rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> QuantisedRows:
        specs = quantising_specs(case, grid)
        if self.op is ADD_RMS_NORM_QUANT:
            return _SummedNormedRows(builder, case, grid, tensors, specs)
        return _NormedRows(builder, case, grid, tensors[0], {"gamma": tensors[1]}, specs)


def _with_library(fused: QuantKernel, first: VectorKernel) -> tuple[VectorKernel, VectorKernel]:
    """On a 950, the vendor's times are those of `first` and then of `dynamic_quant`."""

    def emit(builder: Builder, case: Case, *tensors: View) -> None:
        chip, inputs = builder.profile, len(fused.op.inputs(case))
        if not chip.is_950:
            fused.emit(builder, case, *tensors)
            return
        out, scales, *other_outputs = tensors[inputs:]
        rows = replace(case, shape=fused.tiled_shape(case), dtype="float32")
        between = builder.tensor("unquantised", rows.shape, rows.dtype)
        first.emit(builder, case, *tensors[:inputs], between, *other_outputs)
        builder.barrier()
        builder.stand_in("scalar", cycles=round(chip.vector_launch_us * chip.clock_mhz))
        QuantKernel(DYNAMIC_QUANT).emit(builder, rows, between, out, scales)

    imitation = copy(fused)
    imitation.emit = emit
    return with_library(fused, imitation)


KERNELS = (
    *_with_library(_GatedKernel(SWIGLU_QUANT), SWIGLU_BY_HALVES),
    *_with_library(_NormedKernel(RMS_NORM_QUANT), NormKernel(RMS_NORM)),
    *_with_library(_NormedKernel(ADD_RMS_NORM_QUANT), NormKernel(ADD_RMS_NORM)),
)
