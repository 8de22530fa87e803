"""RMS norm and layer norm over the last axis, for rows of any length."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.scalars import Int
from farm.ops.case import Case, Operand
from farm.ops.library import with_library
from farm.ops.rows import RowKernel, Rows, one_per_row
from farm.ops.vector_op import VectorOp
from farm.ops.vector_tiling import Grid, cores_for, is_widened

if TYPE_CHECKING:
    from farm.ops.checks.base import Check

RMS_EPSILON = 1e-6


class _NormRows(Rows):
    def __init__(
        self,
        builder: Builder,
        case: Case,
        grid: Grid,
        x: View,
        weights: Sequence[View],
        more_specs: Sequence[TileSpec] = (),
    ) -> None:
        self.weights, row = dict(zip(("gamma", "beta"), weights, strict=False)), grid.tile[-1:]
        specs = [TileSpec(name, grid.tile, case.dtype) for name in ("x", "out")]
        specs += [one_per_row(name, grid) for name in ("mean", "scale", "piece")]
        specs += [TileSpec(name, row, "float32", streamed=False) for name in self.weights]
        if is_widened(case.dtype):
            specs += [TileSpec(name, grid.tile, "float32", False) for name in ("x_float32", "work")]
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


class SummedRows(_NormRows):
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
        super().__init__(builder, case, grid, x, [gamma], specs)

    def prepare(self, starts: Sequence[Int], values: View, work: View, first_pass: bool) -> None:
        builder, tile = self.builder, self.buffers["residual"].next(values.shape)
        builder.copy(tile, self.residual.window(starts, values.shape))
        if tile.dtype != values.dtype:
            builder.vector("copy", work, tile)
        builder.vector("add", values, values, tile if tile.dtype == values.dtype else work)
        if first_pass:
            builder.vector("copy", tile, values)
            builder.copy(self.sum.window(starts, values.shape), tile)


class Norm(VectorOp):
    scratch_copies = 2

    def __init__(self, name: str, summary: str, centres: bool, epsilon: float) -> None:
        self.name, self.summary = name, summary
        self.kernels = with_library(RowKernel(self, "tiled", self._tiled))
        self._centres, self._epsilon = centres, epsilon

    def inputs(self, case: Case) -> list[Operand]:
        weights = ("gamma", "beta") if self._centres else ("gamma",)
        return [
            self.operand(case, "x"),
            *(Operand(n, case.shape[-1:], case.dtype) for n in weights),
        ]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return (7 if self._centres else 4) * prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.norms import LayerNormCheck, RmsNormCheck

        return LayerNormCheck if self._centres else RmsNormCheck

    def _rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> _NormRows:
        """`tensors` are all but `out`."""
        return _NormRows(builder, case, grid, tensors[0], tensors[1:])

    def _tiled(self, builder: Builder, case: Case, *tensors: View) -> None:
        inputs = len(self.inputs(case))
        grid, out = Grid.of(builder, case, inputs), tensors[inputs]
        last, length = len(case.shape) - 1, case.shape[-1]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count(last))):
            rows = self._rows(builder, case, grid, *tensors[:inputs], *tensors[inputs + 1 :])
            for task in builder.tasks(grid.count(last)):
                position = grid.position(task, without=last)
                column = [*grid.region(position)[1][:-1], 1]
                mean, scale = (rows.buffers[n].current(column) for n in ("mean", "scale"))
                if not rows.whole:
                    builder.vector("copy", mean, 0.0)
                    builder.vector("copy", scale, 0.0)
                if self._centres:
                    for _, values, _ in rows.pieces(position, first_pass=True):
                        rows.fold("sum", mean, values)
                    builder.vector("mul", mean, mean, 1 / length)
                for _, values, work in rows.pieces(position, first_pass=not self._centres):
                    if self._centres:
                        builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, values)
                    rows.fold("sum", scale, work)
                rows.to_inverse_rms(scale, self._epsilon)
                for starts, values, work in rows.pieces(position, first_pass=False):
                    if not rows.keeps_weights:
                        rows.load_weights(starts[-1], values.shape[-1])
                    if self._centres and not rows.whole:
                        builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, scale)
                    for function, name in zip(("mul", "add"), rows.weights, strict=False):
                        builder.vector(
                            function, work, work, rows.buffers[name].current(work.shape[-1:])
                        )
                    rows.store(out, starts, work)


class AddRmsNorm(Norm):
    def inputs(self, case: Case) -> list[Operand]:
        x, gamma = super().inputs(case)
        return [x, self.operand(case, "residual"), gamma]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out"), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return super().flops(case) + prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.norms import AddRmsNormCheck

        return AddRmsNormCheck

    def _rows(self, builder: Builder, case: Case, grid: Grid, *tensors: View) -> _NormRows:
        return SummedRows(builder, case, grid, tensors)


ADD_RMS_NORM = AddRmsNorm(
    "add_rms_norm", "sum = x + residual; out = rms_norm(sum) with gamma", False, RMS_EPSILON
)
OPS = (
    Norm(
        "rms_norm",
        "out = x / sqrt(mean(x * x) + 1e-6) * gamma, over the last axis",
        False,
        RMS_EPSILON,
    ),
    Norm(
        "layer_norm",
        "out = (x - mean) / sqrt(variance + 1e-5) * gamma + beta, over the last axis",
        True,
        1e-5,
    ),
    ADD_RMS_NORM,
)
