"""Compares an output with its float64 reference, in one compiled pass."""

from dataclasses import dataclass

import numpy as np

from farm.device_sim import dtypes
from farm.device_sim.compiled import entry_point, inlined
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.stepper import at
from farm.device_sim.values import lanes, wide
from farm.device_sim.values.arithmetic import F32
from farm.device_sim.values.elements import (
    CHUNK,
    HOST_LINE_BYTES,
    is_float,
    read_floats,
    read_integers,
)


@dataclass(frozen=True)
class Difference:
    wrong: int
    first_wrong: int  # flat index, or -1
    max_abs_err: float  # infinite where a NaN or an infinity is out of place
    max_rel_err: float  # over expected values larger than atol


def compare(
    got: np.ndarray, dtype: str, expected: np.ndarray, rtol: float, atol: float
) -> Difference:
    kind = DTYPES[dtype]
    reference = np.ascontiguousarray(expected, np.float64).reshape(-1)
    limits = (float(rtol), float(atol), kind.largest)
    scratch = np.empty(CHUNK)
    return Difference(
        *_compare(got.ctypes.data, kind.code, kind.size_bytes, reference, limits, scratch)
    )


@inlined
def _error(got: float, expected: float, largest: float) -> float:
    """Zero for a NaN or an infinity in the right place, and infinite for one in the wrong place."""
    overflows = (abs(expected) > largest) & (got == expected * np.inf)
    if (got == expected) | overflows | ((got != got) & (expected != expected)):
        return 0.0
    error = abs(got - expected)
    return error if error == error else np.inf


@inlined
def _quick_pass(
    got: int, expected: int, count: int, rtol: float, atol: float, upcoming: int, size: int
) -> tuple[bool, float, float]:
    """Whether any element may be wrong, and the worst errors, from the addresses of two rows.

    It uses float32 for speed, and `count` is a whole number of wide vectors. Meanwhile it fetches
    the next row of the output, which is at `upcoming` and has elements of `size` bytes.
    """
    near_rtol, near_atol = wide.splat(F32(rtol * 0.999)), wide.splat(F32(atol * 0.999))
    excess = worst = worst_relative = wide.splat(F32(0))
    for i in range(0, count, wide.LANES):
        for line in range(0, 8 * wide.LANES, HOST_LINE_BYTES):  # the host stops at each page's end
            wide.prefetch(expected + 8 * (i + CHUNK) + line)
            wide.prefetch(upcoming + (8 * i + line) * size // 8)
        error = wide.magnitude(wide.minus_doubles(wide.load_all(got + 4 * i), expected + 8 * i))
        magnitude = wide.magnitude(wide.load_doubles(expected + 8 * i))
        allowed = wide.multiply_add(near_rtol, magnitude, near_atol)
        excess = wide.larger(excess, wide.subtract(error, allowed))
        is_large = wide.subtract(magnitude, near_atol)
        relative = wide.where_positive(is_large, wide.divide(error, magnitude))
        worst, worst_relative = wide.at_least(worst, error), wide.at_least(worst_relative, relative)
    return not wide.highest(excess) <= 0, wide.highest(worst), wide.highest(worst_relative)


@entry_point
def _compare(
    address: int, dtype: int, size: int, reference: np.ndarray,
    limits: tuple[float, float, float], scratch: np.ndarray,
) -> tuple[int, int, float, float]:  # fmt: skip
    rtol, atol, largest = limits
    row = np.int64(scratch.ctypes.data)
    wrong, first_wrong = 0, -1
    worst = worst_relative = 0  # kept as bits, which for positive floats sort as the values do
    for start in range(0, len(reference), CHUNK):
        count = min(CHUNK, len(reference) - start)
        expected_at, got_at = np.int64(reference.ctypes.data) + 8 * start, address + start * size
        expected, checked = at(expected_at, np.float64), 0
        floats_at = got_at if dtype == dtypes.FLOAT32 else row
        floats, integers = at(floats_at, np.float32), at(row, np.int64)
        if is_float(dtype):
            if dtype != dtypes.FLOAT32:
                read_floats(row, got_at, size, count, dtype)
            # The quick pass settles a row that is finite and right throughout, but for its tail.
            whole = count - count % wide.LANES
            doubtful, row_worst, relative = _quick_pass(
                floats_at, expected_at, whole, rtol, atol, got_at + CHUNK * size, size
            )
            if not doubtful:
                worst, checked = max(worst, lanes.bits_of_double(row_worst)), whole
                worst_relative = max(worst_relative, lanes.bits_of_double(relative))
        else:
            read_integers(row, got_at, size, count, dtype)
        for i in range(checked, count):
            got = np.float64(floats[i]) if is_float(dtype) else np.float64(integers[i])
            error = _error(got, expected[i], largest)
            if error > atol + rtol * abs(expected[i]) or error == np.inf:
                wrong += 1
                first_wrong = start + i if first_wrong < 0 else first_wrong
            worst = max(worst, lanes.bits_of_double(error))
            if error == np.inf:
                worst_relative = lanes.bits_of_double(error)
            elif error > 0 and abs(expected[i]) > atol:
                worst_relative = max(worst_relative, lanes.bits_of_double(error / abs(expected[i])))
    return wrong, first_wrong, lanes.double_from_bits(worst), lanes.double_from_bits(worst_relative)
