"""The matrix multiply instruction: L0A times L0B into L0C, accumulating in 32 bits."""

from typing import Any

import numpy as np

from farm.device_sim import dtypes, isa
from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.stepper import at
from farm.device_sim.values import lanes
from farm.device_sim.values.elements import read_floats
from farm.device_sim.values.lanes import LANES, load, multiply_add, splat, store

# Eight vectors of sums keep two FMA units busy, and divide the cube's fractals evenly.
ROWS, COLUMNS = 4, 2 * LANES
# 1024 products of two int8 values still add up exactly in float32.
DEPTH = 1024
HEIGHT = 128  # rows of the left tile that are widened to float32 at a time
_BLOCK_BYTES = ROWS * COLUMNS * 4
_RIGHT_BYTES = DEPTH * COLUMNS * 4
SCRATCH_BYTES = _BLOCK_BYTES + _RIGHT_BYTES + (HEIGHT + ROWS) * DEPTH * 4


@inlined
def _multiply_block(
    sums: int, pitch: int, left: int, left_pitch: int, right: int, depth: int, adds: bool
) -> None:
    """A block of sums. As on the cube, a fractal's products are added up before they join it.

    So a result is the same for every tile, as long as k is walked in order.
    """
    half = 4 * LANES
    row_a, row_b = at(left, np.float32), at(left + left_pitch, np.float32)
    row_c, row_d = at(left + 2 * left_pitch, np.float32), at(left + 3 * left_pitch, np.float32)
    for first in range(0, depth, isa.FRACTAL_ROWS):
        a0 = a1 = b0 = b1 = c0 = c1 = d0 = d1 = splat(np.float32(0))
        for k in range(first, min(depth, first + isa.FRACTAL_ROWS)):
            low, high = load(right + k * 2 * half), load(right + k * 2 * half + half)
            x = splat(row_a[k])
            a0, a1 = multiply_add(x, low, a0), multiply_add(x, high, a1)
            x = splat(row_b[k])
            b0, b1 = multiply_add(x, low, b0), multiply_add(x, high, b1)
            x = splat(row_c[k])
            c0, c1 = multiply_add(x, low, c0), multiply_add(x, high, c1)
            x = splat(row_d[k])
            d0, d1 = multiply_add(x, low, d0), multiply_add(x, high, d1)
        _join_row(sums, a0, a1, adds or first > 0)
        _join_row(sums + pitch, b0, b1, adds or first > 0)
        _join_row(sums + 2 * pitch, c0, c1, adds or first > 0)
        _join_row(sums + 3 * pitch, d0, d1, adds or first > 0)


@inlined
def _join_row(sums: int, low: Any, high: Any, adds: bool) -> None:
    if adds:
        low, high = lanes.add(low, load(sums)), lanes.add(high, load(sums + 4 * LANES))
    store(sums, low)
    store(sums + 4 * LANES, high)


@compiled
def _multiply_edge(
    sums: int, pitch: int, left: int, right: int, depth: int, adds: bool,
    rows: int, columns: int, block: int, integers: bool,
) -> None:  # fmt: skip
    """A ragged or integer block goes through scratch, so that nothing around it is written."""
    if adds and not integers:
        for row in range(rows):
            lanes.move_bytes(block + row * COLUMNS * 4, sums + row * pitch, columns * 4)
    _multiply_block(block, COLUMNS * 4, left, depth * 4, right, depth, adds and not integers)
    for row in range(rows):
        if integers:
            totals = at(sums + row * pitch, np.int32)
            for column in range(columns):
                product = np.int32(at(block, np.float32)[row * COLUMNS + column])
                totals[column] = totals[column] + product if adds else product
        else:
            lanes.move_bytes(sums + row * pitch, block + row * COLUMNS * 4, columns * 4)


@compiled
def multiply_tiles(operands: np.ndarray, accumulate: bool, scratch: int) -> None:
    to, left, right = operands[0], operands[1], operands[2]
    dtype, size, pitch = left.element_type, left.element_bytes, to.row_stride
    integers = dtype == dtypes.INT8
    wide_right, wide_left = scratch + _BLOCK_BYTES, scratch + _BLOCK_BYTES + _RIGHT_BYTES
    for k in range(0, left.columns, DEPTH):
        depth, adds = min(DEPTH, left.columns - k), accumulate or k > 0
        for top in range(0, to.rows, HEIGHT):
            height = min(HEIGHT, to.rows - top)
            for row in range(height):
                source = left.first + (top + row) * left.row_stride + k * left.column_stride
                read_floats(wide_left + row * depth * 4, source, left.column_stride, depth, dtype)
            for side in range(0, to.columns, COLUMNS):
                columns = min(COLUMNS, to.columns - side)
                source = right.first + k * right.row_stride + side * size
                _widen_strip(wide_right, source, right.row_stride, depth, columns, size, dtype)
                for row in range(0, height, ROWS):
                    rows = min(ROWS, height - row)
                    sums = to.first + (top + row) * pitch + side * 4
                    rows_left = wide_left + row * depth * 4
                    if rows == ROWS and columns == COLUMNS and not integers:
                        _multiply_block(sums, pitch, rows_left, depth * 4, wide_right, depth, adds)
                    else:
                        _multiply_edge(
                            sums, pitch, rows_left, wide_right, depth, adds,
                            rows, columns, scratch, integers,
                        )  # fmt: skip


@inlined
def _widen_strip(
    to: int, source: int, pitch: int, depth: int, columns: int, size: int, dtype: int
) -> None:
    half = 4 * LANES
    for k in range(depth):
        row, wide = source + k * pitch, to + k * 2 * half
        if columns < COLUMNS or dtype == dtypes.INT8:
            read_floats(wide, row, size, columns, dtype)
        elif dtype == dtypes.FLOAT16:
            store(wide, lanes.load_halves(row))
            store(wide + half, lanes.load_halves(row + half // 2))
        elif dtype == dtypes.BFLOAT16:
            store(wide, lanes.load_bfloats(row))
            store(wide + half, lanes.load_bfloats(row + half // 2))
        else:
            store(wide, load(row))
            store(wide + half, load(row + half))
