"""The vector unit's functions, on contiguous rows of float32 or int64."""

import math
from typing import Any

import numpy as np

from farm.device_sim import isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.stepper import at
from farm.device_sim.values import lanes
from farm.device_sim.values.lanes import LANES, float_from_bits

F32: Any = np.float32


@inlined
def _power_of_two(exponent: np.int32) -> float:
    return float_from_bits(np.int32(np.int32(exponent + np.int32(127)) << np.int32(23)))


@inlined
def exp(x: float) -> float:
    """2**n * e**r with |r| <= ln(2) / 2, by Taylor's series. A library call would not vectorise."""
    bounded = x if x > F32(-104) else F32(-104)
    bounded = bounded if bounded < F32(89) else F32(89)
    n = np.rint(bounded * F32(1.4426950408889634))
    r = (bounded - n * F32(0.693359375)) + n * F32(2.1219444005469e-4)  # ln 2, in two parts
    series = (F32(1 / 5040) * r + F32(1 / 720)) * r + F32(1 / 120)
    series = ((series * r + F32(1 / 24)) * r + F32(1 / 6)) * r + F32(1 / 2)
    series = (series * r + F32(1)) * r + F32(1)
    half = np.int32(np.int32(n) >> np.int32(1))  # 2**n alone could be out of float32's range
    result = series * _power_of_two(half) * _power_of_two(np.int32(np.int32(n) - half))
    return result if x == x else x


@inlined
def _larger(a: float, b: float) -> float:
    return a if (a > b) | (a != a) else b


@inlined
def _smaller(a: float, b: float) -> float:
    return a if (a < b) | (a != a) else b


@compiled
def apply_floats(function: int, to: int, first: int, second: int, third: int, count: int) -> None:
    out, a, b, c = at(to, F32), at(first, F32), at(second, F32), at(third, F32)
    if function == isa.F_ADD:
        for i in range(count):
            out[i] = a[i] + b[i]
    elif function == isa.F_SUB:
        for i in range(count):
            out[i] = a[i] - b[i]
    elif function == isa.F_MUL:
        for i in range(count):
            out[i] = a[i] * b[i]
    elif function == isa.F_DIV:
        for i in range(count):
            out[i] = a[i] / b[i]
    elif function == isa.F_MAX:
        for i in range(count):
            out[i] = _larger(a[i], b[i])
    elif function == isa.F_MIN:
        for i in range(count):
            out[i] = _smaller(a[i], b[i])
    elif function == isa.F_EXP:
        for i in range(count):
            out[i] = exp(a[i])
    elif function == isa.F_RELU:
        for i in range(count):
            out[i] = _larger(a[i], F32(0))
    elif function == isa.F_SELECT:
        for i in range(count):
            out[i] = b[i] if a[i] != 0 else c[i]
    else:
        for i in range(count):
            out[i] = _rare_float(function, a[i], b[i])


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
    return F32(_compare(function, a, b))


@inlined
def _compare(function: int, a: float, b: float) -> bool:
    if function == isa.F_EQ:
        return a == b
    if function == isa.F_NE:
        return a != b
    return a < b if function == isa.F_LT else a <= b


@inlined
def combine_integers(function: int, a: int, b: int, c: int) -> int:
    if function == isa.F_ADD:
        return a + b
    if function == isa.F_SUB:
        return a - b
    if function == isa.F_MUL:
        return a * b
    if function == isa.F_DIV:
        return -a if b == -1 else a // b
    if function == isa.F_MOD:
        return 0 if b == -1 else a % b
    if function == isa.F_POW:
        return a**b if b >= 0 else 0
    if function == isa.F_MAX:
        return max(a, b)
    if function == isa.F_MIN:
        return min(a, b)
    if function == isa.F_RELU:
        return max(a, 0)
    if function == isa.F_ABS:
        return abs(a)
    if function == isa.F_NEG:
        return -a
    if function == isa.F_SELECT:
        return b if a != 0 else c
    return int(_compare(function, a, b)) if function >= isa.F_EQ else a


@compiled
def apply_integers(function: int, to: int, first: int, second: int, third: int, count: int) -> None:
    a, b, c = at(first, np.int64), at(second, np.int64), at(third, np.int64)
    for i in range(count):
        at(to, np.int64)[i] = combine_integers(function, a[i], b[i], c[i])


@inlined
def combine_floats(function: int, a: float, b: float) -> float:
    if function == isa.F_ADD:
        return a + b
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
