"""Copies, vector instructions and reductions on whole tiles, row by row.

Operands come resolved, the destination first, with addresses and strides in bytes.
"""

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.stepper import FIRST, RESOLVED_WIDTH, STRIDE, Pointer, at, merge_axes, row_of
from farm.device_sim.values import lanes
from farm.device_sim.values.arithmetic import (
    apply_floats,
    apply_integers,
    combine_floats,
    combine_integers,
    fold_floats,
)
from farm.device_sim.values.elements import (
    CHUNK,
    ROW_BYTES,
    copy_row,
    is_float,
    read_floats,
    read_integers,
    write_floats,
    write_integers,
)

# Further columns of an operand. An immediate's number stands in FIRST.
MEMORY, DTYPE, ELEMENT_BYTES = range(RESOLVED_WIDTH, RESOLVED_WIDTH + 3)
OPERAND_WIDTH = ELEMENT_BYTES + 1
SCRATCH_BYTES = 4 * ROW_BYTES


@inlined
def _row_address(operand: Pointer, i: int, j: int, k: int) -> int:
    return operand[FIRST] + i * operand[STRIDE] + j * operand[STRIDE + 1] + k * operand[STRIDE + 2]


@compiled
def copy_tile(operands: np.ndarray) -> None:
    merge_axes(operands, 2)
    to, source = row_of(operands, 0), row_of(operands, 1)
    size, columns = to[ELEMENT_BYTES], to[3]
    to_step, source_step = to[STRIDE + 3], source[STRIDE + 3]
    for i in range(to[0]):
        for j in range(to[1]):
            for k in range(to[2]):
                to_row, source_row = _row_address(to, i, j, k), _row_address(source, i, j, k)
                copy_row(to_row, to_step, source_row, source_step, columns, size)


@compiled
def convert_tile(operands: np.ndarray, mode: int, scratch: int) -> None:
    """A copy out of L0C that scales, applies ReLU, and rounds and saturates into int8."""
    to, source = row_of(operands, 0), row_of(operands, 1)
    scale = lanes.float_from_bits(mode >> isa.SCALE_SHIFT) if mode & isa.SCALED else np.float32(1)
    new, old = at(scratch, np.float32), at(scratch + ROW_BYTES, np.float32)
    for row in range(to[2]):
        for column in range(0, to[3], CHUNK):
            count, step = min(CHUNK, to[3] - column), source[STRIDE + 3]
            target = _row_address(to, 0, 0, row) + column * to[STRIDE + 3]
            first = _row_address(source, 0, 0, row) + column * step
            read_floats(scratch, first, step, count, source[DTYPE])
            read_floats(scratch + ROW_BYTES, target, to[STRIDE + 3], count, to[DTYPE])
            for i in range(count):
                x = np.float32(0) if mode & isa.RELU and new[i] < 0 else new[i] * scale
                x = x + old[i] if mode & isa.ATOMIC else x
                new[i] = min(max(np.rint(x), -128), 127) if to[DTYPE] == dtypes.INT8 else x
            write_floats(target, to[STRIDE + 3], scratch, count, to[DTYPE])


@inlined
def _floats(operand: Pointer, address: int, count: int, scratch: int, written: int) -> int:
    """The address of a row as float32: its own if that will do, else `scratch`."""
    step, dtype = operand[STRIDE + 3], operand[DTYPE]
    if dtype == dtypes.FLOAT32 and step == 4 and address != written:
        return address
    if operand[MEMORY] == isa.FLOAT_IMMEDIATE:
        number = np.float32(lanes.double_from_bits(address))
    elif operand[MEMORY] == isa.INDEX_IMMEDIATE:
        number = np.float32(address)
    elif dtype == dtypes.FLOAT32 and step == 0:
        number = at(address, np.float32)[0]
    else:
        # Never with a constant count of 1: LLVM then drops the loop's integer branches.
        read_floats(scratch, address, step, count, dtype)
        return scratch
    for i in range(count):
        at(scratch, np.float32)[i] = number
    return scratch


@inlined
def _integers(operand: Pointer, address: int, count: int, scratch: int) -> None:
    if operand[MEMORY] == isa.INDEX_IMMEDIATE:
        for i in range(count):
            at(scratch, np.int64)[i] = address
    else:
        read_integers(scratch, address, operand[STRIDE + 3], count, operand[DTYPE])


@compiled
def map_tile(function: int, operands: np.ndarray, count: int, scratch: int) -> None:
    """`count` operands, the destination among them."""
    if function != isa.F_IOTA:
        merge_axes(operands, count)
    to = row_of(operands, 0)
    in_floats = isa.F_EXP <= function <= isa.F_RECIPROCAL
    for number in range(count):
        in_floats |= is_float(operands[number, DTYPE])
    step, dtype = to[STRIDE + 3], to[DTYPE]
    for row in range(to[0] * to[1] * to[2]):
        i, j, k = 0, 0, row
        if row >= to[2]:
            i, j, k = row // (to[1] * to[2]), row // to[2] % to[1], row % to[2]
        for column in range(0, to[3], CHUNK):
            length = min(CHUNK, to[3] - column)
            target = _row_address(to, i, j, k) + column * step
            first = second = third = scratch
            for number in range(1, count):
                source = row_of(operands, number)
                address = _row_address(source, i, j, k) + column * source[STRIDE + 3]
                place = scratch + number * ROW_BYTES
                if in_floats:
                    place = _floats(source, address, length, place, target)
                else:
                    _integers(source, address, length, place)
                if number == 1:
                    first = place
                elif number == 2:
                    second = place
                else:
                    third = place
            if function == isa.F_IOTA:
                for e in range(length):
                    if in_floats:
                        at(scratch, np.float32)[e] = at(first, np.float32)[e] + (column + e)
                    else:
                        at(scratch, np.int64)[e] = at(first, np.int64)[e] + column + e
                first = scratch
            copies = function == isa.F_COPY or function == isa.F_IOTA
            if not in_floats:
                apply_integers(function, scratch, first, second, third, length)
                write_integers(target, step, scratch, length, dtype)
            elif copies:
                write_floats(target, step, first, length, dtype)
            elif dtype == dtypes.FLOAT32 and step == 4:
                apply_floats(function, target, first, second, third, length)
            else:
                apply_floats(function, scratch, first, second, third, length)
                write_floats(target, step, scratch, length, dtype)


@compiled
def reduce_tile(function: int, operands: np.ndarray, axis: int, scratch: int) -> None:
    """Accumulates in 32 bits or more, and rounds once."""
    to, source = row_of(operands, 0), row_of(operands, 1)
    in_floats = is_float(source[DTYPE])
    length, along = source[axis], source[STRIDE + axis]
    for i in range(to[0]):
        for j in range(to[1]):
            for k in range(to[2]):
                target, start = _row_address(to, i, j, k), _row_address(source, i, j, k)
                for column in range(0, to[3], CHUNK):
                    width = min(CHUNK, to[3] - column)
                    first = start + column * source[STRIDE + 3]
                    if axis == isa.RANK - 1:
                        _fold_row(function, source, first, length, scratch)
                        result = scratch
                    else:
                        result = _fold_rows(function, source, first, along, length, width, scratch)
                    address = target + column * to[STRIDE + 3]
                    if in_floats:
                        write_floats(address, to[STRIDE + 3], result, width, to[DTYPE])
                    else:
                        write_integers(address, to[STRIDE + 3], result, width, to[DTYPE])


@inlined
def _fold_row(function: int, source: Pointer, start: int, length: int, scratch: int) -> None:
    """Leaves the result at `scratch`."""
    real, whole, row = at(scratch, np.float32), at(scratch, np.int64), scratch + ROW_BYTES
    for column in range(0, length, CHUNK):
        count, address = min(CHUNK, length - column), start + column * source[STRIDE + 3]
        if is_float(source[DTYPE]):
            part = fold_floats(function, _floats(source, address, count, row, 0), count)
            real[0] = combine_floats(function, real[0], part) if column else part
        else:
            _integers(source, address, count, row)
            for e in range(count):
                number = at(row, np.int64)[e]
                whole[0] = combine_integers(function, whole[0], number, 0) if column + e else number


@inlined
def _fold_rows(
    function: int, source: Pointer, start: int, along: int, length: int, width: int, scratch: int
) -> int:
    """Returns the result's address. Two scratch rows take turns, since loops that write what
    they read do not vectorise."""
    total, spare, row = scratch, scratch + ROW_BYTES, scratch + 2 * ROW_BYTES
    if is_float(source[DTYPE]):
        read_floats(total, start, source[STRIDE + 3], width, source[DTYPE])
    else:
        _integers(source, start, width, total)
    for index in range(1, length):
        if is_float(source[DTYPE]):
            other = _floats(source, start + index * along, width, row, 0)
            apply_floats(function, spare, total, other, other, width)
        else:
            _integers(source, start + index * along, width, row)
            apply_integers(function, spare, total, row, row, width)
        total, spare = spare, total
    return total
