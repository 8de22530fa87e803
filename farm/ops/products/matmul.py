"""The matrix product: its operands and its work."""

from typing import Any

from farm.base.errors import InputError
from farm.ops.base import Op
from farm.ops.case import Case, Operand
from farm.ops.params import COMMON_GIVENS, Param, boolean, by_name, dtype_or, one_of
from farm.ops.products.matmul_product import Product, accumulator_dtype


def _natural_out_dtype(dtype: str) -> str:
    return "int32" if dtype == "int8" else dtype


def a_and_b(product: Product) -> list[Operand]:
    a_shape = (product.k, product.m) if product.a_trans else (product.m, product.k)
    return [
        Operand("a", (*product.batches, *a_shape), product.dtype),
        Operand("b", product.b_shape, product.b_dtype),
    ]


class Matmul(Op):
    name = "matmul"
    summary = "out = a @ b; a shape is batch axes, then m, k, n"
    dtypes: tuple[str, ...] = ("float32", "float16", "bfloat16", "int8")
    ranks = range(3, 6)
    scratch_copies = 1
    is_product = True
    family = "matmul"
    vendor_types: tuple[str, ...] = ("MatMul", "BatchMatMul")
    profiler_reader = "matmul"
    problem_params = by_name(
        *COMMON_GIVENS,
        Param("a_trans", False, boolean, "A is stored k by m", of_problem=True),
        Param("b_trans", False, boolean, "B is stored n by k", of_problem=True),
        Param("bias", False, boolean, "add a vector of n to each row", of_problem=True),
        Param(
            "b_format",
            "nd",
            one_of("nd", "nz"),
            "nd: B is row-major; nz: B is stored in the cube's fractal layout",
            of_problem=True,
        ),
        Param(
            "out_dtype",
            "auto",
            dtype_or("auto"),
            "the input's dtype or float32; auto: the input's, or int32 for int8",
            of_problem=True,
        ),
    )
    check_name = "farm.ops.checks.products:MatmulCheck"

    def shape_axes(self, rank: int) -> tuple[str, ...]:
        return (*("batch", "batch2")[: max(0, rank - 3)], "m", "k", "n")

    def validate(self, case: Case) -> None:
        super().validate(case)
        allowed = dict.fromkeys([_natural_out_dtype(case.dtype), accumulator_dtype(case.dtype)])
        if case.params["out_dtype"] not in ("auto", *allowed):
            raise InputError(
                f"a {case.dtype} matmul gives {' or '.join(allowed)}, "
                f"not out_dtype {case.params['out_dtype']}"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        params = dict(case.params)
        if params["out_dtype"] == _natural_out_dtype(case.dtype):
            params["out_dtype"] = "auto"
        return params

    def inputs(self, case: Case) -> list[Operand]:
        product = Product.of(case)
        bias = [Operand("bias", (product.n,), _natural_out_dtype(case.dtype))] * product.has_bias
        return [*a_and_b(product), *bias]

    def outputs(self, case: Case) -> list[Operand]:
        *batches, m, _, n = case.shape
        dtype = case.params["out_dtype"]
        dtype = _natural_out_dtype(case.dtype) if dtype == "auto" else dtype
        return [Operand("out", (*batches, m, n), dtype)]

    def flops(self, case: Case) -> int:
        return Product.of(case).flops

    def verification_bytes(self, case: Case) -> int:
        unbiased = self.outputs(case)[0].float64_bytes if case.params["bias"] else 0
        return super().verification_bytes(case) + unbiased


MATMUL = Matmul()
OPS = (MATMUL,)
