"""libdevice's special functions, and its directed rounding, made from the functions of blocks."""

from collections.abc import Callable, Sequence
from math import factorial, inf, nan, pi, prod, sqrt
from typing import Any

from farm.frontends.tracing.unknown_names import named
from farm.frontends.triton.language.arithmetic import where
from farm.frontends.triton.language.casts import cast
from farm.frontends.triton.language.dtypes import float32, int32
from farm.frontends.triton.language.functions import LIBDEVICE, abs_, apply, in_float32, signbit

_WINITZKI = 0.147  # the constant of Winitzki's estimate of erfinv, which is good to 0.2%
_HALLEY_STEPS = 2
# From these arguments on, so many terms of the expansion about infinity reach float32's precision.
_ERFCX_FAR, _ERFCX_TERMS = 4.0, 12
_BESSEL_FAR, _BESSEL_FAR_TERMS = 9.0, 12
_BESSEL_NEAR_TERMS = 18
_LOW_HALF_BITS = 12  # of a float32's 24


def _polynomial(x: Any, coefficients: Sequence[float]) -> Any:
    """The constant term comes first."""
    total: Any = coefficients[-1]
    for coefficient in coefficients[-2::-1]:
        total = total * x + coefficient
    return total


def _inverse_erf(size: Any, complement: Any) -> Any:
    """Solves erf(y) = size. Near 1 only `complement`, which is 1 - size, has the digits."""
    is_small = size < 0.5
    logarithm = where(is_small, apply("log1p", -size * size), apply("log", complement * (1 + size)))
    middle = 2 / (pi * _WINITZKI) + logarithm / 2
    y = apply("sqrt", abs_(apply("sqrt", middle * middle - logarithm / _WINITZKI) - middle))
    for _ in range(_HALLEY_STEPS):
        excess = where(is_small, apply("erf", y) - size, complement - apply("erfc", y))
        half_growth = apply("exp", y * y / 2)
        step = excess * half_growth * half_growth * (sqrt(pi) / 2)
        y = y - step / (1 + y * step)
    return where(complement == 0, inf, where(size == 0, 0.0, y))


@in_float32
def erfinv(x: Any) -> Any:
    return apply("copysign", _inverse_erf(abs_(x), 1 - abs_(x)), x)


@in_float32
def erfcinv(x: Any) -> Any:
    return apply("copysign", _inverse_erf(abs_(1 - x), where(x > 1, 2 - x, x)), 1 - x)


@in_float32
def normcdf(x: Any) -> Any:
    return apply("erfc", x * -sqrt(0.5)) / 2


@in_float32
def normcdfinv(x: Any) -> Any:
    return erfcinv(2 * x) * -sqrt(2)


@in_float32
def erfcx(x: Any) -> Any:
    fraction = x  # Laplace's continued fraction, from its last term
    for term in range(_ERFCX_TERMS, 0, -1):
        fraction = x + term / 2 / fraction
    return where(x < _ERFCX_FAR, apply("exp", x * x) * apply("erfc", x), 1 / sqrt(pi) / fraction)


@in_float32
def tgamma(x: Any) -> Any:
    size, whole = apply("exp", apply("lgamma", x)), apply("floor", x)
    signed = where(signbit(x) & ((whole % 2 != 0) | (x == 0)), -size, size)
    return where((x < 0) & (x == whole), nan, signed)


LIBDEVICE["gamma"] = tgamma


def _modified_bessel(order: int, x: Any) -> Any:
    size = abs_(x)
    series = [1 / (factorial(k) * factorial(k + order)) for k in range(_BESSEL_NEAR_TERMS)]
    near = _polynomial(size * size / 4, series)
    expansion = [
        prod(((2 * j - 1) ** 2 - 4 * order**2) / (8 * j) for j in range(1, k + 1))
        for k in range(_BESSEL_FAR_TERMS)
    ]
    half_growth = apply("exp", size / 2)  # the whole would overflow before the result does
    far = _polynomial(1 / size, expansion) * apply("rsqrt", 2 * pi * size) * half_growth
    far = where(size == inf, inf, far * half_growth)
    if order:
        near, far = near * x / 2, apply("copysign", far, x)
    return where(size < _BESSEL_FAR, near, far)


in_float32(named("cyl_bessel_i0", lambda x: _modified_bessel(0, x)))
in_float32(named("cyl_bessel_i1", lambda x: _modified_bessel(1, x)))


# Each of the following gives the nearest result, and a number with the sign of what that left out.


def _sum(x: Any, y: Any) -> tuple[Any, Any]:
    total = x + y
    from_y = total - x
    return total, (x - (total - from_y)) + (y - from_y)


def _halves(x: Any) -> tuple[Any, Any]:
    bits: Any = cast(x, int32, bitcast=True)
    high = cast(bits & -(1 << _LOW_HALF_BITS), float32, bitcast=True)
    return high, x - high


def _product(x: Any, y: Any) -> tuple[Any, Any]:
    """Dekker's method: the products of halves are exact."""
    (a, b), (c, d), product = _halves(x), _halves(y), x * y
    return product, a * c - product + a * d + b * c + b * d


def _quotient(x: Any, y: Any) -> tuple[Any, Any]:
    product, lost = _product(quotient := x / y, y)
    return quotient, (x - product - lost) * apply("copysign", 1.0, y)


def _root(x: Any) -> tuple[Any, Any]:
    product, lost = _product(root := apply("sqrt", x), root)
    return root, x - product - lost


def _define_directed(name: str, exact: Callable[..., tuple[Any, Any]], mode: str) -> None:
    def directed(*operands: Any) -> Any:
        nearest, lost = exact(*operands)
        goes_up = {"ru": True, "rd": False, "rz": nearest < 0}[mode]
        is_wrong_side = where(goes_up, lost > 0, lost < 0) & (abs_(nearest) < inf)
        return where(is_wrong_side, apply("nextafter", nearest, where(goes_up, inf, -inf)), nearest)

    in_float32(named(f"{name}_{mode}", directed))


_EXACT: dict[str, Callable[..., tuple[Any, Any]]] = {
    **{"add": _sum, "mul": _product, "div": _quotient, "sqrt": _root},
    "sub": lambda x, y: _sum(x, -y),
    "rcp": lambda x: _quotient(1.0, x),
}
for _name, _exact in _EXACT.items():
    for _mode in ("rz", "rd", "ru"):
        _define_directed(_name, _exact, _mode)
