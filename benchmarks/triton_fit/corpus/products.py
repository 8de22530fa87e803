"""Kernels that use the cube."""

import triton
import triton.language as tl
from cases import tried


@tried("3:*fp16 3:i32", (128, 256, 256), (128, 256, 512), (128, 256, 1024), (256, 256, 64))
@tried("3:*fp32 3:i32", (64, 64, 64), (128, 128, 256), (128, 128, 512), (100, 200, 300))
@triton.jit
def matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    s = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    i = tl.arange(0, BK)
    left, right = a + r * k + i[None, :], b + i[:, None] * n + s
    total = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, k, BK):
        x = tl.load(left, mask=(r < m) & (i[None, :] < k - start), other=0.0)
        y = tl.load(right, mask=(i[:, None] < k - start) & (s < n), other=0.0)
        total = tl.dot(x, y, total)
        left += BK
        right += BK * n
    tl.store(c + r * n + s, total.to(c.dtype.element_ty), mask=(r < m) & (s < n))


@tried("4:*bf16 3:i32", (64, 64, 64), (128, 128, 128), (128, 256, 128), (128, 256, 512))
@triton.jit
def linear_silu(a, w, bias, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    s = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        x = tl.load(a + r[:, None] * k + i[None, :], mask=r[:, None] < m, other=0.0)
        y = tl.load(w + s[:, None] * k + i[None, :], mask=s[:, None] < n, other=0.0)
        total += tl.dot(x, tl.trans(y))
    total += tl.load(bias + s, mask=s < n).to(tl.float32)[None, :]
    mask = (r[:, None] < m) & (s[None, :] < n)
    tl.store(c + r[:, None] * n + s[None, :], total * tl.sigmoid(total), mask=mask)


@tried("2:*i8 2:*fp32 *fp16 2:i32", (64, 128, 128), (128, 256, 256), (128, 256, 1024))
@triton.jit
def scaled_matmul(a, b, sa, sb, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    s = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), dtype=tl.int32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        x = tl.load(a + r[:, None] * k + i[None, :])
        total += tl.dot(x, tl.load(b + i[:, None] * n + s[None, :]))
    scaled = total.to(tl.float32) * tl.load(sa + r)[:, None] * tl.load(sb + s)[None, :]
    tl.store(c + r[:, None] * n + s[None, :], scaled.to(tl.float16))


@tried("*fp16 *i8 2:*fp16 2:i32", (16, 128, 64), (64, 128, 128), (64, 256, 128), (64, 256, 256))
@triton.jit
def weight_only(a, q, scales, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    s = tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), dtype=tl.float32)
    for step in range(k // BK):
        i = step * BK + tl.arange(0, BK)
        w = tl.load(q + i[:, None] * n + s[None, :]).to(tl.float16)
        w *= tl.load(scales + step * n + s)[None, :]
        total = tl.dot(tl.load(a + r[:, None] * k + i[None, :]), w, total)
    tl.store(c + r[:, None] * n + s[None, :], total.to(tl.float16))


@tried(
    "4:*fp16 i32 fp32",
    *[(64, 64, 64, False), (128, 128, 128, False), (128, 256, 128, False), (128, 512, 128, False)],
    *[(64, 64, 128, True), (128, 128, 64, True), (128, 128, 128, True), (64, 256, 128, True)],
)
@triton.jit
def attention(
    q,
    k,
    v,
    out,
    n,
    scale,
    BM: tl.constexpr,
    BN: tl.constexpr,
    D: tl.constexpr,
    CAUSAL: tl.constexpr,
):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    d = tl.arange(0, D)
    queries = tl.load(q + r[:, None] * D + d[None, :])
    top = tl.full([BM], float("-inf"), tl.float32)
    weight = tl.zeros([BM], tl.float32)
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        scores = tl.dot(queries, tl.trans(tl.load(k + c[:, None] * D + d[None, :]))) * scale
        if CAUSAL:
            scores = tl.where(r[:, None] >= c[None, :], scores, -1.0e6)
        new_top = tl.maximum(top, tl.max(scores, 1))
        p = tl.exp(scores - new_top[:, None])
        decay = tl.exp(top - new_top)
        weight = weight * decay + tl.sum(p, 1)
        values = tl.load(v + c[:, None] * D + d[None, :])
        total = tl.dot(p.to(tl.float16), values, total * decay[:, None])
        top = new_top
    tl.store(out + r[:, None] * D + d[None, :], (total / weight[:, None]).to(tl.float16))


@tried("4:*bf16 2:*i32 fp32", (16, 128, 128), (32, 128, 256), (64, 128, 512), (16, 512, 128))
@triton.jit
def paged_decode(
    q, k, v, out, table, lengths, scale, H: tl.constexpr, PAGE: tl.constexpr, D: tl.constexpr
):
    request = tl.program_id(0)
    h, d, p = tl.arange(0, H), tl.arange(0, D), tl.arange(0, PAGE)
    length = tl.load(lengths + request)
    queries = tl.load(q + (request * H + h[:, None]) * D + d[None, :])
    top = tl.zeros([H], tl.float32) - float("inf")
    weight = tl.zeros([H], tl.float32)
    total = tl.zeros([H, D], tl.float32)
    for page in range(tl.cdiv(length, PAGE)):
        place = (tl.load(table + request * 64 + page) * PAGE + p[:, None]) * D + d[None, :]
        inside = page * PAGE + p < length
        keys = tl.load(k + place, mask=inside[:, None], other=0.0)
        scores = tl.where(inside[None, :], tl.dot(queries, tl.trans(keys)) * scale, float("-inf"))
        new_top = tl.maximum(tl.max(scores, 1), top)
        decay = tl.exp(top - new_top)
        e = tl.exp(scores - new_top[:, None])
        total *= decay[:, None]
        total += tl.dot(e.to(tl.bfloat16), tl.load(v + place, mask=inside[:, None], other=0.0))
        weight = weight * decay + tl.sum(e, 1)
        top = new_top
    tl.store(out + (request * H + h[:, None]) * D + d[None, :], total / weight[:, None])


@tried("*bf16 3:*fp32 2:i32", (32, 64), (64, 128), (128, 128), (128, 256))
@triton.jit
def chunk_gram(k, beta, g, out, length, width, BT: tl.constexpr, BK: tl.constexpr):
    first = tl.program_id(0) * BT
    t = first + tl.arange(0, BT)
    b = tl.load(beta + t, mask=t < length, other=0.0)
    total = tl.zeros([BT, BT], dtype=tl.float32)
    for part in range(tl.cdiv(width, BK)):
        keys = tl.make_block_ptr(
            k, (length, width), (width, 1), (first, part * BK), (BT, BK), (1, 0)
        )
        tile = tl.load(keys, boundary_check=(0, 1))
        total += tl.dot((tile * b[:, None]).to(tile.dtype), tl.trans(tile))
    gate = tl.load(g + t, mask=t < length, other=0.0)
    total *= tl.exp(gate[:, None] - gate[None, :])
    total = tl.where(t[:, None] > t[None, :], total, 0)
    target = tl.make_block_ptr(out, (length, BT), (BT, 1), (first, 0), (BT, BT), (1, 0))
    tl.store(target, total, boundary_check=(0, 1))


@tried("3:*bf16 *fp32 i32", (64, 64, 64), (64, 128, 128), (64, 128, 256), (128, 256, 128))
@triton.jit
def chunk_state(k, v, states, g, chunks, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    t, i, j = tl.arange(0, BT), tl.arange(0, BK), tl.arange(0, BV)
    h = tl.zeros([BK, BV], dtype=tl.float32)
    for chunk in range(chunks):
        tl.store(states + (chunk * BK + i[:, None]) * BV + j[None, :], h.to(tl.bfloat16))
        keys = tl.load(k + (chunk * BT + t[:, None]) * BK + i[None, :])
        values = tl.load(v + (chunk * BT + t[:, None]) * BV + j[None, :])
        h = h * tl.exp(tl.load(g + chunk)) + tl.dot(tl.trans(keys), values)
