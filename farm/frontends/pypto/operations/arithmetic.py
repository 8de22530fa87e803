"""Elementwise operations."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from farm.frontends.pypto.enums import DataType, PrecisionType
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations import formulas
from farm.frontends.pypto.operations.applying import (
    Formula,
    apply,
    in_float32,
    operands_of,
    steps_for,
)
from farm.frontends.pypto.operations.casting import cast
from farm.frontends.pypto.operations.primitives import (
    Steps,
    counting,
    dense,
    is_float,
    with_shape,
)
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import ceildiv
from farm.frontends.pypto.tensors import Element, Tensor, plain_number, value_of
from farm.frontends.pypto.tracing import current, own_tile
from farm.frontends.tracing.faults import fault
from farm.frontends.tracing.unknown_names import named
from farm.kernels.targets.pypto import spelled

_TAKING_INTEGERS_AS_FLOATS = ("exp2", "expm1", "copysign")
_BITS = 8


def _as_float(given: Any) -> Any:
    is_integers = isinstance(given, Tensor) and not is_float(value_of(given).dtype)
    return cast(given, DataType("float32")) if is_integers else given


def _apply(name: str, formula: str | Formula, *given: Any, only: str) -> Tensor:
    operands = map(_as_float, given) if name in _TAKING_INTEGERS_AS_FLOATS else given
    return apply(name, formula or name, *operands, only=only)


def _unary(name: str, formula: str | Formula = "", only: str = "floats") -> Callable:
    def operation(input: Tensor, precision_type: Any = None) -> Tensor:
        return _apply(name, formula, input, only=only)

    return named(name, operation)


def _binary(name: str, formula: str | Formula = "", only: str = "") -> Callable:
    def operation(input: Any, other: Any, precision_type: Any = None) -> Tensor:
        return _apply(name, formula, input, other, only=only)

    return named(name, operation)


def _scaling(name: str) -> Callable:
    def operation(input: Any, other: Any, *, alpha: float = 1) -> Tensor:
        if alpha != 1 and isinstance(other, Tensor):
            other = apply("mul", "mul", other, alpha)
        elif alpha != 1:
            other = plain_number(other) * alpha
        return apply(name, name, input, other)

    return named(name, operation)


add = _scaling("add")


def axpy_(input: Tensor, x: Tensor, alpha: float = 1) -> Tensor:
    """In place, adds `alpha * x`. A DT_FP32 sum also takes a narrower float."""
    if value_of(input).dtype == "float32" != value_of(x).dtype and is_float(value_of(x).dtype):
        x = cast(x, input.dtype)
    input.move(add(input, x, alpha=alpha))
    return input


def power(input: Any, other: Any, precision_type: Any = None) -> Tensor:
    """Unlike other operations, this takes an exponent of another kind, and then gives DT_FP32."""
    dtypes = {value_of(given).dtype for given in (input, other) if isinstance(given, Tensor)}
    floats = [dtype for dtype in dtypes if is_float(dtype)]
    if (len(dtypes) > 1 and floats) or (isinstance(other, float) and not floats):
        wide = DataType("float32")
        input, other = (cast(x, wide) if isinstance(x, Tensor) else x for x in (input, other))
    return apply("pow", "pow", input, other)


def rsqrt(input: Tensor, precision_type: Any = None) -> Tensor:
    is_rough = precision_type is not PrecisionType.HIGH_PRECISION
    if is_rough and value_of(input).dtype == "float32" and not current().call.profile.is_950:
        current().warn(
            "a 910B's rsqrt is less exact than 1e-4, which the farm does not model; "
            "dividing by pypto.sqrt avoids that in every version"
        )
    return apply("rsqrt", "rsqrt", input, only="floats")


def logical_not(input: Tensor) -> Tensor:
    return apply("logical_not", "eq", input, 0)


def logical_and(input: Tensor, other: Tensor) -> Tensor:
    values = value_of(input), value_of(other)
    do = steps_for("logical_and", [*values], "bool")
    return Tensor._of(do("and", *(x if x.dtype == "bool" else do("ne", x, 0) for x in values)))


def with_scalar(name: str) -> Callable[..., Tensor]:
    """One of `pypto_impl`'s operations, which can put their scalar first."""

    def operation(input: Tensor, element: Any, reverse: bool = False) -> Tensor:
        return OPERATIONS[name](*((element, input) if reverse else (input, element)))

    return operation


def gt(input: Any, other: Any) -> Tensor:
    return apply("gt", "lt", other, input)


def ge(input: Any, other: Any) -> Tensor:
    return apply("ge", "le", other, input)


def lrelu(input: Tensor, negative_slope: Any = 0.01) -> Tensor:
    return apply("lrelu", formulas.leaky_relu, input, negative_slope, only="floats")


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """`weight` has one slope, or one for each channel, which is the second axis."""
    value, slopes = value_of(input), value_of(weight)
    channels = value.shape[1] if value.rank > 1 else 1
    if slopes.shape not in ((1,), (channels,)):
        raise fault(f"prelu of {input} takes a weight of [{channels}], not {list(slopes.shape)}")
    along = slopes.rearranged([0, *[None] * (value.rank - 2)])
    return apply("prelu", formulas.leaky_relu, input, Tensor._of(along), only="floats")


def rounded(input: Tensor, decimals: int = 0) -> Tensor:
    """Halves go to the even neighbour."""
    there, back = ("mul", "div") if decimals > 0 else ("div", "mul")
    scale = 10.0 ** abs(decimals)

    @in_float32
    def scaled(do: Steps, x: Value) -> Value:
        return do(back, do("rint", do(there, x, scale)), scale)

    return apply("round", scaled if decimals else "rint", input, only="floats" * bool(decimals))


def ceil(input: Any, divisor: Any = None) -> Any:
    if isinstance(input, Tensor) or divisor is None:
        return apply("ceil", "ceil", input)
    note(Refusers.SINCE_0_2_0, "`ceil` of two integers", "write pypto.ceildiv")
    return ceildiv(input, divisor)


def clip(
    input: Tensor, min: Any = None, max: Any = None, *, min_: Any = None, max_: Any = None
) -> Tensor:
    if min_ is not None or max_ is not None:
        note(Refusers.SINCE_0_2_0, "clip's `min_` and `max_`", "write `min` and `max`")
        min, max = min if min_ is None else min_, max if max_ is None else max_
    result = Tensor._of(value_of(input))
    result = result if min is None else apply("maximum", "max", result, min)
    return result if max is None else apply("minimum", "min", result, max)


def where(condition: Tensor, input: Any, other: Any) -> Tensor:
    mask = value_of(condition)
    typed = [x.dtype.value for x in (input, other) if isinstance(x, Tensor | Element)]
    dtype = typed[0] if typed else "float32"
    choices = operands_of("where", (input, other), dtype)
    widths = [choice.shape[-1] for choice in choices if isinstance(choice, Value)]
    if mask.dtype == "uint8" and _BITS * mask.shape[-1] == max(widths, default=0):
        mask = _unpacked(mask)
    if mask.dtype != "bool":
        raise fault(f"where's condition must be DT_BOOL, not {spelled(mask.dtype)}")
    operands = [mask, *choices]
    if len({operand.rank for operand in operands if isinstance(operand, Value)}) > 1:
        note(Refusers.AFTER_0_2_0, "a `where` of unequal ranks", "unsqueeze the lower ones")
    return Tensor._of(steps_for("where", operands, dtype)("select", *operands, dtype=dtype))


def _unpacked(packed: Value) -> Value:
    """A flag for each bit of a mask, the lowest bit first."""
    do = Steps(own_tile((*packed.valid, _BITS)))
    bits = do("shr", packed.rearranged([*range(packed.rank), None]), counting(_BITS))
    shape, valid = ((*sizes[:-1], sizes[-1] * _BITS) for sizes in (packed.shape, packed.valid))
    return with_shape(dense(do("and", bits, 1, dtype="bool"), valid), shape)


_OF_FLOATS = (
    *("exp", "log", "log2", "log10", "log1p", "sqrt", "reciprocal", "erf", "tanh"),
    *("sin", "cos", "tan", "asin", "acos", "atan", "sinh", "cosh", "asinh", "acosh", "atanh"),
)
_SHIFTS = {"bitwise_left_shift": "shl", "bitwise_right_shift": "shr"}

# Everything here that `pypto` offers, by the vendor's name.
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    **{"add": add, "sub": _scaling("sub"), "pow": named("pow", power)},
    **{"round": named("round", rounded), "greater": gt},
    **{name: _binary(name) for name in ("mul", "eq", "ne", "lt", "le")},
    **{name: _binary(name, only="floats") for name in ("div", "hypot", "atan2", "copysign")},
    **{name: _binary(name, getattr(formulas, name)) for name in ("floor_div", "ceil_div")},
    "remainder": _binary("remainder", "mod"),
    "fmod": _binary("fmod", "rem"),
    "maximum": _binary("maximum", "max"),
    "minimum": _binary("minimum", "min"),
    "expand_exp_dif": _binary("expand_exp_dif", formulas.exp_of_difference, "floats"),
    "gcd": _binary("gcd", formulas.gcd, "integers"),
    **{f"bitwise_{n}": _binary(f"bitwise_{n}", n, "integers") for n in ("and", "or", "xor")},
    **{name: _binary(name, formulas.shift(step), "integers") for name, step in _SHIFTS.items()},
    "bitwise_not": _unary("bitwise_not", formulas.bitwise_not, "integers"),
    **{name: _unary(name) for name in _OF_FLOATS},
    **{name: _unary(name, only="") for name in ("abs", "neg", "relu", "floor", "trunc")},
    **{n: _unary(n, getattr(formulas, n)) for n in ("exp2", "expm1", "erfc", "sigmoid", "cbrt")},
    **{n: _unary(n, getattr(formulas, n), "") for n in ("sign", "signbit", "isfinite")},
    "isnan": _unary("isnan", lambda do, x: do("ne", x, x), ""),
    **{f.__name__: f for f in (rsqrt, logical_not, logical_and, gt, ge, clip, where)},
    **{f.__name__: f for f in (ceil, lrelu, prelu, axpy_)},
}
