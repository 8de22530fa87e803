"""Kernels of the kind that inference servers hold."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice

SIZES = (1024, 2048, 4096, 8192, 16384, 32768)
TILES = ((8, 256), (16, 256), (16, 512), (32, 512), (64, 512), (128, 512))


@tried("*fp32 2:*i32 3:*fp32 2:i32", *SIZES)
@triton.jit
def penalties(
    logits, seen, counts, repetition, frequency, presence, rows, vocab, BLOCK: tl.constexpr
):
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        rep, freq, pres = (
            tl.load(repetition + row),
            tl.load(frequency + row),
            tl.load(presence + row),
        )
        for start in range(0, vocab, BLOCK):
            i = start + tl.arange(0, BLOCK)
            mask = i < vocab
            x = tl.load(logits + row * vocab + i, mask=mask, other=0.0)
            count = tl.load(counts + row * vocab + i, mask=mask, other=0)
            prompt = tl.load(seen + row * vocab + i, mask=mask, other=0)
            factor = tl.where((prompt != 0) | (count > 0), rep, 1.0)
            x *= tl.where(x > 0, 1.0 / factor, factor)
            x -= freq * count.to(tl.float32) + pres * (count > 0).to(tl.float32)
            tl.store(logits + row * vocab + i, x, mask=mask)


@tried("2:*fp32 *i64 *fp32 i32", *SIZES)
@triton.jit
def recovered_token(target, draft, out, noise, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    best, token = -1.0, 0
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        p = tl.load(target + row * vocab + i, mask=i < vocab, other=0)
        p = tl.maximum(p - tl.load(draft + row * vocab + i, mask=i < vocab, other=0), 0)
        score = p / tl.load(noise + row * vocab + i, mask=i < vocab, other=float("inf"))
        place = tl.argmax(score, axis=-1)
        top = tl.get_element(score, (place,))
        if top > best:
            best, token = top, start + place
    tl.store(out + row, token)


@tried("4:*bf16 *i64 i32", (8, 128), (64, 128), (128, 128), (256, 128), (128, 576), (512, 128))
@triton.jit
def write_cache(k, v, k_cache, v_cache, slots, tokens, H: tl.constexpr, D: tl.constexpr):
    place = tl.arange(0, H)[:, None] * D + tl.arange(0, D)[None, :]
    for t in range(tl.program_id(0), tokens, tl.num_programs(0)):
        slot = tl.load(slots + t)
        if slot >= 0:
            tl.store(k_cache + slot * H * D + place, tl.load(k + t * H * D + place))
            tl.store(v_cache + slot * H * D + place, tl.load(v + t * H * D + place))


@tried("2:*bf16 2:*fp32 *bf16 i32", *TILES)
@triton.jit
def merge_states(a, b, lse_a, lse_b, out, rows, BM: tl.constexpr, D: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    la = tl.load(lse_a + r, mask=r < rows, other=0.0)
    lb = tl.load(lse_b + r, mask=r < rows, other=0.0)
    top = tl.maximum(la, lb)
    wa, wb = tl.exp(la - top), tl.exp(lb - top)
    place = r[:, None] * D + tl.arange(0, D)[None, :]
    x = tl.load(a + place, mask=r[:, None] < rows) * (wa / (wa + wb))[:, None]
    y = tl.load(b + place, mask=r[:, None] < rows) * (wb / (wa + wb))[:, None]
    tl.store(out + place, x + y, mask=r[:, None] < rows)


@tried("2:*fp32 *i32 i32", (8, 64), (16, 128), (32, 128), (32, 256), (64, 256), (64, 160))
@triton.jit
def route(logits, weights, ids, tokens, BM: tl.constexpr, E: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    e = tl.arange(0, E)
    x = tl.load(logits + r[:, None] * E + e[None, :], mask=r[:, None] < tokens, other=0.0)
    p = tl.exp(x - tl.max(x, 1, keep_dims=True))
    p = p / tl.sum(p, 1, keep_dims=True)
    for k in tl.static_range(2):
        place = tl.argmax(p, 1)
        tl.store(weights + k * tokens + r, tl.max(p, 1), mask=r < tokens)
        tl.store(ids + k * tokens + r, place, mask=r < tokens)
        p = tl.where(e[None, :] == place[:, None], -1.0, p)


@tried("*bf16 *i32 *fp32 *bf16 2:i32", *SIZES)
@triton.jit
def combine_experts(x, rows, weights, out, top_k, width, BLOCK: tl.constexpr):
    t = tl.program_id(0)
    for start in range(0, width, BLOCK):
        c = start + tl.arange(0, BLOCK)
        total = tl.zeros([BLOCK], tl.float32)
        for k in range(top_k):
            row = tl.load(rows + t * top_k + k)
            if row >= 0:
                v = tl.load(x + row.to(tl.int64) * width + c, mask=c < width)
                total += v.to(tl.float32) * tl.load(weights + t * top_k + k)
        tl.store(out + t * width + c, total.to(tl.bfloat16), mask=c < width)


@tried("*bf16 *i8 *fp32 i32", (1, 2048), (2, 2048), (4, 1536), (4, 2048), (8, 2048), (16, 2048))
@triton.jit
def swiglu_quantize(x, out, scales, rows, BM: tl.constexpr, HALF: tl.constexpr):
    for first in range(tl.program_id(0) * BM, rows, tl.num_programs(0) * BM):
        r = first + tl.arange(0, BM)
        both = tl.load(
            x + r[:, None] * 2 * HALF + tl.arange(0, 2 * HALF)[None, :], r[:, None] < rows
        )
        gate = tl.extract_slice(both, (0, 0), (BM, HALF), (1, 1)).to(tl.float32)
        up = tl.extract_slice(both, (0, HALF), (BM, HALF), (1, 1)).to(tl.float32)
        y = gate * tl.sigmoid(gate) * up
        scale = tl.max(tl.abs(y), axis=1) / 127
        tl.store(scales + r, scale, mask=r < rows)
        q = tl.floor(y / scale[:, None] + 0.5).to(tl.int8)
        tl.store(out + r[:, None] * HALF + tl.arange(0, HALF)[None, :], q, mask=r[:, None] < rows)


@tried("*fp32 *i32 2:i32", (32,), (64,), (128,), (256,), (512,))
@triton.jit
def grammar_mask(logits, bitmask, stride, vocab, WORDS: tl.constexpr):
    first = tl.program_id(1) * WORDS
    w = first + tl.arange(0, WORDS)
    packed = tl.load(bitmask + tl.program_id(0) * stride + w, mask=w < stride)
    banned = ((packed[:, None] >> tl.arange(0, 32)[None, :]) & 1) == 0
    i = first * 32 + tl.arange(0, WORDS * 32)
    place = logits + tl.program_id(0) * vocab + i
    x = tl.load(place, mask=i < vocab)
    tl.store(place, tl.where(banned.reshape(WORDS * 32), -float("inf"), x), mask=i < vocab)


@tried("*i64 *i32 *i64 3:i32", 256, 1024, 2048, 4096, 8192)
@triton.jit
def slot_mapping(positions, table, slots, n, stride, page, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        i = start + tl.arange(0, BLOCK)
        p = tl.load(positions + i, mask=i < n, other=0)
        number = tl.load(table + tl.program_id(0) * stride + p // page)
        tl.store(slots + i, number * page + p % page, mask=i < n)


@tried("2:*bf16 *fp32 2:i32 fp32", *SIZES)
@triton.jit
def softcap_logsumexp(x, capped, out, stride, vocab, cap, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    v = tl.load(x + tl.program_id(0) * stride + c, mask=c < vocab, other=-float("inf"))
    v = cap * libdevice.tanh(v.to(tl.float32) / cap)
    tl.store(capped + tl.program_id(0) * stride + c, v, mask=c < vocab)
    top = tl.max(v, 0)
    tl.store(out + tl.program_id(0), top + tl.log(tl.sum(tl.exp(v - top), 0)))


@tried("4:*fp16 2:i32 fp32", (4, 512), (8, 512), (8, 1024), (16, 1024), (32, 1024), (24, 384))
@triton.jit
def gated_norm(x, z, w, out, m, n, eps, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    c = tl.arange(0, BN)
    mask = (r[:, None] < m) & (c[None, :] < n)
    place = r[:, None] * n + c[None, :]
    v = tl.load(x + place, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(v, axis=1) / n
    centred = tl.where(mask, v - mean[:, None], 0.0)
    rstd = tl.rsqrt(tl.sum(centred * centred, axis=1) / n + eps)
    y = centred * rstd[:, None] * tl.load(w + c, mask=c < n).to(tl.float32)[None, :]
    gate = tl.load(z + place, mask=mask).to(tl.float32)
    tl.store(out + place, y * gate * tl.sigmoid(gate), mask=mask)


@tried("4:*fp16 2:*i32 fp32", (16, 64), (32, 128), (64, 128), (128, 128), (256, 128))
@triton.jit
def vector_decode(q, k, v, out, slots, lengths, scale, BN: tl.constexpr, D: tl.constexpr):
    d = tl.arange(0, D)
    query = tl.load(q + tl.program_id(0) * D + d).to(tl.float32)
    length = tl.load(lengths + tl.program_id(0))
    top, weight, total = -float("inf"), 0.0, tl.zeros([D], tl.float32)
    for start in range(0, length, BN):
        n = start + tl.arange(0, BN)
        slot = tl.load(slots + n, mask=n < length, other=0)
        keys = tl.load(k + slot[:, None] * D + d[None, :], mask=n[:, None] < length, other=0.0)
        s = tl.where(n < length, tl.sum(query[None, :] * keys, 1) * scale, -float("inf"))
        new_top = tl.maximum(tl.max(s, 0), top)
        p, decay = tl.exp(s - new_top), tl.exp(top - new_top)
        values = tl.load(v + slot[:, None] * D + d[None, :], mask=n[:, None] < length, other=0.0)
        total = total * decay + tl.sum(p[:, None] * values, 0)
        weight = weight * decay + tl.sum(p, 0)
        top = new_top
    tl.store(out + tl.program_id(0) * D + d, total / weight)


@tried("*fp32 5:*bf16 i32", (32, 16), (128, 16), (64, 128), (128, 128), (256, 64), (256, 128))
@triton.jit
def state_update(state, x, dt, a, b, out, width, BD: tl.constexpr, N: tl.constexpr):
    d = tl.program_id(0) * BD + tl.arange(0, BD)
    s = tl.arange(0, N)
    place, mask = d[:, None] * N + s[None, :], d[:, None] < width
    h = tl.load(state + place, mask=mask, other=0.0)
    step = tl.load(dt + d, mask=d < width, other=0.0).to(tl.float32)
    step = tl.where(step <= 20.0, tl.log(tl.exp(step) + 1), step)
    decay = tl.exp(tl.load(a + place, mask=mask, other=0.0).to(tl.float32) * step[:, None])
    u = tl.load(x + d, mask=d < width, other=0.0).to(tl.float32)
    h = h * decay + tl.load(b + s).to(tl.float32)[None, :] * step[:, None] * u[:, None]
    tl.store(state + place, h, mask=mask)
    tl.store(out + d, tl.sum(h * tl.load(b + N + s).to(tl.float32)[None, :], 1), mask=d < width)


@tried("3:*bf16 2:*i32 *fp32 3:i32", (16, 64, 64), (64, 128, 128), (128, 128, 256), (128, 256, 256))
@triton.jit
def expert_matmul(
    a,
    w,
    c,
    tokens,
    experts,
    gates,
    n,
    k,
    count,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
):
    token = tl.load(tokens + tl.program_id(0) * BM + tl.arange(0, BM))
    real = token < count
    s = tl.program_id(1) * BN + tl.arange(0, BN)
    i = tl.arange(0, BK)
    weights = w + tl.load(experts + tl.program_id(0)) * n * k + i[:, None] * n + s[None, :]
    total = tl.zeros((BM, BN), tl.float32)
    for start in range(0, k, BK):
        x = tl.load(a + token[:, None] * k + start + i[None, :], mask=real[:, None], other=0.0)
        total += tl.dot(x, tl.load(weights + start * n))
    total *= tl.load(gates + token, mask=real, other=0)[:, None]
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    tl.store(c + r[:, None] * n + s[None, :], total.to(tl.bfloat16))


@tried(
    "4:*fp16 2:i32",
    (32, 16, 128, 128),
    (128, 32, 256, 256),
    (128, 64, 512, 128),
    (256, 16, 512, 256),
)
@triton.jit
def lora(x, a, b, y, k, n, BM: tl.constexpr, R: tl.constexpr, BK: tl.constexpr, BN: tl.constexpr):
    r, rank = tl.program_id(0) * BM + tl.arange(0, BM), tl.arange(0, R)
    low = tl.zeros((BM, R), tl.float32)
    for start in range(0, k, BK):
        i = start + tl.arange(0, BK)
        low += tl.dot(tl.load(x + r[:, None] * k + i), tl.load(a + i[:, None] * R + rank))
    for start in range(0, n, BN):
        s = start + tl.arange(0, BN)
        update = tl.dot(low.to(tl.float16), tl.load(b + rank[:, None] * n + s))
        tl.store(y + r[:, None] * n + s, tl.load(y + r[:, None] * n + s) + update * 0.5)
