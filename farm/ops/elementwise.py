"""The tiler for ops that compute each element from the inputs at the same place."""

from __future__ import annotations

from collections.abc import Callable
from math import prod
from typing import TYPE_CHECKING

from farm.device_sim import Builder, TileSpec, View
from farm.device_sim.dtypes import DTYPES
from farm.ops.case import Case, Operand, Tolerance
from farm.ops.params import COMMON_GIVENS, LAYOUT, by_name
from farm.ops.vector_op import VectorOp
from farm.ops.vector_tiling import Grid, VectorKernel, cores_for, is_widened

if TYPE_CHECKING:
    import torch


class Elementwise(VectorOp):
    """`compute(builder, result, *operands)` emits one tile's arithmetic.

    An op of one instruction works in its own dtype. One of several `steps` works in float32, and
    may use `result` for what lies between. `atol` allows for cancellation or underflow there.
    """

    problem_params = by_name(*COMMON_GIVENS, LAYOUT)

    def __init__(
        self,
        name: str,
        summary: str,
        input_names: str,
        compute: Callable[..., None],
        reference: Callable[..., torch.Tensor],
        steps: int = 1,
        atol: float = 0.0,
    ) -> None:
        self.name, self.summary = name, summary
        self.kernels = {"tiled": VectorKernel(self, "tiled", self._tiled)}
        self._input_names, self._compute, self._reference = input_names, compute, reference
        self._steps, self._atol = steps, atol
        self.scratch_copies = int(steps > 1)

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, name) for name in self._input_names]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return self._steps * prod(case.shape)

    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [self._reference(*inputs)]

    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance:
        dtype = DTYPES[self.outputs(case)[0].dtype]
        between = (self._steps - 1) * DTYPES["float32"].epsilon
        cancelled = float(self._steps > 1)  # activations add something to 1
        return Tolerance(dtype.epsilon + between, dtype.smallest + self._atol, cancelled)

    def works_in_float32(self, case: Case) -> bool:
        return is_widened(case.dtype, rounds_once=self._steps == 1)

    def _tiled(self, builder: Builder, case: Case, *tensors: View) -> None:
        names = self._input_names
        grid = Grid.of(builder, case, inputs=len(names))
        *sources, out = map(grid.stored, tensors)
        specs = [TileSpec(name, grid.tile, case.dtype) for name in names]
        specs.append(TileSpec("out", grid.tile, out.dtype))
        if self.works_in_float32(case):
            wide_names = [*names, "out"] if self._steps > 1 else names
            specs += [TileSpec(f"{n}_float32", grid.tile, "float32", False) for n in wide_names]
        with builder.cores("vector", cores_for(builder, case, "vector", grid.count())):
            buffers = builder.buffers("ub", specs, case.params["buffers"])
            for task in builder.tasks(grid.count()):
                starts, extents = grid.region(grid.position(task))
                tiles = [buffer.next(extents) for buffer in buffers]
                operands, (result, *wide) = tiles[: len(names)], tiles[len(names) :]
                for operand, source in zip(operands, sources, strict=True):
                    builder.copy(operand, source.window(starts, extents))
                if wide:
                    for widened, operand in zip(wide, operands, strict=False):
                        builder.vector("copy", widened, operand)
                    self._compute(builder, wide[-1], *wide[: len(names)])
                    builder.vector("copy", result, wide[-1])
                else:
                    self._compute(builder, result, *operands)
                builder.copy(out.window(starts, extents), result)
