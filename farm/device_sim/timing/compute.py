"""What arithmetic, and copies inside a core, cost.

A cost is the cycles for which an instruction holds its pipe, and the number of hardware
instructions that it is split into. The vector unit works in repeats of `repeat_bytes` each.
"""

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import Record, inlined
from farm.device_sim.regions import COLUMNS, MIDDLE, ROWS, extent, merge_axes, resolve
from farm.device_sim.stepper import Pointer, row_of

FRACTAL = isa.FRACTAL_ROWS


@inlined
def _ceil_div(a: int, b: int) -> int:
    return 1 if a <= b else int((a + b - 1) / b)  # most are 1, and integer division is slow


@inlined
def _padded(size: int, multiple: int) -> int:
    return (size + multiple - 1) & -multiple


@inlined
def buffer_copy_cycles(profile: Record, to: Pointer, registers: Pointer) -> float:
    """The time of a copy between the cube's buffers, which move whole fractals."""
    rows = extent(to, MIDDLE, registers) * _padded(extent(to, ROWS, registers), FRACTAL)
    row_bytes = _padded(extent(to, COLUMNS, registers) * to[isa.ELEMENT_BYTES], isa.BLOCK_BYTES)
    if to[isa.MEMORY] == isa.L0A:
        return rows * row_bytes / profile.l0a_bytes_per_cycle
    if to[isa.MEMORY] == isa.L0B:
        return rows * row_bytes / profile.l0b_bytes_per_cycle
    if to[isa.MEMORY] == isa.L0C:  # a bias is one row, which the cube repeats
        return row_bytes / profile.l0b_bytes_per_cycle
    return rows * row_bytes / profile.l0c_store_bytes_per_cycle


@inlined
def mmad_cost(
    profile: Record, to: Pointer, left: Pointer, registers: Pointer
) -> tuple[float, int, bool]:
    """The cost, and whether the next product into this accumulator can follow without a pause."""
    m = _padded(extent(to, ROWS, registers), FRACTAL)
    n = _padded(extent(to, COLUMNS, registers), FRACTAL)
    k = extent(left, COLUMNS, registers)
    if left[isa.DTYPE] == dtypes.FLOAT32:
        macs_per_cycle = profile.cube_float_macs_per_cycle
    elif left[isa.DTYPE] == dtypes.INT8:
        macs_per_cycle = profile.cube_int8_macs_per_cycle
    else:
        macs_per_cycle = profile.cube_half_macs_per_cycle
    element_bytes = left[isa.ELEMENT_BYTES]
    cycles = m * n * (_padded(k * element_bytes, isa.BLOCK_BYTES) / element_bytes) / macs_per_cycle
    most = int(profile.max_mmad_extent)
    split = _ceil_div(m, most) * _ceil_div(n, most) * _ceil_div(k, most)
    return cycles, split, m * n >= profile.cube_overlap_fractals * FRACTAL * FRACTAL


@inlined
def _instructions(profile: Record, rows: int, repeats_per_row: int) -> int:
    """Repeats run along a row or down the rows, whichever takes fewer instructions."""
    most = int(profile.max_repeats)
    return min(rows * _ceil_div(repeats_per_row, most), repeats_per_row * _ceil_div(rows, most))


@inlined
def _share_banks(profile: Record, address: int, other: int) -> bool:
    """A repeat reads half of UB's bank groups, so two sources collide unless in opposite halves."""
    cycle_bytes = int(profile.ub_bank_cycle_bytes)
    return 2 * (abs(address - other) & (cycle_bytes - 1)) != cycle_bytes


@inlined
def _repeat_cycles(profile: Record, function: int, element_bytes: int, collides: bool) -> float:
    if function == isa.F_PICK:
        return profile.gather_block_cycles * profile.repeat_bytes / isa.BLOCK_BYTES
    if function == isa.F_DIV:
        return profile.vector_divide_cycles
    if function in (isa.F_ERF, isa.F_TANH, isa.F_MOD, isa.F_POW):
        # The chip has no such instruction, so each takes an exponential, a division and some more.
        slow_cycles = profile.vector_exp_cycles + profile.vector_divide_cycles
        return slow_cycles + profile.vector_composite_cycles
    if isa.F_EXP <= function <= isa.F_RECIPROCAL:  # a narrow element still takes a whole lane
        return profile.vector_exp_cycles * max(1.0, profile.vector_lane_bytes / element_bytes)
    return profile.bank_conflict_cycles if collides else profile.vector_repeat_cycles


@inlined
def vector_cost(
    profile: Record, row: Pointer, views: np.ndarray, registers: Pointer, regions: np.ndarray
) -> tuple[float, int]:
    tiles, element_bytes = 0, 1
    last_address, collides = -1, False
    for operand in range(isa.DESTINATION, isa.INSTRUCTION_WIDTH):
        if row[operand] == isa.NO_VIEW or views[row[operand], isa.MEMORY] != isa.UB:
            continue
        view, place = row_of(views, row[operand]), regions[tiles]
        resolve(view, registers, place)
        place.element_bytes = view[isa.ELEMENT_BYTES]
        element_bytes = max(element_bytes, place.element_bytes)
        if tiles > 0 and place.column_stride == 1:
            address = view[isa.BASE] + place.first * view[isa.ELEMENT_BYTES]
            if last_address >= 0 and address != last_address:
                collides = _share_banks(profile, address, last_address)
            last_address = address
        tiles += 1
    if tiles == 0:  # only masks, which are too small to count
        return profile.vector_repeat_cycles, 1
    merge_axes(regions, tiles)
    shape = regions[0]
    planes, rows, columns = shape.outer * shape.middle, shape.rows, shape.columns
    if planes * rows * columns == 0:
        return 0.0, 0
    run_bytes, repeat_bytes = columns * element_bytes, int(profile.repeat_bytes)
    runs, repeats = rows, _ceil_div(run_bytes, repeat_bytes)
    # A repeat may instead take one block from each of several rows, which suits short rows.
    across, down = (
        _ceil_div(run_bytes, isa.BLOCK_BYTES),
        _ceil_div(rows * isa.BLOCK_BYTES, repeat_bytes),
    )
    if across * down < runs * repeats:
        runs, repeats = across, down
    repeat_cycles = _repeat_cycles(profile, row[isa.FUNCTION], element_bytes, collides)
    cycles = planes * runs * repeats * repeat_cycles
    instructions = planes * _instructions(profile, runs, repeats)
    for operand in range(tiles):
        stride, own_bytes = regions[operand].column_stride, regions[operand].element_bytes
        if columns > 1 and stride == 0:
            # A source with one value for each row is first spread over a block, by an instruction.
            spreads = planes * _ceil_div(rows, int(profile.broadcast_rows_per_repeat))
            cycles += spreads * profile.vector_repeat_cycles + profile.vector_start_cycles
            instructions += planes
        elif columns > 1 and stride != 1:
            # Elements that are not neighbours are gathered a block at a time.
            blocks = planes * rows * _ceil_div(columns * element_bytes, isa.BLOCK_BYTES)
            cycles += blocks * profile.gather_block_cycles
        elif rows > 1 and regions[operand].row_stride * own_bytes & (isa.BLOCK_BYTES - 1):
            # So are packed rows, because an instruction can start a row only on a block.
            blocks = planes * rows * _ceil_div(columns * own_bytes, isa.BLOCK_BYTES)
            cycles += blocks * profile.gather_block_cycles
    return cycles, instructions


@inlined
def sort_cost(profile: Record, source: Pointer, registers: Pointer) -> tuple[float, int]:
    """One pass sorts short runs, and each further one merges several runs into one."""
    rows, columns = extent(source, ROWS, registers), extent(source, COLUMNS, registers)
    passes, run = 1, isa.SORTED_RUN
    while run < columns:
        passes, run = passes + 1, run * isa.MERGED_RUNS
    cycles = _padded(columns, isa.SORTED_RUN) * profile.vector_sort_cycles
    return rows * passes * (cycles + profile.vector_start_cycles), rows * passes


@inlined
def reduce_cost(
    profile: Record, source: Pointer, axis: int, by_repeats: int, registers: Pointer
) -> tuple[float, int]:
    """One half of the axis is combined with the other, again and again. Along the last axis that
    leaves a repeat for each row, which a slower instruction then reduces to one number.

    With `by_repeats`, that instruction takes every repeat, and then their results.
    """
    length, columns = extent(source, axis, registers), extent(source, COLUMNS, registers)
    rows = 1
    for leading in range(COLUMNS):
        rows *= extent(source, leading, registers)
    if rows * columns == 0:
        return 0.0, 0
    repeats_per_row = _ceil_div(columns * source[isa.ELEMENT_BYTES], int(profile.repeat_bytes))
    if axis == COLUMNS and by_repeats and repeats_per_row > 1:
        results = _ceil_div(repeats_per_row * source[isa.ELEMENT_BYTES], int(profile.repeat_bytes))
        pieces, cycles = 2, rows * (repeats_per_row + results) * profile.vector_reduce_cycles
    elif axis == COLUMNS:
        pieces, fold_cycles = repeats_per_row, (repeats_per_row - 1) * profile.vector_repeat_cycles
        cycles = rows * (fold_cycles + profile.vector_reduce_cycles)
    else:
        pieces, cycles = length, rows * repeats_per_row * profile.vector_repeat_cycles
    folds = 0
    while 1 << folds < pieces:
        folds += 1
    instructions = folds + _ceil_div(rows * repeats_per_row, int(profile.max_repeats))
    return cycles + folds * profile.vector_start_cycles, instructions
