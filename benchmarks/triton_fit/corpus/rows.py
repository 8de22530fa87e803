"""Kernels that reduce or scan."""

import triton
import triton.language as tl
from cases import tried


@tried("2:*fp32 3:i32", 4096, 12288, 16384, 24576, 32768)
@triton.jit
def softmax_loop(x, out, stride, rows, cols, BLOCK: tl.constexpr):
    for row in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        c = tl.arange(0, BLOCK)
        v = tl.load(x + row * stride + c, mask=c < cols, other=-float("inf"))
        e = tl.exp(v - tl.max(v, axis=0))
        tl.store(out + row * stride + c, e / tl.sum(e, axis=0), mask=c < cols)


@tried("2:*fp16 2:i32", (8, 512), (16, 1024), (32, 1024), (256, 64), (200, 100), (1024, 12))
@triton.jit
def softmax_tile(x, out, rows, cols, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    c = tl.arange(0, BN)[None, :]
    mask = (r < rows) & (c < cols)
    v = tl.load(x + r * cols + c, mask=mask, other=-float("inf")).to(tl.float32)
    e = tl.exp(v - tl.max(v, axis=1)[:, None])
    tl.store(out + r * cols + c, e / tl.sum(e, axis=1)[:, None], mask=mask)


@tried("5:*bf16 2:i32 fp32", 2048, 4096, 7168, 8192, 16384)
@triton.jit
def add_rms_norm(x, residual, weight, out, summed, rows, cols, eps, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    mask = c < cols
    w = tl.load(weight + c, mask=mask, other=0.0).to(tl.float32)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        v = tl.load(x + row * cols + c, mask=mask, other=0.0).to(tl.float32)
        v += tl.load(residual + row * cols + c, mask=mask, other=0.0).to(tl.float32)
        tl.store(summed + row * cols + c, v.to(tl.bfloat16), mask=mask)
        scale = tl.rsqrt(tl.sum(v * v) / cols + eps)
        tl.store(out + row * cols + c, (v * scale * w).to(tl.bfloat16), mask=mask)


@tried("4:*fp16 2:*fp32 2:i32 fp32", 1024, 4096, 6144, 8192, 16384)
@triton.jit
def layer_norm_passes(x, y, w, b, means, rstds, stride, n, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    x += row * stride
    y += row * stride
    total = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, n, BLOCK):
        c = start + tl.arange(0, BLOCK)
        total += tl.load(x + c, mask=c < n, other=0.0).to(tl.float32)
    mean = tl.sum(total, axis=0) / n
    squares = tl.zeros([BLOCK], dtype=tl.float32)
    for start in range(0, n, BLOCK):
        c = start + tl.arange(0, BLOCK)
        v = tl.load(x + c, mask=c < n, other=0.0).to(tl.float32)
        v = tl.where(c < n, v - mean, 0.0)
        squares += v * v
    rstd = 1 / tl.sqrt(tl.sum(squares, axis=0) / n + eps)
    tl.store(means + row, mean)
    tl.store(rstds + row, rstd)
    for start in range(0, n, BLOCK):
        c = start + tl.arange(0, BLOCK)
        mask = c < n
        v = tl.load(x + c, mask=mask, other=0.0).to(tl.float32)
        scaled = (v - mean) * rstd * tl.load(w + c, mask=mask) + tl.load(b + c, mask=mask)
        tl.store(y + c, scaled, mask=mask)


@tried("4:*bf16 2:*fp32 2:i32", (2, 1024), (4, 1024), (2, 4096), (8, 1024), (64, 128), (16, 1024))
@triton.jit
def rms_norm_backward(dy, x, w, dx, rstds, dw, rows, cols, BM: tl.constexpr, BN: tl.constexpr):
    c = tl.arange(0, BN)
    weight = tl.load(w + c, mask=c < cols, other=0.0).to(tl.float32)
    dw_sum = tl.zeros((BN,), dtype=tl.float32)
    for first in range(tl.program_id(0) * BM, rows, tl.num_programs(0) * BM):
        r = first + tl.arange(0, BM)
        mask = (r < rows)[:, None] & (c < cols)[None, :]
        place = r[:, None] * cols + c[None, :]
        g = tl.load(dy + place, mask=mask, other=0.0).to(tl.float32)
        v = tl.load(x + place, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(rstds + r, mask=r < rows, other=0.0)[:, None]
        m = g * weight[None, :]
        inner = tl.sum(m * v, axis=1)[:, None]
        tl.store(dx + place, rstd * (m - rstd * rstd * inner * v / cols), mask=mask)
        dw_sum += tl.sum(g * v * rstd, axis=0)
    tl.store(dw + tl.program_id(0) * cols + c, dw_sum, mask=c < cols)


@tried("*bf16 *i64 *fp32 3:i32", 2048, 4096, 8192, 12288, 16384)
@triton.jit
def cross_entropy(logits, labels, losses, stride, cols, ignored, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * stride
    label = tl.load(labels + row)
    if label == ignored:
        for start in range(0, cols, BLOCK):
            c = start + tl.arange(0, BLOCK)
            tl.store(logits + c, 0.0, mask=c < cols)
        return
    top = float("-inf")
    total = 0.0
    chosen = tl.load(logits + label).to(tl.float32)
    for start in range(0, cols, BLOCK):
        c = start + tl.arange(0, BLOCK)
        v = tl.load(logits + c, mask=c < cols, other=float("-inf")).to(tl.float32)
        new_top = tl.maximum(top, tl.max(v))
        total = total * tl.exp(top - new_top) + tl.sum(tl.exp(v - new_top))
        top = new_top
    for start in range(0, cols, BLOCK):
        c = start + tl.arange(0, BLOCK)
        v = tl.load(logits + c, mask=c < cols, other=float("-inf")).to(tl.float32)
        p = tl.exp(v - top) / total
        tl.store(logits + c, tl.where(c != label, p, p - 1), mask=c < cols)
    tl.store(losses + row, top + tl.log(total) - chosen)


@tried("*bf16 *i8 *fp32 2:i32", 2048, 4096, 7168, 8192, 12288, 16384)
@triton.jit
def quantize_rows(x, q, scales, rows, cols, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    for row in range(tl.program_id(0), rows, tl.num_programs(0)):
        v = tl.load(x + row * cols + c, mask=c < cols, other=0.0).to(tl.float32)
        scale = tl.maximum(tl.max(tl.abs(v)), 1e-10) / 127.0
        tl.store(scales + row, scale)
        tl.store(q + row * cols + c, tl.clamp(v / scale, -127, 127).to(tl.int8), mask=c < cols)


@tried("*fp32 *i64 2:i32", (4, 1024), (8, 2048), (8, 4096), (16, 4096), (128, 128))
@triton.jit
def argmax_rows(x, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    r = tl.program_id(0) * BM + tl.arange(0, BM)
    best = tl.full([BM], float("-inf"), tl.float32)
    where = tl.zeros([BM], tl.int64)
    for start in range(0, n, BN):
        c = start + tl.arange(0, BN)
        mask = (r[:, None] < m) & (c[None, :] < n)
        v = tl.load(x + r[:, None] * n + c[None, :], mask=mask, other=float("-inf"))
        top, place = tl.max(v, 1, return_indices=True)
        better = top > best
        best = tl.where(better, top, best)
        where = tl.where(better, start + place, where)
    tl.store(out + r, where, mask=r < m)


@tried("2:*fp32 i32", (64, 64), (64, 256), (128, 128), (128, 256))
@triton.jit
def chunk_cumsum(g, out, length, BT: tl.constexpr, BS: tl.constexpr):
    first = tl.program_id(0) * BT
    source = tl.make_block_ptr(g, (length, BS), (BS, 1), (first, 0), (BT, BS), (1, 0))
    target = tl.make_block_ptr(out, (length, BS), (BS, 1), (first, 0), (BT, BS), (1, 0))
    v = tl.load(source, boundary_check=(0, 1))
    tl.store(target, tl.cumsum(v, axis=0), boundary_check=(0, 1))


@tried("2:*fp32 i32 fp32", 2048, 8192, 12288, 16384)
@triton.jit
def top_p(probabilities, out, n, p, BLOCK: tl.constexpr):
    c = tl.arange(0, BLOCK)
    v = tl.load(probabilities + tl.program_id(0) * n + c, mask=c < n, other=0.0)
    kept = tl.where(tl.cumsum(v, 0) - v < p, v, 0.0)
    tl.store(out + tl.program_id(0) * n + c, kept / tl.sum(kept), mask=c < n)


@tried("*fp16 *fp32 2:i32", (32, 128), (64, 128), (64, 256), (128, 256), (512, 20))
@triton.jit
def column_sums(x, out, m, n, BM: tl.constexpr, BN: tl.constexpr):
    c = tl.program_id(0) * BN + tl.arange(0, BN)
    total = tl.zeros((BM, BN), dtype=tl.float32)
    for start in range(0, m, BM):
        r = start + tl.arange(0, BM)
        mask = (r[:, None] < m) & (c[None, :] < n)
        total += tl.load(x + r[:, None] * n + c[None, :], mask=mask, other=0.0)
    tl.store(out + c, tl.sum(total, axis=0), mask=c < n)


@tried("3:*fp32 2:i32", 2048, 4096, 8192, 12288)
@triton.jit
def kl_divergence(predicted, target, loss, stride, cols, BLOCK: tl.constexpr):
    total = 0.0
    for start in range(0, cols, BLOCK):
        c = start + tl.arange(0, BLOCK)
        y = tl.load(predicted + tl.program_id(0) * stride + c, mask=c < cols, other=0.0)
        t = tl.load(target + tl.program_id(0) * stride + c, mask=c < cols, other=0.0)
        total += tl.sum(t * (tl.log(tl.maximum(t, 1e-10)) - y), axis=0)
    tl.store(loss + tl.program_id(0), total)


@tried("2:*i32 i32", (256, 16), (256, 32), (128, 128), (512, 64))
@triton.jit
def count_experts(ids, counts, n, BLOCK: tl.constexpr, EXPERTS: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    e = tl.arange(0, EXPERTS)
    hits = tl.load(ids + i, mask=i < n, other=-1)[:, None] == e[None, :]
    tl.atomic_add(counts + e, tl.sum(hits.to(tl.int32), axis=0))


@tried("5:*bf16 *fp32 i32", (64, 32), (64, 64), (128, 64), (128, 128), (256, 128))
@triton.jit
def delta_rule(q, k, v, beta, out, state, length, BK: tl.constexpr, BV: tl.constexpr):
    i, j = tl.arange(0, BK), tl.arange(0, BV)
    p_q, p_k, p_v, p_o = q + i, k + i, v + j, out + j
    h = tl.load(state + i[:, None] * BV + j[None, :])
    for t in range(length):
        key = tl.load(p_k).to(tl.float32)
        value = tl.load(p_v).to(tl.float32) - tl.sum(h * key[:, None], 0)
        value *= tl.load(beta + t).to(tl.float32)
        h += key[:, None] * value[None, :]
        tl.store(p_o, tl.sum(h * tl.load(p_q).to(tl.float32)[:, None], 0).to(tl.bfloat16))
        p_q += BK
        p_k += BK
        p_v += BV
        p_o += BV
    tl.store(state + i[:, None] * BV + j[None, :], h)


@tried("2:*fp32", (8, 256), (16, 512), (16, 1024), (1, 4096))
@triton.jit
def sort_rows(x, out, BM: tl.constexpr, BN: tl.constexpr):
    place = (tl.program_id(0) * BM + tl.arange(0, BM))[:, None] * BN + tl.arange(0, BN)[None, :]
    tl.store(out + place, tl.sort(tl.load(x + place), dim=1, descending=True))


@tried("3:*bf16 i32 fp32", (2, 8, 128), (4, 16, 128), (8, 16, 128), (16, 16, 128), (8, 20, 72))
@triton.jit
def head_norm(x, w, out, tokens, eps, BT: tl.constexpr, H: tl.constexpr, D: tl.constexpr):
    weight = tl.load(w + tl.arange(0, D)).to(tl.float32)
    for first in range(tl.program_id(0) * BT, tokens, tl.num_programs(0) * BT):
        t = first + tl.arange(0, BT)[:, None, None]
        place = t * H * D + tl.arange(0, H)[None, :, None] * D + tl.arange(0, D)[None, None, :]
        v = tl.load(x + place, mask=t < tokens).to(tl.float32)
        scale = 1 / tl.sqrt(tl.sum(v * v, axis=2, keep_dims=True) / D + eps)
        tl.store(out + place, v * scale * weight[None, None, :], mask=t < tokens)
