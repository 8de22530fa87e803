"""Swaps the last two axes, a tile at a time in UB."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.ops.case import Case, Operand
from farm.ops.library import with_library
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import FLOATS, VectorOp
from farm.ops.vector_tiling import Grid, Size, VectorKernel, cores_for

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


def _swapped(sizes: Sequence[Size]) -> tuple[Size, ...]:
    return (*sizes[:-2], sizes[-1], sizes[-2])


def tiled_transpose(builder: Builder, case: Case, x: View, out: View) -> None:
    grid = Grid.of(builder, case, inputs=1)
    x, out = grid.stored(x), grid.stored(out)
    specs = [TileSpec("x", grid.tile, case.dtype), TileSpec("out", _swapped(grid.tile), case.dtype)]
    with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
        tiles, results = builder.buffers("ub", specs, case.params["buffers"])
        for task in builder.tasks(grid.count()):
            starts, extents = grid.region(grid.position(task))
            tile, result = tiles.next(extents), results.next(_swapped(extents))
            builder.copy(tile, x.window(starts, extents))
            builder.vector("copy", result, tile.transpose())
            builder.copy(out.window(_swapped(starts), result.shape), result)


class TransposeKernel(VectorKernel):
    burst_axes = 2


class Transpose(VectorOp):
    name = "transpose"
    summary = "out = x with its last two axes swapped; shape and tile are the input's"
    dtypes = (*FLOATS, "int32", "int64")
    ranks = range(2, 5)
    problem_params = by_name(*COMMON_GIVENS, LAYOUT)

    def __init__(self) -> None:
        self.kernels = with_library(TransposeKernel(self, "tiled", tiled_transpose))

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", _swapped(case.shape), case.dtype, case.params["layout"] == "ji")]

    def flops(self, case: Case) -> int:
        return 0

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import TransposeCheck

        return TransposeCheck


OPS = (Transpose(),)
