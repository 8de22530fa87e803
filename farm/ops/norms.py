"""RMS norm and layer norm over the last axis, for rows of any length."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from math import prod, sqrt
from typing import TYPE_CHECKING, Any

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.telling_inputs import mark_squares
from farm.ops.vector_op import VectorOp
from farm.ops.vector_tiling import Grid, VectorKernel, cores_for, is_widened

if TYPE_CHECKING:
    import torch


class _Rows:
    """One core's buffers. A row that fits the tile is loaded once; a longer one, once per pass."""

    def __init__(
        self, builder: Builder, case: Case, grid: Grid, x: View, weights: Sequence[View]
    ) -> None:
        self.builder, self.grid, self.x, self.weights = builder, grid, x, weights
        self.whole = grid.counts[-1] == 1
        one_per_row, row = (*grid.tile[:-1], 1), grid.tile[-1:]
        specs = [TileSpec(name, grid.tile, case.dtype) for name in ("x", "out")]
        specs += [
            TileSpec(n, one_per_row, "float32", False, True) for n in ("mean", "scale", "piece")
        ]
        names = ("gamma", "beta")[: len(weights)]
        specs += [TileSpec(name, row, "float32", streamed=False) for name in names]
        if is_widened(case.dtype):
            specs += [TileSpec(name, grid.tile, "float32", False) for name in ("x_float32", "work")]
            specs.append(TileSpec("weight", row, case.dtype, streamed=False))
        buffers = builder.buffers("ub", specs, case.params["buffers"])
        self.buffers = {buffer.allocation.name: buffer for buffer in buffers}

    def load_weights(self, start: Int, length: Int) -> None:
        for name, weight in zip(("gamma", "beta"), self.weights, strict=False):
            wide = self.buffers[name].current([length])
            narrow = self.buffers.get("weight", self.buffers[name]).current([length])
            self.builder.copy(narrow, weight.window([start], [length]))
            if narrow.dtype != wide.dtype:
                self.builder.vector("copy", wide, narrow)

    def pieces(
        self, position: Sequence[Int], first_pass: bool
    ) -> Iterator[tuple[list[Int], View, View]]:
        """Each piece of the rows: its starts, its values in float32, and a tile to work in."""
        for piece in self.builder.loop(self.grid.counts[-1]):
            starts, extents = self.grid.region([*position[:-1], piece])
            loads = first_pass or not self.whole
            if loads:
                self.builder.copy(self.buffers["x"].next(extents), self.x.window(starts, extents))
                self.buffers["out"].next()
            if not self.whole:
                self.builder.subtask()
            values = self.buffers.get("x_float32", self.buffers["x"]).current(extents)
            if loads and "x_float32" in self.buffers:
                self.builder.vector("copy", values, self.buffers["x"].current(extents))
            yield starts, values, self.buffers.get("work", self.buffers["out"]).current(extents)

    def add_up(self, total: View, tile: View) -> None:
        if self.whole:
            self.builder.reduce("sum", total, tile, -1)
        else:
            piece = self.buffers["piece"].current(total.shape)
            self.builder.reduce("sum", piece, tile, -1)
            self.builder.vector("add", total, total, piece)


class NormKernel(VectorKernel):
    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        return tile[-1] < case.shape[-1]


def _summing(case: Case) -> float:
    """The relative error of float32 arithmetic, if a row's squares are added one by one."""
    return DTYPES["float32"].epsilon * (8 + sqrt(case.shape[-1]))


class Norm(VectorOp):
    scratch_copies = 2

    def __init__(self, name: str, summary: str, centres: bool, epsilon: float) -> None:
        self.name, self.summary = name, summary
        self.kernels = {"tiled": NormKernel(self, "tiled", self._tiled)}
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

    def special_values(self) -> tuple[float, ...]:
        return (0.0, -0.0)  # an infinity would only give rows of NaN

    def make_telling(self, case: Case, seed: int, *inputs: torch.Tensor) -> None:
        mark_squares(inputs[0], self.spread(case), DTYPES[case.dtype].epsilon + _summing(case))
        if self._centres:
            # Where beta cancels, the error of a long sum is absolute, and would hide a wrong mean.
            inputs[2].div_(sqrt(1 + case.shape[-1] / 1024))

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        from torch.nn import functional

        norm: Any = functional.layer_norm if self._centres else functional.rms_norm
        return [norm(inputs[0], case.shape[-1:], *inputs[1:], eps=self._epsilon)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        dtype, (x, *weights) = DTYPES[case.dtype], inputs
        rtol = dtype.epsilon + _summing(case)
        if not self._centres:
            return Tolerance(rtol, dtype.smallest)
        # Taking the mean away, and adding beta, cancel: what is left is an absolute error.
        gamma, beta = (weight.abs() for weight in weights)
        spread = (x.var(-1, correction=0) + self._epsilon).sqrt()
        cancelled = beta.add_(gamma, alpha=float((x.mean(-1).abs() / spread).max()))
        atol = _summing(case) * cancelled.max() + 8 * DTYPES["float32"].epsilon * gamma.max()
        return Tolerance(rtol, float(atol) + dtype.smallest, 3 * cancelled.float().numpy())

    def _tiled(self, builder: Builder, case: Case, x: View, *tensors: View) -> None:
        *weights, out = tensors
        grid = Grid.of(builder, case, inputs=1 + len(weights))
        last, length = len(case.shape) - 1, case.shape[-1]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count(last))):
            rows = _Rows(builder, case, grid, x, weights)
            if rows.whole:
                rows.load_weights(0, length)
            for task in builder.tasks(grid.count(last)):
                position = grid.position(task, without=last)
                one_per_row = [*grid.region(position)[1][:-1], 1]
                mean, scale = (rows.buffers[n].current(one_per_row) for n in ("mean", "scale"))
                if not rows.whole:
                    builder.vector("copy", mean, 0.0)
                    builder.vector("copy", scale, 0.0)
                if self._centres:
                    for _, values, _ in rows.pieces(position, first_pass=True):
                        rows.add_up(mean, values)
                    builder.vector("mul", mean, mean, 1 / length)
                for _, values, work in rows.pieces(position, first_pass=not self._centres):
                    if self._centres:
                        builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, values)
                    rows.add_up(scale, work)
                builder.vector("mul", scale, scale, 1 / length)
                builder.vector("add", scale, scale, self._epsilon)
                builder.vector("rsqrt", scale, scale)
                for starts, values, work in rows.pieces(position, first_pass=False):
                    if not rows.whole:
                        rows.load_weights(starts[-1], values.shape[-1])
                        if self._centres:
                            builder.vector("sub", values, values, mean)
                    builder.vector("mul", work, values, scale)
                    for function, name, _ in zip(
                        ("mul", "add"), ("gamma", "beta"), weights, strict=False
                    ):
                        builder.vector(
                            function, work, work, rows.buffers[name].current(work.shape[-1:])
                        )
                    result = rows.buffers["out"].current(work.shape)
                    if result.dtype != work.dtype:
                        builder.vector("copy", result, work)
                    builder.copy(out.window(starts, work.shape), result)


OPS = (
    Norm("rms_norm", "out = x / sqrt(mean(x * x) + 1e-6) * gamma, over the last axis", False, 1e-6),
    Norm(
        "layer_norm",
        "out = (x - mean) / sqrt(variance + 1e-5) * gamma + beta, over the last axis",
        True,
        1e-5,
    ),
)
