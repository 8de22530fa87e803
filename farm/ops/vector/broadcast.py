"""Ops of two inputs, the second of which may be smaller and repeat, as in NumPy."""

import re
from dataclasses import replace
from itertools import dropwhile
from typing import Any

from farm.base.errors import InputError
from farm.ops.case import Case, Operand, Shape
from farm.ops.params import Param, by_name, dtype_or
from farm.ops.vector.vector_op import FLOATS, Elementwise


def _parse_b_shape(value: Any) -> str:
    """Leading sizes of 1 change nothing, so they are dropped."""
    text = "x".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
    text = re.sub(r"\s*[x×]\s*", "x", text.strip().lower())
    if text == "same":
        return text
    if not re.fullmatch(r"[1-9][0-9]{0,17}(x[1-9][0-9]{0,17})*", text):
        raise InputError(f"{value!r} is neither 'same' nor positive sizes such as 256 or 4096x1")
    return "x".join(dropwhile("1".__eq__, text.split("x"))) or "1"


B_SHAPE = Param(
    "b_shape",
    "same",
    _parse_b_shape,
    "b's shape as text, such as 256 or 4096x1; it broadcasts to the shape, as in NumPy",
    of_problem=True,
    is_sizes=True,
)


B_DTYPE = Param(
    "b_dtype", "same", dtype_or("same", *FLOATS), "b's floating dtype; the output has a's", True
)


def _b_dtype(case: Case) -> str:
    return case.dtype if (dtype := case.params.get("b_dtype", "same")) == "same" else str(dtype)


def _b_shape(case: Case) -> Shape:
    """The shape of b, with leading sizes of 1 up to the rank of the case."""
    text = case.params.get("b_shape", "same")
    sizes = case.shape if text == "same" else tuple(map(int, text.split("x")))
    return (1,) * (len(case.shape) - len(sizes)) + sizes


class Binary(Elementwise):
    problem_params = by_name(*Elementwise.problem_params.values(), B_SHAPE, B_DTYPE)
    profiler_reader = "binary"

    def validate(self, case: Case) -> None:
        super().validate(case)
        if _b_dtype(case) != case.dtype and case.dtype not in FLOATS:
            raise InputError(f"b_dtype needs a floating dtype, not {case.dtype}")
        sizes = _b_shape(case)
        pairs = zip(sizes, case.shape, strict=False)
        if len(sizes) > len(case.shape) or any(own not in (1, whole) for own, whole in pairs):
            raise InputError(
                f"b_shape {case.params['b_shape']} does not broadcast to {list(case.shape)}: "
                "counting from the last axis, each of its sizes must be 1 or the shape's"
            )

    def canonical_params(self, case: Case) -> dict[str, object]:
        is_same = _b_dtype(case) == case.dtype
        return super().canonical_params(case) | ({"b_dtype": "same"} if is_same else {})

    def inputs(self, case: Case) -> list[Operand]:
        a, b = super().inputs(case)
        return [a, replace(b, shape=_b_shape(case), dtype=_b_dtype(case))]
