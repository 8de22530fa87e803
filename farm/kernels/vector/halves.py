"""The kernels of SwiGLU and rotary embedding, which combine the two halves of the last axis.

A tile's last size counts within one half, and the tile takes that much of each.
"""

from collections.abc import Sequence

from farm.device_sim import Builder, View, rules
from farm.kernels.vector.elementwise import ElementwiseKernel
from farm.kernels.vector.pointwise import logistic
from farm.kernels.vector.tiling import Grid
from farm.ops.case import Case, Shape
from farm.ops.halves import ROPE, SWIGLU, halved


class _HalvesKernel(ElementwiseKernel):
    def tiled_shape(self, case: Case) -> Shape:
        return halved(case.shape)


def halves_of(x: View, grid: Grid) -> list[View]:
    first_row = [0] * (len(grid.shape) - 1)
    return [x.window([*first_row, start], grid.shape) for start in (0, grid.shape[-1])]


def _swiglu(builder: Builder, out: View, gate: View, up: View) -> None:
    logistic(builder, out, gate, times_x=True)
    builder.vector("mul", out, out, up)


class _SwiGluKernel(_HalvesKernel):
    def joined_axes(self, case: Case) -> int:
        return 1  # the other half lies between one row and the next

    def arranged(self, case: Case, grid: Grid, *tensors: View) -> tuple[Grid, Sequence[View]]:
        x, out = tensors
        return grid, (*halves_of(x, grid), out)


def _rotate(builder: Builder, out: View, x: View, cos: View, sin: View) -> None:
    """The tiles' axes are token, head, half and column."""

    def half(tile: View, which: int) -> View:
        tokens, heads, _, columns = tile.shape
        return tile.window([0, 0, which, 0], [tokens, heads, 1, columns])

    builder.vector("mul", out, x, cos)
    for own, other, function in ((0, 1, "sub"), (1, 0, "add")):
        builder.vector("mul", half(x, other), half(x, other), half(sin, own))
        builder.vector(function, half(out, own), half(out, own), half(x, other))


class _RopeKernel(_HalvesKernel):
    def joined_axes(self, case: Case) -> int:
        return 1 if case.shape[-1] // 2 % rules.block_elements(case.dtype) else len(case.shape)

    def arranged(self, case: Case, grid: Grid, *tensors: View) -> tuple[Grid, Sequence[View]]:
        """The halves become an axis that every tile spans, so that whole heads are one burst."""
        half, (tokens, heads, columns) = grid.shape[-1], grid.tile
        order = (2, *(3 if axis == 2 else axis for axis in grid.order))
        paired = Grid((*grid.shape[:2], 2, half), (tokens, heads, 2, columns), order, (0, 1, 2, 3))
        return paired, [
            tensor.restride([*tensor.shape[:2], 2, half], [*tensor.strides[:2], half, 1], 0)
            for tensor in tensors
        ]


KERNELS = (_SwiGluKernel(SWIGLU, _swiglu), _RopeKernel(ROPE, _rotate))
