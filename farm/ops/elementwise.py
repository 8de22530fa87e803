"""Ops that compute each element from the inputs at the same place."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.ops.base import Case, Operand, Tolerance
from farm.ops.params import COMMON, LAYOUT, by_name
from farm.ops.vector_tiling import Grid, VectorOp, cores_for

if TYPE_CHECKING:
    import torch


class Elementwise(VectorOp):
    """`compute(builder, result, *operands)` emits one tile's arithmetic."""

    def __init__(
        self,
        name: str,
        summary: str,
        input_names: str,
        compute: Callable[..., None],
        reference: Callable[..., torch.Tensor],
    ) -> None:
        self.name, self.summary = name, summary
        self.params = by_name(*COMMON, LAYOUT)
        self.kernels = {"tiled": self._tiled}
        self._input_names, self._compute, self._reference = input_names, compute, reference

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, name) for name in self._input_names]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return prod(case.shape)

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [self._reference(*inputs)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        dtype = DTYPES[case.dtype]
        return Tolerance(rtol=dtype.epsilon, atol=dtype.smallest)

    def _tiled(self, builder: Builder, case: Case, *tensors: View) -> None:
        names = self._input_names
        grid = Grid.of(builder, case, inputs=len(names))
        *sources, out = map(grid.stored, tensors)
        specs = [TileSpec(name, grid.tile, case.dtype) for name in (*names, "out")]
        if case.dtype == "bfloat16":  # the vector unit has no bfloat16 arithmetic
            specs += [TileSpec(f"{n}_float32", grid.tile, "float32", streamed=False) for n in names]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
            buffers = builder.buffers("ub", specs, case.params["buffers"])
            for task in builder.tasks(grid.count()):
                starts, extents = grid.region(grid.position(task))
                tiles = [buffer.next(extents) for buffer in buffers]
                operands, (result, *wide) = tiles[: len(names)], tiles[len(names) :]
                for operand, source in zip(operands, sources, strict=True):
                    builder.copy(operand, source.window(starts, extents))
                if wide:
                    for widened, operand in zip(wide, operands, strict=True):
                        builder.vector("copy", widened, operand)
                    self._compute(builder, wide[0], *wide)
                    builder.vector("copy", result, wide[0])
                else:
                    self._compute(builder, result, *operands)
                builder.copy(out.window(starts, extents), result)


ADD = Elementwise(
    "add",
    "out = a + b",
    "ab",
    lambda builder, out, a, b: builder.vector("add", out, a, b),
    lambda a, b: a + b,
)
