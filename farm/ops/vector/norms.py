"""The norms over the last axis."""

from math import prod

from farm.ops.case import Case, Operand
from farm.ops.vector.vector_op import VectorOp


class Norm(VectorOp):
    centres = False  # it takes each row's mean away first, and adds `beta` last
    epsilon = 1e-6
    scratch_copies = 2
    family, subfamily = "reducing", "norm"
    profiler_reader = "norm"

    def inputs(self, case: Case) -> list[Operand]:
        names = ("gamma", "beta") if self.centres else ("gamma",)
        weights = [Operand(name, case.shape[-1:], case.dtype) for name in names]
        return [self.operand(case, "x"), *weights]

    def flops(self, case: Case) -> int:
        return (7 if self.centres else 4) * prod(case.shape)


class RmsNorm(Norm):
    name = "rms_norm"
    summary = "out = x / sqrt(mean(x * x) + 1e-6) * gamma, over the last axis"
    check_name = "farm.ops.checks.norms:RmsNormCheck"
    vendor_types = ("RmsNorm", "GemmaRmsNorm")


class LayerNorm(Norm):
    name = "layer_norm"
    summary = "out = (x - mean) / sqrt(variance + 1e-5) * gamma + beta, over the last axis"
    centres, epsilon = True, 1e-5
    check_name = "farm.ops.checks.norms:LayerNormCheck"
    vendor_types = ("LayerNorm",)


class AddRmsNorm(Norm):
    name = "add_rms_norm"
    summary = "sum = x + residual; out = rms_norm(sum) with gamma"
    check_name = "farm.ops.checks.norms:AddRmsNormCheck"
    vendor_types = ("AddRmsNorm", "InplaceAddRmsNorm", "AddRmsNormCast", "AddRmsNormBias")

    def inputs(self, case: Case) -> list[Operand]:
        x, gamma = super().inputs(case)
        return [x, self.operand(case, "residual"), gamma]

    def outputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "out"), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return super().flops(case) + prod(case.shape)


RMS_NORM, ADD_RMS_NORM = RmsNorm(), AddRmsNorm()
OPS = (RMS_NORM, LayerNorm(), ADD_RMS_NORM)
