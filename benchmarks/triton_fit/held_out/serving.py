"""Rotary embeddings, quantisation, caches, expert routing and convolution state."""

import triton
import triton.language as tl
from cases import tried


@tried(
    "*bf16 *fp32 *i64 i32 i32",
    (32, 80),
    (32, 128),
    (64, 256),
    (96, 128),
    (96, 192),
    (128, 64),
    (128, 128),
    (128, 192),
    (256, 64),
    (256, 128),
)
@triton.jit
def rope_halves(q, table, positions, tokens, stride, HEADS: tl.constexpr, D: tl.constexpr):
    pair = tl.arange(0, D // 2)
    at = tl.arange(0, HEADS)[:, None] * D + pair[None, :]
    for t in range(tl.program_id(0), tokens, tl.num_programs(0)):
        angles = table + tl.load(positions + t) * D
        cos = tl.load(angles + pair)[None, :]
        sin = tl.load(angles + D // 2 + pair)[None, :]
        low = tl.load(q + t * stride + at).to(tl.float32)
        high = tl.load(q + t * stride + at + D // 2).to(tl.float32)
        tl.store(q + t * stride + at, low * cos - high * sin)
        tl.store(q + t * stride + at + D // 2, high * cos + low * sin)


@tried(
    "4:*fp16 i32 i32",
    (16, 64),
    (32, 64),
    (128, 64),
    (512, 64),
    (16, 96),
    (8, 128),
    (32, 128),
    (64, 128),
    (128, 128),
    (256, 128),
)
@triton.jit
def rope_interleaved(x, cosines, sines, y, tokens, stride, BT: tl.constexpr, D: tl.constexpr):
    t = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    at = t * stride + tl.program_id(1) * D + tl.arange(0, D)[None, :]
    angle = t * (D // 2) + tl.arange(0, D // 2)[None, :]
    cos = tl.load(cosines + angle, mask=t < tokens).to(tl.float32)
    sin = tl.load(sines + angle, mask=t < tokens).to(tl.float32)
    v = tl.load(x + at, mask=t < tokens).to(tl.float32)
    even, odd = tl.split(tl.reshape(v, (BT, D // 2, 2)))
    turned = tl.join(even * cos - odd * sin, odd * cos + even * sin)
    tl.store(y + at, tl.reshape(turned, (BT, D)).to(tl.float16), mask=t < tokens)


@tried(
    "*bf16 *fp32 *i8 *fp32 i32",
    (1, 2048),
    (1, 4096),
    (8, 128),
    (8, 384),
    (16, 256),
    (16, 512),
    (32, 128),
    (64, 128),
    (128, 128),
    (128, 256),
)
@triton.jit
def smooth_quantise(x, smooth, out, scales, tokens, ROWS: tl.constexpr, HIDDEN: tl.constexpr):
    col = tl.arange(0, HIDDEN)
    factor = tl.load(smooth + col)
    for first in range(tl.program_id(0) * ROWS, tokens, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)
        at = row[:, None] * HIDDEN + col[None, :]
        v = tl.load(x + at, mask=row[:, None] < tokens, other=0.0).to(tl.float32) * factor[None, :]
        step = tl.maximum(tl.max(tl.abs(v), axis=1), 1e-8) / 127
        rounded = tl.floor(v / step[:, None] + 0.5)
        tl.store(out + at, rounded.to(tl.int8), mask=row[:, None] < tokens)
        tl.store(scales + row, step, mask=row < tokens)


@tried(
    "*i8 2:*fp16 *i32 *i32 *fp16 i32",
    (16, 256),
    (16, 576),
    (64, 128),
    (64, 512),
    (64, 576),
    (128, 128),
    (128, 256),
    (128, 512),
    (128, 576),
    (256, 128),
)
@triton.jit
def gather_int8_pages(
    cache, scales, zeros, page_table, lengths, out, most_pages, PAGE: tl.constexpr, D: tl.constexpr
):
    request = tl.program_id(0)
    length = tl.load(lengths + request)
    slot = tl.arange(0, PAGE)
    d = tl.arange(0, D)
    zero = tl.load(zeros + d)
    for n in range(tl.cdiv(length, PAGE)):
        page = tl.load(page_table + request * most_pages + n).to(tl.int64)
        live = n * PAGE + slot < length
        raw = tl.load(
            cache + (page * PAGE + slot[:, None]) * D + d[None, :], mask=live[:, None], other=0
        )
        step = tl.load(scales + page * PAGE + slot, mask=live, other=0.0)
        value = (raw.to(tl.float16) - zero[None, :]) * step[:, None]
        row = (request * most_pages + n) * PAGE + slot
        tl.store(out + row[:, None] * D + d[None, :], value, mask=live[:, None])


@tried(
    "4:*bf16 *i32 i32 i32",
    (8, 512),
    (32, 512),
    (128, 512),
    (16, 576),
    (64, 576),
    (256, 576),
    (16, 1024),
    (64, 1024),
    (128, 1024),
    (64, 2048),
)
@triton.jit
def scatter_kv(
    key, value, key_cache, value_cache, slots, tokens, stride, BT: tl.constexpr, WIDTH: tl.constexpr
):
    t = tl.program_id(0) * BT + tl.arange(0, BT)
    d = tl.arange(0, WIDTH)[None, :]
    live = t[:, None] < tokens
    slot = tl.load(slots + t, mask=t < tokens, other=0)
    k = tl.load(key + t[:, None] * stride + d, mask=live)
    v = tl.load(value + t[:, None] * stride + d, mask=live)
    tl.store(key_cache + slot[:, None] * WIDTH + d, k, mask=live)
    tl.store(value_cache + slot[:, None] * WIDTH + d, v, mask=live)


@tried(
    "3:*fp32 *i32 i32",
    (64, 8, 2),
    (32, 60, 4),
    (256, 60, 4),
    (16, 128, 8),
    (32, 128, 8),
    (128, 128, 8),
    (64, 160, 6),
    (16, 256, 8),
    (64, 256, 8),
    (32, 384, 8),
)
@triton.jit
def route_top_k(
    logits, bias, weights, experts, tokens, BT: tl.constexpr, EXPERTS: tl.constexpr, K: tl.constexpr
):
    t = tl.program_id(0) * BT + tl.arange(0, BT)
    e = tl.arange(0, EXPERTS)
    z = tl.load(logits + t[:, None] * EXPERTS + e[None, :], mask=t[:, None] < tokens, other=0.0)
    score = tl.sigmoid(z)
    choice = score + tl.load(bias + e)[None, :]
    for k in range(K):
        best = tl.argmax(choice, axis=1)
        hit = e[None, :] == best[:, None]
        tl.store(
            weights + k * tokens + t, tl.sum(tl.where(hit, score, 0.0), axis=1), mask=t < tokens
        )
        tl.store(experts + k * tokens + t, best, mask=t < tokens)
        choice = tl.where(hit, float("-inf"), choice)


@tried(
    "*bf16 *i32 *fp32 2:*bf16 i32 i32 i32",
    4096,
    5120,
    7168,
    12288,
    14336,
    15360,
    16384,
    18432,
    24576,
    32768,
)
@triton.jit
def combine_experts(
    expert_out, places, weights, shared, out, tokens, hidden, top_k, BLOCK: tl.constexpr
):
    col = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = col < hidden
    for t in range(tl.program_id(0), tokens, tl.num_programs(0)):
        acc = tl.load(shared + t * hidden + col, mask=live, other=0.0).to(tl.float32)
        for k in range(top_k):
            place = tl.load(places + t * top_k + k)
            if place >= 0:
                part = tl.load(expert_out + place * hidden + col, mask=live, other=0.0)
                acc += part.to(tl.float32) * tl.load(weights + t * top_k + k)
        tl.store(out + t * hidden + col, acc.to(tl.bfloat16), mask=live)


@tried("5:*fp16 *i32 i32 i32", 512, 1024, 2048, 3072, 4096, 5120, 6144, 8192, 10240, 12288)
@triton.jit
def conv_state_update(x, state, weight, bias, y, slots, dim, steps, BLOCK: tl.constexpr):
    request = tl.program_id(0)
    slot = tl.load(slots + request)
    if slot < 0:
        return
    c = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    live = c < dim
    history = state + slot * 3 * dim + c
    s0 = tl.load(history, mask=live, other=0.0)
    s1 = tl.load(history + dim, mask=live, other=0.0)
    s2 = tl.load(history + 2 * dim, mask=live, other=0.0)
    w0 = tl.load(weight + c, mask=live, other=0.0).to(tl.float32)
    w1 = tl.load(weight + dim + c, mask=live, other=0.0).to(tl.float32)
    w2 = tl.load(weight + 2 * dim + c, mask=live, other=0.0).to(tl.float32)
    w3 = tl.load(weight + 3 * dim + c, mask=live, other=0.0).to(tl.float32)
    b = tl.load(bias + c, mask=live, other=0.0).to(tl.float32)
    for step in range(steps):
        at = (request * steps + step) * dim + c
        new = tl.load(x + at, mask=live, other=0.0)
        z = b + s0 * w0 + s1 * w1 + s2 * w2 + new * w3
        tl.store(y + at, z / (1 + tl.exp(-z)), mask=live)
        s0, s1, s2 = s1, s2, new
    tl.store(history, s0, mask=live)
    tl.store(history + dim, s1, mask=live)
    tl.store(history + 2 * dim, s2, mask=live)
