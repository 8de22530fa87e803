"""Kernels that gather, scatter, slice or turn their tiles."""

import triton
import triton.language as tl
from cases import tried


@tried("2:*fp16 2:i32", (64, 64), (128, 256), (256, 256), (100, 200))
@tried("2:*fp32 2:i32", (64, 64), (128, 128), (128, 256), (1024, 6))
@triton.jit
def transpose(x, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    c = tl.program_id(1) * BN + tl.arange(0, BN)
    v = tl.load(x + r[:, None] * n + c[None, :], mask=(r[:, None] < m) & (c[None, :] < n))
    tl.store(out + c[:, None] * m + r[None, :], tl.trans(v), (c[:, None] < n) & (r[None, :] < m))


@tried("2:*fp32 3:i32", 1024, 4096, 6144, 8192)
@triton.jit
def strided_copy(x, out, n, x_stride, out_stride, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i * out_stride, tl.load(x + i * x_stride, mask=i < n) * 2, mask=i < n)


@tried("2:*fp16 6:i32", (16, 64), (32, 128), (64, 128), (128, 256))
@triton.jit
def strided_scale(x, out, m, n, xm, xn, om, on, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    c = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    mask = (r < m) & (c < n)
    tl.store(out + r * om + c * on, tl.abs(tl.load(x + r * xm + c * xn, mask=mask)), mask=mask)


@tried("*bf16 *i64 *bf16 2:i32", (16, 512), (32, 512), (32, 1024), (128, 1024))
@triton.jit
def embedding(table, ids, out, n, width, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    c = tl.program_id(1) * BN + tl.arange(0, BN)
    rows = tl.load(ids + r, mask=r < n, other=0)
    mask = (r[:, None] < n) & (c[None, :] < width)
    v = tl.load(table + rows[:, None] * width + c[None, :], mask=mask, other=0.0)
    tl.store(out + r[:, None] * width + c[None, :], v, mask=mask)


@tried("*fp32 *i32 *fp32 2:i32", (8, 512), (32, 512), (32, 1024), (64, 1024))
@triton.jit
def embedding_backward(grad, ids, table, n, width, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    c = tl.program_id(1) * BN + tl.arange(0, BN)
    rows = tl.load(ids + r, mask=r < n, other=0)
    mask = (r[:, None] < n) & (c[None, :] < width)
    v = tl.load(grad + r[:, None] * width + c[None, :], mask=mask, other=0.0)
    tl.atomic_add(table + rows[:, None] * width + c[None, :], v, mask=mask)


@tried("*fp32 *i32 *fp32 i32", 1024, 8192, 16384, 32768)
@triton.jit
def take(x, places, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(x + tl.load(places + i, mask=i < n), mask=i < n), mask=i < n)


@tried("*fp16 *i64 *fp16 i32", 1024, 4096, 8192, 16384)
@triton.jit
def put(x, places, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    place = tl.load(places + i, mask=i < n, other=-1)
    tl.store(out + place, tl.load(x + i, mask=i < n), mask=place >= 0)


@tried("2:*bf16 *i64 i32", (8, 64), (32, 64), (64, 64), (128, 64), (256, 64), (128, 20))
@triton.jit
def rope_halves(q, table, positions, tokens, H: tl.constexpr, HALF: tl.constexpr):
    d = tl.arange(0, HALF)
    for t in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = table + tl.load(positions + t) * 2 * HALF
        cos = tl.load(angles + d).to(tl.float32)
        sin = tl.load(angles + HALF + d).to(tl.float32)
        first = q + t * H * 2 * HALF + tl.arange(0, H)[:, None] * 2 * HALF + d[None, :]
        a, b = tl.load(first).to(tl.float32), tl.load(first + HALF).to(tl.float32)
        tl.store(first, a * cos - b * sin)
        tl.store(first + HALF, b * cos + a * sin)


@tried("4:*fp32 i32", (16, 128), (32, 128), (64, 128), (128, 128))
@triton.jit
def rope_slices(x, cos, sin, out, tokens, H: tl.constexpr, D: tl.constexpr):
    d = tl.arange(0, D)
    for t in range(tl.program_id(0), tokens, tl.num_programs(0)):
        v = tl.load(x + t * H * D + tl.arange(0, H * D)).reshape(H, D)
        a = tl.extract_slice(v, (0, 0), (H, D // 2), (1, 1))
        b = tl.extract_slice(v, (0, D // 2), (H, D // 2), (1, 1))
        turned = tl.zeros((H, D), dtype=tl.float32)
        turned = tl.insert_slice(turned, -b, (0, 0), (H, D // 2), (1, 1))
        turned = tl.insert_slice(turned, a, (0, D // 2), (H, D // 2), (1, 1))
        result = v * tl.load(cos + t * D + d)[None, :] + turned * tl.load(sin + t * D + d)[None, :]
        tl.store(out + t * H * D + tl.arange(0, H * D), result.reshape(H * D))


@tried("4:*fp32", (16, 64), (32, 64), (64, 64), (128, 64))
@triton.jit
def rope_pairs(x, cos, sin, out, H: tl.constexpr, HALF: tl.constexpr):
    t, d = tl.program_id(0), tl.arange(0, HALF)
    place = t * H * HALF * 2 + tl.arange(0, H)[:, None] * HALF * 2 + tl.arange(0, 2 * HALF)[None, :]
    even, odd = tl.split(tl.load(x + place).reshape(H, HALF, 2))
    c, s = tl.load(cos + t * HALF + d)[None, :], tl.load(sin + t * HALF + d)[None, :]
    tl.store(out + place, tl.join(even * c - odd * s, odd * c + even * s).reshape(H, 2 * HALF))


@tried("2:*fp16 i32", 1024, 4096, 8192, 16384)
@triton.jit
def even_lanes(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    even, odd = tl.load(x + 2 * i, mask=i < n), tl.load(x + 2 * i + 1, mask=i < n)
    tl.store(out + i, even * odd, mask=i < n)


@tried("3:*fp32 2:i32", 1024, 4096, 8192, 16384)
@triton.jit
def flat_bias(x, bias, out, n, width, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n) + tl.load(bias + i % width, mask=i < n)
    tl.store(out + i, v, mask=i < n)


@tried("2:*fp32 i32 fp32", 2048, 8192, 12288, 16384)
@triton.jit
def store_large(x, out, n, least, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0)
    tl.store(out + i, v, mask=(i < n) & (v > least))


@tried("*fp32 *i32 *fp32", (8, 1024, 256), (16, 2048, 256), (16, 2048, 1024))
@triton.jit
def pick_columns(x, places, out, BM: tl.constexpr, BN: tl.constexpr, K: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    v = tl.load(x + r * BN + tl.arange(0, BN)[None, :])
    k = r * K + tl.arange(0, K)[None, :]
    tl.store(out + k, tl.gather(v, tl.load(places + k), 1))


@tried("3:*bf16 2:i32", (16, 256), (16, 512), (32, 512), (64, 512))
@triton.jit
def causal_conv(x, w, out, length, width, BT: tl.constexpr, BD: tl.constexpr):
    t = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    d = tl.program_id(1) * BD + tl.arange(0, BD)
    total = tl.zeros((BT, BD), dtype=tl.float32)
    for tap in tl.static_range(4):
        source = t - 3 + tap
        mask = (source >= 0) & (source < length) & (d < width)[None, :]
        v = tl.load(x + source * width + d[None, :], mask=mask, other=0.0).to(tl.float32)
        total += v * tl.load(w + tap * width + d, mask=d < width).to(tl.float32)[None, :]
    total = total / (1 + tl.exp(-total))
    tl.store(out + t * width + d[None, :], total, mask=(t < length) & (d < width)[None, :])
