"""The ops that quantise each row of the last axis to int8, alone or after another op."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

from farm.ops.case import Case, Operand, Shape
from farm.ops.halves import SWIGLU, halved
from farm.ops.norms import ADD_RMS_NORM
from farm.ops.vector_op import VectorOp

if TYPE_CHECKING:
    from farm.ops.checks.base import Check


class DynamicQuant(VectorOp):
    name = "dynamic_quant"
    summary = "scale = max|x| / 127 over the last axis, as float32; out = round(x / scale), as int8"
    scratch_copies = 2

    def quantised_shape(self, case: Case) -> Shape:
        return case.shape

    def check_class(self) -> type[Check]:
        from farm.ops.checks.quantisers import QuantCheck

        return QuantCheck

    def inputs(self, case: Case) -> list[Operand]:
        return [self.operand(case, "x")]

    def outputs(self, case: Case) -> list[Operand]:
        scale = Operand("scale", case.shape[:-1] or (1,), "float32")
        return [Operand("out", self.quantised_shape(case), "int8"), scale]

    def flops(self, case: Case) -> int:
        return 4 * prod(self.quantised_shape(case))


class SwiGluQuant(DynamicQuant):
    name = "swiglu_quant"
    summary = "dynamic_quant of swiglu, in one kernel; shape is x's"

    def validate(self, case: Case) -> None:
        super().validate(case)
        SWIGLU.validate(case)

    def quantised_shape(self, case: Case) -> Shape:
        return halved(case.shape)

    def flops(self, case: Case) -> int:
        return SWIGLU.flops(case) + super().flops(case)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.quantisers import SwiGluQuantCheck

        return SwiGluQuantCheck


class AddRmsNormQuant(DynamicQuant):
    name = "add_rms_norm_quant"
    summary = "sum = x + residual; out and scale = dynamic_quant(rms_norm(sum)), in one kernel"
    scratch_copies = 3

    def inputs(self, case: Case) -> list[Operand]:
        return ADD_RMS_NORM.inputs(case)

    def outputs(self, case: Case) -> list[Operand]:
        return [*super().outputs(case), self.operand(case, "sum")]

    def flops(self, case: Case) -> int:
        return ADD_RMS_NORM.flops(case) + super().flops(case)

    def check_class(self) -> type[Check]:
        from farm.ops.checks.quantisers import AddRmsNormQuantCheck

        return AddRmsNormQuantCheck


DYNAMIC_QUANT, SWIGLU_QUANT, ADD_RMS_NORM_QUANT = DynamicQuant(), SwiGluQuant(), AddRmsNormQuant()
OPS = (DYNAMIC_QUANT, SWIGLU_QUANT, ADD_RMS_NORM_QUANT)
