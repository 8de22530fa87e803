"""Ranking the values of a row, and picking values by their places."""

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.regions import row_start
from farm.device_sim.stepper import at
from farm.device_sim.values import elements, lanes
from farm.device_sim.values.poison import poison

_DIGIT_BITS = 8
_DIGITS = 1 << _DIGIT_BITS
# Scratch holds a key for each value, two orders of their places, and a count for each digit.
_ORDERS, _COUNTS = 8 * isa.MOST_SORTED, 16 * isa.MOST_SORTED
SCRATCH_BYTES = _COUNTS + 4 * _DIGITS


@inlined
def _find_keys(values: Record, row: int, is_descending: bool, scratch: int) -> int:
    """Integers that sort as the values should, when taken as unsigned. Returns their bits."""
    keys, count, start = at(scratch, np.int64), values.columns, row_start(values, 0, 0, row)
    bits, flip = 8 * values.element_bytes, -np.int64(is_descending)
    if not elements.is_float(values.element_type):
        elements.read_integers(scratch, start, values.column_stride, count, values.element_type)
        sign = (1 << (bits - 1)) * (values.element_type < dtypes.UINT8)
        for i in range(count):
            keys[i] = keys[i] ^ sign ^ flip
        return bits
    elements.read_floats(scratch + _ORDERS, start, values.column_stride, count, values.element_type)
    for i in range(count):
        x = at(scratch + _ORDERS, np.float32)[i]
        size = np.int64(lanes.bits_of_float(abs(x))) if x == x else (1 << 31) - 1
        keys[i] = ((1 << 31) + (-size if x < 0 else size)) ^ flip
    return 32


@compiled
def rank_tile(operands: np.ndarray, largest: bool, scratch: int) -> None:
    """A radix sort, which keeps equal values in their order and needs no comparisons."""
    to, values, labels = operands[0], operands[1], operands[2]
    keys, counts, count = at(scratch, np.int64), at(scratch + _COUNTS, np.int32), values.columns
    for row in range(to.rows):
        bits = _find_keys(values, row, largest, scratch)
        order, spare = scratch + _ORDERS, scratch + _ORDERS + 4 * isa.MOST_SORTED
        filled = 0
        for negative in (False, True):
            for i in range(count if filled < count else 0):
                label = at(row_start(labels, 0, 0, row) + i * labels.column_stride, np.int32)[0]
                if (label < 0) == negative:
                    at(order, np.int32)[filled] = i
                    filled += 1
        for shift in range(0, bits, _DIGIT_BITS):
            for digit in range(_DIGITS):
                counts[digit] = 0
            for i in range(count):
                counts[(keys[i] >> shift) & (_DIGITS - 1)] += 1
            before = 0
            for digit in range(_DIGITS):
                counts[digit], before = before, before + counts[digit]
            for i in range(count):
                place = at(order, np.int32)[i]
                digit = (keys[place] >> shift) & (_DIGITS - 1)
                at(spare, np.int32)[counts[digit]] = place
                counts[digit] += 1
            order, spare = spare, order
        elements.copy_row(row_start(to, 0, 0, row), to.column_stride, order, 4, to.columns, 4)


@compiled
def pick_tile(operands: np.ndarray, is_lenient: bool) -> int:
    """A place outside its row is a fault. If `is_lenient`, it gives poison, as it may be unused."""
    to, source, places = operands[0], operands[1], operands[2]
    for row in range(to.rows):
        target, start = row_start(to, 0, 0, row), row_start(source, 0, 0, row)
        for column in range(to.columns):
            place = at(row_start(places, 0, 0, row) + column * places.column_stride, np.int32)[0]
            if not 0 <= place < source.columns:
                if not is_lenient:
                    return isa.OUT_OF_BOUNDS
                poison(target + column * to.column_stride, to.element_bytes)
                continue
            picked = start + place * source.column_stride
            elements.copy_row(target + column * to.column_stride, 0, picked, 0, 1, to.element_bytes)
    return isa.FINISHED
