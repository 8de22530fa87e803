"""Checks of rotary embedding, alone or after a norm of each head."""

from math import sqrt

import torch

from farm.ops.checks.elementwise import LARGEST_DRAW, FormulaCheck, rope
from farm.ops.checks.norms import RmsNormCheck
from farm.ops.checks.probe import Tolerance


def _fill_with_angles(cos: torch.Tensor, sin: torch.Tensor) -> None:
    """Every column has an angle of its own, so that a table's wrong half shows."""
    angles = 2 * cos.float().nan_to_num(0, 0, 0)
    cos.copy_(angles.cos())
    sin.copy_(angles.sin())


class RopeCheck(FormulaCheck):
    def make_telling(self, *inputs: torch.Tensor) -> None:
        _fill_with_angles(*inputs[-2:])

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """The two products may cancel, which leaves their rounding as an absolute error."""
        usual, cancelled = super().tolerance(*inputs), LARGEST_DRAW * self.spread
        return Tolerance(usual.rtol, usual.atol + cancelled * self.step, cancelled=cancelled)


class QkNormRopeCheck(RmsNormCheck):
    def make_telling(self, *inputs: torch.Tensor) -> None:
        super().make_telling(*inputs)
        _fill_with_angles(*inputs[-2:])

    def reference(self, *inputs: torch.Tensor) -> list[torch.Tensor]:
        x, q_gamma, k_gamma, cos, sin = inputs
        is_query = torch.arange(x.shape[1]) < x.shape[1] - self.params["kv_heads"]
        (normed,) = super().reference(x, torch.where(is_query[:, None], q_gamma, k_gamma))
        return [rope(normed, cos, sin)]

    def tolerance(self, *inputs: torch.Tensor) -> Tolerance:
        """The two products may cancel. No normalised value passes the root of the head size."""
        cancelled = sqrt(self.row_length) * float(torch.cat(inputs[1:3]).abs().max())
        atol = 4 * self.step * cancelled + self.smallest()
        return Tolerance(self.rtol, atol, cancelled=cancelled)
