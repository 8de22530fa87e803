"""Checks of the ops that quantise each row to int8, with a scale that its largest value sets."""

from collections.abc import Sequence
from dataclasses import fields, replace
from functools import cached_property
from typing import Any, ClassVar

import torch

from farm.ops.checks.base import Check
from farm.ops.checks.elementwise import swiglu
from farm.ops.checks.hard_rows import ZERO_ROW, HardRows, RowKind, large_row, marked_row, tiny_row
from farm.ops.checks.norms import AddRmsNormCheck, RmsNormCheck
from farm.ops.checks.probe import Ties, Tolerance
from farm.ops.checks.telling_inputs import PEAK_HEIGHT, marked_places

_LARGEST_INT8 = 127.0
# Kernels guard their division with a small number, which moves the values of a tiny row this far.
_GUARDED_REACH = 1 / 16


def _peaks(x: torch.Tensor) -> torch.Tensor:
    return x.amax(-1, keepdim=True).maximum(x.amin(-1, keepdim=True).neg_())


def _unrounded(x: torch.Tensor) -> torch.Tensor:
    return x.div(_peaks(x).clamp_(min=torch.finfo(x.dtype).tiny)).mul_(_LARGEST_INT8)


class QuantCheck(Check):
    special_values = (0.0, -0.0)  # no integer stands for an infinity
    rounding_steps = 4  # the scale, its reciprocal and their product are each rounded to float32

    def unquantised(self, *inputs: torch.Tensor) -> torch.Tensor:
        return inputs[0]

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """The rows' peaks, of either sign, are spread out as those of `reduce_max` are."""
        rows = inputs[0].view(-1, inputs[0].shape[-1])
        if len(rows) > 1 or self.seed % 2 == 0:
            places = marked_places(rows.shape, per_row=1)
            rows[places] = (_peaks(rows)[places[0], 0] + self.spread).copysign(rows[places])
        if self.params["inputs"] == "special" and len(rows) > 1:
            rows[len(rows) // 2] = 0

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        values = self.unquantised(*inputs)
        return [_unrounded(values).round_(), _peaks(values).div_(_LARGEST_INT8)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        rtol = self.rounding_steps * self.step
        ties = self._ties(_LARGEST_INT8 * rtol, *inputs)
        return Tolerance(rtol, self.smallest("float32"), ties=ties)

    def _ties(self, reach: float, *inputs: torch.Tensor) -> Ties:
        exact = _unrounded(self.unquantised(*inputs)).flatten()
        (places,) = exact.frac().abs_().sub_(0.5).abs_().le(reach).nonzero().T
        return Ties(places, exact[places].floor())

    def row_kinds(self) -> Sequence[RowKind]:
        return [ZERO_ROW, large_row(self.largest_scale, 1), tiny_row(marks=1), marked_row(1)]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x = rows.applied(inputs[0])
        rows.mark(x, -1, lambda _: PEAK_HEIGHT, signed=True)
        return [x]

    def hard_tolerance(
        self, out: Any, usual: Tolerance, rows: HardRows, *inputs: torch.Tensor
    ) -> Tolerance:
        if out.name == "out":
            return replace(usual, ties=self._ties(_GUARDED_REACH, *inputs))
        # Any scale turns integers that are all zero back into a row of zeros.
        is_free = out.name == "scale"
        return replace(usual, atol=usual.atol + is_free * rows.each(lambda kind: not kind.scale))


class SwiGluQuantCheck(QuantCheck):
    rounding_steps = 16  # a value and its row's peak have each been through several more

    @property
    def row_length(self) -> int:
        return self.shape[-1] // 2

    def unquantised(self, *inputs: torch.Tensor) -> torch.Tensor:
        return swiglu(inputs[0])

    def make_telling(self, *inputs: torch.Tensor) -> None:
        """Both halves peak at the same place, and the gate is open there."""
        gate, up = inputs[0].chunk(2, -1)
        for half in (gate, up):
            super().make_telling(half)
        gate.scatter_(-1, *reversed(gate.abs().max(-1, keepdim=True)))

    def row_kinds(self) -> Sequence[RowKind]:
        """Both halves are scaled, so their product is as tiny as other ops' tiny rows."""
        return [ZERO_ROW, large_row(marks=1), tiny_row(2.0**-5, marks=1), marked_row(1)]

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x = rows.applied(inputs[0])
        for half, signed in zip(x.chunk(2, -1), (False, True), strict=True):
            rows.mark(half, -1, lambda _: PEAK_HEIGHT, signed)
        return [x]


class RmsNormQuantCheck(QuantCheck):
    norm_check: ClassVar[type[RmsNormCheck]] = RmsNormCheck
    sums_rows = True
    rounding_steps = 16

    @cached_property
    def _norm(self) -> RmsNormCheck:
        return self.norm_check(*(getattr(self, field.name) for field in fields(self)))

    def unquantised(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self._norm.reference(*inputs)[0]

    def make_telling(self, *inputs: torch.Tensor) -> None:
        self._norm.make_telling(*inputs)

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """Only the scale is a float, so it is held to float32's rounding whatever the dtype."""
        usual = super().tolerance(*inputs)
        return replace(usual, rtol=usual.rtol + self._norm.summing_rtol)

    def row_kinds(self) -> Sequence[RowKind]:
        return self._norm.row_kinds()

    def hardened(self, rows: HardRows, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return self._norm.hardened(rows, *inputs)


class AddRmsNormQuantCheck(RmsNormQuantCheck):
    norm_check = AddRmsNormCheck

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        return [*super().reference(*inputs), inputs[0] + inputs[1]]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        return replace(self._norm.tolerance(), ties=super().tolerance(*inputs).ties)
