"""Elementwise ops that combine the two halves of the last axis: SwiGLU and rotary embedding.

A tile's last size counts within one half, and the tile takes that much of each.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from farm.base.errors import InputError
from farm.device_sim import Builder, View, rules
from farm.ops.case import Case, Operand, Shape
from farm.ops.elementwise import Elementwise
from farm.ops.params import COMMON_GIVENS, by_name
from farm.ops.pointwise import logistic
from farm.ops.vector_tiling import Grid

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class _OnHalves(Elementwise):
    problem_params = by_name(*COMMON_GIVENS)
    halved = "last axis"  # as messages name it

    def validate(self, case: Case) -> None:
        super().validate(case)
        if case.shape[-1] % 2:
            raise InputError(
                f"{self.name} splits the {self.halved} into two halves, so it must be even, "
                f"but in {list(case.shape)} it is {case.shape[-1]}"
            )

    def tiled_shape(self, case: Case) -> Shape:
        return _halved(case.shape)


def _halved(shape: Shape) -> Shape:
    return (*shape[:-1], shape[-1] // 2)


def halves_of(x: View, grid: Grid) -> list[View]:
    first_row = [0] * (len(grid.shape) - 1)
    return [x.window([*first_row, start], grid.shape) for start in (0, grid.shape[-1])]


def _swiglu(builder: Builder, out: View, gate: View, up: View) -> None:
    logistic(builder, out, gate, times_x=True)
    builder.vector("mul", out, out, up)


class SwiGlu(_OnHalves):
    def __init__(self) -> None:
        summary = "out = silu(first half of x's last axis) * second half; shape is x's"
        super().__init__("swiglu", summary, ("gate", "up"), _swiglu, steps=5)
        self.scratch_copies = 0

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        return [Operand("out", _halved(case.shape), case.dtype)]

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import SwiGluCheck

        return SwiGluCheck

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


class Rope(_OnHalves):
    ranks = range(3, 4)
    halved = "head size"

    def __init__(self) -> None:
        summary = "out = x * cos + (-second half, first half of x) * sin; heads share cos and sin"
        super().__init__("rope", summary, ("x", "cos", "sin"), _rotate, steps=3)

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return ("tokens", "heads", "head_size")

    def inputs(self, case: Case) -> list[Operand]:
        tokens, _, head_size = case.shape
        tables = (Operand(name, (tokens, 1, head_size), case.dtype) for name in ("cos", "sin"))
        return [self.operand(case, "x"), *tables]

    def check_class(self) -> type[Check]:
        from farm.ops.checks.elementwise import RopeCheck

        return RopeCheck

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


SWIGLU = SwiGlu()
OPS = (SWIGLU, Rope())
