"""The quantised matrix product: its operands and its work."""

from math import prod
from typing import Any

from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import Param, by_name, one_of, whole_number
from farm.ops.products.matmul import Matmul, a_and_b
from farm.ops.products.matmul_product import WEIGHT_BITS, Product
from farm.ops.vector.vector_op import FLOATS

GROUP_SIZE = Param(
    "group_size",
    128,
    whole_number(1, 1 << 30),
    "with w4a16: weights along k that share a scale",
    of_problem=True,
)
SCHEME_HELP = (
    "w8a8: int8 operands, with scales per row and per column; w8a16: int8 weights with scales per "
    "column; w4a16: 4-bit weights, two to a byte, with scales per group and column"
)


class QuantMatmul(Matmul):
    name = "quant_matmul"
    summary = "out = (a * a_scale) @ (b * b_scale), with integer weights b; a shape is as matmul's"
    dtypes: tuple[str, ...] = FLOATS
    default_dtype = "float16"
    family = "quantised"
    vendor_types: tuple[str, ...] = ("QuantBatchMatmul", "QuantMatmul", "WeightQuantBatchMatmul")
    profiler_reader = "quantised"
    problem_params = by_name(
        *(param for param in Matmul.problem_params.values() if param.name != "out_dtype"),
        Param("scheme", "w8a8", one_of(*WEIGHT_BITS), SCHEME_HELP, of_problem=True),
        GROUP_SIZE,
    )
    check_name = "farm.ops.checks.products:QuantMatmulCheck"

    def validate(self, case: Case) -> None:
        Op.validate(self, case)  # it has no `out_dtype` to check

    def canonical_params(self, case: Case) -> dict[str, Any]:
        has_groups = case.params["scheme"] == "w4a16"
        return dict(case.params) | ({} if has_groups else {"group_size": GROUP_SIZE.default})

    def inputs(self, case: Case) -> list[Operand]:
        product = Product.of(case)
        groups = [ceil_div(product.k, product.scale_depth)] * (product.scheme == "w4a16")
        scale_dtype = "float32" if product.scales_sums else case.dtype
        further = {
            "a_scale": ((*product.batches, product.m), scale_dtype),
            "b_scale": ((*product.b_matrices, *groups, product.n), scale_dtype),
            "bias": ((product.n,), case.dtype),
            "group_ends": (product.b_matrices, "int32"),
        }
        return a_and_b(product) + [Operand(name, *further[name]) for name in product.further_inputs]

    def outputs(self, case: Case) -> list[Operand]:
        product = Product.of(case)
        return [Operand("out", (*product.batches, product.m, product.out_columns), case.dtype)]

    def verification_bytes(self, case: Case) -> int:
        product, (a, b, *further) = Product.of(case), self.inputs(case)
        held = sum(
            operand.size_bytes + operand.float64_bytes
            for operand in [a, *further, *self.outputs(case)]
        )
        # Floats are drawn as float32. One matrix of B is put in rows, unpacked and made float64.
        drawn = 4 * prod(b.shape) * DTYPES[b.dtype].is_float
        return held + b.size_bytes + max(drawn, 11 * product.k * product.n) + a.float64_bytes


QUANT_MATMUL = QuantMatmul()
OPS = (QUANT_MATMUL,)
