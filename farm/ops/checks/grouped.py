"""The check of the grouped product, which may end in SwiGLU."""

from dataclasses import replace
from math import log2, sqrt
from typing import Any

import torch

from farm.ops.checks.elementwise import swiglu
from farm.ops.checks.hard_rows import HardRows
from farm.ops.checks.probe import Tolerance
from farm.ops.checks.products import QuantMatmulCheck

_LARGEST_SUM = 8  # as a multiple of `gate_size`
# Gates of this size overflow a naive exp, and their products with the second half fit float16.
_LARGE_GATE = 16.0


class GroupedMatmulCheck(QuantMatmulCheck):
    @property
    def is_gated(self) -> bool:
        return self.params.get("swiglu", False)

    @property
    def gate_size(self) -> float:
        """About how large the sums are made. On much larger ones, SiLU could pass for ReLU."""
        return _LARGE_GATE if self.params["inputs"] == "large" else 1.0

    @property
    def shrinking(self) -> float:
        """What brings the sums to `gate_size`. It is a power of two, so exact sums stay exact."""
        drawn_size = self.spread**2 * sqrt(self.depth) / (8 if self.scheme == "w8a8" else 1)
        return 2.0 ** round(log2(self.gate_size / drawn_size))

    def make_telling(self, *inputs: torch.Tensor) -> None:
        super().make_telling(*inputs)
        if self.is_gated:
            self._by_name(inputs)["a_scale" if self.scheme == "w8a8" else "a"].mul_(self.shrinking)

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        (sums,) = super().reference(*inputs)
        return [swiglu(sums) if self.is_gated else sums]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """The error of each half's sum is multiplied by the other half."""
        of_sums = super().tolerance(*inputs)
        if not self.is_gated:
            return of_sums
        sum_error = (of_sums.atol - self.smallest()) * self.shrinking + self.step
        atol = 2 * _LARGEST_SUM * self.gate_size * sum_error + self.smallest()
        return Tolerance(self.epsilon() + 12 * self.step, atol, cancelled=self.gate_size**2)

    @property
    def largest_scale(self) -> float:
        return _LARGE_GATE if self.is_gated and self.dtype == "float16" else super().largest_scale

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        scaled_factors = 2 if self.is_gated else 1
        return replace(usual, atol=usual.atol * rows.each(lambda kind: kind.reach**scaled_factors))
