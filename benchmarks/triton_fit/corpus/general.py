"""Kernels of the kind that libraries of general operators hold."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice

SIZES = (2048, 4096, 6144, 8192, 12288, 16384, 24576, 32768)
TILES = ((16, 128), (32, 128), (64, 96), (64, 128), (48, 256), (128, 128), (128, 256), (100, 50))


@tried("2:*fp16 2:i32", *SIZES)
@triton.jit
def relu_blocks(x, out, n, share, SUB: tl.constexpr):
    for step in range(share):
        i = (tl.program_id(0) * share + step) * SUB + tl.arange(0, SUB)
        tl.store(out + i, tl.maximum(tl.load(x + i, i < n), 0), i < n)


@tried("2:*bf16 i32", *SIZES)
@triton.jit
def hard_swish(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, i < n).to(tl.float32)
    tl.store(out + i, v * tl.minimum(tl.maximum(v + 3, 0), 6) / 6, i < n)


@tried("2:*fp32 i32 fp32", *SIZES)
@triton.jit
def elu(x, out, n, alpha, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        v = tl.load(x + i, i < n)
        tl.store(out + i, tl.where(v > 0, v, alpha * (tl.exp(v) - 1)), i < n)


@tried("2:*fp32 *i1 i32 2:fp32", *SIZES)
@triton.jit
def is_close(a, b, out, n, atol, rtol, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = tl.load(a + i, i < n), tl.load(b + i, i < n)
    tl.store(out + i, (x == y) | (tl.abs(x - y) <= atol + rtol * tl.abs(y)), i < n)


@tried("3:*bf16 i32", *SIZES)
@triton.jit
def lerp(a, b, w, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        x = tl.load(a + i, i < n)
        tl.store(a + i, x + tl.load(w + i, i < n) * (tl.load(b + i, i < n) - x), i < n)


@tried("3:*fp32 i32", *SIZES[:6])
@triton.jit
def binary_cross_entropy(x, y, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v, t = tl.load(x + i, i < n, other=0.0), tl.load(y + i, i < n, other=0.0)
    loss = tl.maximum(v, 0) - v * t + libdevice.log1p(tl.exp(-tl.abs(v)))
    tl.store(out + tl.program_id(0), tl.sum(tl.where(i < n, loss, 0)))


@tried("*fp16 2:*fp32 2:i32", *TILES)
@triton.jit
def welford(x, means, variances, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    mean, spread = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    count = tl.zeros((BM, BN), tl.float32)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)[None, :]
        mask = (r < m) & (c < n)
        v = tl.load(x + r * n + c, mask, other=0.0).to(tl.float32)
        count += mask
        new_mean = mean + (v - mean) / count
        spread += (v - new_mean) * (v - mean)
        mean = new_mean
    tl.store(means + r, tl.sum(mean, 1)[:, None] / BN, r < m)
    tl.store(variances + r, tl.sum(spread, 1)[:, None] / n, r < m)


@tried("2:*fp32 2:i32", *TILES)
@triton.jit
def log_softmax_columns(x, out, n, k, BN: tl.constexpr, BK: tl.constexpr):
    r, c = tl.arange(0, BN)[:, None], tl.program_id(0) * BK + tl.arange(0, BK)[None, :]
    v = tl.load(x + r * k + c, (r < n) & (c < k), other=-float("inf"))
    v -= tl.max(v, 0)[None, :]
    tl.store(out + r * k + c, v - tl.log(tl.sum(tl.exp(v), 0))[None, :], (r < n) & (c < k))


@tried("2:*fp32 4:i32", *SIZES[:6])
@triton.jit
def upsample(x, out, n, h, w, factor, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    row, col = i // (w * factor) // factor, i % (w * factor) // factor
    tl.store(out + i, tl.load(x + tl.minimum(row, h - 1) * w + col, i < n), i < n)


@tried("*i64 *fp32 2:i32", *TILES)
@triton.jit
def one_hot(labels, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    hot = tl.load(labels + r, r < m, other=0)[:, None] == c[None, :]
    tl.store(
        out + r[:, None] * n + c[None, :], hot.to(tl.float32), (r < m)[:, None] & (c < n)[None, :]
    )


@tried("*fp32 2:*i32 i32", *SIZES[:6])
@triton.jit
def nonzero(x, out, counts, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    kept = tl.load(x + i, i < n, other=0) != 0
    place = tl.cumsum(kept.to(tl.int32), 0) - 1
    tl.store(out + tl.program_id(0) * BLOCK + place, i, mask=kept)
    tl.store(counts + tl.program_id(0), tl.sum(kept.to(tl.int32)))


@tried("3:*fp32 2:i32", *TILES)
@triton.jit
def rotary_table(frequencies, cos, sin, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)
    angle = r.to(tl.float32)[:, None] * tl.load(frequencies + c)[None, :]
    tl.store(cos + r[:, None] * n + c[None, :], tl.cos(angle), r[:, None] < m)
    tl.store(sin + r[:, None] * n + c[None, :], tl.sin(angle), r[:, None] < m)


@tried("*fp16 *i8 *fp32 i32", (32, 128), (64, 64), (64, 128), (96, 128), (128, 128), (8, 512))
@triton.jit
def quantize_groups(x, q, scales, groups, BG: tl.constexpr, G: tl.constexpr):
    g = tl.program_id(0) * BG + tl.arange(0, BG)
    place = g[:, None] * G + tl.arange(0, G)[None, :]
    v = tl.load(x + place, g[:, None] < groups, other=0.0).to(tl.float32)
    scale = (tl.max(v, 1) - tl.min(v, 1)) / 255
    tl.store(q + place, libdevice.round(v / scale[:, None]).to(tl.int8), g[:, None] < groups)
    tl.store(scales + g, scale, g < groups)


@tried("3:*bf16 2:i32", *TILES)
@triton.jit
def concatenate_rows(a, b, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    for first in range(tl.program_id(0) * BM, m, tl.num_programs(0) * BM):
        r, c = first + tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :]
        both = tl.zeros((BM, 2 * BN), tl.bfloat16)
        both = tl.insert_slice(both, tl.load(a + r * n + c, r < m), (0, 0), (BM, BN), (1, 1))
        both = tl.insert_slice(both, tl.load(b + r * n + c, r < m), (0, BN), (BM, BN), (1, 1))
        tl.store(out + r * 2 * BN + tl.arange(0, 2 * BN)[None, :], both, r < m)


@tried("*bf16 *i32 *fp32 *bf16 2:i32", *TILES)
@triton.jit
def scatter_scaled_rows(x, rows, scales, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    row, scale = tl.load(rows + r, r < m), tl.load(scales + r, r < m)
    for start in range(0, n, 2 * BN):
        c = start + tl.arange(0, 2 * BN)[None, :]
        mask = (r[:, None] < m) & (c < n)
        v = tl.load(x + r[:, None] * n + c, mask).to(tl.float32) * scale[:, None]
        tl.store(out + row[:, None] * n + c, v.to(tl.bfloat16), mask)


@tried("3:*fp32 i32", *SIZES)
@triton.jit
def recurrence(x, gates, out, length, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    h = tl.zeros([BLOCK], tl.float32)
    for t in range(length):
        gate = tl.sigmoid(tl.load(gates + t * 65536 + i))
        h = gate * h + (1 - gate) * tl.load(x + t * 65536 + i)
        tl.store(out + t * 65536 + i, h)


@tried("2:*fp32 i32 fp32", *SIZES)
@triton.jit
def threshold_search(x, out, n, wanted, BLOCK: tl.constexpr):
    i = tl.arange(0, BLOCK)
    v = tl.load(x + tl.program_id(0) * n + i, i < n, other=0.0)
    low, high = 0.0, tl.max(v)
    while high - low > 1e-6:
        middle = (low + high) / 2
        if tl.sum(tl.where(v > middle, v, 0.0)) > wanted:
            low = middle
        else:
            high = middle
    tl.store(out + tl.program_id(0) * n + i, v * (v > low), i < n)


@tried("4:*fp16 4:i32", *TILES)
@triton.jit
def batch_norm(
    x, scale, shift, out, m, n, row_stride, col_stride, BM: tl.constexpr, BN: tl.constexpr
):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    mask = (r < m)[:, None] & (c < n)[None, :]
    v = tl.load(x + r[:, None] * row_stride + c[None, :], mask)
    v = v * tl.load(scale + r * col_stride, r < m)[:, None] + tl.load(shift + r, r < m)[:, None]
    tl.store(out + r[:, None] * row_stride + c[None, :], tl.where(v > 0, v, 0), mask)


@tried(
    "2:*fp32 i32", (8, 16, 32), (16, 16, 64), (16, 32, 64), (32, 32, 32), (32, 3, 128), (64, 64, 5)
)
@triton.jit
def swap_axes(x, out, stride, A: tl.constexpr, B: tl.constexpr, C: tl.constexpr):
    a, b, c = tl.arange(0, A), tl.arange(0, B), tl.arange(0, C)
    base = tl.program_id(0) * stride
    v = tl.load(x + base + a[:, None, None] * B * C + b[None, :, None] * C + c[None, None, :])
    target = out + base + b[:, None, None] * A * C + a[None, :, None] * C + c[None, None, :]
    tl.store(target, tl.permute(v, (1, 0, 2)))
