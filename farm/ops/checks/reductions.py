"""Checks of sums and maxima along an axis."""

from collections.abc import Sequence
from dataclasses import replace
from math import floor, log2, sqrt
from typing import Any

import torch

from farm.ops.checks.base import Check
from farm.ops.checks.hard_rows import (
    LARGE_SCALE,
    ZERO_ROW,
    HardRows,
    RowKind,
    large_row,
    marked_row,
    shifted_row,
    tiny_row,
)
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.telling_inputs import (
    FLOAT16_LARGEST,
    PEAK_HEIGHT,
    cancel_sums,
    cancelled_tolerance,
    largest_scale_of_sums,
    marked_places,
)


class ReductionCheck(Check):
    @property
    def special_share(self) -> float:
        return 0.5 / self.row_length  # so that most results stay finite

    @property
    def large_scale(self) -> float:
        # A sum that overflows float16 would hide its terms.
        return min(super().large_scale, FLOAT16_LARGEST / (8 * sqrt(self.row_length)))


class SumCheck(ReductionCheck):
    def make_telling(self, *inputs: torch.Tensor) -> None:
        cancel_sums(inputs[0].movedim(self.axis, -1), self.spread)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [inputs[0].sum(self.axis)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return cancelled_tolerance(self, self.row_length, self.spread)

    def row_kinds(self) -> Sequence[RowKind]:
        """The terms of a shifted row pile up, until a narrow running sum loses them."""
        fitting = 2.0 ** floor(log2(FLOAT16_LARGEST / 4 / self.row_length))
        shift = min(4, fitting) if self.dtype == "float16" else 4
        large = large_row(largest_scale_of_sums(self, self.row_length))
        return [large, shifted_row(shift), tiny_row(), ZERO_ROW]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        piled_up = self.step * self.row_length**1.5  # if the terms are added one by one
        atol = rows.each(lambda kind: usual.atol * kind.reach + piled_up * kind.shift)
        return replace(usual, atol=atol)


class MaxCheck(ReductionCheck):
    def make_telling(self, *inputs: torch.Tensor) -> None:
        """A maximum shows only the tile that holds its peak, so the rows' peaks are spread out.

        A lone row ends in its peak, which exposes a dropped tail but passes a kernel that keeps
        only the last tile. So odd seeds leave that peak where it fell.
        """
        rows = inputs[0].movedim(self.axis, -1)
        if rows.numel() > rows.shape[-1] or self.seed % 2 == 0:
            places = marked_places(rows.shape, per_row=1)
            peaks = rows.amax(-1, keepdim=True)[(*places[:-1], [0])] + self.spread
            if self.params["inputs"] == "special":  # an infinite peak must be the only one too
                rows[places[:-1]] = rows[places[:-1]].nan_to_num_(posinf=0, neginf=float("-inf"))
            rows[places] = peaks

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [inputs[0].amax(self.axis)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return Tolerance(0, 0)

    def row_kinds(self) -> Sequence[RowKind]:
        large = large_row(self.largest_scale, marks=1)
        return [shifted_row(-LARGE_SCALE, marks=1), large, tiny_row(marks=1), marked_row(1)]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x = rows.applied(inputs[0])
        rows.mark(x, self.axis, lambda _: PEAK_HEIGHT)
        return [x]
