"""Checks of the ops that reduce nothing."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import sqrt
from typing import Any, NamedTuple

import torch

from farm.ops.checks.base import Check
from farm.ops.checks.hard_rows import (
    HUGE_SCALE,
    ZERO_ROW,
    HardRows,
    RowKind,
    large_row,
    shifted_row,
    tiny_row,
)
from farm.ops.checks.probe import Tolerance

# exp overflows float32 past 88, where the true result is still a subnormal times the input.
_UNDERFLOW = 1e-35
LARGEST_DRAW = 8  # in standard deviations; no random input is larger
_WIDE_INTEGERS = RowKind("integers that float32 cannot hold", scale=1_000_003)


class Formula(NamedTuple):
    reference: Callable[..., torch.Tensor]
    inner_steps: int = 0  # float32 roundings before the result's own
    cancelled_steps: int = 0  # of something that is added to 1, which leaves an absolute error
    may_underflow: bool = False
    grows: bool = True  # with its input, and so does an absolute error


def swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, -1)
    return gate.sigmoid().mul_(gate).mul_(up)


def _geglu(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.gelu(gate, approximate="tanh").mul_(up)


def rope(x: torch.Tensor, cos: torch.Tensor, sin: torch.Tensor) -> torch.Tensor:
    """Only as much of each head is turned as the tables are wide."""
    out, turned = x.clone(), x[..., : cos.shape[-1]]
    first, second = turned.chunk(2, -1)
    out[..., : cos.shape[-1]].mul_(cos).addcmul_(torch.cat([-second, first], -1), sin)
    return out


_FORMULAS = {
    "add": Formula(torch.add),
    "sub": Formula(torch.sub),
    "mul": Formula(torch.mul),
    "div": Formula(torch.div),
    "maximum": Formula(torch.maximum),
    "relu": Formula(torch.relu),
    "cast": Formula(lambda x: x),
    "exp": Formula(torch.exp, 3, may_underflow=True, grows=False),  # a short series
    # 1 + erf(x) cancels for negative x, down to about -6, where it is 0.
    "gelu": Formula(lambda x: x * (-x / sqrt(2)).erfc() / 2, 4, cancelled_steps=6),
    "sigmoid": Formula(torch.sigmoid, 3, may_underflow=True, grows=False),
    "silu": Formula(lambda x: x * x.sigmoid(), 3, may_underflow=True),
    "swiglu": Formula(swiglu, 4),
    "geglu": Formula(_geglu, 8, cancelled_steps=6),  # 1 + tanh(x) cancels too
    "rope": Formula(rope, 2),
}


class FormulaCheck(Check):
    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [_FORMULAS[self.op].reference(*inputs)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        formula, dtype = _FORMULAS[self.op], self.outputs[0].dtype
        atol = formula.cancelled_steps * self.step + formula.may_underflow * _UNDERFLOW
        is_activation = formula.inner_steps > 0 and self.op != "exp"  # they add something to 1
        return Tolerance(
            self.epsilon(dtype) + formula.inner_steps * self.step,
            self.smallest(dtype) + atol,
            cancelled=float(is_activation),
        )

    def row_kinds(self) -> Sequence[RowKind]:
        if self.dtype.startswith("int"):
            return [_WIDE_INTEGERS] * (self.dtype != "int8")
        huge = [large_row(HUGE_SCALE)] * (self.dtype == "bfloat16")
        return [large_row(), *huge, tiny_row(), large_row(8), ZERO_ROW, shifted_row(-8)]


class ElementwiseCheck(FormulaCheck):
    @property
    def rows_shape(self) -> Sequence[int]:
        """Each place along the longest axis counts as a row, so one set has every kind."""
        longest = max(range(len(self.shape)), key=self.shape.__getitem__)
        return [size if axis == longest else 1 for axis, size in enumerate(self.shape)]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """A divisor stays as it is, and so does an input that all rows share."""

        def has_rows(tensor: torch.Tensor) -> bool:
            return torch.broadcast_shapes(tensor.shape, rows.shape) == tensor.shape

        others = [rows.applied(b) if has_rows(b) and self.op != "div" else b for b in inputs[1:]]
        return [rows.applied(inputs[0]), *others]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        return super().hard_tolerance(out, usual, rows) if _FORMULAS[self.op].grows else usual


class GatedCheck(FormulaCheck):
    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """The second half multiplies the activation's absolute error."""
        usual = super().tolerance(*inputs)
        of_gate = _UNDERFLOW + _FORMULAS[self.op].cancelled_steps * self.step
        return replace(usual, atol=usual.atol + of_gate * LARGEST_DRAW * self.spread)

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        return replace(usual, atol=usual.atol * rows.each(lambda kind: kind.reach**2))


class TransposeCheck(ElementwiseCheck):
    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [inputs[0].mT]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return Tolerance(0, 0)

    def cause(self, rows: HardRows, out: Any) -> Any:
        *leading, height, width = rows.shape
        return replace(rows, shape=(*leading, width, height)).cause(out.shape)

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        return usual


class FillCheck(Check):
    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        i, j = (torch.arange(size, dtype=torch.float64) for size in self.shape)
        return [i[:, None] + j]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return Tolerance(0, 0)

    @property
    def rows_shape(self) -> Sequence[int]:
        return (1, 1)

    def row_kinds(self) -> Sequence[RowKind]:
        return []  # it has no inputs
