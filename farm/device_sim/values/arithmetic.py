"""The vector unit's functions, on contiguous rows of float32 or int64."""

import math
from typing import Any

import numpy as np

from farm.device_sim import dtypes, integers, isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.stepper import at
from farm.device_sim.values import lanes, wide
from farm.device_sim.values.lanes import LANES

F32: Any = np.float32
# A source's address, and the bytes from one float32 to the next. Those are 4, or 0 for a number
# that is repeated, and must then fill a wide vector at that address.
Row = tuple[int, int]
# The exponential is 2**n * e**r with |r| <= ln(2) / 2, as a library call would not vectorise.
_EXP_RANGE = (-104.0, 89.0)  # beyond it, float32 holds only zero or infinity
_LOG2_E = 1.4426950408889634
_LN_2 = (0.693359375, -2.1219444005469e-4)  # in two parts
_EXP_TERMS = tuple(1 / math.factorial(power) for power in range(7, -1, -1))  # Taylor's, for e**r


@inlined
def _power_of_two(exponent: np.int32) -> float:
    return lanes.float_from_bits(np.int32(np.int32(exponent + np.int32(127)) << np.int32(23)))


@inlined
def exp(x: float) -> float:
    """The exponential of one number, for loops that LLVM vectorises itself."""
    bounded = x if x > F32(_EXP_RANGE[0]) else F32(_EXP_RANGE[0])
    bounded = bounded if bounded < F32(_EXP_RANGE[1]) else F32(_EXP_RANGE[1])
    n = np.rint(bounded * F32(_LOG2_E))
    r = (bounded - n * F32(_LN_2[0])) - n * F32(_LN_2[1])
    series = F32(_EXP_TERMS[0])
    for term in _EXP_TERMS[1:]:
        series = series * r + F32(term)
    half = np.int32(np.int32(n) >> np.int32(1))  # 2**n alone could be out of float32's range
    result = series * _power_of_two(half) * _power_of_two(np.int32(np.int32(n) - half))
    return result if x == x else x


@inlined
def _wide_exp(x: Any) -> Any:
    bounded = wide.at_least(x, wide.splat(F32(_EXP_RANGE[0])))
    r = wide.at_most(bounded, wide.splat(F32(_EXP_RANGE[1])))
    n = wide.nearest_integer(wide.multiply(r, wide.splat(F32(_LOG2_E))))
    for part in _LN_2:
        r = wide.multiply_add(n, wide.splat(F32(-part)), r)
    series = wide.splat(F32(_EXP_TERMS[0]))
    for term in _EXP_TERMS[1:]:
        series = wide.multiply_add(series, r, wide.splat(F32(term)))
    return wide.keep_nan(x, wide.times_power_of_two(series, n))


@inlined
def _larger(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


@inlined
def _smaller(a: float, b: float) -> float:
    return a if (a < b) | (a != a) else b


@compiled
def apply_floats(function: int, to: int, first: Row, second: Row, third: Row, count: int) -> None:
    """Apply a function to a row. A source may be the destination itself."""
    for done in range(0, count, wide.LANES):
        left = count - done
        a = wide.load(first[0] + done * first[1], left)
        b = wide.load(second[0] + done * second[1], left)
        if function == isa.F_ADD:
            a = wide.add(a, b)
        elif function == isa.F_SUB:
            a = wide.subtract(a, b)
        elif function == isa.F_MUL:
            a = wide.multiply(a, b)
        elif function == isa.F_DIV:
            a = wide.divide(a, b)
        elif function == isa.F_MAX:
            a = wide.larger(a, b)
        elif function == isa.F_MIN:
            a = wide.smaller(a, b)
        elif function == isa.F_EXP:
            a = _wide_exp(a)
        elif function == isa.F_RELU:
            a = wide.larger(a, wide.splat(F32(0)))
        elif function == isa.F_SELECT:
            a = wide.select(a, b, wide.load(third[0] + done * third[1], left))
        elif function != isa.F_COPY:
            _apply_rare(function, to, first, second, count)
            return
        wide.store(to + 4 * done, a, left)


@compiled
def _apply_rare(function: int, to: int, first: Row, second: Row, count: int) -> None:
    """The functions that have no wide form go one element at a time."""
    for i in range(count):
        a, b = at(first[0] + i * first[1], F32)[0], at(second[0] + i * second[1], F32)[0]
        at(to, F32)[i] = _rare_float(function, a, b)


@inlined
def _rare_float(function: int, a: float, b: float) -> float:
    if function == isa.F_LOG:
        return np.log(a)
    if function == isa.F_SQRT:
        return np.sqrt(a)
    if function == isa.F_RSQRT:
        return F32(1) / np.sqrt(a)
    if function == isa.F_RECIPROCAL:
        return F32(1) / a
    if function == isa.F_FLOOR:
        return np.floor(a)
    if function == isa.F_CEIL:
        return np.ceil(a)
    if function == isa.F_TRUNC:
        return np.trunc(a)
    if function == isa.F_RINT:
        return np.rint(a)
    if function == isa.F_ROUND:  # halves go away from zero
        return np.trunc(a + np.copysign(F32(0.49999997), a))
    if function == isa.F_ERF:
        return F32(math.erf(a))
    if function == isa.F_TANH:
        return np.tanh(a)
    if function == isa.F_MOD:
        return a % b
    if function == isa.F_POW:
        return a**b
    if function == isa.F_ABS:
        return abs(a)
    if function == isa.F_NEG:
        return -a
    if function <= isa.F_LE:
        return F32(integers.compare(function, a, b))
    return _library_float(function, a, b)


@inlined
def _library_float(function: int, a: float, b: float) -> float:
    if function == isa.F_REM:
        return np.fmod(a, b)
    if function == isa.F_FMAX:
        return b if (a < b) | (a != a) else a
    if function == isa.F_FMIN:
        return b if (a > b) | (a != a) else a
    if function == isa.F_ATAN2:
        return np.arctan2(a, b)
    if function == isa.F_HYPOT:
        return np.hypot(a, b)
    if function == isa.F_COPYSIGN:
        return np.copysign(a, b)
    if function == isa.F_NEXTAFTER:
        return np.nextafter(a, b)
    if function == isa.F_ERFC:
        return F32(math.erfc(a))
    if function == isa.F_LGAMMA:
        return F32(math.lgamma(a))
    if function == isa.F_EXP2:
        return np.exp2(a)
    if function == isa.F_EXPM1:
        return np.expm1(a)
    if function == isa.F_LOG2:
        return np.log2(a)
    if function == isa.F_LOG10:
        return np.log10(a)
    if function == isa.F_LOG1P:
        return np.log1p(a)
    if function <= isa.F_TAN:
        return (
            np.sin(a)
            if function == isa.F_SIN
            else np.cos(a)
            if function == isa.F_COS
            else np.tan(a)
        )
    if function <= isa.F_ACOS:
        return np.arcsin(a) if function == isa.F_ASIN else np.arccos(a)
    if function == isa.F_ATAN:
        return np.arctan(a)
    if function <= isa.F_COSH:
        return np.sinh(a) if function == isa.F_SINH else np.cosh(a)
    if function == isa.F_ASINH:
        return np.arcsinh(a)
    return np.arccosh(a) if function == isa.F_ACOSH else np.arctanh(a)


@compiled
def apply_integers(
    function: int, to: int, first: int, second: int, third: int, count: int, dtype: int
) -> None:
    """The commonest functions have loops of their own, which LLVM vectorises."""
    a, b, c, out = at(first, np.int64), at(second, np.int64), at(third, np.int64), at(to, np.int64)
    if function == isa.F_ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif function == isa.F_AND:
        for i in range(count):
            out[i] = a[i] & b[i]
    elif isa.F_LT <= function <= isa.F_LE and dtype != dtypes.UINT64:
        for i in range(count):
            out[i] = (a[i] < b[i]) | ((a[i] == b[i]) & (function == isa.F_LE))
    else:
        for i in range(count):
            out[i] = integers.combine_as(function, a[i], b[i], c[i], dtype)


@inlined
def combine_floats(function: int, a: float, b: float) -> float:
    if function == isa.F_ADD:
        return a + b
    if function == isa.F_MUL:
        return a * b
    return _larger(a, b) if function == isa.F_MAX else _smaller(a, b)


@inlined
def _combine_lanes(function: int, a: object, b: object) -> object:
    if function == isa.F_ADD:
        return lanes.add(a, b)
    return lanes.larger(a, b) if function == isa.F_MAX else lanes.smaller(a, b)


@compiled
def fold_floats(function: int, source: int, count: int) -> float:
    """The sum, maximum or minimum of a row, in an order that is the same on every host."""
    floats, step = at(source, F32), 4 * LANES
    result, done = floats[0], 1
    if count >= step:
        a, b = lanes.load(source), lanes.load(source + step)
        c, d = lanes.load(source + 2 * step), lanes.load(source + 3 * step)
        done = step
        while done + step <= count:
            address = source + 4 * done
            a = _combine_lanes(function, a, lanes.load(address))
            b = _combine_lanes(function, b, lanes.load(address + step))
            c = _combine_lanes(function, c, lanes.load(address + 2 * step))
            d = _combine_lanes(function, d, lanes.load(address + 3 * step))
            done += step
        a = _combine_lanes(function, _combine_lanes(function, a, b), _combine_lanes(function, c, d))
        result = lanes.lane(a, 0)
        for i in range(1, LANES):
            result = combine_floats(function, result, lanes.lane(a, i))
    for i in range(done, count):
        result = combine_floats(function, result, floats[i])
    return result
