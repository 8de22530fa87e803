"""The elementwise ops: arithmetic, activations and casts."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import sqrt
from typing import Any

from farm.device_sim import Builder, View
from farm.device_sim.dtypes import dtype_name
from farm.ops.broadcast import Binary
from farm.ops.case import Case, Operand
from farm.ops.elementwise import Elementwise
from farm.ops.params import Param, by_name, one_of
from farm.ops.vector_op import FLOATS


def _instruction(function: str) -> Callable[..., None]:
    return lambda builder, *tiles: builder.vector(function, *tiles)


def logistic(builder: Builder, out: View, x: View, *, times_x: bool) -> None:
    builder.vector("neg", out, x)
    builder.vector("exp", out, out)
    builder.vector("add", out, out, 1.0)
    builder.vector("div", out, x if times_x else 1.0, out)


def _gelu(builder: Builder, out: View, x: View) -> None:
    builder.vector("mul", out, x, 1 / sqrt(2))
    builder.vector("erf", out, out)
    builder.vector("add", out, out, 1.0)
    builder.vector("mul", out, out, 0.5)
    builder.vector("mul", out, out, x)


def _parse_float_dtype(value: Any) -> str:
    return "auto" if str(value).lower() == "auto" else one_of(*FLOATS)(dtype_name(str(value)))


class Cast(Elementwise):
    def __init__(self) -> None:
        super().__init__("cast", "out = x, as `out_dtype`", "x", _instruction("copy"))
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

    def works_in_float32(self, case: Case) -> bool:
        return False


OPS = (
    Binary("add", "out = a + b", "ab", _instruction("add")),
    Binary("sub", "out = a - b", "ab", _instruction("sub")),
    Binary("mul", "out = a * b", "ab", _instruction("mul")),
    Binary("div", "out = a / b", "ab", _instruction("div")),
    Binary(
        "maximum",
        "out = max(a, b)",
        "ab",
        _instruction("max"),
        dtypes=(*FLOATS, "int8", "int32", "int64"),
    ),
    Elementwise("relu", "out = max(x, 0)", "x", _instruction("relu")),
    Elementwise("exp", "out = exp(x)", "x", _instruction("exp")),
    Elementwise("gelu", "out = x * (1 + erf(x / sqrt(2))) / 2", "x", _gelu, steps=5),
    Elementwise("sigmoid", "out = 1 / (1 + exp(-x))", "x", partial(logistic, times_x=False), 4),
    Elementwise("silu", "out = x / (1 + exp(-x))", "x", partial(logistic, times_x=True), 4),
    Cast(),
)
