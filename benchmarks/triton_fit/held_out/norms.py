"""Normalisations, forward and backward."""

import triton
import triton.language as tl
from cases import tried


@tried(
    "5:*bf16 *fp32 i32 i32 i32 fp32",
    4096,
    5120,
    7168,
    8192,
    12288,
    13312,
    14336,
    15360,
    16384,
    18432,
)
@triton.jit
def residual_rms_norm(
    x, residual, weight, y, new_residual, rstd, rows, cols, stride, eps, BLOCK: tl.constexpr
):
    col = tl.arange(0, BLOCK)
    live = col < cols
    w = tl.load(weight + col, mask=live, other=0.0)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        at = row * stride + col
        h = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
        h += tl.load(residual + at, mask=live, other=0.0).to(tl.float32)
        tl.store(new_residual + at, h.to(tl.bfloat16), mask=live)
        r = tl.rsqrt(tl.sum(h * h, axis=0) / cols + eps)
        tl.store(rstd + row, r)
        tl.store(y + at, (h * r).to(tl.bfloat16) * w, mask=live)


@tried(
    "4:*fp16 4:*fp32 i32 i32",
    (1, 2048),
    (2, 1024),
    (4, 768),
    (4, 1024),
    (4, 4096),
    (8, 1024),
    (8, 2048),
    (12, 768),
    (16, 768),
    (16, 1024),
)
@triton.jit
def layer_norm_backward(
    dy,
    x,
    weight,
    dx,
    mean,
    rstd,
    dw_parts,
    db_parts,
    rows,
    cols,
    ROWS: tl.constexpr,
    COLS: tl.constexpr,
):
    pid = tl.program_id(0)
    col = tl.arange(0, COLS)
    w = tl.load(weight + col, mask=col < cols, other=0.0).to(tl.float32)
    dw = tl.zeros((COLS,), tl.float32)
    db = tl.zeros((COLS,), tl.float32)
    for first in range(pid * ROWS, rows, tl.num_programs(0) * ROWS):
        row = first + tl.arange(0, ROWS)
        live = (row[:, None] < rows) & (col[None, :] < cols)
        at = row[:, None] * cols + col[None, :]
        g = tl.load(dy + at, mask=live, other=0.0).to(tl.float32)
        v = tl.load(x + at, mask=live, other=0.0).to(tl.float32)
        mu = tl.load(mean + row, mask=row < rows, other=0.0)
        r = tl.load(rstd + row, mask=row < rows, other=0.0)
        normed = (v - mu[:, None]) * r[:, None]
        wg = g * w[None, :]
        along = tl.sum(normed * wg, axis=1) / cols
        shift = tl.sum(wg, axis=1) / cols
        tl.store(dx + at, (wg - normed * along[:, None] - shift[:, None]) * r[:, None], mask=live)
        dw += tl.sum(g * normed, axis=0)
        db += tl.sum(g, axis=0)
    tl.store(dw_parts + pid * cols + col, dw, mask=col < cols)
    tl.store(db_parts + pid * cols + col, db, mask=col < cols)


@tried(
    "4:*fp32 i32 i32 fp32",
    (4, 1024),
    (4, 4096),
    (8, 2048),
    (10, 512),
    (10, 1024),
    (10, 1536),
    (10, 2048),
    (16, 1024),
    (16, 2048),
    (20, 1024),
)
@triton.jit
def group_norm_silu(
    x, gamma, beta, y, groups, pixels, eps, CHANNELS: tl.constexpr, BLOCK: tl.constexpr
):
    pid = tl.program_id(0)
    channel = tl.arange(0, CHANNELS)
    base = pid * CHANNELS * pixels + channel[:, None] * pixels
    total = 0.0
    squares = 0.0
    for start in range(0, pixels, BLOCK):
        p = start + tl.arange(0, BLOCK)[None, :]
        v = tl.load(x + base + p, mask=p < pixels, other=0.0)
        total += tl.sum(v)
        squares += tl.sum(v * v)
    mu = total / (CHANNELS * pixels)
    r = 1.0 / tl.sqrt(squares / (CHANNELS * pixels) - mu * mu + eps)
    scale = tl.load(gamma + pid % groups * CHANNELS + channel) * r
    bias = tl.load(beta + pid % groups * CHANNELS + channel)
    for start in range(0, pixels, BLOCK):
        p = start + tl.arange(0, BLOCK)[None, :]
        v = tl.load(x + base + p, mask=p < pixels, other=0.0)
        z = (v - mu) * scale[:, None] + bias[:, None]
        tl.store(y + base + p, z * tl.sigmoid(z), mask=p < pixels)


@tried(
    "4:*bf16 i32 fp32",
    (32, 64),
    (128, 64),
    (512, 64),
    (64, 96),
    (256, 96),
    (32, 128),
    (64, 128),
    (128, 128),
    (48, 256),
    (128, 256),
)
@triton.jit
def gated_head_norm(x, gate, weight, y, tokens, eps, BT: tl.constexpr, D: tl.constexpr):
    first = tl.program_id(0) * BT
    px = tl.make_block_ptr(x, (tokens, D), (D, 1), (first, 0), (BT, D), (1, 0))
    pg = tl.make_block_ptr(gate, (tokens, D), (D, 1), (first, 0), (BT, D), (1, 0))
    py = tl.make_block_ptr(y, (tokens, D), (D, 1), (first, 0), (BT, D), (1, 0))
    v = tl.load(px, boundary_check=(0,)).to(tl.float32)
    r = 1 / tl.sqrt(tl.sum(v * v, axis=1) / D + eps)
    w = tl.load(weight + tl.arange(0, D)).to(tl.float32)
    normed = v * r[:, None] * w[None, :]
    g = tl.load(pg, boundary_check=(0,)).to(tl.float32)
    tl.store(py, (normed * g * tl.sigmoid(g)).to(py.dtype.element_ty), boundary_check=(0,))
