"""The GPU's kernels. Each is compiled for one shape, and sees its tensors in storage order.

Vector kernels work on four axes: a smaller shape has ones in front. `STEPS` gives, for each axis,
how far apart the numbers of neighbouring blocks are, and so holds the loop order.
"""

import triton
import triton.language as tl

# Stands in for a maximum of minus infinity, so that a fully masked piece of a row gives no NaN.
LOWEST = tl.constexpr(-3.4028234663852886e38)


@triton.jit
def _along(SIZE: tl.constexpr, BLOCK: tl.constexpr, STEP: tl.constexpr) -> tl.tensor:
    return tl.program_id(0) // STEP % ((SIZE + BLOCK - 1) // BLOCK) * BLOCK + tl.arange(0, BLOCK)


@triton.jit
def _block(SHAPE: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr) -> tuple:
    """This program's indices, its offsets, and which of them lie inside the shape."""
    a = _along(SHAPE[0], TILE[0], STEPS[0])[:, None, None, None]
    b = _along(SHAPE[1], TILE[1], STEPS[1])[None, :, None, None]
    c = _along(SHAPE[2], TILE[2], STEPS[2])[None, None, :, None]
    d = _along(SHAPE[3], TILE[3], STEPS[3])[None, None, None, :]
    offsets = ((a * SHAPE[1] + b) * SHAPE[2] + c) * SHAPE[3] + d
    inside = (a < SHAPE[0]) & (b < SHAPE[1]) & (c < SHAPE[2]) & (d < SHAPE[3])
    return (a, b, c, d), offsets, inside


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
def fill(out: tl.tensor, SHAPE: tl.constexpr, TILE: tl.constexpr, STEPS: tl.constexpr) -> None:
    indices, offsets, inside = _block(SHAPE, TILE, STEPS)
    tl.store(out + offsets, indices[0] + indices[1] + indices[2] + indices[3], inside)


@triton.jit
def add(
    x: tl.tensor,
    y: tl.tensor,
    out: tl.tensor,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
    STEPS: tl.constexpr,
) -> None:
    _, offsets, inside = _block(SHAPE, TILE, STEPS)
    total = tl.load(x + offsets, inside).to(tl.float32) + tl.load(y + offsets, inside)
    tl.store(out + offsets, total, inside)


@triton.jit
def softmax(
    x: tl.tensor,
    out: tl.tensor,
    SHAPE: tl.constexpr,
    TILE: tl.constexpr,
    STEPS: tl.constexpr,
    AXIS: tl.constexpr,
    STRIDE: tl.constexpr,
) -> None:
    """A program keeps its rows. It reads them once if they fit in a tile, and otherwise twice."""
    indices, offsets, inside = _block(SHAPE, TILE, STEPS)
    values = tl.load(x + offsets, inside, float("-inf")).to(tl.float32)
    row_max = tl.maximum(tl.max(values, AXIS, keep_dims=True), LOWEST)
    exponentials = tl.exp(values - row_max)
    row_sum = tl.sum(exponentials, AXIS, keep_dims=True)
    if TILE[AXIS] >= SHAPE[AXIS]:
        tl.store(out + offsets, exponentials / row_sum, inside)
    else:
        for start in range(TILE[AXIS], SHAPE[AXIS], TILE[AXIS]):
            piece = inside & (indices[AXIS] + start < SHAPE[AXIS])
            values = tl.load(x + offsets + start * STRIDE, piece, float("-inf")).to(tl.float32)
            new_max = tl.maximum(row_max, tl.max(values, AXIS, keep_dims=True))
            piece_sum = tl.sum(tl.exp(values - new_max), AXIS, keep_dims=True)
            row_sum = row_sum * tl.exp(row_max - new_max) + piece_sum
            row_max = new_max
        for start in range(0, SHAPE[AXIS], TILE[AXIS]):
            piece = inside & (indices[AXIS] + start < SHAPE[AXIS])
            values = tl.load(x + offsets + start * STRIDE, piece, float("-inf")).to(tl.float32)
            tl.store(out + offsets + start * STRIDE, tl.exp(values - row_max) / row_sum, piece)


@triton.jit
def grouped(
    number: tl.tensor, OUTER: tl.constexpr, INNER: tl.constexpr, GROUP: tl.constexpr
) -> tuple:
    """Where block `number` lies, when blocks go through bands of `GROUP` outer positions."""
    first = number // (GROUP * INNER) * GROUP
    height = tl.minimum(OUTER - first, GROUP)
    within = number % (GROUP * INNER)
    return first + within % height, within // height


@triton.jit
def matmul(
    a: tl.tensor,
    b: tl.tensor,
    bias: tl.tensor,
    out: tl.tensor,
    M: tl.constexpr,
    K: tl.constexpr,
    N: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_K: tl.constexpr,
    BLOCK_N: tl.constexpr,
    A_TRANS: tl.constexpr,
    B_TRANS: tl.constexpr,
    M_OUTER: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    BLOCKS_M: tl.constexpr = (M + BLOCK_M - 1) // BLOCK_M
    BLOCKS_N: tl.constexpr = (N + BLOCK_N - 1) // BLOCK_N
    batch = tl.program_id(0) // (BLOCKS_M * BLOCKS_N)
    number = tl.program_id(0) % (BLOCKS_M * BLOCKS_N)
    if M_OUTER:
        block_m, block_n = grouped(number, BLOCKS_M, BLOCKS_N, GROUP)
    else:
        block_n, block_m = grouped(number, BLOCKS_N, BLOCKS_M, GROUP)
    m = (block_m * BLOCK_M + tl.arange(0, BLOCK_M))[:, None]
    n = (block_n * BLOCK_N + tl.arange(0, BLOCK_N))[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        k_of_a = (start + tl.arange(0, BLOCK_K))[None, :]
        k_of_b = (start + tl.arange(0, BLOCK_K))[:, None]
        in_a = k_of_a * M + m if A_TRANS else m * K + k_of_a
        in_b = n * K + k_of_b if B_TRANS else k_of_b * N + n
        left = tl.load(a + batch * (M * K) + in_a, (m < M) & (k_of_a < K), 0.0)
        right = tl.load(b + batch * (K * N) + in_b, (k_of_b < K) & (n < N), 0.0)
        # The default would round float32 to TF32, which is another problem than the one posed.
        total = tl.dot(left, right, total, input_precision="ieee")
    if bias is not None:
        total += tl.load(bias + n, n < N).to(tl.float32)
    tl.store(out + batch * (M * N) + m * N + n, total, (m < M) & (n < N))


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
