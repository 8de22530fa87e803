"""What arithmetic, and copies inside a core, cost.

Each function returns the cycles for which an instruction holds its pipe, and how many hardware
instructions it is split into.
"""

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import inlined
from farm.device_sim.stepper import (
    FIRST,
    STRIDE,
    Pointer,
    extent,
    merge_axes,
    resolve,
    row_of,
)
from farm.device_sim.timing.memory import Record

FRACTAL = isa.FRACTAL_ROWS


@inlined
def _ceil_div(a: int, b: int) -> int:
    return 1 if a <= b else int((a + b - 1) / b)  # most are 1, and integer division is slow


@inlined
def _padded(size: int, multiple: int) -> int:
    return (size + multiple - 1) & -multiple


@inlined
def buffer_copy_cycles(chip_is: Record, to: Pointer, registers: Pointer) -> float:
    """The cube's buffers move whole fractals."""
    rows = _padded(extent(to, 2, registers), FRACTAL)
    row_bytes = _padded(extent(to, 3, registers) * to[isa.ELEMENT_BYTES], isa.BLOCK_BYTES)
    if to[isa.MEMORY] == isa.L0A:
        return rows * row_bytes / chip_is.l0a_bytes_per_cycle
    if to[isa.MEMORY] == isa.L0B:
        return rows * row_bytes / chip_is.l0b_bytes_per_cycle
    if to[isa.MEMORY] == isa.L0C:  # a bias: one row, which the cube repeats
        return row_bytes / chip_is.l0b_bytes_per_cycle
    return rows * row_bytes / chip_is.l0c_store_bytes_per_cycle


@inlined
def mmad_cost(
    chip_is: Record, to: Pointer, left: Pointer, registers: Pointer
) -> tuple[float, int, bool]:
    """Also says whether the next product into this accumulator can follow without a pause."""
    m, n = _padded(extent(to, 2, registers), FRACTAL), _padded(extent(to, 3, registers), FRACTAL)
    k = extent(left, 3, registers)
    if left[isa.DTYPE] == dtypes.FLOAT32:
        cycles = m * n * _padded(k, isa.BLOCK_BYTES // 4) / chip_is.cube_float_macs_per_cycle
    elif left[isa.DTYPE] == dtypes.INT8:
        cycles = m * n * _padded(k, isa.BLOCK_BYTES) / chip_is.cube_int8_macs_per_cycle
    else:
        cycles = m * n * _padded(k, isa.BLOCK_BYTES // 2) / chip_is.cube_half_macs_per_cycle
    most = int(chip_is.max_mmad_extent)
    split = 1
    if max(m, n, k) > most:
        split = _ceil_div(m, most) * _ceil_div(n, most) * _ceil_div(k, most)
    return cycles, split, m * n >= chip_is.cube_overlap_fractals * FRACTAL * FRACTAL


@inlined
def _instructions(chip_is: Record, rows: int, repeats_per_row: int) -> int:
    """Repeats run along a row or down the rows, whichever takes fewer instructions."""
    most = int(chip_is.max_repeats)
    return min(rows * _ceil_div(repeats_per_row, most), repeats_per_row * _ceil_div(rows, most))


@inlined
def vector_cost(
    chip_is: Record, row: Pointer, views: np.ndarray, registers: Pointer, resolved: np.ndarray
) -> tuple[float, int]:
    function = row[1]
    tiles, element_bytes = 0, 1
    first_address, conflict = -1, False
    for operand in range(2, isa.INSTRUCTION_WIDTH):
        if row[operand] == isa.NO_VIEW or views[row[operand], isa.MEMORY] != isa.UB:
            continue
        view, place = row_of(views, row[operand]), row_of(resolved, tiles)
        resolve(view, registers, place)
        element_bytes = max(element_bytes, view[isa.ELEMENT_BYTES])
        if tiles > 0 and place[STRIDE + 3] == 1:
            # A repeat reads half of UB's bank groups. Two sources share a cycle only if they
            # lie in opposite halves.
            address = view[isa.BASE] + place[FIRST] * view[isa.ELEMENT_BYTES]
            if first_address >= 0 and address != first_address:
                apart = abs(address - first_address) & (int(chip_is.ub_bank_cycle_bytes) - 1)
                conflict = 2 * apart != chip_is.ub_bank_cycle_bytes
            first_address = address
        tiles += 1
    merge_axes(resolved, tiles)
    shape = row_of(resolved, 0)
    planes, rows, columns = shape[0] * shape[1], shape[2], shape[3]
    if planes * rows * columns == 0:
        return 0.0, 0
    repeats_per_row = _ceil_div(columns * element_bytes, int(chip_is.repeat_bytes))
    cycles_per_repeat = 2.0 if conflict else 1.0
    if function == isa.F_DIV:
        cycles_per_repeat = chip_is.vector_divide_cycles
    elif function in (isa.F_ERF, isa.F_TANH, isa.F_MOD, isa.F_POW):
        # No such instruction exists; each takes about an exponential and a division, and four more.
        cycles_per_repeat = chip_is.vector_exp_cycles + chip_is.vector_divide_cycles + 4
    elif isa.F_EXP <= function <= isa.F_RECIPROCAL:  # limited by lanes, not by bytes
        cycles_per_repeat = chip_is.vector_exp_cycles * max(1.0, 4 / element_bytes)
    cycles = planes * rows * repeats_per_row * cycles_per_repeat
    instructions = planes * _instructions(chip_is, rows, repeats_per_row)
    if rows > 1 and columns * element_bytes <= isa.BLOCK_BYTES:  # a repeat takes a block a row
        repeats = _ceil_div(rows * isa.BLOCK_BYTES, int(chip_is.repeat_bytes))
        cycles = planes * repeats * cycles_per_repeat
        instructions = planes * _instructions(chip_is, 1, repeats)
    for operand in range(tiles):
        stride = resolved[operand, STRIDE + 3]
        if columns > 1 and stride == 0:
            # One value per row is first spread over a block, eight rows to a repeat.
            cycles += planes * _ceil_div(rows, 8) + chip_is.vector_start_cycles
            instructions += planes
        elif columns > 1 and stride != 1:
            # Scattered elements are gathered a block at a time.
            cycles += planes * rows * _ceil_div(columns * element_bytes, isa.BLOCK_BYTES)
    return cycles, instructions


@inlined
def reduce_cost(
    chip_is: Record, source: Pointer, axis: int, registers: Pointer
) -> tuple[float, int]:
    """Halves are folded onto each other; along the last axis, one slow repeat per row ends it."""
    length, columns = extent(source, axis, registers), extent(source, 3, registers)
    rows = (
        extent(source, 0, registers) * extent(source, 1, registers) * extent(source, 2, registers)
    )
    if rows * columns == 0:
        return 0.0, 0
    repeats_per_row = _ceil_div(columns * source[isa.ELEMENT_BYTES], int(chip_is.repeat_bytes))
    if axis == isa.RANK - 1:
        cycles = rows * (repeats_per_row - 1 + chip_is.vector_reduce_cycles)
        pieces = repeats_per_row
    else:
        cycles, pieces = float(rows * repeats_per_row), length
    folds = 0
    while 1 << folds < pieces:
        folds += 1
    instructions = folds + _ceil_div(rows * repeats_per_row, int(chip_is.max_repeats))
    return cycles + folds * chip_is.vector_start_cycles, instructions
