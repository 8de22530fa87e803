"""Checks of the norms."""

from collections.abc import Sequence
from dataclasses import replace
from math import sqrt
from typing import Any

import torch

from farm.ops.checks.base import Check
from farm.ops.checks.hard_rows import (
    ZERO_ROW,
    HardRows,
    RowKind,
    large_row,
    marked_row,
    marks_for,
    shifted_row,
    tiny_row,
)
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.telling_inputs import mark_squares

_BESIDE_SQUARES = 0.2  # this leaves the marks over nine tenths of a row's squares
# In float32, a variance taken as the mean square less the squared mean then loses most digits.
# A half dtype could not hold the values about a mean that is so far out.
_MEANS = {"float32": 512, "float16": 16, "bfloat16": 8}


def _normalised(x: torch.Tensor, epsilon: float) -> torch.Tensor:
    squares = torch.linalg.vector_norm(x, dim=-1, keepdim=True).square_()
    return x * (squares / x.shape[-1] + epsilon).rsqrt_()


class RmsNormCheck(Check):
    special_values = (0.0, -0.0)  # an infinity would only give rows of NaN
    sums_rows = True

    @property
    def summing_rtol(self) -> float:
        """The relative error of float32 arithmetic, if a row's squares are added one by one."""
        return self.step * (8 + sqrt(self.row_length))

    @property
    def rtol(self) -> float:
        return self.epsilon() + self.summing_rtol

    def make_telling(self, *inputs: torch.Tensor) -> None:
        mark_squares(inputs[0], self.spread, self.rtol)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x, gamma = inputs
        return [_normalised(x, 1e-6).mul_(gamma)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return Tolerance(self.rtol, self.smallest())

    def row_kinds(self) -> Sequence[RowKind]:
        """The root halves a mark's share. Epsilon would hide the marks of a tiny row."""
        marks = marks_for(self.row_length, 2.8 * self.hard_rtol(self.rtol))
        large, shifted = large_row(self.largest_scale, marks), shifted_row(_MEANS[self.dtype])
        return [large, tiny_row(), shifted, ZERO_ROW, *[marked_row(marks)] * bool(marks)]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x = rows.applied(inputs[0], _BESIDE_SQUARES)
        rows.mark(x, -1, lambda marks: sqrt(self.row_length / marks), signed=True)
        return [x, *inputs[1:]]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        return usual


class LayerNormCheck(RmsNormCheck):
    def make_telling(self, *inputs: torch.Tensor) -> None:
        super().make_telling(*inputs)
        # Where beta cancels, the error of a long sum is absolute, and would hide a wrong mean.
        inputs[2].div_(sqrt(1 + self.row_length / 1024))

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x, gamma, beta = inputs
        return [torch.nn.functional.layer_norm(x, gamma.shape, gamma, beta, eps=1e-5)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """Taking the mean away, and adding beta, cancel: what is left is an absolute error."""
        x, gamma, beta = inputs[0], inputs[1].abs(), inputs[2].abs()
        spread = (x.var(-1, correction=0) + 1e-5).sqrt()
        cancelled = beta.add_(gamma, alpha=float((x.mean(-1).abs() / spread).max()))
        atol = float(self.summing_rtol * cancelled.max() + 8 * self.step * gamma.max())
        return Tolerance(
            self.rtol, atol + self.smallest(), cancelled=cancelled.float().mul_(3).numpy()
        )

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        """The error of a row's mean grows with the mean, as a multiple of the row's spread."""
        variances, means = torch.var_mean(inputs[0], -1, correction=0, keepdim=True)
        far_out = means.abs() / (variances + 1e-5).sqrt()
        return replace(usual, atol=usual.atol + self.summing_rtol * far_out * inputs[1].abs().max())


class AddRmsNormCheck(RmsNormCheck):
    @property
    def rtol(self) -> float:
        """A kernel may normalise the sum before it is rounded to the dtype, or after."""
        return super().rtol + self.epsilon()

    def make_telling(self, *inputs: torch.Tensor) -> None:
        mark_squares(inputs[0], sqrt(2) * self.spread, self.rtol)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x, residual, gamma = inputs
        total = x + residual
        return [*super().reference(total, gamma), total]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x, residual, gamma = super().hardened(rows, *inputs)
        return [x, rows.applied(residual, _BESIDE_SQUARES / 2), gamma]
