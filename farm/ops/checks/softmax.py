"""The check of softmax."""

from collections.abc import Sequence
from math import ceil, log, sqrt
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
    marks_for,
    shifted_row,
)
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.telling_inputs import marked_places, marks_per_row


class SoftmaxCheck(Check):
    special_values = (float("-inf"), 0.0)  # masks; plus infinity would only give rows of NaN
    sums_rows = True

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Marks rise along a row, so that a running maximum has to be revised. Some rows have
        none, since a mark in the first tile would excuse a maximum taken from that tile alone."""
        rows = inputs[0].movedim(self.axis, -1)
        places = marked_places(rows.shape, marks_per_row(self.tolerance().rtol), row_share=0.75)
        count = places[-1].shape[-1]
        # The marks take half a row's weight. Among large inputs they must top every other value.
        least = rows.new_tensor(log(rows.shape[-1] / count) + 6 * (self.spread - 1))
        rows[places] = least + rows.new_tensor([log(2) * mark / count for mark in range(count)])
        if self.dtype != "float32":
            # The marks put the maximum far from the rest. This rounds all to the dtype's spacing
            # between 16 and 32, so that a kernel can still subtract them in half precision.
            rows.add_(24).sub_(24)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [inputs[0].softmax(self.axis)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """Relative, since outputs shrink with the row: a fixed atol would let zeros pass."""
        # exp turns the rounding of an argument near -100 into about 100 float32 steps.
        arithmetic = self.step * (128 + 2 * sqrt(self.row_length))
        atol = max(self.smallest(), self.epsilon() / self.row_length)
        return Tolerance(2 * self.epsilon() + arithmetic, atol)

    def row_kinds(self) -> Sequence[RowKind]:
        """A peak overflows a kernel whose maximum misses it, so the two come at the row's ends."""
        marks = marks_for(self.row_length, 1.4 * self.hard_rtol(self.tolerance().rtol))
        shifted = [shifted_row(sign * LARGE_SCALE, marks) for sign in (1, -1)]
        peaks = [marked_row(1)] * 2
        return [*shifted, *peaks, ZERO_ROW, marked_row(marks) if marks else large_row()]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        def height(marks: int) -> float:
            """Several marks take over nine tenths of the weight."""
            return LARGE_SCALE if marks == 1 else ceil(log(40 * self.row_length / marks))

        x = rows.applied(inputs[0])
        rows.mark(x, self.axis, height)
        return [x]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        return usual
