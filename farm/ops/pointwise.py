"""The elementwise ops: arithmetic, activations and casts."""

from dataclasses import replace
from typing import Any

from farm.device_sim.dtypes import dtype_name
from farm.ops.broadcast import Binary
from farm.ops.case import Case, Operand
from farm.ops.params import Param, by_name, one_of
from farm.ops.vector_op import FLOATS, Elementwise


def _parse_float_dtype(value: Any) -> str:
    return "auto" if str(value).lower() == "auto" else one_of(*FLOATS)(dtype_name(str(value)))


class Cast(Elementwise):
    def __init__(self) -> None:
        super().__init__("cast", "out = x, as `out_dtype`", "x")
        help = "a floating dtype; auto: float16 for float32, else float32"
        self.problem_params = by_name(
            *self.problem_params.values(),
            Param("out_dtype", "auto", _parse_float_dtype, help, True),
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
    Binary("add", "out = a + b", "ab"),
    Binary("sub", "out = a - b", "ab"),
    Binary("mul", "out = a * b", "ab"),
    Binary("div", "out = a / b", "ab"),
    Binary(
        "maximum",
        "out = max(a, b)",
        "ab",
        dtypes=(*FLOATS, "int8", "int32", "int64"),
    ),
    Elementwise("relu", "out = max(x, 0)", "x"),
    Elementwise("exp", "out = exp(x)", "x"),
    Elementwise("gelu", "out = x * (1 + erf(x / sqrt(2))) / 2", "x", steps=5),
    Elementwise("sigmoid", "out = 1 / (1 + exp(-x))", "x", steps=4),
    Elementwise("silu", "out = x / (1 + exp(-x))", "x", steps=4),
    Cast(),
)
