"""Rows of any dtype, to and from the two in which the engine computes: float32 and int64.

Addresses and steps are in bytes. Contiguous rows have loops of their own, which LLVM vectorises.
"""

from typing import Any

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.stepper import at
from farm.device_sim.values import lanes

CHUNK = 1024  # elements worked on at a time, so that scratch rows stay in the host's L1
HOST_LINE_BYTES = 64
ROW_BYTES = 8 * CHUNK + HOST_LINE_BYTES


@inlined
def is_float(dtype: int) -> bool:
    return dtype <= dtypes.BFLOAT16


@inlined
def _float_from_bfloat(bits: int) -> float:
    return lanes.float_from_bits(np.int32(np.uint32(bits) << np.uint32(16)))


@inlined
def _bfloat_from_float(x: float) -> np.uint16:
    bits = lanes.bits_of_float(x)
    nearest_even = np.uint32(bits + np.uint32(0x7FFF) + ((bits >> np.uint32(16)) & np.uint32(1)))
    return np.uint16(nearest_even >> np.uint32(16)) if x == x else np.uint16(0x7FFF)


@compiled
def copy_row(to: int, to_step: int, source: int, source_step: int, count: int, size: int) -> None:
    if to_step == size and source_step == size:
        lanes.move_bytes(to, source, count * size)
    elif size == 4:
        for i in range(count):
            at(to + i * to_step, np.int32)[0] = at(source + i * source_step, np.int32)[0]
    elif size == 2:
        for i in range(count):
            at(to + i * to_step, np.int16)[0] = at(source + i * source_step, np.int16)[0]
    elif size == 1:
        for i in range(count):
            at(to + i * to_step, np.int8)[0] = at(source + i * source_step, np.int8)[0]
    else:
        for i in range(count):
            at(to + i * to_step, np.int64)[0] = at(source + i * source_step, np.int64)[0]


@inlined
def read_integer(address: int, dtype: int) -> Any:
    if dtype == dtypes.INT32:
        return at(address, np.int32)[0]
    if dtype == dtypes.INT16:
        return at(address, np.int16)[0]
    if dtype in (dtypes.INT64, dtypes.UINT64):
        return at(address, np.int64)[0]
    if dtype == dtypes.UINT32:
        return np.int64(at(address, np.uint32)[0])
    if dtype == dtypes.UINT16:
        return np.int64(at(address, np.uint16)[0])
    return at(address, np.int8)[0] if dtype == dtypes.INT8 else at(address, np.uint8)[0]


@compiled
def read_integers(to: int, source: int, step: int, count: int, dtype: int) -> None:
    out = at(to, np.int64)
    if step == 0:
        number = read_integer(source, dtype)
        for i in range(count):
            out[i] = number
    elif dtype == dtypes.INT32 and step == 4:
        for i in range(count):
            out[i] = at(source, np.int32)[i]
    elif dtype == dtypes.BOOL and step == 1:
        for i in range(count):
            out[i] = at(source, np.uint8)[i]
    else:
        for i in range(count):
            out[i] = read_integer(source + i * step, dtype)


@inlined
def write_integer(address: int, number: int, dtype: int) -> None:
    if dtype in (dtypes.INT32, dtypes.UINT32):
        at(address, np.int32)[0] = number
    elif dtype in (dtypes.INT16, dtypes.UINT16):
        at(address, np.int16)[0] = number
    elif dtype in (dtypes.INT64, dtypes.UINT64):
        at(address, np.int64)[0] = number
    else:
        at(address, np.int8)[0] = np.int64(number != 0) if dtype == dtypes.BOOL else number


@compiled
def write_integers(to: int, step: int, source: int, count: int, dtype: int) -> None:
    numbers = at(source, np.int64)
    if dtype == dtypes.INT32 and step == 4:
        for i in range(count):
            at(to, np.int32)[i] = numbers[i]
    elif dtype == dtypes.BOOL and step == 1:
        for i in range(count):
            at(to, np.uint8)[i] = numbers[i] != 0
    else:
        for i in range(count):
            write_integer(to + i * step, numbers[i], dtype)


@inlined
def read_float(address: int, dtype: int) -> Any:
    if dtype == dtypes.FLOAT32:
        return at(address, np.float32)[0]
    if dtype == dtypes.FLOAT16:
        return lanes.float_from_half(at(address, np.uint16)[0])
    if dtype == dtypes.BFLOAT16:
        return _float_from_bfloat(at(address, np.uint16)[0])
    if dtype == dtypes.UINT64:
        return np.float32(at(address, np.uint64)[0])
    return np.float32(read_integer(address, dtype))


@compiled
def read_floats(to: int, source: int, step: int, count: int, dtype: int) -> None:
    out, halves = at(to, np.float32), at(source, np.uint16)
    if dtype == dtypes.FLOAT16 and step == 2:
        for i in range(count):
            out[i] = lanes.float_from_half(halves[i])
    elif dtype == dtypes.BFLOAT16 and step == 2:
        for i in range(count):
            out[i] = _float_from_bfloat(halves[i])
    elif dtype == dtypes.INT8 and step == 1:
        for i in range(count):
            out[i] = at(source, np.int8)[i]
    elif dtype == dtypes.BOOL and step == 1:
        for i in range(count):
            out[i] = at(source, np.uint8)[i]
    elif dtype == dtypes.FLOAT32:
        copy_row(to, 4, source, step, count, 4)
    else:
        for i in range(count):
            out[i] = read_float(source + i * step, dtype)


@compiled
def write_floats(to: int, step: int, source: int, count: int, dtype: int) -> None:
    """Rounds to the nearest even for a floating dtype, and towards zero for an integer."""
    floats, halves = at(source, np.float32), at(to, np.uint16)
    if dtype == dtypes.FLOAT16 and step == 2:
        for i in range(count):
            halves[i] = lanes.half_from_float(floats[i])
    elif dtype == dtypes.BFLOAT16 and step == 2:
        for i in range(count):
            halves[i] = _bfloat_from_float(floats[i])
    elif dtype == dtypes.FLOAT32:
        copy_row(to, step, source, 4, count, 4)
    else:
        for i in range(count):
            address, x = to + i * step, floats[i]
            if dtype == dtypes.FLOAT16:
                at(address, np.uint16)[0] = lanes.half_from_float(x)
            elif dtype == dtypes.BFLOAT16:
                at(address, np.uint16)[0] = _bfloat_from_float(x)
            elif dtype == dtypes.BOOL:
                at(address, np.uint8)[0] = x != 0
            else:
                x = np.float32(x - 2.0**64) if dtype == dtypes.UINT64 and x >= 2.0**63 else x
                write_integer(address, np.int64(x) if -(2.0**63) <= x < 2.0**63 else 0, dtype)


@inlined
def _narrow_bits(x: float, dtype: int) -> Any:
    return np.int64(lanes.half_from_float(x) if dtype == dtypes.FLOAT16 else _bfloat_from_float(x))


@inlined
def _widened(bits: int, dtype: int) -> float:
    narrow = np.uint16(bits)
    return lanes.float_from_half(narrow) if dtype == dtypes.FLOAT16 else _float_from_bfloat(narrow)


@compiled
def write_rounded(
    to: int, step: int, source: int, source_step: int, count: int, dtype: int, rounding: int
) -> None:
    """Float32 to a 16-bit float. Counting such a float's bits up moves it away from zero."""
    for i in range(count):
        x = at(source + i * source_step, np.float32)[0]
        bits = _narrow_bits(x, dtype)
        nearest = _widened(bits, dtype)
        inner = bits - (abs(nearest) > abs(x))
        if rounding == isa.R_ROUND:
            is_tie = x - _widened(inner, dtype) == _widened(inner + 1, dtype) - x
            rounded = inner + 1 if is_tie else bits
        elif rounding == isa.R_ODD:
            rounded = inner | 1
        else:
            rounded = inner + (rounding == (isa.R_FLOOR if x < 0 else isa.R_CEIL))
        at(to + i * step, np.uint16)[0] = bits if (nearest == x) | (x != x) else rounded
