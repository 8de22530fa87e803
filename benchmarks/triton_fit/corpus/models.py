"""Kernels that fuse a few steps of one model's layer."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice

SIZES = (1024, 2048, 3072, 4096, 5120, 7168, 8192, 12288, 16384, 32768)
TILES = [(m, n) for m in (4, 8, 16, 32, 64) for n in (256, 1024)]
SQUARES = [(m, n) for m in (32, 64, 96, 128, 256) for n in (64, 128)]
STEPS = [
    (m, n, k)
    for m, n in ((32, 64), (64, 256), (128, 128), (256, 128), (256, 256))
    for k in (128, 512)
]


@tried("3:*bf16 2:i32 fp32", *SIZES)
@triton.jit
def gemma_norm(x, w, out, rows, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        v = tl.load(x + row * cols + c, c < cols, other=0).to(tl.float32)
        normed = (v / tl.sqrt(tl.sum(v * v, 0) / cols + eps)).to(tl.bfloat16)
        tl.store(out + row * cols + c, normed * (1 + tl.load(w + c, c < cols)), c < cols)


@tried("4:*fp16 2:i32", *TILES)
@triton.jit
def modulate(x, scale, shift, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    c = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    a, b = tl.load(scale + c, c < n), tl.load(shift + c, c < n)
    for first in range(0, m, BM):
        r = first + tl.arange(0, BM)[:, None]
        mask = (r < m) & (c < n)
        tl.store(out + r * n + c, tl.load(x + r * n + c, mask) * (1 + a) + b, mask)


@tried("2:*bf16 i32 2:fp32", *SIZES)
@triton.jit
def clamped_swiglu(x, out, n, alpha, limit, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    gate = tl.load(x + tl.program_id(0) * 2 * n + c, c < n).to(tl.float32)
    up = tl.load(x + tl.program_id(0) * 2 * n + n + c, c < n).to(tl.float32)
    gate, up = tl.minimum(gate, limit), tl.clamp(up, -limit, limit)
    tl.store(out + tl.program_id(0) * n + c, (up + 1) * gate / (1 + tl.exp(-alpha * gate)), c < n)


@tried("2:*fp32 i32 fp32", *SIZES)
@triton.jit
def min_p(logits, temperatures, vocab, least, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0) * vocab
    top = float("-inf")
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        top = tl.maximum(top, tl.max(tl.load(row + i, i < vocab, other=float("-inf"))))
    heat = tl.load(temperatures + tl.program_id(0))
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        v = tl.load(row + i, i < vocab)
        tl.store(row + i, tl.where(v < top + least, float("-inf"), v / heat), i < vocab)


@tried("2:*fp32 *i32 i32", *SIZES)
@triton.jit
def gumbel_pick(logits, noise, out, vocab, BLOCK: tl.constexpr):
    i = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(logits + i, i < vocab, other=float("-inf"))
    v -= tl.log(-tl.log(tl.load(noise + i, i < vocab, other=0.5) + 1e-20))
    tl.store(out + tl.program_id(1), tl.argmax(v, 0))


@tried("*bf16 2:*i64 i32", *SIZES)
@triton.jit
def token_rank(logits, tokens, out, vocab, BLOCK: tl.constexpr):
    row = logits + tl.program_id(0) * vocab
    own = tl.load(row + tl.load(tokens + tl.program_id(0)))
    count = 0
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        count += tl.sum((tl.load(row + i, i < vocab, other=float("-inf")) > own).to(tl.int32))
    tl.store(out + tl.program_id(0), count)


@tried("3:*bf16 *fp32 2:i32", *TILES)
@triton.jit
def dynamic_tanh_backward(x, dy, dx, dw, m, n, BM: tl.constexpr, BN: tl.constexpr):
    c = tl.arange(0, BN)
    total = tl.zeros([BN], tl.float32)
    for first in range(0, m, BM):
        r = first + tl.arange(0, BM)[:, None]
        t = libdevice.tanh(0.5 * tl.load(x + r * n + c, r < m, other=0).to(tl.float32))
        g = tl.load(dy + r * n + c, r < m, other=0).to(tl.float32)
        total += tl.sum(g * t, 0)
        tl.store(dx + r * n + c, (1 - t * t) * g * 0.5, r < m)
    tl.atomic_add(dw + c, total)


@tried("2:*fp16 *fp32 2:i32", *TILES)
@triton.jit
def cosine(a, b, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)
    mask = (r < m)[:, None] & (c < n)[None, :]
    x = tl.load(a + r[:, None] * n + c, mask, other=0).to(tl.float32)
    y = tl.load(b + r[:, None] * n + c, mask, other=0).to(tl.float32)
    tl.store(out + r, tl.sum(x * y, 1) * tl.rsqrt(tl.sum(x * x, 1) * tl.sum(y * y, 1)), r < m)


@tried("2:*fp16 *i1 2:i32 fp32", *TILES)
@triton.jit
def masked_softmax(x, out, hidden, m, n, scale, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM)[:, None], tl.arange(0, BN)[None, :]
    v = tl.load(x + r * n + c, (r < m) & (c < n), other=0).to(tl.float32) * scale
    v = tl.where(tl.load(hidden + r * n + c, (r < m) & (c < n), other=1) != 0, -1e4, v)
    e = tl.exp(v - tl.max(v, 1)[:, None])
    tl.store(out + r * n + c, e / tl.sum(e, 1)[:, None], (r < m) & (c < n))


@tried("3:*fp32 2:i32", *SQUARES)
@triton.jit
def alibi(scores, slopes, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    bias = -tl.abs(r[:, None] - c[None, :]).to(tl.float32) * tl.load(slopes + tl.program_id(2))
    place = r[:, None] * n + c[None, :]
    tl.store(out + place, tl.load(scores + place, r[:, None] < m) + bias, r[:, None] < m)


@tried("3:*bf16 *i32 2:i32", *TILES)
@triton.jit
def embed_and_add(words, positions, out, ids, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r, c = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN)
    word = tl.load(words + tl.load(ids + r).to(tl.int64)[:, None] * n + c[None, :])
    tl.store(out + r[:, None] * n + c, word + tl.load(positions + r[:, None] * n + c))


@tried("*u8 2:*fp16 i32", *SIZES)
@triton.jit
def unpack_nibbles(packed, scales, out, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    both, scale = tl.load(packed + i, i < n), tl.load(scales + tl.program_id(0))
    tl.store(out + i, ((both & 15).to(tl.float16) - 8) * scale, i < n)
    tl.store(out + n + i, ((both >> 4).to(tl.float16) - 8) * scale, i < n)


@tried("*fp16 *fp32 *i8 2:i32", *SIZES)
@triton.jit
def smooth_quantize(x, smooth, q, rows, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    factor = tl.load(smooth + c, c < cols, other=1.0)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        v = tl.load(x + row * cols + c, c < cols, other=0).to(tl.float32) * factor
        tl.store(q + row * cols + c, (v + tl.where(v >= 0, 0.5, -0.5)).to(tl.int8), c < cols)


@tried("4:*bf16 *fp32 i32", *SQUARES)
@triton.jit
def gated_recurrence(q, k, v, out, g, length, BK: tl.constexpr, BV: tl.constexpr):
    i, j = tl.arange(0, BK), tl.arange(0, BV)
    h = tl.zeros([BK, BV], tl.float32)
    for t in range(length):
        h *= tl.exp(tl.load(g + t * BK + i))[:, None]
        h += tl.load(k + t * BK + i).to(tl.float32)[:, None] * tl.load(v + t * BV + j)[None, :]
        tl.store(out + t * BV + j, tl.sum(h * tl.load(q + t * BK + i)[:, None], 0))


@tried("2:*fp32 2:i32", *SQUARES)
@triton.jit
def suffix_sums(x, out, length, width, BT: tl.constexpr, BS: tl.constexpr):
    carry = tl.zeros([BS], tl.float32)
    for chunk in range(tl.cdiv(length, BT) - 1, -1, -1):
        t = chunk * BT + tl.arange(0, BT)[:, None]
        v = tl.load(x + t * width + tl.arange(0, BS), t < length, other=0)
        carry += tl.sum(v, 0)
        tl.store(out + t * width + tl.arange(0, BS), carry - tl.cumsum(v, 0) + v, t < length)


@tried("4:*fp32 i32 2:fp32", *SIZES)
@triton.jit
def clipped_policy(new, old, gains, loss, n, low, high, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    gap = tl.load(new + i, i < n) - tl.load(old + i, i < n)
    ratio, gain = tl.exp(gap), tl.load(gains + i, i < n)
    clipped = tl.where(ratio < low, low, tl.where(ratio > high, high, ratio))
    tl.store(loss + i, -tl.minimum(ratio * gain, clipped * gain) + 0.1 * (ratio - gap - 1), i < n)


@tried("*fp32 *bf16 *fp32 i32 2:fp32", *SIZES)
@triton.jit
def lion(p, g, m, n, rate, beta, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        i = start + tl.arange(0, BLOCK)
        grad, moment = tl.load(g + i, i < n).to(tl.float32), tl.load(m + i, i < n)
        sign = tl.where(moment * beta + grad * (1 - beta) > 0, -rate, rate)
        tl.store(p + i, tl.load(p + i, i < n) * 0.99 + sign, i < n)
        tl.store(m + i, (moment - grad) * 0.99 + grad, i < n)


@tried("3:*i32 2:i32", *SIZES)
@triton.jit
def page_indices(table, lengths, out, stride, page, BLOCK: tl.constexpr):
    length = tl.load(lengths + tl.program_id(0))
    for start in range(0, length, BLOCK):
        i = start + tl.arange(0, BLOCK)
        slot = tl.load(table + tl.program_id(0) * stride + i, i < length)
        tl.store(out + tl.program_id(0) * stride + i, slot // page + (slot < 0), i < length)


@tried("2:*bf16 2:*fp32 i32", *[(t, h, 64) for t in (1, 2, 4, 8, 16) for h in (16, 40)])
@triton.jit
def rope_tokens(x, out, cos, sin, tokens, BT: tl.constexpr, H: tl.constexpr, HALF: tl.constexpr):
    t = (tl.program_id(0) * BT + tl.arange(0, BT))[:, None, None]
    d = tl.arange(0, HALF)[None, None, :]
    place = (t * H + tl.arange(0, H)[None, :, None]) * 2 * HALF + d
    c, s = tl.load(cos + t * HALF + d, t < tokens), tl.load(sin + t * HALF + d, t < tokens)
    a, b = tl.load(x + place, t < tokens), tl.load(x + place + HALF, t < tokens)
    tl.store(out + place, a * c - b * s, t < tokens)
    tl.store(out + place + HALF, a * s + b * c, t < tokens)


@tried("2:*fp32 2:i32", *SQUARES)
@triton.jit
def stencil(x, out, h, w, BH: tl.constexpr, BW: tl.constexpr):
    r = tl.program_id(0) * BH + tl.arange(0, BH)[:, None]
    c = tl.program_id(1) * BW + tl.arange(0, BW)[None, :]
    mask, centre = (r < h) & (c < w), x + (r + 1) * (w + 2) + c + 1
    across = tl.load(centre - 1, mask) + tl.load(centre + 1, mask)
    down = tl.load(centre - w - 2, mask) + tl.load(centre + w + 2, mask)
    tl.store(out + r * w + c, across + down - 4 * tl.load(centre, mask), mask)


@tried("2:*bf16 2:i32", *SQUARES)
@triton.jit
def turn_and_scale(x, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    for first in range(0, m, BM):
        source = tl.make_block_ptr(x, (m, n), (n, 1), (first, 0), (BM, BN), (1, 0))
        target = tl.make_block_ptr(out, (n, m), (m, 1), (0, first), (BN, BM), (1, 0))
        v = tl.load(source, boundary_check=(0,)).to(tl.float32) * 0.125
        tl.store(target, tl.trans(v).to(tl.bfloat16), boundary_check=(1,))


@tried("2:*fp32 *fp16 i32", *SQUARES)
@triton.jit
def combine_splits(parts, lse, out, splits, BS: tl.constexpr, D: tl.constexpr):
    s, d = tl.arange(0, BS), tl.arange(0, 2 * D)
    logs = tl.load(lse + s, s < splits, other=float("-inf"))
    weights = tl.exp(logs - tl.max(logs, 0))
    v = tl.load(parts + s[:, None] * 2 * D + d, s[:, None] < splits, other=0.0)
    tl.store(out + d, tl.sum(v * weights[:, None], 0) / tl.sum(weights, 0))


@tried("4:*fp16 3:i32", *STEPS)
@triton.jit
def linear_relu(a, b, bias, c, m, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r, s = tl.program_id(0) * BM + tl.arange(0, BM), tl.program_id(1) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        x = tl.load(a + r[:, None] * k + i, (r[:, None] < m) & (i < k), other=0.0)
        total += tl.dot(x, tl.load(b + i[:, None] * n + s, (i[:, None] < k) & (s < n), other=0.0))
    total = tl.maximum(total + tl.load(bias + s, s < n), 0.0)
    tl.store(c + r[:, None] * n + s, total, (r[:, None] < m) & (s < n))


@tried("3:*bf16 *i32 2:i32", *STEPS)
@triton.jit
def grouped_matmul(a, b, c, bounds, n, k, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    group, s = tl.program_id(0), tl.program_id(1) * BN + tl.arange(0, BN)
    end = tl.load(bounds + group + 1)
    for first in range(tl.load(bounds + group), end, BM):
        r, total = first + tl.arange(0, BM)[:, None], tl.zeros((BM, BN), tl.float32)
        for start in range(0, k, BK):
            i = start + tl.arange(0, BK)
            weights = tl.load(b + (group * n + s[:, None]) * k + i)
            total += tl.dot(tl.load(a + r * k + i, r < end, other=0.0), tl.trans(weights))
        tl.store(c + r * n + s, total.to(tl.bfloat16), r < end)


@tried("2:*bf16 2:*fp32 2:i32", *STEPS)
@triton.jit
def weight_gradient(x, dy, dw, db, m, n, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    r, s = tl.arange(0, BM), tl.arange(0, BN)
    total, sums = tl.zeros((BM, BN), tl.float32), tl.zeros((BN,), tl.float32)
    for start in range(0, m, BK):
        i = start + tl.arange(0, BK)[:, None]
        g = tl.load(dy + i * n + s)
        total += tl.dot(tl.trans(tl.load(x + i * n + r)), g)
        sums += tl.sum(g.to(tl.float32), 0)
    tl.store(dw + r[:, None] * n + s, total)
    tl.store(db + s, sums)


@tried("4:*bf16 *i32 fp32", *[(h, n, 512) for h in (16, 32, 64) for n in (32, 64, 128)])
@triton.jit
def latent_decode(
    q, q_rope, cache, out, lengths, scale, H: tl.constexpr, BN: tl.constexpr, D: tl.constexpr
):
    h, d, e = tl.arange(0, H)[:, None], tl.arange(0, D), tl.arange(0, 64)
    latent, turned = tl.load(q + h * D + d), tl.load(q_rope + h * 64 + e)
    length = tl.load(lengths + tl.program_id(0))
    top, weight = tl.full([H], float("-inf"), tl.float32), tl.zeros([H], tl.float32)
    total = tl.zeros([H, D], tl.float32)
    for start in range(0, length, BN):
        c = start + tl.arange(0, BN)
        rows = cache + c[:, None] * (D + 64)
        values = tl.load(rows + d, c[:, None] < length, other=0.0)
        s = tl.dot(latent, tl.trans(values))
        s += tl.dot(turned, tl.trans(tl.load(rows + D + e, c[:, None] < length, other=0.0)))
        s = tl.where(c < length, s * scale, float("-inf"))
        new_top = tl.maximum(tl.max(s, 1), top)
        p, decay = tl.exp(s - new_top[:, None]), tl.exp(top - new_top)
        total = total * decay[:, None] + tl.dot(p.to(tl.bfloat16), values)
        weight, top = weight * decay + tl.sum(p, 1), new_top
    tl.store(out + h * D + d, total / weight[:, None])


@tried("4:*fp16 i32", *SQUARES)
@triton.jit
def short_attention(q, k, v, out, n, BT: tl.constexpr, D: tl.constexpr):
    t, d = tl.arange(0, BT), tl.arange(0, D)
    place = (tl.program_id(0) * n + t[:, None]) * D + d
    s = tl.dot(tl.load(q + place), tl.trans(tl.load(k + place))) * 0.125
    p = tl.exp(s - tl.max(s, 1)[:, None])
    p = p / tl.sum(p, 1)[:, None]
    tl.store(out + place, tl.dot(p.to(tl.float16), tl.load(v + place)).to(tl.float16))


@tried("4:*bf16 *fp32 i32", *[(64, k, v) for k in (64, 128, 256) for v in (32, 64, 128)])
@triton.jit
def delta_chunks(k, w, u, states, g, chunks, BT: tl.constexpr, BK: tl.constexpr, BV: tl.constexpr):
    t, i, j = tl.arange(0, BT), tl.arange(0, BK), tl.arange(0, BV)
    h = tl.zeros([BK, BV], tl.float32)
    for chunk in range(chunks):
        rows = chunk * BT + t
        tl.store(states + (chunk * BK + i[:, None]) * BV + j, h.to(tl.bfloat16))
        fresh = tl.load(u + rows[:, None] * BV + j) - tl.dot(
            tl.load(w + rows[:, None] * BK + i), h.to(tl.bfloat16)
        )
        last = tl.load(g + chunk * BT + BT - 1)
        fresh *= tl.exp(last - tl.load(g + rows))[:, None]
        h = h * tl.exp(last) + tl.dot(
            tl.trans(tl.load(k + rows[:, None] * BK + i)), fresh.to(tl.bfloat16)
        )


@tried("3:*fp16 3:i32", *STEPS)
@triton.jit
def convolve(
    x, w, out, width, channels, taps, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr
):
    r, s, i = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, BN), tl.arange(0, BK)
    total = tl.zeros((BM, BN), tl.float32)
    for tap in range(taps):
        source = (r + tap - taps // 2)[:, None]
        window = tl.load(x + source * channels + i, (source >= 0) & (source < width), other=0.0)
        total += tl.dot(window, tl.load(w + (tap * BK + i[:, None]) * BN + s))
    tl.store(out + r[:, None] * BN + s, total.to(tl.float16), r[:, None] < width)


@tried("2:*fp16 2:i32", *SIZES)
@triton.jit
def mish(x, out, n, share, BLOCK: tl.constexpr):
    for step in range(share):
        i = (tl.program_id(0) * share + step) * BLOCK + tl.arange(0, BLOCK)
        v = tl.load(x + i, i < n).to(tl.float32)
        tl.store(out + i, v * libdevice.tanh(tl.log(1 + tl.exp(v))), i < n)
