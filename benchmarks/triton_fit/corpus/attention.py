"""Kernels in which the cube and the vector cores take turns."""

import triton
import triton.language as tl
from cases import tried

HEADS = [(m, n, d) for d in (64, 128, 256) for m, n in ((64, 128), (128, 128), (128, 256))]
CHUNKS = [(t, k, v) for t in (64, 128) for k, v in ((64, 64), (128, 128), (128, 256), (256, 128))]
STEPS = [(m, n, k) for m, n in ((64, 128), (128, 128), (128, 256)) for k in (64, 256, 512)]


@triton.jit
def _attend(total, weight, top, queries, keys, values, r, low, high, scale, BN, IS_DIAGONAL):
    keys, values = tl.advance(keys, (low, 0)), tl.advance(values, (low, 0))
    for start in range(low, high, BN):
        s = tl.dot(queries, tl.trans(tl.load(keys))) * scale
        if IS_DIAGONAL:
            s += tl.where(r[:, None] >= start + tl.arange(0, BN)[None, :], 0, -1.0e6)
        new_top = tl.maximum(top, tl.max(s, 1))
        p = tl.exp(s - new_top[:, None])
        decay = tl.exp(top - new_top)
        weight = weight * decay + tl.sum(p, 1)
        total = tl.dot(p.to(queries.dtype), tl.load(values), total * decay[:, None])
        top = new_top
        keys, values = tl.advance(keys, (BN, 0)), tl.advance(values, (BN, 0))
    return total, weight, top


@tried("4:*bf16 *fp32 i32 fp32", *HEADS)
@triton.jit
def two_stages(q, k, v, out, lse, n, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    first = tl.program_id(0) * BM
    r = first + tl.arange(0, BM)
    queries = tl.load(tl.make_block_ptr(q, (n, D), (D, 1), (first, 0), (BM, D), (1, 0)))
    keys = tl.make_block_ptr(k, (n, D), (D, 1), (0, 0), (BN, D), (1, 0))
    values = tl.make_block_ptr(v, (n, D), (D, 1), (0, 0), (BN, D), (1, 0))
    top = tl.zeros([BM], tl.float32) - float("inf")
    weight, total = tl.zeros([BM], tl.float32) + 1.0, tl.zeros([BM, D], tl.float32)
    total, weight, top = _attend(
        total, weight, top, queries, keys, values, r, 0, first, scale, BN, False
    )
    total, weight, top = _attend(
        total, weight, top, queries, keys, values, r, first, first + BM, scale, BN, True
    )
    tl.store(lse + r, top + tl.log(weight))
    target = tl.make_block_ptr(out, (n, D), (D, 1), (first, 0), (BM, D), (1, 0))
    tl.store(target, (total / weight[:, None]).to(tl.bfloat16))


@tried("4:*fp16 *i32 2:i32 fp32", *HEADS)
@triton.jit
def ragged_window(
    q, k, v, out, bounds, stride, window, scale, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    base = tl.load(bounds + tl.program_id(1))
    length = tl.load(bounds + tl.program_id(1) + 1) - base
    if tl.program_id(0) * BM >= length:
        return
    r, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(
        q + (base + r[:, None]) * stride + d[None, :], mask=r[:, None] < length, other=0.0
    )
    top, weight = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, length, BN):
        c = start + tl.arange(0, BN)
        keys = tl.load(
            k + (base + c[None, :]) * stride + d[:, None], mask=c[None, :] < length, other=0.0
        )
        gap = r[:, None] - c[None, :]
        s = tl.where((gap >= 0) & (gap < window), tl.dot(queries, keys) * scale, -1e30)
        new_top = tl.maximum(top, tl.max(s, 1))
        p, decay = tl.exp(s - new_top[:, None]), tl.exp(top - new_top)
        weight = weight * decay + tl.sum(p, 1)
        values = tl.load(
            v + (base + c[:, None]) * stride + d[None, :], mask=c[:, None] < length, other=0.0
        )
        total = total * decay[:, None] + tl.dot(p.to(tl.float16), values)
        top = new_top
    tl.store(
        out + (base + r[:, None]) * stride + d[None, :],
        total / weight[:, None],
        mask=r[:, None] < length,
    )


@tried("5:*fp16 i32", *HEADS)
@triton.jit
def biased_attention(q, k, v, bias, out, n, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr):
    r, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    queries = tl.load(q + r[:, None] * D + d[None, :])
    top, weight = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        s = tl.dot(queries, tl.trans(tl.load(k + c[:, None] * D + d[None, :])))
        s += tl.load(bias + r[:, None] * n + c[None, :]).to(tl.float32)
        new_top = tl.maximum(top, tl.max(s, 1))
        p, decay = tl.exp2(s - new_top[:, None]), tl.exp2(top - new_top)
        weight = weight * decay + tl.sum(p, 1)
        total *= decay[:, None]
        total += tl.dot(p.to(tl.float16), tl.load(v + c[:, None] * D + d[None, :]))
        top = new_top
    tl.store(out + r[:, None] * D + d[None, :], total / weight[:, None])


@tried("5:*bf16 2:*fp32 i32", *HEADS)
@triton.jit
def query_gradient(
    q, k, v, do, dq, lse, delta, n, BM: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    r, d = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, D)
    queries, grads = tl.load(q + r[:, None] * D + d), tl.load(do + r[:, None] * D + d)
    top, shift = tl.load(lse + r)[:, None], tl.load(delta + r)[:, None]
    total = tl.zeros([BM, D], tl.float32)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        keys, values = tl.load(k + c[:, None] * D + d), tl.load(v + c[:, None] * D + d)
        p = tl.exp(tl.dot(queries, tl.trans(keys)) - top)
        ds = p * (tl.dot(grads, tl.trans(values)) - shift)
        total += tl.dot(ds.to(tl.bfloat16), keys)
    tl.store(dq + r[:, None] * D + d, total * 0.125)


@tried("4:*bf16 i32", *CHUNKS)
@triton.jit
def linear_attention(q, k, v, out, chunks, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    t, i, j = tl.arange(0, BT), tl.arange(0, BK), tl.arange(0, BV)
    causal = t[:, None] >= t[None, :]
    h = tl.zeros([BK, BV], tl.float32)
    for chunk in range(chunks):
        rows = chunk * BT + t[:, None]
        queries, keys = tl.load(q + rows * BK + i), tl.load(k + rows * BK + i)
        values = tl.load(v + rows * BV + j)
        s = tl.where(causal, tl.dot(queries, tl.trans(keys)), 0)
        o = tl.dot(s.to(tl.bfloat16), values) + tl.dot(queries, h.to(tl.bfloat16))
        h += tl.dot(tl.trans(keys), values)
        tl.store(out + rows * BV + j, o.to(tl.bfloat16))


@tried("5:*bf16 2:*fp32 i32", *CHUNKS)
@triton.jit
def recompute(a, k, v, w, u, beta, g, width, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    t = tl.program_id(0) * BT + tl.arange(0, BT)
    inverse = tl.load(a + t[:, None] * BT + tl.arange(0, BT)[None, :])
    b, gate = tl.load(beta + t), tl.exp(tl.load(g + t))
    for start in range(0, width, BV):
        place = t[:, None] * width + start + tl.arange(0, BV)[None, :]
        scaled = (tl.load(v + place) * b[:, None]).to(tl.bfloat16)
        tl.store(u + place, tl.dot(inverse, scaled).to(tl.bfloat16))
    for start in range(0, width, BK):
        place = t[:, None] * width + start + tl.arange(0, BK)[None, :]
        scaled = (tl.load(k + place) * b[:, None] * gate[:, None]).to(tl.bfloat16)
        tl.store(w + place, tl.dot(inverse, scaled).to(tl.bfloat16))


@tried("4:*fp16 3:i32", *STEPS)
@triton.jit
def gate_and_up(x, wg, wu, out, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    s = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    gate, up = tl.zeros((BM, BN), tl.float32), tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        left = tl.load(x + r * k + i[None, :], mask=r < m, other=0.0)
        gate += tl.dot(left, tl.load(wg + i[:, None] * n + s))
        up += tl.dot(left, tl.load(wu + i[:, None] * n + s))
    tl.store(out + r * n + s, gate * tl.sigmoid(gate) * up, mask=r < m)


@tried("3:*fp16 3:i32", *STEPS)
@triton.jit
def wrapped_matmul(a, b, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    s = tl.program_id(1) * BN + tl.arange(0, BN)
    i = tl.arange(0, BK)
    left, right = a + (r % m)[:, None] * k + i[None, :], b + i[:, None] * n + (s % n)[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(tl.cdiv(k, BK)):
        x = tl.load(left, mask=i[None, :] < k - step * BK, other=0.0)
        total = tl.dot(x, tl.load(right, mask=i[:, None] < k - step * BK, other=0.0), total)
        left += BK
        right += BK * n
    tl.store(
        c + r[:, None] * n + s[None, :],
        total.to(tl.float16),
        mask=(r[:, None] < m) & (s[None, :] < n),
    )


@tried("2:*i8 2:*fp32 *bf16 2:i32", *STEPS)
@triton.jit
def block_scaled(a, b, sa, sb, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r, s = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for step in range(k // BK):
        i = step * BK + tl.arange(0, BK)
        product = tl.dot(tl.load(a + r[:, None] * k + i), tl.load(b + i[:, None] * n + s))
        total += product * tl.load(sa + step * n + r)[:, None] * tl.load(sb + step * n + s)[None, :]
    tl.store(c + r[:, None] * n + s, total.to(tl.bfloat16))


@tried("5:*bf16 2:i32", *STEPS)
@triton.jit
def linear_gelu_residual(
    a, w, bias, skip, c, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    r, s = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        total += tl.dot(tl.load(a + r[:, None] * k + i), tl.load(w + s[None, :] * k + i[:, None]))
    total += tl.load(bias + s)[None, :]
    total = 0.5 * total * (1 + tl.erf(total * 0.7071))
    tl.store(c + r[:, None] * n + s, total + tl.load(skip + r[:, None] * n + s))


@tried("2:*bf16 *fp32 2:i32", *STEPS)
@triton.jit
def linear_logsumexp(x, w, out, vocab, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    top, total = tl.full([BM], -1e30, tl.float32), tl.zeros([BM], tl.float32)
    for first in range(0, vocab, BN):
        s, logits = first + tl.arange(0, BN), tl.zeros((BM, BN), tl.float32)
        for start in range(0, k, BK):
            i = start + tl.arange(0, BK)
            logits += tl.dot(tl.load(x + r[:, None] * k + i), tl.load(w + i[:, None] * vocab + s))
        new_top = tl.maximum(top, tl.max(logits, 1))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(logits - new_top[:, None]), 1)
        top = new_top
    tl.store(out + r, top + tl.log(total))


@tried("3:*fp32 2:i32", *STEPS)
@triton.jit
def distances(x, y, out, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r, s = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    i = tl.arange(0, BK)
    a, b = tl.load(x + r[:, None] * k + i), tl.load(y + s[:, None] * k + i)
    squares = tl.sum(a * a, 1)[:, None] + tl.sum(b * b, 1)[None, :] - 2 * tl.dot(a, tl.trans(b))
    tl.store(out + r[:, None] * n + s, tl.sqrt(tl.abs(squares)))


@tried("3:*fp16 i32", (2, 64, 64), (4, 64, 128), (8, 64, 256), (4, 128, 64), (16, 32, 512))
@triton.jit
def batched(a, b, c, stride, B: tl.constexpr, M: tl.constexpr, K: tl.constexpr):
    z = (tl.program_id(0) * B + tl.arange(0, B))[:, None, None] * stride
    r, i = tl.arange(0, M), tl.arange(0, K)
    left = tl.load(a + z + r[None, :, None] * K + i[None, None, :])
    right = tl.load(b + z + i[None, :, None] * M + r[None, None, :])
    tl.store(c + z + r[None, :, None] * M + r[None, None, :], tl.dot(left, right).to(tl.float16))
