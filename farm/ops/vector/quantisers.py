"""The ops that quantise each row of the last axis to int8, alone or after another op."""

from math import prod

from farm.ops.case import Case, Operand, Shape
from farm.ops.vector.halves import SWIGLU, halved
from farm.ops.vector.norms import ADD_RMS_NORM, RMS_NORM, Norm
from farm.ops.vector.vector_op import VectorOp


class DynamicQuant(VectorOp):
    name = "dynamic_quant"
    summary = "scale = max|x| / 127 over the last axis, as float32; out = round(x / scale), as int8"
    scratch_copies = 2
    check_name = "farm.ops.checks.quantisers:QuantCheck"
    family, subfamily = "reducing", name
    vendor_types: tuple[str, ...] = ("DynamicQuant",)
    profiler_reader = "rows"

    def quantised_shape(self, case: Case) -> Shape:
        return case.shape

    def outputs(self, case: Case) -> list[Operand]:
        scale = Operand("scale", case.shape[:-1] or (1,), "float32")
        return [Operand("out", self.quantised_shape(case), "int8"), scale]

    def flops(self, case: Case) -> int:
        return 4 * prod(self.quantised_shape(case))


class SwiGluQuant(DynamicQuant):
    name = subfamily = "swiglu_quant"
    summary = "dynamic_quant of swiglu, in one kernel; shape is x's"
    check_name = "farm.ops.checks.quantisers:SwiGluQuantCheck"
    vendor_types = ("SwiGluQuant", "DequantSwigluQuant")

    def validate(self, case: Case) -> None:
        super().validate(case)
        SWIGLU.validate(case)

    def quantised_shape(self, case: Case) -> Shape:
        return halved(case.shape)

    def flops(self, case: Case) -> int:
        return SWIGLU.flops(case) + super().flops(case)


class RmsNormQuant(DynamicQuant):
    name = subfamily = "rms_norm_quant"
    summary = "dynamic_quant of rms_norm, in one kernel"
    norm: Norm = RMS_NORM
    epsilon = RMS_NORM.epsilon
    scratch_copies = 3
    check_name = "farm.ops.checks.quantisers:RmsNormQuantCheck"
    vendor_types = ("RmsNormQuant", "RmsNormDynamicQuant")
    profiler_reader = "norm"

    def inputs(self, case: Case) -> list[Operand]:
        return self.norm.inputs(case)

    def flops(self, case: Case) -> int:
        return self.norm.flops(case) + super().flops(case)


class AddRmsNormQuant(RmsNormQuant):
    name = subfamily = "add_rms_norm_quant"
    summary = "sum = x + residual; out and scale = dynamic_quant(rms_norm(sum)), in one kernel"
    norm = ADD_RMS_NORM
    check_name = "farm.ops.checks.quantisers:AddRmsNormQuantCheck"
    vendor_types = ("AddRmsNormQuant", "AddRmsNormDynamicQuant")

    def outputs(self, case: Case) -> list[Operand]:
        return [*super().outputs(case), self.operand(case, "sum")]


DYNAMIC_QUANT, SWIGLU_QUANT = DynamicQuant(), SwiGluQuant()
RMS_NORM_QUANT, ADD_RMS_NORM_QUANT = RmsNormQuant(), AddRmsNormQuant()
OPS = (DYNAMIC_QUANT, SWIGLU_QUANT, RMS_NORM_QUANT, ADD_RMS_NORM_QUANT)
