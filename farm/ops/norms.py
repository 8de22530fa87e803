"""The norms over the last axis."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand
from farm.ops.vector_op import VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check

RMS_EPSILON = 1e-6


class Norm(VectorOp):
    scratch_copies = 2

    def __init__(self, name: str, summary: str, centres: bool, epsilon: float) -> None:
        self.name, self.summary = name, summary
        self.centres, self.epsilon = centres, epsilon

    def inputs(self, case: Case) -> list[Operand]:
        weights = ("gamma", "beta") if self.centres else ("gamma",)
        return [
            self.operand(case, "x"),
            *(Operand(n, case.shape[-1:], case.dtype) for n in weights),
        ]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out")]

    def flops(self, case: Case) -> int:
        return (7 if self.centres else 4) * prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.norms import LayerNormCheck, RmsNormCheck

        return LayerNormCheck if self.centres else RmsNormCheck


class AddRmsNorm(Norm):
    def inputs(self, case: Case) -> list[Operand]:
        x, gamma = super().inputs(case)
        return [x, self.operand(case, "residual"), gamma]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out"), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return super().flops(case) + prod(case.shape)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.norms import AddRmsNormCheck

        return AddRmsNormCheck


ADD_RMS_NORM = AddRmsNorm(
    "add_rms_norm", "sum = x + residual; out = rms_norm(sum) with gamma", False, RMS_EPSILON
)
OPS = (
    Norm(
        "rms_norm",
        "out = x / sqrt(mean(x * x) + 1e-6) * gamma, over the last axis",
        False,
        RMS_EPSILON,
    ),
    Norm(
        "layer_norm",
        "out = (x - mean) / sqrt(variance + 1e-5) * gamma + beta, over the last axis",
        True,
        1e-5,
    ),
    ADD_RMS_NORM,
)
