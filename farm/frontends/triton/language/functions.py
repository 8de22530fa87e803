"""`tl.math` and libdevice: the functions of numbers, lane by lane."""

from collections.abc import Callable
from functools import reduce, wraps
from math import inf, pi
from typing import Any

from farm.blocks.ir import FLOAT_FUNCTIONS
from farm.frontends.tracing.unknown_names import named
from farm.frontends.triton.language import dtypes
from farm.frontends.triton.language.arithmetic import (
    clamp,
    computed_in,
    dtype_of,
    mapped,
    where,
)
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.compilation import error
from farm.frontends.triton.language.dtypes import dtype, float32, int32, int64
from farm.frontends.triton.language.tensors import F, tensor, to_tensor

LIBDEVICE: dict[str, Any] = {}
_ROUNDINGS = ("ceil", "trunc", "rint", "round")  # these take integers too, though floor does not
_LEAST_NORMAL = 2.0**-126


def in_libdevice(function: F) -> F:
    function.__name__ = function.__qualname__ = function.__name__.removesuffix("_")
    LIBDEVICE[function.__name__] = function
    return function


def float_type(name: str, *operands: Any) -> dtype:
    """The type of a function's result. Python's numbers take that of the tensors beside them."""
    types = [x.dtype for x in operands if isinstance(x, tensor)] or [float32]
    has_floats = any(dtype_of(x).is_floating() for x in operands) or types == [float32]
    if not has_floats or any(each.is_ptr() for each in types):
        got = " and ".join(map(str, types))
        raise error(f"Expected dtype fp16, bf16 or fp32 in {name}, not {got}; use .to(tl.float32)")
    common = reduce(dtypes.promoted, types)
    return common if common.is_floating() else float32


def in_float32(function: F) -> F:
    """For a function of several steps, which are all taken in float32 and rounded once."""

    @wraps(function)
    def rounded(*operands: Any, **by_name: Any) -> Any:
        result_type = float_type(rounded.__name__, *operands, *by_name.values())
        wide = {name: cast(x, float32) for name, x in by_name.items()}
        result = function(*(cast(x, float32) for x in operands), **wide)
        return cast(result, result_type) if result.dtype.is_floating() else result

    return in_libdevice(rounded)  # type: ignore[return-value]


def apply(function: str, *operands: Any) -> Any:
    return mapped(function, float_type(function, *operands), *operands)


def _define_unary(name: str) -> None:
    def unary(x: Any) -> Any:
        is_whole = isinstance(x, tensor) and x.dtype.is_int()
        return x if is_whole and name in _ROUNDINGS else apply(name, x)

    in_libdevice(named(name, unary))


def _define_binary(name: str, function: str) -> None:
    in_libdevice(named(name, lambda x, y: mapped(function, float_type(name, x, y), x, y)))


for _name in FLOAT_FUNCTIONS:
    _define_unary(_name)
for _name in ("atan2", "hypot", "copysign"):
    _define_binary(_name, _name)
for _name in ("add", "sub", "mul", "div"):
    _define_binary(f"{_name}_rn", _name)
_define_binary("fmod", "rem")


@in_libdevice
def abs_(x: Any) -> Any:
    x = to_tensor(x)
    if x.dtype.is_ptr():
        raise error("abs does not take pointers")
    return x if x.dtype.is_int_unsigned() else mapped("abs", x.dtype, x)


@in_libdevice
def pow_(x: Any, y: Any) -> Any:
    is_whole = dtype_of(x).is_int() and dtype_of(y).is_int()
    return mapped("pow", computed_in(x, y) if is_whole else float_type("pow", x, y), x, y)


@in_libdevice
def fdiv(x: Any, y: Any, ieee_rounding: bool = False) -> Any:
    return mapped("div", float_type("fdiv", x, y), x, y)


@in_libdevice
def fma(x: Any, y: Any, z: Any) -> Any:
    product = mapped("mul", float32, x, y)
    return cast(mapped("add", float32, product, z), float_type("fma", x, y, z))


@in_libdevice
def relu(x: Any) -> Any:
    return mapped("max", dtype_of(x), x, 0)


@in_libdevice
def reciprocal(x: Any) -> Any:
    return mapped("div", float_type("reciprocal", x), 1, x)


@in_libdevice
def isnan(x: Any) -> Any:
    return mapped("ne", dtype_of(x), x, x)


@in_libdevice
def isinf(x: Any) -> Any:
    return mapped("eq", float_type("isinf", x), abs_(x), inf)


@in_libdevice
def isfinited(x: Any) -> Any:
    return mapped("lt", float_type("isfinited", x), abs_(x), inf)


@in_libdevice
def signbit(x: Any) -> Any:
    word = dtypes.get_int_dtype(float_type("signbit", x).primitive_bitwidth, signed=True)
    return mapped("lt", word, cast(x, word, bitcast=True), 0)


@in_libdevice
def nextafter(x: Any, y: Any) -> Any:
    narrow = float_type("nextafter", x, y)
    if narrow == float32:
        return apply("nextafter", x, y)
    # Blocks compute 16-bit floats in float32, whose next number would round back to the same one.
    x, y = cast(x, narrow), cast(y, narrow)
    bits = cast(where(x == 0, apply("copysign", x, y), x), dtypes.DTYPES["int16"], bitcast=True)
    stepped = where((x == 0) | ((x < y) == (x > 0)), bits + 1, bits - 1)
    return where((x < y) | (x > y), cast(stepped, narrow, bitcast=True), where(isnan(x), x, y))


@in_float32
def sigmoid(x: Any) -> Any:
    return 1 / (1 + apply("exp", -x))


@in_float32
def saturatef(x: Any) -> Any:
    return clamp(x, 0.0, 1.0)


@in_float32
def fdim(x: Any, y: Any) -> Any:
    return where(x <= y, 0.0, x - y)


@in_float32
def remainder(x: Any, y: Any) -> Any:
    """As IEEE 754's: the quotient is rounded to the nearest integer, and to an even one if tied."""
    size = abs_(y)
    rest = abs_(x % (2 * size))
    rest = where(
        2 * rest <= size, rest, where(2 * (rest - size) < size, rest - size, rest - 2 * size)
    )
    return where(x < 0, -rest, rest)


@in_float32
def exp10(x: Any) -> Any:
    return apply("pow", 10.0, x)


@in_float32
def cbrt(x: Any) -> Any:
    size = abs_(x)
    root = apply("pow", size, 1 / 3)
    # A third is not a float32, so one step of Newton's method restores the last bits.
    refined = root + (size / (root * root) - root) / 3
    return apply("copysign", where((size > 0) & (size < inf), refined, size), x)


@in_float32
def rcbrt(x: Any) -> Any:
    return 1 / cbrt(x)


@in_float32
def sinpi(x: Any) -> Any:
    whole = apply("rint", x)
    return apply("sin", pi * (x - whole)) * (1 - 2 * abs_(whole % 2))


@in_float32
def cospi(x: Any) -> Any:
    return sinpi(0.5 - abs_(x % 2))


def _length(*sides: Any) -> Any:
    return reduce(lambda a, b: apply("hypot", a, b), sides)


for _name in ("norm3d", "norm4d"):
    in_float32(named(_name, lambda *sides: _length(*sides)))
for _name in ("rhypot", "rnorm3d", "rnorm4d"):
    in_float32(named(_name, lambda *sides: 1 / _length(*sides)))


@in_float32
def ldexp(x: Any, exponent: Any) -> Any:
    # Two factors reach the results whose power of two is itself out of range.
    half = apply("trunc", exponent * 0.5)
    return x * apply("exp2", half) * apply("exp2", exponent - half)


@in_float32
def logb(x: Any) -> Any:
    size, mantissa_bits = abs_(x), float32.fp_mantissa_width
    is_subnormal = size < _LEAST_NORMAL
    bits: Any = cast(where(is_subnormal, size * 2.0**mantissa_bits, size), int32, bitcast=True)
    exponent = (bits >> mantissa_bits) - float32.exponent_bias - is_subnormal * mantissa_bits
    return where(size == 0, -inf, where(size < inf, exponent, size))


@in_libdevice
def ilogb(x: Any) -> Any:
    return cast(logb(x), int32, overflow_mode="saturate")


@in_libdevice
def llrint(x: Any) -> Any:
    return cast(apply("rint", x), int64)


@in_libdevice
def llround(x: Any) -> Any:
    return cast(apply("round", x), int64)


def _define_conversions(word_name: str, word: dtype) -> None:
    def rounding_by(function: str) -> Callable[[Any], tensor]:
        return lambda x: cast(apply(function, x), word, overflow_mode="saturate")

    for mode, function in {"rn": "rint", "rz": "trunc", "rd": "floor", "ru": "ceil"}.items():
        in_libdevice(named(f"float2{word_name}_{mode}", rounding_by(function)))
    in_libdevice(named(f"{word_name}2float_rn", lambda x: cast(x, float32)))
    if word.int_bitwidth == float32.primitive_bitwidth:
        in_libdevice(named(f"float_as_{word_name}", lambda x: cast(x, word, bitcast=True)))
        in_libdevice(named(f"{word_name}_as_float", lambda x: cast(x, float32, bitcast=True)))


for _name, _word in {
    "int": int32,
    "uint": dtypes.uint32,
    "ll": int64,
    "ull": dtypes.uint64,
}.items():
    _define_conversions(_name, _word)

_SAME_AS = {
    **{f"fast_{name}f": name for name in ("sin", "cos", "tan", "tanh", "exp", "exp10", "pow")},
    **{f"fast_{name}f": name for name in ("log", "log2", "log10")},
    **{f"{name}_rn": name for name in ("sqrt", "rsqrt", "fma")},
    **{"fast_dividef": "div_rn", "rcp_rn": "reciprocal", "nearbyint": "rint", "scalbn": "ldexp"},
    "finitef": "isfinited",
}
LIBDEVICE |= {alias: LIBDEVICE[name] for alias, name in _SAME_AS.items()}

for _name in (
    *("abs", "ceil", "cos", "erf", "exp", "exp2", "floor", "log", "log2", "rsqrt", "sigmoid"),
    *("sin", "sqrt", "sqrt_rn", "tanh", "atan2", "finitef", "isfinited", "rint"),
):
    setattr(tensor, _name, LIBDEVICE[_name])
