"""Compares an output with its float64 reference, in one compiled pass."""

from dataclasses import dataclass

import numpy as np

from farm.device_sim.compiled import entry_point, inlined
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.stepper import Pointer, at
from farm.device_sim.values import lanes
from farm.device_sim.values.arithmetic import F32
from farm.device_sim.values.elements import CHUNK, is_float, read_floats, read_integers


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
    got: Pointer, expected: Pointer, count: int, rtol: float, atol: float
) -> tuple[bool, float, float]:
    """Whether any element may be wrong, and the worst errors. It uses float32, for speed."""
    near_rtol, near_atol = F32(rtol * 0.999), F32(atol * 0.999)
    doubtful, worst, worst_relative = False, np.uint32(0), np.uint32(0)
    for i in range(count):
        error, magnitude = abs(F32(got[i] - expected[i])), abs(F32(expected[i]))
        doubtful |= not (error - near_atol - near_rtol * magnitude <= F32(0))
        relative = error / magnitude if magnitude > near_atol else F32(0)
        worst = max(worst, lanes.bits_of_float(error))
        worst_relative = max(worst_relative, lanes.bits_of_float(relative))
    return doubtful, lanes.float_from_bits(worst), lanes.float_from_bits(worst_relative)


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
        expected = at(np.int64(reference.ctypes.data) + 8 * start, np.float64)
        floats, integers = at(row, np.float32), at(row, np.int64)
        if is_float(dtype):
            read_floats(row, address + start * size, size, count, dtype)
            # The quick pass settles a row that is finite and right throughout.
            doubtful, row_worst, row_relative = _quick_pass(floats, expected, count, rtol, atol)
            if not doubtful:
                worst = max(worst, lanes.bits_of_double(row_worst))
                worst_relative = max(worst_relative, lanes.bits_of_double(row_relative))
                continue
        else:
            read_integers(row, address + start * size, size, count, dtype)
        for i in range(count):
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
