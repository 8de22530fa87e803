"""Matrix products, attention and chunked linear attention."""

import triton
import triton.language as tl
from cases import tried


@tried(
    "3:*bf16 i32 i32 i32",
    (16, 256, 512),
    (64, 256, 1024),
    (96, 192, 256),
    (128, 128, 128),
    (128, 128, 768),
    (128, 256, 128),
    (128, 256, 512),
    (128, 512, 64),
    (192, 256, 64),
    (256, 256, 128),
)
@triton.jit
def linear(x, w, y, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    across = tl.cdiv(n, BN)
    top = tl.program_id(0) // across * BM
    left = tl.program_id(0) % across * BN
    px = tl.make_block_ptr(x, (m, k), (k, 1), (top, 0), (BM, BK), (1, 0))
    pw = tl.make_block_ptr(w, (n, k), (k, 1), (left, 0), (BN, BK), (1, 0))
    acc = tl.zeros((BM, BN), tl.float32)
    for _ in range(0, k, BK):
        a = tl.load(px, boundary_check=(0, 1), padding_option="zero")
        b = tl.load(pw, boundary_check=(0, 1), padding_option="zero")
        acc = tl.dot(a, tl.trans(b), acc)
        px = tl.advance(px, (0, BK))
        pw = tl.advance(pw, (0, BK))
    py = tl.make_block_ptr(y, (m, n), (n, 1), (top, left), (BM, BN), (1, 0))
    tl.store(py, acc.to(tl.bfloat16), boundary_check=(0, 1))


@tried(
    "5:*fp16 i32 i32 i32",
    (64, 64, 128),
    (64, 128, 128),
    (64, 128, 1024),
    (128, 128, 64),
    (128, 128, 1280),
    (128, 192, 128),
    (128, 256, 128),
    (192, 192, 64),
    (256, 128, 256),
    (256, 256, 64),
)
@triton.jit
def matmul_gelu_residual(
    a, b, bias, residual, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    row = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    col = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    inner = tl.arange(0, BK)
    pa = a + row * k + inner[None, :]
    pb = b + inner[:, None] * n + col
    acc = tl.zeros((BM, BN), tl.float32)
    for done in range(0, k, BK):
        left = tl.load(pa, mask=(row < m) & (inner[None, :] < k - done), other=0.0)
        right = tl.load(pb, mask=(inner[:, None] < k - done) & (col < n), other=0.0)
        acc += tl.dot(left, right)
        pa += BK
        pb += BK * n
    z = acc + tl.load(bias + col, mask=col < n, other=0.0).to(tl.float32)
    z = 0.5 * z * (1 + tl.erf(z * 0.70710678))
    live = (row < m) & (col < n)
    z += tl.load(residual + row * n + col, mask=live, other=0.0).to(tl.float32)
    tl.store(c + row * n + col, z.to(tl.float16), mask=live)


@tried(
    "2:*i8 2:*fp32 *i32 *bf16 i32 i32",
    (32, 512, 512),
    (64, 128, 256),
    (64, 256, 1024),
    (64, 256, 2048),
    (128, 128, 256),
    (128, 128, 1536),
    (128, 256, 256),
    (128, 512, 128),
    (192, 256, 256),
    (256, 256, 128),
)
@triton.jit
def grouped_int8_matmul(
    x, w, x_scale, w_scale, bounds, y, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    expert = tl.program_id(0)
    begin = tl.load(bounds + expert)
    end = tl.load(bounds + expert + 1)
    col = tl.program_id(1) * BN + tl.arange(0, BN)
    per_column = tl.load(w_scale + expert * n + col)
    for first in range(begin, end, BM):
        row = first + tl.arange(0, BM)
        acc = tl.zeros((BM, BN), tl.int32)
        for start in range(0, k, BK):
            inner = start + tl.arange(0, BK)
            a = tl.load(x + row[:, None] * k + inner[None, :], mask=row[:, None] < end, other=0)
            b = tl.load(w + (expert * k + inner[:, None]) * n + col[None, :])
            acc += tl.dot(a, b, out_dtype=tl.int32)
        per_row = tl.load(x_scale + row, mask=row < end, other=0.0)
        result = acc.to(tl.float32) * per_row[:, None] * per_column[None, :]
        tl.store(
            y + row[:, None] * n + col[None, :], result.to(tl.bfloat16), mask=row[:, None] < end
        )


@tried(
    "4:*fp16 *fp32 i32 fp32",
    (64, 64, 64),
    (64, 64, 128),
    (64, 128, 128),
    (64, 256, 128),
    (128, 128, 64),
    (128, 128, 96),
    (128, 128, 256),
    (128, 256, 128),
    (256, 128, 128),
    (256, 256, 64),
)
@triton.jit
def causal_attention(
    q, k, v, out, lse, length, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    first = tl.program_id(0) * BM
    base = tl.program_id(1) * length * D
    row = first + tl.arange(0, BM)
    d = tl.arange(0, D)[None, :]
    query = tl.load(q + base + row[:, None] * D + d, mask=row[:, None] < length, other=0.0)
    top = tl.full((BM,), float("-inf"), tl.float32)
    total = tl.zeros((BM,), tl.float32)
    acc = tl.zeros((BM, D), tl.float32)
    for start in range(0, first + BM, BN):
        col = start + tl.arange(0, BN)
        key = tl.load(k + base + col[:, None] * D + d, mask=col[:, None] < length, other=0.0)
        s = tl.dot(query, tl.trans(key)) * scale
        s = tl.where(row[:, None] >= col[None, :], s, -1e6)
        higher = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - higher[:, None])
        shrink = tl.exp(top - higher)
        total = total * shrink + tl.sum(p, axis=1)
        value = tl.load(v + base + col[:, None] * D + d, mask=col[:, None] < length, other=0.0)
        acc = acc * shrink[:, None] + tl.dot(p.to(tl.float16), value)
        top = higher
    tl.store(out + base + row[:, None] * D + d, acc / total[:, None], mask=row[:, None] < length)
    tl.store(lse + tl.program_id(1) * length + row, top + tl.log(total), mask=row < length)


@tried(
    "3:*bf16 2:*i32 *bf16 i32 fp32",
    (16, 128, 128),
    (16, 256, 256),
    (16, 256, 512),
    (32, 128, 512),
    (64, 128, 512),
    (64, 256, 128),
    (128, 128, 512),
    (128, 256, 128),
    (128, 256, 256),
    (128, 512, 128),
)
@triton.jit
def paged_decode(
    q,
    keys,
    values,
    page_table,
    lengths,
    out,
    most_pages,
    scale,
    HEADS: tl.constexpr,
    PAGE: tl.constexpr,
    D: tl.constexpr,
):
    request = tl.program_id(0)
    length = tl.load(lengths + request)
    d = tl.arange(0, D)[None, :]
    slot = tl.arange(0, PAGE)
    at = (request * HEADS + tl.arange(0, HEADS)[:, None]) * D + d
    query = tl.load(q + at)
    top = tl.full((HEADS,), float("-inf"), tl.float32)
    total = tl.zeros((HEADS,), tl.float32)
    acc = tl.zeros((HEADS, D), tl.float32)
    for n in range(tl.cdiv(length, PAGE)):
        page = tl.load(page_table + request * most_pages + n)
        stored = (page * PAGE + slot[:, None]) * D + d
        s = tl.dot(query, tl.trans(tl.load(keys + stored))) * scale
        s += tl.where((n * PAGE + slot).to(tl.float32) < length, 0.0, float("-inf"))[None, :]
        higher = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - higher[:, None])
        shrink = tl.exp(top - higher)
        total = total * shrink + tl.sum(p, axis=1)
        acc = tl.dot(p.to(tl.bfloat16), tl.load(values + stored), acc * shrink[:, None])
        top = higher
    tl.store(out + at, (acc / total[:, None]).to(tl.bfloat16))


@tried(
    "3:*bf16 *fp32 *bf16 i32 i32 fp32",
    (32, 64, 64),
    (64, 64, 64),
    (64, 128, 32),
    (64, 128, 64),
    (64, 128, 128),
    (64, 256, 128),
    (128, 128, 128),
    (128, 128, 256),
    (128, 256, 64),
    (256, 128, 64),
)
@triton.jit
def chunked_linear_attention(
    q,
    k,
    v,
    log_decay,
    out,
    length,
    v_dim,
    scale,
    BT: tl.constexpr,
    K: tl.constexpr,
    BV: tl.constexpr,
):
    base = tl.program_id(0) * length
    left = tl.program_id(1) * BV
    i = tl.arange(0, BT)
    causal = i[:, None] >= i[None, :]
    h = tl.zeros((K, BV), tl.float32)
    for first in range(0, length, BT):
        pq = tl.make_block_ptr(q + base * K, (length, K), (K, 1), (first, 0), (BT, K), (1, 0))
        pk = tl.make_block_ptr(k + base * K, (length, K), (K, 1), (first, 0), (BT, K), (1, 0))
        pv = tl.make_block_ptr(
            v + base * v_dim, (length, v_dim), (v_dim, 1), (first, left), (BT, BV), (1, 0)
        )
        po = tl.make_block_ptr(
            out + base * v_dim, (length, v_dim), (v_dim, 1), (first, left), (BT, BV), (1, 0)
        )
        query = tl.load(pq, boundary_check=(0,))
        key = tl.trans(tl.load(pk, boundary_check=(0,)))
        value = tl.load(pv, boundary_check=(0, 1))
        g = tl.load(log_decay + base + first + i, mask=first + i < length, other=0.0)
        last = tl.load(log_decay + base + tl.minimum(first + BT, length) - 1)
        s = tl.where(causal, tl.dot(query, key) * tl.exp(g[:, None] - g[None, :]), 0.0)
        o = tl.dot(query, h.to(tl.bfloat16)) * tl.exp(g)[:, None]
        o = (o + tl.dot(s.to(tl.bfloat16), value)) * scale
        tl.store(po, o.to(tl.bfloat16), boundary_check=(0, 1))
        faded = value * tl.exp(last - g)[:, None]
        h = h * tl.exp(last) + tl.dot(key, faded.to(tl.bfloat16))
