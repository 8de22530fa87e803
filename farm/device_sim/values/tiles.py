"""Copies, vector instructions and reductions on whole tiles, row by row.

Operands are regions, the destination first. Their strides are in bytes, and `first` holds a host
address or, for an immediate, its number.
"""

import numpy as np

from farm.device_sim import dtypes, integers, isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.regions import COLUMNS, row_start
from farm.device_sim.stepper import at
from farm.device_sim.values import arithmetic, elements, lanes, wide
from farm.device_sim.values.arithmetic import Row
from farm.device_sim.values.elements import CHUNK, ROW_BYTES, is_float, read_floats, write_floats

SCRATCH_BYTES = 4 * ROW_BYTES
_Index = tuple[int, int, int, int]  # of an element, along the four axes


@compiled
def copy_tile(operands: np.ndarray) -> None:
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
    """A copy out of L0C that scales, applies ReLU, and rounds and saturates into a byte."""
    to, source = operands[0], operands[1]
    scale = lanes.float_from_bits(mode >> isa.SCALE_SHIFT) if mode & isa.SCALED else np.float32(1)
    new, old = at(scratch, np.float32), at(scratch + ROW_BYTES, np.float32)
    least = -128 if to.element_type == dtypes.INT8 else 0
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
                new[i] = min(max(np.rint(x), least), least + 255) if to.element_bytes == 1 else x
            write_floats(target, to.column_stride, scratch, count, to.element_type)


@compiled
def unpack_tile(operands: np.ndarray) -> None:
    """Each byte of the source holds two signed 4-bit integers, which become float16."""
    to, source = operands[0], operands[1]
    for i in range(to.outer):
        for j in range(to.middle):
            for k in range(to.rows):
                target, start = row_start(to, i, j, k), row_start(source, i, j, k)
                for column in range(to.columns):
                    pair = at(start + (column >> 1) * source.column_stride, np.uint8)[0]
                    bits = (np.int64(pair) >> (4 * (column & 1))) & 15
                    number = lanes.half_from_float(np.float32((bits ^ 8) - 8))
                    at(target + column * to.column_stride, np.uint16)[0] = number


@inlined
def _floats(operand: Record, address: int, count: int, scratch: int) -> int:
    """The address of a row as float32. Unless it can be read in place, it is put at `scratch`."""
    if operand.element_type == dtypes.FLOAT32 and operand.column_stride == 4:
        return address
    # Do not pass a constant count of 1 here: LLVM then wrongly drops the integer dtypes.
    read_floats(scratch, address, operand.column_stride, count, operand.element_type)
    return scratch


@inlined
def _source_row(operand: Record, address: int, count: int, scratch: int) -> Row:
    """As `_floats`, for a vector instruction's source, which may be one number for the row."""
    if operand.memory == isa.FLOAT_IMMEDIATE:
        number = np.float32(lanes.double_from_bits(address))
    elif operand.memory == isa.INDEX_IMMEDIATE:
        number = np.float32(address)
    elif operand.column_stride != 0:
        return _floats(operand, address, count, scratch), 4
    elif operand.element_type == dtypes.FLOAT32:
        number = at(address, np.float32)[0]
    else:
        return _floats(operand, address, min(count, wide.LANES), scratch), 0
    wide.store_all(scratch, wide.splat(number))
    return scratch, 0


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
    to = operands[0]
    in_floats = isa.F_EXP <= function <= isa.F_RECIPROCAL
    for number in range(count):
        in_floats |= is_float(operands[number].element_type)
    i, j, k, column = 0, 0, 0, 0
    while i < to.outer:  # four nested loops would take longer to set up than a small tile takes
        length = min(CHUNK, to.columns - column)
        if in_floats:
            _map_floats(function, operands, count, (i, j, k, column), length, scratch)
        else:
            _map_integers(function, operands, count, (i, j, k, column), length, scratch)
        if column + length < to.columns:
            column += length
        elif k + 1 < to.rows:
            k, column = k + 1, 0
        elif j + 1 < to.middle:
            j, k, column = j + 1, 0, 0
        else:
            i, j, k, column = i + 1, 0, 0, 0


@inlined
def _address(operand: Record, index: _Index) -> int:
    return row_start(operand, index[0], index[1], index[2]) + index[3] * operand.column_stride


@inlined
def _map_floats(
    function: int, operands: np.ndarray, count: int, index: _Index, length: int, scratch: int
) -> None:
    """Apply a function to `length` elements of a row, from `index` on."""
    first = second = third = (scratch, 0)
    for number in range(1, count):
        source = operands[number]
        row = _source_row(source, _address(source, index), length, scratch + number * ROW_BYTES)
        first = row if number == 1 else first
        second = row if number == 2 else second
        third = row if number == 3 else third
    to, result = operands[0], scratch
    target = _address(to, index)
    if function == isa.F_NARROW:
        rounding = operands[2].first
        elements.write_rounded(
            target, to.column_stride, first[0], first[1], length, to.element_type, rounding
        )
        return
    if function == isa.F_IOTA:
        for e in range(length):
            at(scratch, np.float32)[e] = at(first[0] + e * first[1], np.float32)[0] + (index[3] + e)
    elif to.element_type == dtypes.FLOAT32 and to.column_stride == 4:
        arithmetic.apply_floats(function, target, first, second, third, length)
        return
    elif function == isa.F_COPY and first[1] != 0 and first[0] != target:
        result = first[0]
    else:
        arithmetic.apply_floats(function, scratch, first, second, third, length)
    write_floats(target, to.column_stride, result, length, to.element_type)


@compiled
def _map_integers(
    function: int, operands: np.ndarray, count: int, index: _Index, length: int, scratch: int
) -> None:
    first, second, third = scratch + ROW_BYTES, scratch + 2 * ROW_BYTES, scratch + 3 * ROW_BYTES
    to = operands[0]
    dtype = to.element_type
    for number in range(1, count):
        source = operands[number]
        dtype = dtypes.UINT64 if source.element_type == dtypes.UINT64 else dtype
        _integers(source, _address(source, index), length, scratch + number * ROW_BYTES)
    if function == isa.F_IOTA:
        for e in range(length):
            at(first, np.int64)[e] += index[3] + e
    arithmetic.apply_integers(function, scratch, first, second, third, length, dtype)
    elements.write_integers(_address(to, index), to.column_stride, scratch, length, to.element_type)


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
                    else:
                        _fold_rows(function, source, first, along, length, width, scratch)
                    address = target + column * step
                    if in_floats:
                        write_floats(address, step, scratch, width, dtype)
                    else:
                        elements.write_integers(address, step, scratch, width, dtype)


@inlined
def _fold_row(function: int, source: Record, start: int, length: int, scratch: int) -> None:
    """Reduce one row to a number, which is left at `scratch`."""
    real, whole, row = at(scratch, np.float32), at(scratch, np.int64), scratch + ROW_BYTES
    for column in range(0, length, CHUNK):
        count, address = min(CHUNK, length - column), start + column * source.column_stride
        if is_float(source.element_type):
            part = arithmetic.fold_floats(function, _floats(source, address, count, row), count)
            real[0] = arithmetic.combine_floats(function, real[0], part) if column else part
        else:
            _integers(source, address, count, row)
            for e in range(count):
                x = at(row, np.int64)[e]
                total = integers.combine(function, whole[0], x, 0)
                whole[0] = total if column + e else x


@inlined
def _fold_rows(
    function: int, source: Record, start: int, along: int, length: int, width: int, scratch: int
) -> None:
    """Reduce rows to one, which is left at `scratch`."""
    row = scratch + ROW_BYTES
    if is_float(source.element_type):
        read_floats(scratch, start, source.column_stride, width, source.element_type)
    else:
        _integers(source, start, width, scratch)
    for index in range(1, length):
        if is_float(source.element_type):
            other = _floats(source, start + index * along, width, row)
            arithmetic.apply_floats(function, scratch, (scratch, 4), (other, 4), (other, 4), width)
        else:
            _integers(source, start + index * along, width, row)
            arithmetic.apply_integers(function, scratch, scratch, row, row, width, dtypes.INT64)
