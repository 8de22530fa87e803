"""Elementwise functions that take several of the vector unit's steps."""

from __future__ import annotations

from math import inf

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.applying import Formula, dtype_among, in_float32
from farm.frontends.pypto.operations.primitives import Operand, Steps, is_float

_LARGEST_SHIFT = 63  # the vector unit takes a shift's lowest six bits


@in_float32
def floor_div(do: Steps, a: Operand, b: Operand) -> Value:
    if not is_float(dtype_among(a, b)):
        return do("div", a, b)
    # The floor of a rounded quotient can be one too high.
    return do("rint", do("div", do("sub", a, do("mod", a, b)), b))


def ceil_div(do: Steps, a: Operand, b: Operand) -> Value:
    return do("add", floor_div(do, a, b), do("ne", do("mod", a, b), 0, dtype=dtype_among(a, b)))


def gcd(do: Steps, a: Operand, b: Operand) -> Value:
    """Euclid's method needs under 1.5 turns for each bit. A remainder by zero is zero."""
    dtype = dtype_among(a, b)
    for _ in range(12 * ELEMENT_TYPES[dtype].size_bytes):
        a, b = do("select", b, b, a, dtype=dtype), do("rem", a, b)
    return do("abs", a)


def shift(function: str) -> Formula:
    def formula(do: Steps, x: Operand, bits: Operand) -> Value:
        """As in torch, a negative or too large a count shifts every bit out."""
        if not isinstance(bits, Value):
            return do(function, x, min(max(bits, -1), _LARGEST_SHIFT))
        bits = do("min", bits, _LARGEST_SHIFT)
        return do(function, x, bits if bits.dtype.startswith("u") else do("max", bits, -1))

    return formula


def bitwise_not(do: Steps, x: Value) -> Value:
    return do("xor", x, 1 if x.dtype == "bool" else -1)


def sign(do: Steps, x: Value) -> Value:
    return do("sub", do("lt", 0, x, dtype=x.dtype), do("lt", x, 0, dtype=x.dtype))


def signbit(do: Steps, x: Value) -> Value:
    return do("lt", do("copysign", 1.0, x) if is_float(x.dtype) else x, 0)


def isfinite(do: Steps, x: Value) -> Value:
    return do("lt", do("abs", x), inf) if is_float(x.dtype) else do("eq", x, x)


def leaky_relu(do: Steps, x: Value, slope: Operand) -> Value:
    return do("select", do("le", 0, x), x, do("mul", x, slope))


@in_float32
def cbrt(do: Steps, x: Value) -> Value:
    return do("copysign", do("pow", do("abs", x), 1 / 3), x)


@in_float32
def exp2(do: Steps, x: Value) -> Value:
    return do("pow", 2.0, x)


@in_float32
def erfc(do: Steps, x: Value) -> Value:
    return do("sub", 1.0, do("erf", x))


@in_float32
def expm1(do: Steps, x: Value) -> Value:
    """Unlike exp(x) - 1, this keeps its precision near zero."""
    return do("mul", do("tanh", do("mul", x, 0.5)), do("add", do("exp", x), 1.0))


@in_float32
def sigmoid(do: Steps, x: Value) -> Value:
    return do("reciprocal", do("add", do("exp", do("neg", x)), 1.0))


@in_float32
def exp_of_difference(do: Steps, a: Operand, b: Operand) -> Value:
    return do("exp", do("sub", a, b))
