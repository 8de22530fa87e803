"""Integer arithmetic as a core does it, in registers and in tiles alike.

Every number is held as an int64, so a uint64 of 2**63 or more is negative here.
"""

from typing import Any

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import compiled, inlined

_SIGN = -(1 << 63)
_LOW_HALF = (1 << 32) - 1


@inlined
def compare(function: int, a: float, b: float) -> bool:
    if function == isa.F_EQ:
        return a == b
    if function == isa.F_NE:
        return a != b
    return a < b if function == isa.F_LT else a <= b


@inlined
def combine(function: int, a: int, b: int, c: int) -> int:
    """The functions up to `select`, on signed numbers."""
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
    return int(compare(function, a, b)) if function >= isa.F_EQ else a


@inlined
def _shifted_down(a: int, bits: int) -> Any:
    return np.int64(np.uint64(a) >> np.uint64(bits))


@inlined
def _high_half(a: int, b: int, dtype: int) -> int:
    """The upper half of the product of two unsigned numbers."""
    a_low, b_low = a & _LOW_HALF, b & _LOW_HALF
    carry = _shifted_down(a_low * b_low, 32)
    if dtype not in (dtypes.INT64, dtypes.UINT64):
        return carry
    a_high, b_high = _shifted_down(a, 32), _shifted_down(b, 32)
    left = a_high * b_low + carry
    right = a_low * b_high + (left & _LOW_HALF)
    return a_high * b_high + _shifted_down(left, 32) + _shifted_down(right, 32)


@inlined
def combine_as(function: int, a: int, b: int, c: int, dtype: int) -> Any:
    """Any function, on numbers of this dtype. The result is not yet wrapped to it."""
    is_wide_unsigned = dtype == dtypes.UINT64
    if function <= isa.F_SELECT:
        if is_wide_unsigned and isa.F_MAX <= function <= isa.F_LE:
            result = combine(function, a ^ _SIGN, b ^ _SIGN, 0)
            return result ^ _SIGN if function <= isa.F_MIN else result
        return combine(function, a, b, c)
    if function == isa.F_AND:
        return a & b
    if function == isa.F_OR:
        return a | b
    if function == isa.F_XOR:
        return a ^ b
    if function == isa.F_SHL:
        return a << (b & 63)
    if function == isa.F_SHR:
        return _shifted_down(a, b & 63) if is_wide_unsigned else a >> (b & 63)
    if function == isa.F_MULHI:
        return _high_half(a, b, dtype)
    if b == 0:
        return 0
    if is_wide_unsigned:
        quotient = np.int64(np.uint64(a) // np.uint64(b))
    else:
        quotient = np.int64(np.uint64(abs(a)) // np.uint64(abs(b)))
        quotient = -quotient if (a < 0) != (b < 0) else quotient
    return quotient if function == isa.F_QUOTIENT else a - quotient * b


@inlined
def _wrapped(number: int, dtype: int) -> int:
    if dtype == dtypes.INT32:
        return (number << 32) >> 32
    if dtype == dtypes.INT16:
        return (number << 48) >> 48
    if dtype == dtypes.INT8:
        return (number << 56) >> 56
    if dtype == dtypes.UINT32:
        return number & _LOW_HALF
    if dtype == dtypes.UINT16:
        return number & 0xFFFF
    if dtype == dtypes.UINT8:
        return number & 0xFF
    return number & 1 if dtype == dtypes.BOOL else number


@compiled
def apply(function_and_dtype: int, a: int, b: int) -> int:
    """The scalar instruction APPLY."""
    function, dtype = function_and_dtype >> isa.DTYPE_BITS, function_and_dtype & isa.DTYPE_MASK
    return _wrapped(combine_as(function, a, b, 0, dtype), dtype)
