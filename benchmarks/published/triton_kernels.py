"""Triton kernels for the published rows, one for each kind. Their sources give only block sizes.

Each is written as the dialect's tutorials would: a block takes its share of one axis, and goes
through it in masked tiles.
"""

from farm.frontends.triton import language as tl
from farm.frontends.triton import public as triton


@triton.jit
def _neutral(FOLD: tl.constexpr):
    if FOLD == "max":
        return float("-inf")
    elif FOLD == "min":
        return float("inf")
    else:
        return 1.0 if FOLD == "prod" else 0.0


@triton.jit
def _product(a, b):
    return a * b


@triton.jit
def _combined(a, b, FOLD: tl.constexpr):
    """The rows are too fast for the seven instructions in which newer compilers ignore NaN."""
    if FOLD == "max":
        return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    elif FOLD == "min":
        return tl.minimum(a, b, propagate_nan=tl.PropagateNan.ALL)
    else:
        return a * b if FOLD == "prod" else a + b


@triton.jit
def _folded(tile, axis: tl.constexpr, length, FOLD: tl.constexpr):
    if FOLD == "max":
        return tl.max(tile, axis)
    elif FOLD == "min":
        return tl.min(tile, axis)
    elif FOLD == "prod":
        return tl.reduce(tile, axis, _product)
    else:
        return tl.sum(tile, axis) / length if FOLD == "mean" else tl.sum(tile, axis)


@triton.jit
def reduce_rows(
    x, bias, out, M: tl.constexpr, N: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr, FOLD: tl.constexpr,
):  # fmt: skip
    """With a bias, it sums the sigmoids of the scaled and shifted elements."""
    first = tl.program_id(0) * SHARE
    stop = tl.minimum(first + SHARE, M)
    for top in range(0, SHARE, ROWS):
        rows = first + top + tl.arange(0, ROWS)
        running = tl.full((ROWS, COLUMNS), _neutral(FOLD), tl.float32)
        for left in range(0, N, COLUMNS):
            columns = left + tl.arange(0, COLUMNS)
            mask = (rows < stop)[:, None] & (columns < N)[None, :]
            tile = tl.load(x + rows[:, None] * N + columns[None, :], mask, _neutral(FOLD))
            if bias is not None:
                shift = tl.load(bias + columns, columns < N, float("-inf"))
                tile = tl.sigmoid(2.0 * tile + shift[None, :])
            running = _combined(running, tile, FOLD)
        tl.store(out + rows, _folded(running, 1, N, FOLD), rows < stop)


@triton.jit
def reduce_columns(
    x, out, M: tl.constexpr, N: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr,
    FOLD: tl.constexpr,
):  # fmt: skip
    columns = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    running = tl.full((ROWS, COLUMNS), _neutral(FOLD), tl.float32)
    for top in range(0, M, ROWS):
        rows = top + tl.arange(0, ROWS)
        mask = (rows < M)[:, None] & (columns < N)[None, :]
        tile = tl.load(x + rows[:, None] * N + columns[None, :], mask, _neutral(FOLD))
        running = _combined(running, tile, FOLD)
    tl.store(out + columns, _folded(running, 0, M, FOLD), columns < N)


@triton.jit
def least_of_all(x, out, N: tl.constexpr, SHARE: tl.constexpr, TILE: tl.constexpr):
    first = tl.program_id(0) * SHARE
    stop = tl.minimum(first + SHARE, N)
    least = float("inf")
    for start in range(0, SHARE, TILE):
        offsets = first + start + tl.arange(0, TILE)
        tile = tl.load(x + offsets, offsets < stop, float("inf"))
        least = tl.minimum(least, tl.min(tile, 0))
    tl.atomic_min(out, least)


@triton.jit
def divide_by_row(
    x, y, out, M: tl.constexpr, N: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr
):
    first, columns = tl.program_id(0) * SHARE, tl.arange(0, N)
    stop, divisors = tl.minimum(first + SHARE, M), tl.load(y + columns)
    for top in range(first, stop, ROWS):
        rows = top + tl.arange(0, ROWS)[:, None]
        offsets = rows * N + columns[None, :]
        tile = tl.load(x + offsets, rows < stop, 0.0)
        tl.store(out + offsets, tile / divisors[None, :], rows < stop)


@triton.jit
def subtract_column(
    x, y, out, M: tl.constexpr, N: tl.constexpr, SHARE: tl.constexpr, ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
):  # fmt: skip
    first = tl.program_id(0) * SHARE
    stop = tl.minimum(first + SHARE, M)
    for top in range(first, stop, ROWS):
        rows = top + tl.arange(0, ROWS)
        terms = tl.load(y + rows, rows < stop, 0.0)
        for left in range(0, N, COLUMNS):
            columns = left + tl.arange(0, COLUMNS)
            offsets = rows[:, None] * N + columns[None, :]
            mask = (rows < stop)[:, None] & (columns < N)[None, :]
            tl.store(out + offsets, tl.load(x + offsets, mask, 0.0) - terms[:, None], mask)


@triton.jit
def copy(x, out, SHARE: tl.constexpr, TILE: tl.constexpr):
    for start in range(0, SHARE, TILE):
        offsets = tl.program_id(0) * SHARE + start + tl.arange(0, TILE)
        tl.store(out + offsets, tl.load(x + offsets))


@triton.jit
def add(x, y, out, n, TILE: tl.constexpr):
    offsets = tl.program_id(0) * TILE + tl.arange(0, TILE)
    mask = offsets < n
    tl.store(out + offsets, tl.load(x + offsets, mask) + tl.load(y + offsets, mask), mask)


@triton.jit
def softmax(x, out, n, TILE: tl.constexpr):
    columns = tl.arange(0, TILE)
    offsets, mask = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + offsets, mask, float("-inf"))
    powers = tl.exp(row - tl.max(row, 0))
    tl.store(out + offsets, powers / tl.sum(powers, 0), mask)


@triton.jit
def norm(x, weight, bias, out, n, TILE: tl.constexpr):
    """A layer norm, or with no bias an RMS norm."""
    columns = tl.arange(0, TILE)
    offsets, mask = tl.program_id(0) * n + columns, columns < n
    row = tl.load(x + offsets, mask, 0.0)
    if bias is not None:
        row = tl.where(mask, row - tl.sum(row, 0) / n, 0.0)
    row = row / tl.sqrt(tl.sum(row * row, 0) / n + 1e-5) * tl.load(weight + columns, mask)
    if bias is not None:
        row += tl.load(bias + columns, mask)
    tl.store(out + offsets, row, mask)
