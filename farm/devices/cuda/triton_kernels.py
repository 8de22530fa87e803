"""The kernels that only a GPU has: `fill`, and those that measure its roofs.

The other ops share the sources of `target: triton`.
"""

import triton
import triton.language as tl


@triton.jit
def fill_untiled(
    out: tl.tensor,
    OUTER: tl.constexpr,
    INNER: tl.constexpr,
    OUTER_STRIDE: tl.constexpr,
    INNER_STRIDE: tl.constexpr,
    THREADS: tl.constexpr,
) -> None:
    """One thread for each value of the outer loop. Each runs the whole inner loop."""
    outer = tl.program_id(0) * THREADS + tl.arange(0, THREADS)
    for inner in range(INNER):
        tl.store(out + outer * OUTER_STRIDE + inner * INNER_STRIDE, outer + inner, outer < OUTER)


@triton.jit
def fill(
    out: tl.tensor,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr,
    BLOCK_COLUMNS: tl.constexpr,
    ROWS_OUTER: tl.constexpr,
) -> None:
    """Rows and columns are those of the tensor as it is stored."""
    number, down, across = (
        tl.program_id(0),
        tl.cdiv(ROWS, BLOCK_ROWS),
        tl.cdiv(COLUMNS, BLOCK_COLUMNS),
    )
    row_block = number // across if ROWS_OUTER else number % down
    column_block = number % across if ROWS_OUTER else number // down
    row = row_block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
    column = column_block * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
    tl.store(out + row * COLUMNS + column, row + column, (row < ROWS) & (column < COLUMNS))


@triton.jit
def multiply_adds(x: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr, ROUNDS: tl.constexpr) -> None:
    """For the compute roof: chains of fused multiply-adds that stay in registers."""
    lanes = tl.arange(0, BLOCK)
    factor = tl.load(x + lanes)
    value = factor
    for _ in tl.range(ROUNDS, loop_unroll_factor=16):
        value = tl.fma(value, factor, factor)
    tl.store(out + tl.program_id(0), tl.sum(value))


@triton.jit
def reads(
    x: tl.tensor,
    out: tl.tensor,
    BLOCK: tl.constexpr,
    BLOCKS: tl.constexpr,
    ROUNDS: tl.constexpr,
    CACHE: tl.constexpr,
) -> None:
    """For the memory roofs: each program sums `ROUNDS` blocks, going round and round `x`."""
    total = tl.zeros((BLOCK,), tl.float32)
    for step in range(ROUNDS):
        block = (tl.program_id(0) * ROUNDS + step) % BLOCKS
        total += tl.load(x + block * BLOCK + tl.arange(0, BLOCK), cache_modifier=CACHE)
    tl.store(out + tl.program_id(0), tl.sum(total))
