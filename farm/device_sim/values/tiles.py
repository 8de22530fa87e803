"""Copies, vector instructions and reductions on whole tiles, row by row.

Operands are regions, the destination first. Their strides are in bytes, and `first` holds a host
address or, for an immediate, its number.
"""

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.regions import COLUMNS, merge_axes, row_start
from farm.device_sim.stepper import at
from farm.device_sim.values import arithmetic, elements, lanes
from farm.device_sim.values.elements import CHUNK, ROW_BYTES, is_float, read_floats, write_floats

SCRATCH_BYTES = 4 * ROW_BYTES


@compiled
def copy_tile(operands: np.ndarray) -> None:
    merge_axes(operands, 2)
    to, source = operands[0], operands[1]
    size, columns = to.element_bytes, to.columns
    to_step, source_step = to.column_stride, source.column_stride
    for i in range(to.outer):
        for j in range(to.middle):
            for k in range(to.rows):
                to_row, source_row = row_start(to, i, j, k), row_start(source, i, j, k)
                elements.copy_row(to_row, to_step, source_row, source_step, columns, size)


@compiled
def convert_tile(operands: np.ndarray, mode: int, scratch: int) -> None:
    """A copy out of L0C that scales, applies ReLU, and rounds and saturates into int8."""
    to, source = operands[0], operands[1]
    scale = lanes.float_from_bits(mode >> isa.SCALE_SHIFT) if mode & isa.SCALED else np.float32(1)
    new, old = at(scratch, np.float32), at(scratch + ROW_BYTES, np.float32)
    for row in range(to.rows):
        for column in range(0, to.columns, CHUNK):
            count, step = min(CHUNK, to.columns - column), source.column_stride
            target = row_start(to, 0, 0, row) + column * to.column_stride
            first = row_start(source, 0, 0, row) + column * step
            read_floats(scratch, first, step, count, source.element_type)
            read_floats(scratch + ROW_BYTES, target, to.column_stride, count, to.element_type)
            for i in range(count):
                x = np.float32(0) if mode & isa.RELU and new[i] < 0 else new[i] * scale
                x = x + old[i] if mode & isa.ATOMIC else x
                new[i] = min(max(np.rint(x), -128), 127) if to.element_type == dtypes.INT8 else x
            write_floats(target, to.column_stride, scratch, count, to.element_type)


@inlined
def _floats(operand: Record, address: int, count: int, scratch: int, written: int) -> int:
    """The address of a row as float32. Unless it can be read in place, it is put at `scratch`."""
    step, dtype = operand.column_stride, operand.element_type
    if dtype == dtypes.FLOAT32 and step == 4 and address != written:
        return address
    if operand.memory == isa.FLOAT_IMMEDIATE:
        number = np.float32(lanes.double_from_bits(address))
    elif operand.memory == isa.INDEX_IMMEDIATE:
        number = np.float32(address)
    elif dtype == dtypes.FLOAT32 and step == 0:
        number = at(address, np.float32)[0]
    else:
        # Do not pass a constant count of 1 here: LLVM then wrongly drops the integer dtypes.
        read_floats(scratch, address, step, count, dtype)
        return scratch
    for i in range(count):
        at(scratch, np.float32)[i] = number
    return scratch


@inlined
def _integers(operand: Record, address: int, count: int, scratch: int) -> None:
    if operand.memory == isa.INDEX_IMMEDIATE:
        for i in range(count):
            at(scratch, np.int64)[i] = address
    else:
        elements.read_integers(scratch, address, operand.column_stride, count, operand.element_type)


@compiled
def map_tile(function: int, operands: np.ndarray, count: int, scratch: int) -> None:
    """Apply a vector function. `count` is the number of operands, the destination included."""
    if function != isa.F_IOTA:
        merge_axes(operands, count)
    to = operands[0]
    in_floats = isa.F_EXP <= function <= isa.F_RECIPROCAL
    for number in range(count):
        in_floats |= is_float(operands[number].element_type)
    step, dtype = to.column_stride, to.element_type
    for row in range(to.outer * to.middle * to.rows):
        i, j, k = 0, 0, row
        if row >= to.rows:
            i, j, k = row // (to.middle * to.rows), row // to.rows % to.middle, row % to.rows
        for column in range(0, to.columns, CHUNK):
            length = min(CHUNK, to.columns - column)
            target = row_start(to, i, j, k) + column * step
            first = second = third = scratch
            for number in range(1, count):
                source = operands[number]
                address = row_start(source, i, j, k) + column * source.column_stride
                place = scratch + number * ROW_BYTES
                if in_floats:
                    place = _floats(source, address, length, place, target)
                else:
                    _integers(source, address, length, place)
                first = place if number == 1 else first
                second = place if number == 2 else second
                third = place if number == 3 else third
            if function == isa.F_IOTA:
                for e in range(length):
                    if in_floats:
                        at(scratch, np.float32)[e] = at(first, np.float32)[e] + (column + e)
                    else:
                        at(scratch, np.int64)[e] = at(first, np.int64)[e] + column + e
                first = scratch
            if not in_floats:
                arithmetic.apply_integers(function, scratch, first, second, third, length)
                elements.write_integers(target, step, scratch, length, dtype)
            elif function == isa.F_COPY or function == isa.F_IOTA:
                write_floats(target, step, first, length, dtype)
            elif dtype == dtypes.FLOAT32 and step == 4:
                arithmetic.apply_floats(function, target, first, second, third, length)
            else:
                arithmetic.apply_floats(function, scratch, first, second, third, length)
                write_floats(target, step, scratch, length, dtype)


@compiled
def reduce_tile(function: int, operands: np.ndarray, axis: int, scratch: int) -> None:
    """Accumulates in 32 bits or more, and rounds once."""
    to, source = operands[0], operands[1]
    in_floats, step, dtype = is_float(source.element_type), to.column_stride, to.element_type
    length, along = source.extent[axis], source.stride[axis]
    for i in range(to.outer):
        for j in range(to.middle):
            for k in range(to.rows):
                target, start = row_start(to, i, j, k), row_start(source, i, j, k)
                for column in range(0, to.columns, CHUNK):
                    width = min(CHUNK, to.columns - column)
                    first = start + column * source.column_stride
                    if axis == COLUMNS:
                        _fold_row(function, source, first, length, scratch)
                        result = scratch
                    else:
                        result = _fold_rows(function, source, first, along, length, width, scratch)
                    address = target + column * step
                    if in_floats:
                        write_floats(address, step, result, width, dtype)
                    else:
                        elements.write_integers(address, step, result, width, dtype)


@inlined
def _fold_row(function: int, source: Record, start: int, length: int, scratch: int) -> None:
    """Reduce one row to a number, which is left at `scratch`."""
    real, whole, row = at(scratch, np.float32), at(scratch, np.int64), scratch + ROW_BYTES
    for column in range(0, length, CHUNK):
        count, address = min(CHUNK, length - column), start + column * source.column_stride
        if is_float(source.element_type):
            part = arithmetic.fold_floats(function, _floats(source, address, count, row, 0), count)
            real[0] = arithmetic.combine_floats(function, real[0], part) if column else part
        else:
            _integers(source, address, count, row)
            for e in range(count):
                x = at(row, np.int64)[e]
                total = arithmetic.combine_integers(function, whole[0], x, 0)
                whole[0] = total if column + e else x


@inlined
def _fold_rows(
    function: int, source: Record, start: int, along: int, length: int, width: int, scratch: int
) -> int:
    """Returns the result's address. Two rows take turns, as in-place loops do not vectorise."""
    total, spare, row = scratch, scratch + ROW_BYTES, scratch + 2 * ROW_BYTES
    if is_float(source.element_type):
        read_floats(total, start, source.column_stride, width, source.element_type)
    else:
        _integers(source, start, width, total)
    for index in range(1, length):
        if is_float(source.element_type):
            other = _floats(source, start + index * along, width, row, 0)
            arithmetic.apply_floats(function, spare, total, other, other, width)
        else:
            _integers(source, start + index * along, width, row)
            arithmetic.apply_integers(function, spare, total, row, row, width)
        total, spare = spare, total
    return total
