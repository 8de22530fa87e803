"""Users' kernels, for which `starts.py` chooses bad tiles and blocks."""

import pypto
import torch
import triton
import triton.language as tl

import farm

T = pypto.Tensor()
layer = farm.define_op(
    lambda x, w: (x.float() @ w.float()).tanh().to(x.dtype), shapes=lambda m, k, n: [(m, k), (k, n)]
)


@pypto.jit
def pypto_softmax(x: T, out: T, rows=(2, 1024)):
    pypto.set_vec_tile_shapes(*rows)
    powers = pypto.exp(x - pypto.amax(x, dim=-1, keepdim=True))
    out[:] = powers / pypto.sum(powers, dim=-1, keepdim=True)


@pypto.jit
def pypto_add(x: T, y: T, out: T, rows=(2, 1024)):
    pypto.set_vec_tile_shapes(*rows)
    out[:] = x + y


@pypto.jit
def pypto_matmul(a: T, b: T, out: T, cube=((128, 128), (64, 64), (128, 128))):
    pypto.set_cube_tile_shapes(*cube)
    out[:] = pypto.matmul(a, b, out.dtype)


@pypto.jit
def pypto_layer(x: T, w: T, out: T, cube=((128, 128), (64, 64), (128, 128)), rows=(16, 256)):
    pypto.set_cube_tile_shapes(*cube)
    sums = pypto.matmul(x, w, pypto.DT_FP32)
    pypto.set_vec_tile_shapes(*rows)
    out[:] = pypto.cast(pypto.tanh(sums), out.dtype)


@triton.jit
def relu_kernel(x_ptr, out_ptr, size, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + at, tl.maximum(tl.load(x_ptr + at, mask=at < size), 0), mask=at < size)


def triton_relu(x):
    out, size = torch.empty_like(x), x.numel()
    relu_kernel[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](x, out, size, BLOCK=1024)
    return out


@triton.jit
def softmax_kernel(x_ptr, out_ptr, height, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    """It is wrong, and fast, if `BLOCK` is less than the width."""
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    columns = tl.arange(0, BLOCK)[None, :]
    inside = (rows < height) & (columns < width)
    x = tl.load(x_ptr + rows * width + columns, mask=inside, other=-float("inf"))
    powers = tl.exp(x - tl.max(x, 1)[:, None])
    tl.store(out_ptr + rows * width + columns, powers / tl.sum(powers, 1)[:, None], mask=inside)


def triton_softmax(x):
    out, (height, width) = torch.empty_like(x), x.shape
    softmax_kernel[lambda meta: (triton.cdiv(height, meta["ROWS"]),)](
        x, out, height, width, ROWS=1, BLOCK=triton.next_power_of_2(width)
    )
    return out


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, out_ptr, M, N, K,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr,
):  # fmt: skip
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, K, BLOCK_K):
        at = first + tl.arange(0, BLOCK_K)
        a = tl.load(a_ptr + rows * K + at[None, :], mask=(rows < M) & (at[None, :] < K))
        b = tl.load(b_ptr + at[:, None] * N + columns, mask=(at[:, None] < K) & (columns < N))
        sums += tl.dot(a, b)
    tl.store(out_ptr + rows * N + columns, sums, mask=(rows < M) & (columns < N))


def triton_matmul(a, b):
    (m, k), n = a.shape, b.shape[1]
    out = a.new_empty(m, n)

    def grid(meta):
        return triton.cdiv(m, meta["BLOCK_M"]), triton.cdiv(n, meta["BLOCK_N"])

    matmul_kernel[grid](a, b, out, m, n, k, BLOCK_M=64, BLOCK_N=64, BLOCK_K=64)
    return out
