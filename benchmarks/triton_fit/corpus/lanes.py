"""Kernels that work lane by lane."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice


@tried("3:*fp32 i32", 4096, 16384, 24576, 32768)
@tried("3:*bf16 i32", 8192, 16384, 20000)
@tried("3:*i8 i32", 4096, 8192, 12288)
@tried("3:*i64 i32", 4096, 8192, 16384)
@triton.jit
def add(a, b, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + i, tl.load(a + i, mask=i < n) + tl.load(b + i, mask=i < n), mask=i < n)


@tried("3:*fp32 i32 fp32", 4096, 8192, 12288, 16384, 32768)
@tried("3:*fp16 i32 fp32", 4096, 8192, 16384, 32768)
@triton.jit
def axpy_loop(x, y, out, n, alpha, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        inside = i < n
        result = alpha * tl.load(x + i, mask=inside) + tl.load(y + i, mask=inside)
        tl.store(out + i, result, mask=inside)


@tried("2:*fp16 i32", 2048, 8192, 12288, 16384)
@triton.jit
def gelu_erf(x, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n, other=0.0).to(tl.float32)
    tl.store(out + i, 0.5 * v * (1.0 + tl.erf(v * 0.70710678)), mask=i < n)


@tried("3:*bf16 2:i32", 2048, 4096, 6144, 8192, 16384)
@triton.jit
def geglu_tanh(a, b, out, rows, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        gate = tl.load(a + row * cols + c, mask=c < cols, other=0).to(tl.float32)
        up = tl.load(b + row * cols + c, mask=c < cols, other=0)
        inner = 0.7978845608 * (gate + 0.044715 * gate * gate * gate)
        activated = 0.5 * gate * (1 + libdevice.tanh(inner))
        tl.store(out + row * cols + c, activated.to(up.dtype) * up, mask=c < cols)


@tried("2:*bf16 i32", (2, 2048), (4, 2048), (8, 1536), (8, 2048), (16, 2048), (64, 100))
@triton.jit
def swiglu_rows(x, out, rows, ROWS: tl.constexpr, HALF: tl.constexpr):
    for first in range(tl.program_id(0) * ROWS, rows, tl.num_programs(0) * ROWS):
        r = first + tl.arange(0, ROWS)[:, None]
        c = tl.arange(0, HALF)[None, :]
        gate = tl.load(x + r * 2 * HALF + c, mask=r < rows).to(tl.float32)
        up = tl.load(x + r * 2 * HALF + HALF + c, mask=r < rows).to(tl.float32)
        tl.store(out + r * HALF + c, gate * tl.sigmoid(gate) * up, mask=r < rows)


@tried("3:*bf16 2:i32", 2048, 4096, 8192, 12288, 16384)
@triton.jit
def swiglu_backward(grad, a, b, stride, cols, BLOCK: tl.constexpr):
    base = tl.program_id(0).to(tl.int64) * stride
    c = tl.arange(0, BLOCK)
    mask = c < cols
    dc = tl.load(grad + base + c, mask=mask, other=0)
    gate = tl.load(a + base + c, mask=mask, other=0).to(tl.float32)
    up = tl.load(b + base + c, mask=mask, other=0)
    s = tl.sigmoid(gate)
    silu = gate * s
    tl.store(a + base + c, dc * (silu * (1 - s) + s) * up, mask=mask)
    tl.store(b + base + c, dc * silu, mask=mask)


@tried("2:*fp32 i32 fp32", 4096, 8192, 12288, 16384)
@tried("2:*fp16 i32 fp32", 4096, 12288, 16384)
@triton.jit
def leaky_relu(x, out, n, slope, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n)
    tl.store(out + i, tl.where(v > 0, v, slope * v), mask=i < n)


@tried("4:*fp32 i32 4:fp32", 2048, 4096, 6144, 8192, 12288)
@triton.jit
def adam(p, g, m, v, n, rate, beta1, beta2, eps, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        mask = i < n
        grad = tl.load(g + i, mask=mask)
        first = beta1 * tl.load(m + i, mask=mask) + (1 - beta1) * grad
        second = beta2 * tl.load(v + i, mask=mask) + (1 - beta2) * grad * grad
        weight = tl.load(p + i, mask=mask) - rate * first / (tl.sqrt(second) + eps)
        tl.store(m + i, first, mask=mask)
        tl.store(v + i, second, mask=mask)
        tl.store(p + i, weight, mask=mask)


@tried("2:*fp32 i32 fp32 i32", 512, 2048, 4096, 8192)
@triton.jit
def seeded_dropout(x, out, n, p, seed, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(x + i, mask=i < n)
    tl.store(out + i, tl.where(tl.rand(seed, i) > p, v / (1 - p), 0.0), mask=i < n)


@tried("*fp16 *i1 *fp16 i32 fp32", 4096, 8192, 16384, 32768)
@triton.jit
def masked_fill(x, flags, out, n, value, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    chosen = tl.load(flags + i, mask=i < n)
    tl.store(out + i, tl.where(chosen, value, tl.load(x + i, mask=i < n)), mask=i < n)


@tried("*fp32 *fp32 *fp32 i32 2:fp32", 2048, 4096, 8192, 12288)
@triton.jit
def softplus_gate(a, bias, out, n, beta, threshold, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(a + i, mask=i < n) + tl.load(bias + i, mask=i < n)
    soft = tl.where(beta * x <= threshold, (1 / beta) * tl.log(1 + tl.exp(beta * x)), x)
    tl.store(out + i, -tl.minimum(soft, 30.0), mask=i < n)


@tried("*i32 *fp16 *fp16 i32", (8, 128), (16, 128), (32, 128), (64, 128))
@triton.jit
def unpack_int4(packed, scales, out, cols, ROWS: tl.constexpr, WORDS: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    w = tl.arange(0, WORDS)
    words = tl.load(packed + r[:, None] * cols + w[None, :])
    scale = tl.load(scales + r)
    for part in tl.static_range(4):
        nibble = ((words >> (4 * part)) & 15) - 8
        place = r[:, None] * cols * 4 + part * WORDS + w[None, :]
        tl.store(out + place, nibble.to(tl.float16) * scale[:, None])


@tried("3:*i64 2:i32", 1024, 4096, 6144, 8192)
@tried("3:*i32 2:i32", 1024, 4096, 8192, 16384)
@triton.jit
def split_positions(positions, pages, slots, n, page_size, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    p = tl.load(positions + i, mask=i < n, other=0)
    tl.store(pages + i, tl.where(p >= 0, p // page_size, -1), mask=i < n)
    tl.store(slots + i, p % page_size, mask=i < n)


@tried("2:*fp32 i32", 2048, 4096, 8192, 16384)
@triton.jit
def sinusoid(angles, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    a = tl.load(angles + i, mask=i < n)
    tl.store(out + i, tl.sin(a), mask=i < n)
    tl.store(out + n + i, tl.cos(a), mask=i < n)


@tried("2:*fp16 2:i32", (32, 64), (64, 128), (128, 128), (128, 256), (100, 100))
@triton.jit
def lower_triangle(x, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    c = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    mask = (r < m) & (c < n)
    tl.store(out + r * n + c, tl.where(r >= c, tl.load(x + r * n + c, mask=mask), 0.0), mask=mask)


@tried("*i8 2:*fp32 *bf16 2:i32", (16, 256), (32, 256), (32, 512), (64, 512), (256, 36))
@triton.jit
def dequantize(q, row_scale, col_scale, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    by_row = tl.load(row_scale + r, mask=r < m)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        mask = (r[:, None] < m) & (c[None, :] < n)
        v = tl.load(q + r[:, None] * n + c[None, :], mask=mask, other=0).to(tl.float32)
        v = v * by_row[:, None] * tl.load(col_scale + c, mask=c < n)[None, :]
        tl.store(out + r[:, None] * n + c[None, :], v.to(tl.bfloat16), mask=mask)
