"""Activations, gates and optimiser steps."""

import triton
import triton.language as tl
from cases import tried
from triton.language.extra.ascend import libdevice


@tried("5:*bf16 i32", 1024, 2048, 4096, 5632, 6144, 8192, 11008, 12288, 14336, 16384)
@triton.jit
def geglu_backward(dout, gate, up, dgate, dup, cols, BLOCK: tl.constexpr):
    col = tl.arange(0, BLOCK)
    at = tl.program_id(0).to(tl.int64) * cols + col
    live = col < cols
    d = tl.load(dout + at, mask=live, other=0.0).to(tl.float32)
    a = tl.load(gate + at, mask=live, other=0.0).to(tl.float32)
    b = tl.load(up + at, mask=live, other=0.0).to(tl.float32)
    square = a * a
    t = libdevice.tanh(0.7978845608 * a * (1 + 0.044715 * square))
    cdf = 0.5 * (1 + t)
    slope = cdf + 0.5 * a * (1 - t * t) * 0.7978845608 * (1 + 0.134145 * square)
    tl.store(dup + at, d * a * cdf, mask=live)
    tl.store(dgate + at, d * b * slope, mask=live)


@tried(
    "2:*fp16 i32 fp32",
    (2, 768),
    (8, 768),
    (32, 768),
    (2, 1408),
    (4, 1408),
    (8, 1408),
    (16, 1408),
    (1, 2880),
    (8, 2880),
    (16, 2048),
)
@triton.jit
def clamped_swiglu(packed, out, tokens, limit, ROWS: tl.constexpr, HALF: tl.constexpr):
    share = tl.cdiv(tokens, tl.num_programs(0))
    begin = tl.program_id(0) * share
    end = tl.minimum(begin + share, tokens)
    col = tl.arange(0, HALF)[None, :]
    for first in range(begin, end, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        g = tl.load(packed + row * 2 * HALF + col, mask=row < end).to(tl.float32)
        u = tl.load(packed + row * 2 * HALF + HALF + col, mask=row < end).to(tl.float32)
        g = tl.minimum(g, limit)
        u = tl.minimum(tl.maximum(u, -limit), limit)
        tl.store(out + row * HALF + col, (u + 1) * g / (1 + tl.exp(-1.702 * g)), mask=row < end)


@tried(
    "2:*bf16 3:*fp32 *bf16 i32 fp32",
    (64, 12),
    (256, 12),
    (1024, 12),
    (64, 32),
    (128, 32),
    (512, 32),
    (128, 48),
    (256, 48),
    (32, 64),
    (256, 64),
)
@triton.jit
def decay_gates(
    a,
    b,
    log_rate,
    dt_bias,
    decay,
    strength,
    tokens,
    threshold,
    BT: tl.constexpr,
    HEADS: tl.constexpr,
):
    t = tl.program_id(0) * BT + tl.arange(0, BT)[:, None]
    head = tl.arange(0, HEADS)
    at = t * HEADS + head[None, :]
    z = tl.load(a + at, mask=t < tokens).to(tl.float32) + tl.load(dt_bias + head)[None, :]
    soft = tl.where(z <= threshold, tl.log(1 + tl.exp(z)), z)
    tl.store(decay + at, -tl.exp(tl.load(log_rate + head))[None, :] * soft, mask=t < tokens)
    s = tl.sigmoid(tl.load(b + at, mask=t < tokens).to(tl.float32))
    tl.store(strength + at, s.to(strength.dtype.element_ty), mask=t < tokens)


@tried(
    "*fp32 *bf16 2:*fp32 *bf16 i32 7:fp32",
    2048,
    3072,
    4096,
    5120,
    6144,
    7168,
    8192,
    10240,
    12288,
    16384,
)
@triton.jit
def adamw_master_weights(
    master,
    grad,
    first,
    second,
    param,
    n,
    lr,
    beta1,
    beta2,
    eps,
    decay,
    fix1,
    fix2,
    BLOCK: tl.constexpr,
):
    for block in range(tl.program_id(0), tl.cdiv(n, BLOCK), tl.num_programs(0)):
        i = block * BLOCK + tl.arange(0, BLOCK)
        live = i < n
        p = tl.load(master + i, mask=live)
        g = tl.load(grad + i, mask=live).to(tl.float32)
        m = beta1 * tl.load(first + i, mask=live) + (1 - beta1) * g
        v = beta2 * tl.load(second + i, mask=live) + (1 - beta2) * g * g
        p = p * (1 - lr * decay) - lr / fix1 * m / (tl.sqrt(v / fix2) + eps)
        tl.store(first + i, m, mask=live)
        tl.store(second + i, v, mask=live)
        tl.store(master + i, p, mask=live)
        tl.store(param + i, p.to(tl.bfloat16), mask=live)
