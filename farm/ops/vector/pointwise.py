"""The elementwise ops: arithmetic, activations and casts."""

from dataclasses import replace

from farm.ops.case import Case, Operand
from farm.ops.params import Param, by_name, dtype_or
from farm.ops.vector.broadcast import Binary
from farm.ops.vector.vector_op import FLOATS, Elementwise

_INTEGERS = ("int8", "int32", "int64")


class Cast(Elementwise):
    def __init__(self) -> None:
        # The vendor's TensorMove is a cast to the same dtype.
        super().__init__("cast", "out = x, as `out_dtype`", "x", ("Cast", "TensorMove"))
        help = "a floating dtype; auto: float16 for float32, else float32"
        self.problem_params = by_name(
            *self.problem_params.values(),
            Param("out_dtype", "auto", dtype_or("auto", *FLOATS), help, True),
        )

    def _natural(self, case: Case) -> str:
        return "float16" if case.dtype == "float32" else "float32"

    def canonical_params(self, case: Case) -> dict[str, object]:
        natural = case.params["out_dtype"] == self._natural(case)
        return super().canonical_params(case) | ({"out_dtype": "auto"} if natural else {})

    def outputs(self, case: Case) -> list[Operand]:
        dtype = case.params["out_dtype"]
        out = self.operand(case, "out")
        return [replace(out, dtype=self._natural(case) if dtype == "auto" else dtype)]


OPS = (
    Binary("add", "out = a + b", "ab", ("Add", "Adds")),
    Binary("sub", "out = a - b", "ab", ("Sub",)),
    Binary("mul", "out = a * b", "ab", ("Mul", "Muls")),
    Binary("div", "out = a / b", "ab", ("Div", "RealDiv")),
    Binary("maximum", "out = max(a, b)", "ab", ("Maximum",), dtypes=(*FLOATS, *_INTEGERS)),
    Elementwise("relu", "out = max(x, 0)", "x", ("Relu",)),
    Elementwise("exp", "out = exp(x)", "x", ("Exp",)),
    Elementwise("gelu", "out = x * (1 + erf(x / sqrt(2))) / 2", "x", ("Gelu", "FastGelu"), steps=5),
    Elementwise("sigmoid", "out = 1 / (1 + exp(-x))", "x", ("Sigmoid",), steps=4),
    Elementwise("silu", "out = x / (1 + exp(-x))", "x", ("Silu", "Swish"), steps=4),
    Cast(),
)
