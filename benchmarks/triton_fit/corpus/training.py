"""Kernels of the kind that training libraries hold."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice

SIZES = (1024, 2048, 4096, 8192, 16384, 32768)
TILES = ((8, 256), (16, 256), (16, 512), (32, 512), (64, 512), (128, 512))


@tried("4:*bf16 4:*fp32 3:i32", *SIZES[:5])
@triton.jit
def layer_norm_backward(x, w, dy, dx, means, rstds, dw, db, rows, cols, share, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    mask = c < cols
    dw_sum, db_sum = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK,), tl.float32)
    weight = tl.load(w + c, mask=mask, other=0.0).to(tl.float32)
    first = tl.program_id(0) * share
    for row in range(first, min(first + share, rows)):
        v = tl.load(x + row * cols + c, mask=mask, other=0.0).to(tl.float32)
        g = tl.load(dy + row * cols + c, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(rstds + row)
        normed = (v - tl.load(means + row)) * rstd
        weighted = weight * g
        c1, c2 = tl.sum(normed * weighted, axis=0) / cols, tl.sum(weighted, axis=0) / cols
        tl.store(dx + row * cols + c, (weighted - (normed * c1 + c2)) * rstd, mask=mask)
        dw_sum += g * normed
        db_sum += g
    tl.store(dw + tl.program_id(0) * cols + c, dw_sum, mask=mask)
    tl.store(db + tl.program_id(0) * cols + c, db_sum, mask=mask)


@tried("3:*fp16 2:i32", *TILES)
@triton.jit
def softmax_backward(y, dy, dx, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    inner = tl.zeros([BM, BN], tl.float32)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        place, mask = r[:, None] * n + c[None, :], (r[:, None] < m) & (c[None, :] < n)
        inner += tl.load(y + place, mask=mask) * tl.load(dy + place, mask=mask).to(tl.float32)
    scale = tl.sum(inner, 1)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        place, mask = r[:, None] * n + c[None, :], (r[:, None] < m) & (c[None, :] < n)
        result = tl.load(y + place, mask=mask) * (tl.load(dy + place, mask=mask) - scale[:, None])
        tl.store(dx + place, result, mask=mask)


@tried("4:*fp32 i32 fp32", *SIZES[:5])
@triton.jit
def jensen_shannon(x, y, loss, dx, cols, beta, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * cols
    for start in range(0, cols, BLOCK):
        c = start + tl.arange(0, BLOCK)
        log_q = tl.load(x + row + c, mask=c < cols, other=float("-inf"))
        log_p = tl.load(y + row + c, mask=c < cols, other=float("-inf"))
        q, p = tl.exp(log_q), tl.exp(log_p)
        mixed = beta * p + (1 - beta) * q
        log_m = tl.log(mixed)
        value = beta * p * log_p + (1 - beta) * q * log_q - mixed * log_m
        tl.store(loss + row + c, value, mask=c < cols)
        tl.store(dx + row + c, (1 - beta) * q * (log_q - log_m), mask=c < cols)


@tried("3:*bf16 i32", *SIZES[:5])
@triton.jit
def gelu_backward(x, dy, dx, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n).to(tl.float32)
    t = libdevice.tanh(0.79788456 * v * (1 + 0.044715 * v * v))
    slope = 0.5 * v * ((1 - t * t) * (0.79788456 + 0.1070322243 * v * v)) + 0.5 * (1 + t)
    tl.store(dx + i, slope * tl.load(dy + i, mask=i < n), mask=i < n)


@tried("3:*fp16 i32 fp32", *SIZES)
@triton.jit
def huber(x, y, out, n, delta, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gap = tl.abs(tl.load(x + i, mask=i < n) - tl.load(y + i, mask=i < n)).to(tl.float32)
    loss = tl.where(gap < delta, 0.5 * gap * gap, delta * (gap - 0.5 * delta))
    tl.store(out + i, loss, mask=i < n)


@tried("*bf16 *fp32 i32", *SIZES, 65536)
@triton.jit
def squared_norm(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0).to(tl.float32)
    tl.atomic_add(out, tl.sum(v * v))


@tried("4:*fp32 2:i32 fp32", *TILES[:5])
@triton.jit
def group_norm(x, w, b, out, channels, size, eps, BC: tl.constexpr, BS: tl.constexpr):
    ch, s = tl.arange(0, BC), tl.arange(0, BS)
    place = (tl.program_id(0) * channels + ch[:, None]) * size + s[None, :]
    mask = (ch[:, None] < channels) & (s[None, :] < size)
    v = tl.load(x + place, mask=mask, other=0.0)
    mean = tl.sum(v) / (channels * size)
    variance = tl.sum(v * v) / (channels * size) - mean * mean
    y = (v - mean) * tl.rsqrt(variance + eps) * tl.load(w + ch, mask=ch < channels)[:, None]
    tl.store(out + place, y + tl.load(b + ch, mask=ch < channels)[:, None], mask=mask)


@tried("2:*fp16 3:i32", (16, 64), (32, 128), (64, 128), (128, 128), (50, 50))
@triton.jit
def max_pool(x, out, h, w, stride, BH: tl.constexpr, BW: tl.constexpr):
    r = tl.program_id(0) * BH + tl.arange(0, BH)[:, None]
    c = tl.program_id(1) * BW + tl.arange(0, BW)[None, :]
    best = tl.full((BH, BW), float("-inf"), tl.float16)
    for down in range(3):
        for across in range(3):
            mask = (r + down < h) & (c + across < w)
            v = tl.load(x + (r + down) * stride + c + across, mask=mask, other=float("-inf"))
            best = tl.maximum(best, v).to(tl.float16)
    tl.store(out + r * stride + c, best, mask=(r < h) & (c < w))


@tried("2:*fp32", (16,), (32,), (64,), (96,), (128,))
@triton.jit
def invert_triangle(a, out, BT: tl.constexpr):
    i = tl.arange(0, BT)
    base = tl.program_id(0) * BT * BT
    m = -tl.where(i[:, None] > i[None, :], tl.load(a + base + i[:, None] * BT + i[None, :]), 0)
    for row in range(1, BT):
        line = -tl.load(a + base + row * BT + i)
        line = line + tl.sum(line[:, None] * m, 0)
        m = tl.where((i == row)[:, None], line, m)
    m += i[:, None] == i[None, :]
    tl.store(out + base + i[:, None] * BT + i[None, :], m)


@tried("3:*bf16 i32", (16, 64), (32, 128), (64, 128), (64, 256), (128, 256))
@triton.jit
def l2_norm_backward(y, dy, dx, length, BT: tl.constexpr, D: tl.constexpr):
    first = tl.program_id(0) * BT
    p_y = tl.make_block_ptr(y, (length, D), (D, 1), (first, 0), (BT, D), (1, 0))
    p_dy = tl.make_block_ptr(dy, (length, D), (D, 1), (first, 0), (BT, D), (1, 0))
    p_dx = tl.make_block_ptr(dx, (length, D), (D, 1), (first, 0), (BT, D), (1, 0))
    v = tl.load(p_y, boundary_check=(0, 1)).to(tl.float32)
    g = tl.load(p_dy, boundary_check=(0, 1)).to(tl.float32)
    rstd = 1 / tl.sqrt(tl.sum(v * v, 1) + 1e-6)
    result = g * rstd[:, None] - (tl.sum(g * v, 1) * rstd * rstd * rstd)[:, None] * v
    tl.store(p_dx, result.to(p_dx.dtype.element_ty), boundary_check=(0, 1))


@tried("2:*u8 *i32 i32", *SIZES[:5])
@triton.jit
def hash_bytes(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    h = (tl.load(a + i, mask=i < n).to(tl.int32) << 8) | tl.load(b + i, mask=i < n).to(tl.int32)
    h = (h ^ (h >> 7)) * 40503 + i
    tl.store(out + i, h & 65535, mask=i < n)


@tried(
    "5:*bf16 *fp32 i32",
    (32, 64, 64),
    (64, 64, 128),
    (64, 128, 128),
    (128, 128, 128),
    (128, 128, 256),
)
@triton.jit
def chunk_output(q, k, v, h, out, g, length, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    first = tl.program_id(0) * BT
    p_q = tl.make_block_ptr(q, (length, BK), (BK, 1), (first, 0), (BT, BK), (1, 0))
    p_k = tl.make_block_ptr(k, (BK, length), (1, BK), (0, first), (BK, BT), (0, 1))
    p_v = tl.make_block_ptr(v, (length, BV), (BV, 1), (first, 0), (BT, BV), (1, 0))
    p_h = tl.make_block_ptr(h, (BK, BV), (BV, 1), (0, 0), (BK, BV), (1, 0))
    p_o = tl.make_block_ptr(out, (length, BV), (BV, 1), (first, 0), (BT, BV), (1, 0))
    queries = tl.load(p_q, boundary_check=(0, 1))
    o = tl.dot(queries, tl.load(p_h, boundary_check=(0, 1)))
    scores = tl.dot(queries, tl.load(p_k, boundary_check=(0, 1)))
    t = tl.arange(0, BT)
    gate = tl.load(g + first + t, mask=first + t < length)
    o = o * tl.exp(gate)[:, None]
    scores = tl.where(t[:, None] >= t[None, :], scores * tl.exp(gate[:, None] - gate[None, :]), 0)
    o = o * 0.1 + tl.dot(scores.to(tl.bfloat16), tl.load(p_v, boundary_check=(0, 1))) * 0.1
    tl.store(p_o, o.to(tl.bfloat16), boundary_check=(0, 1))


@tried(
    "6:*fp16 2:*fp32 i32",
    (32, 32, 64),
    (64, 64, 128),
    (128, 64, 128),
    (128, 128, 128),
    (256, 128, 128),
)
@triton.jit
def attention_backward(
    q, k, v, do, dk, dv, lse, delta, n, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    c, d = tl.program_id(0) * BN + tl.arange(0, BN), tl.arange(0, D)
    keys, values = tl.load(k + c[:, None] * D + d), tl.load(v + c[:, None] * D + d)
    dk_sum, dv_sum = tl.zeros([BN, D], tl.float32), tl.zeros([BN, D], tl.float32)
    for start in range(0, n, BM):
        r = start + tl.arange(0, BM)
        queries, grads = tl.load(q + r[:, None] * D + d), tl.load(do + r[:, None] * D + d)
        p = tl.exp2(tl.dot(keys, tl.trans(queries)) - tl.load(lse + r)[None, :])
        dv_sum += tl.dot(p.to(tl.float16), grads)
        ds = p * (tl.dot(values, tl.trans(grads)) - tl.load(delta + r)[None, :])
        dk_sum += tl.dot(ds.to(tl.float16), queries)
    tl.store(dv + c[:, None] * D + d, dv_sum)
    tl.store(dk + c[:, None] * D + d, dk_sum * 0.125)


@tried(
    "3:*fp16 3:i32", (64, 64, 32), (128, 128, 64), (128, 256, 64), (256, 128, 256), (256, 256, 64)
)
@triton.jit
def matmul_leaky(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    for tile in range(tl.program_id(0), tl.cdiv(m, BM) * tl.cdiv(n, BN), tl.num_programs(0)):
        row, col = tile // tl.cdiv(n, BN) * BM, tile % tl.cdiv(n, BN) * BN
        left = tl.make_block_ptr(a, (m, k), (k, 1), (row, 0), (BM, BK), (1, 0))
        right = tl.make_block_ptr(b, (k, n), (n, 1), (0, col), (BK, BN), (1, 0))
        total = tl.zeros((BM, BN), tl.float32)
        for _ in range(0, k, BK):
            x, y = tl.load(left, boundary_check=(0, 1)), tl.load(right, boundary_check=(0, 1))
            total += tl.dot(x, y)
            left, right = tl.advance(left, (0, BK)), tl.advance(right, (BK, 0))
        total = tl.where(total >= 0, total, 0.01 * total)
        target = tl.make_block_ptr(c, (m, n), (n, 1), (row, col), (BM, BN), (1, 0))
        tl.store(target, total.to(tl.float16), boundary_check=(0, 1))


@tried("3:*fp16 2:i32", *TILES)
@triton.jit
def matrix_vector(a, x, out, m, k, BM: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    total = tl.zeros((BM, BK), tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)[None, :]
        left = tl.load(a + r * k + i, mask=(r < m) & (i < k), other=0.0).to(tl.float32)
        total += left * tl.load(x + i, mask=i < k, other=0.0).to(tl.float32)
    tl.store(out + r, tl.sum(total, axis=1)[:, None], mask=r < m)
