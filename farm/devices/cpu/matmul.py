"""The matmul ladder: five ways to multiply float32 matrices, each faster than the last.

Each thread owns one band of the output: a row of `bands` is its top, bottom, left and right.
Transposing and packing are part of a kernel, and so of its time.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from numba import prange

from farm.device_sim.compiled import compiled, inlined
from farm.device_sim.scalars import ceil_div, round_up
from farm.device_sim.stepper import Pointer, at
from farm.devices.cpu.compiler import (
    ROW,
    ROW_BYTES,
    add,
    load,
    multiply_add,
    prefetch,
    reordering,
    splat,
    store,
    threaded,
)
from farm.ops.case import Case

Array = np.ndarray
MICRO_ROWS = 6
_ORDERS = ("mnk", "nmk", "mkn", "kmn", "nkm", "knm")
_SQUARE = 16  # float32 in a cache line


def multiplier(kernel: str, case: Case, threads: int) -> Callable[[Array, Array, Array], object]:
    """A function of a, b and out, with its workspaces allocated."""
    m, k, n = case.shape[-3:]
    if kernel == "blas":
        return np.matmul
    if kernel == "parallel":
        by_rows = case.loop_order.replace("k", "") == "mn"
        return partial(_parallel, _bands(m, n, threads, by_rows), _ORDERS.index(case.loop_order))
    bands = _bands(m, n, threads, by_rows=m >= min(n, 8 * MICRO_ROWS * threads))
    if kernel == "transpose_b":
        return partial(_transpose_b, bands, aligned(n, k))
    inner, outer = (
        tuple(min(sizes[level], total) for sizes, total in zip(case.tile, (m, k, n), strict=True))
        for level in (0, 1)
    )
    if kernel == "blocked":
        # A line more than k keeps a power-of-two k from putting every row in one cache set.
        return partial(_blocked, bands, inner, outer, aligned(n, round_up(k, _SQUARE) + _SQUARE))
    panel = (round_up(outer[0], MICRO_ROWS), outer[1], round_up(outer[2], ROW))
    packed_a = aligned(threads, round_up(panel[0] * panel[1], ROW))
    edges = aligned(threads, MICRO_ROWS * ROW)
    return partial(_simd, bands, panel, packed_a, aligned(ceil_div(n, ROW), k * ROW), edges)


def aligned(rows: int, columns: int) -> Array:
    """Float32 zeros that start on a cache line."""
    room = np.zeros(rows * columns + _SQUARE, np.float32)
    start = -room.ctypes.data // 4 % _SQUARE
    return room[start : start + rows * columns].reshape(rows, columns)


def _bands(m: int, n: int, threads: int, by_rows: bool) -> Array:
    size, multiple = (m, MICRO_ROWS) if by_rows else (n, ROW)
    cuts = [min(size, round_up(size * t // threads, multiple)) for t in range(threads + 1)]
    spans = [cuts[t : t + 2] for t in range(threads)]
    return np.array([[*span, 0, n] if by_rows else [0, m, *span] for span in spans])


@inlined
def _address(matrix: Array, row: int, column: int) -> int:
    return np.int64(matrix.ctypes.data) + 4 * (row * matrix.shape[1] + column)  # type: ignore[return-value]


@inlined
def _from(matrix: Array, row: int, column: int) -> Pointer:
    return at(_address(matrix, row, column), np.float32)


@compiled
def _clear(out: Array, band: Array) -> None:
    for i in range(band[0], band[1]):
        row = _from(out, i, band[2])
        for j in range(band[3] - band[2]):
            row[j] = 0


@compiled
def _naive(order: int, a: Array, b: Array, out: Array, band: Array) -> None:
    m, k, n = band[1] - band[0], a.shape[1], band[3] - band[2]
    x, y, z = _from(a, band[0], 0), _from(b, 0, band[2]), _from(out, band[0], band[2])
    width = out.shape[1]
    outer, middle = ((m, n), (n, m), (m, k), (k, m), (n, k), (k, n))[order]
    _clear(out, band)
    for first in range(outer):
        for second in range(middle):
            u, v = (second, first) if order % 2 else (first, second)
            if order < 2:  # u along m, v along n
                total = np.float32(0)
                for p in range(k):
                    total += x[u * k + p] * y[p * width + v]
                z[u * width + v] = total
            elif order < 4:  # u along m, v along k
                factor = x[u * k + v]
                for j in range(n):
                    z[u * width + j] += factor * y[v * width + j]
            else:  # u along n, v along k
                factor = y[v * width + u]
                for i in range(m):
                    z[i * width + u] += x[i * k + v] * factor


@threaded
def _parallel(bands: Array, order: int, a: Array, b: Array, out: Array) -> None:
    for thread in prange(len(bands)):
        _naive(order, a, b, out, bands[thread])


@compiled
def _transpose_columns(b: Array, to: Array, left: int) -> None:
    for top in range(0, b.shape[0], _SQUARE):
        for j in range(left, min(left + _SQUARE, b.shape[1])):
            for p in range(top, min(top + _SQUARE, b.shape[0])):
                to[j, p] = b[p, j]


@reordering
def _dot(x: Pointer, y: Pointer, count: int) -> np.float32:
    total = np.float32(0)
    for p in range(count):
        total += x[p] * y[p]
    return total


@threaded
def _transpose_b(bands: Array, columns: Array, a: Array, b: Array, out: Array) -> None:
    for strip in prange((b.shape[1] + _SQUARE - 1) // _SQUARE):
        _transpose_columns(b, columns, np.int64(strip) * _SQUARE)
    for thread in prange(len(bands)):
        for i in range(bands[thread, 0], bands[thread, 1]):
            for j in range(bands[thread, 2], bands[thread, 3]):
                out[i, j] = _dot(_from(a, i, 0), _from(columns, j, 0), a.shape[1])


@reordering
def _two_by_two(w: Pointer, x: Pointer, y: Pointer, z: Pointer, count: int) -> tuple:
    wy = wz = xy = xz = np.float32(0)
    for p in range(count):
        wy += w[p] * y[p]
        wz += w[p] * z[p]
        xy += x[p] * y[p]
        xz += x[p] * z[p]
    return wy, wz, xy, xz


@compiled
def _block(a: Array, columns: Array, out: Array, starts: tuple, stops: tuple) -> None:
    p, depth = starts[1], stops[1] - starts[1]
    for i in range(starts[0], stops[0], 2):
        below = min(i + 1, stops[0] - 1)
        w, x = _from(a, i, p), _from(a, below, p)
        for j in range(starts[2], stops[2], 2):
            beside = min(j + 1, stops[2] - 1)
            sums = _two_by_two(w, x, _from(columns, j, p), _from(columns, beside, p), depth)
            # At an odd edge two of these are one element, so all are read before any is written.
            old = out[i, j], out[i, beside], out[below, j], out[below, beside]
            out[i, j], out[i, beside] = old[0] + sums[0], old[1] + sums[1]
            out[below, j], out[below, beside] = old[2] + sums[2], old[3] + sums[3]


@inlined
def _ends(starts: tuple, sizes: tuple, stops: tuple) -> tuple:
    return (
        min(starts[0] + sizes[0], stops[0]),
        min(starts[1] + sizes[1], stops[1]),
        min(starts[2] + sizes[2], stops[2]),
    )


@compiled
def _blocked_band(
    inner: tuple, outer: tuple, a: Array, columns: Array, out: Array, band: Array
) -> None:
    _clear(out, band)
    for top in range(band[0], band[1], outer[0]):
        for left in range(band[2], band[3], outer[2]):
            for near in range(0, a.shape[1], outer[1]):
                stops = _ends((top, near, left), outer, (band[1], a.shape[1], band[3]))
                for i in range(top, stops[0], inner[0]):
                    for j in range(left, stops[2], inner[2]):
                        for p in range(near, stops[1], inner[1]):
                            _block(a, columns, out, (i, p, j), _ends((i, p, j), inner, stops))


@threaded
def _blocked(
    bands: Array, inner: tuple, outer: tuple, columns: Array, a: Array, b: Array, out: Array
) -> None:
    for strip in prange((b.shape[1] + _SQUARE - 1) // _SQUARE):
        _transpose_columns(b, columns, np.int64(strip) * _SQUARE)
    for thread in prange(len(bands)):
        _blocked_band(inner, outer, a, columns, out, bands[thread])


@compiled
def _pack_b(b: Array, packed: Array, top: int) -> None:
    """Some rows of B into strips of ROW columns. The last strip's padding stays zero."""
    k, n = b.shape
    for strip in range(len(packed)):
        left = strip * ROW
        for p in range(top, min(top + _SQUARE, k)):
            if left + ROW <= n:
                store(_address(packed, strip, p * ROW), load(_address(b, p, left)))
            else:
                for j in range(n - left):
                    packed[strip, p * ROW + j] = b[p, left + j]


@compiled
def _pack_a(a: Array, to: Pointer, top: int, bottom: int, near: int, depth: int) -> None:
    """Strips of six rows, column by column. The last row stands in for those past the edge."""
    x, k = _from(a, 0, near), a.shape[1]
    for first in range(top, bottom, MICRO_ROWS):
        start = (first - top) * depth
        for p in range(depth):
            for i in range(MICRO_ROWS):
                to[start + p * MICRO_ROWS + i] = x[min(first + i, bottom - 1) * k + p]


@compiled
def _micro_kernel(a: int, b: int, depth: int, out: int, pitch: int, accumulates: bool) -> None:
    """Six rows of sums stay in registers, so each row of B that is loaded feeds six FMAs."""
    for i in range(MICRO_ROWS):
        for offset in range(0, ROW_BYTES + 1, 64):
            prefetch(out + i * pitch + offset)
    c0 = c1 = c2 = c3 = c4 = c5 = splat(np.float32(0))
    for p in range(depth):
        row, column = load(b + p * ROW_BYTES), at(a + p * 4 * MICRO_ROWS, np.float32)
        c0 = multiply_add(splat(column[0]), row, c0)
        c1 = multiply_add(splat(column[1]), row, c1)
        c2 = multiply_add(splat(column[2]), row, c2)
        c3 = multiply_add(splat(column[3]), row, c3)
        c4 = multiply_add(splat(column[4]), row, c4)
        c5 = multiply_add(splat(column[5]), row, c5)
    for sums in (c0, c1, c2, c3, c4, c5):
        store(out, add(sums, load(out)) if accumulates else sums)
        out += pitch


@compiled
def _multiply_panels(
    a: int, packed_b: Array, edge: int, out: Array, starts: tuple, stops: tuple
) -> None:
    near, depth = starts[1], stops[1] - starts[1]
    for j in range(starts[2], stops[2], ROW):
        b = _address(packed_b, j // ROW, near * ROW)
        for i in range(starts[0], stops[0], MICRO_ROWS):
            strip = a + 4 * (i - starts[0]) * depth
            rows, columns = min(MICRO_ROWS, stops[0] - i), min(ROW, stops[2] - j)
            if rows == MICRO_ROWS and columns == ROW:
                _micro_kernel(strip, b, depth, _address(out, i, j), 4 * out.shape[1], near > 0)
                continue
            _micro_kernel(strip, b, depth, edge, ROW_BYTES, False)
            for row in range(rows):
                sums, to = at(edge + row * ROW_BYTES, np.float32), _from(out, i + row, j)
                for column in range(columns):
                    to[column] = to[column] + sums[column] if near else sums[column]


@compiled
def _simd_band(
    panel: tuple, packed_a: int, packed_b: Array, edge: int, a: Array, out: Array, band: Array
) -> None:
    for left in range(band[2], band[3], panel[2]):
        for near in range(0, a.shape[1], panel[1]):
            for top in range(band[0], band[1], panel[0]):
                stops = _ends((top, near, left), panel, (band[1], a.shape[1], band[3]))
                _pack_a(a, at(packed_a, np.float32), top, stops[0], near, stops[1] - near)
                _multiply_panels(packed_a, packed_b, edge, out, (top, near, left), stops)


@threaded
def _simd(
    bands: Array,
    panel: tuple,
    packed_a: Array,
    packed_b: Array,
    edges: Array,
    a: Array,
    b: Array,
    out: Array,
) -> None:
    for rows in prange((b.shape[0] + _SQUARE - 1) // _SQUARE):
        _pack_b(b, packed_b, np.int64(rows) * _SQUARE)
    for thread in prange(len(bands)):
        own = np.int64(thread)
        own_a, edge = _address(packed_a, own, 0), _address(edges, own, 0)
        _simd_band(panel, own_a, packed_b, edge, a, out, bands[thread])
