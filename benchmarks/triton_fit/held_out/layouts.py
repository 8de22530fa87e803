"""A transpose, a reduction down columns and a scan over time."""

import triton
import triton.language as tl
from cases import tried


@tried(
    "*fp32 *fp16 i32 i32",
    (49, 256),
    (64, 64),
    (64, 1024),
    (128, 128),
    (128, 256),
    (196, 96),
    (196, 192),
    (256, 192),
    (256, 256),
    (512, 128),
)
@triton.jit
def channels_last_half(src, dst, channels, pixels, BP: tl.constexpr, BC: tl.constexpr):
    image = tl.program_id(2) * channels * pixels
    p = tl.program_id(0) * BP + tl.arange(0, BP)
    c = tl.program_id(1) * BC + tl.arange(0, BC)
    tile = tl.load(
        src + image + c[:, None] * pixels + p[None, :],
        mask=(c[:, None] < channels) & (p[None, :] < pixels),
    )
    tl.store(
        dst + image + p[:, None] * channels + c[None, :],
        tl.trans(tile.to(tl.float16)),
        mask=(p[:, None] < pixels) & (c[None, :] < channels),
    )


@tried(
    "*fp16 3:*fp32 i32 i32",
    (16, 256),
    (24, 1024),
    (32, 384),
    (64, 64),
    (64, 100),
    (64, 128),
    (64, 512),
    (128, 128),
    (128, 160),
    (256, 128),
)
@triton.jit
def column_statistics(x, lowest, highest, power, rows, cols, BM: tl.constexpr, BN: tl.constexpr):
    first = tl.program_id(0) * BN
    window = tl.make_block_ptr(x, (rows, cols), (cols, 1), (0, first), (BM, BN), (1, 0))
    low = tl.zeros((BN,), tl.float32)
    high = tl.zeros((BN,), tl.float32)
    squares = tl.zeros((BN,), tl.float32)
    for _ in range(0, rows, BM):
        v = tl.load(window, boundary_check=(0, 1), padding_option="zero").to(tl.float32)
        low = tl.minimum(low, tl.min(v, axis=0))
        high = tl.maximum(high, tl.max(v, axis=0))
        squares += tl.sum(v * v, axis=0)
        window = tl.advance(window, (BM, 0))
    col = first + tl.arange(0, BN)
    tl.store(lowest + col, low, mask=col < cols)
    tl.store(highest + col, high, mask=col < cols)
    tl.store(power + col, squares / rows, mask=col < cols)


@tried(
    "3:*bf16 3:*fp32 *bf16 i32 i32",
    (16, 128),
    (32, 128),
    (32, 256),
    (64, 64),
    (64, 128),
    (64, 256),
    (96, 128),
    (96, 192),
    (128, 128),
    (128, 256),
)
@triton.jit
def recurrent_delta_rule(
    q, k, v, gate, beta, state, out, steps, v_dim, BV: tl.constexpr, K: tl.constexpr
):
    head = tl.program_id(0)
    key = tl.arange(0, K)
    val = tl.program_id(1) * BV + tl.arange(0, BV)
    held = state + (head * K + key[:, None]) * v_dim + val[None, :]
    h = tl.load(held, mask=val[None, :] < v_dim, other=0.0)
    for t in range(head * steps, (head + 1) * steps):
        qt = tl.load(q + t * K + key).to(tl.float32)
        kt = tl.load(k + t * K + key).to(tl.float32)
        vt = tl.load(v + t * v_dim + val, mask=val < v_dim, other=0.0).to(tl.float32)
        h *= tl.exp(tl.load(gate + t))
        change = (vt - tl.sum(h * kt[:, None], axis=0)) * tl.load(beta + t)
        h += kt[:, None] * change[None, :]
        tl.store(out + t * v_dim + val, tl.sum(h * qt[:, None], axis=0), mask=val < v_dim)
    tl.store(held, h, mask=val[None, :] < v_dim)
