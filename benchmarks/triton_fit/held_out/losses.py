"""Softmax, losses and sampling."""

import triton
import triton.language as tl
from cases import tried


@tried(
    "*bf16 *i64 *fp32 i32 i32 fp32", 2048, 4096, 6144, 7168, 8192, 12288, 16384, 20480, 24576, 32768
)
@triton.jit
def cross_entropy_in_place(logits, labels, losses, vocab, ignored, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits += row * vocab
    label = tl.load(labels + row).to(tl.int32)
    if label == ignored:
        for start in range(0, vocab, BLOCK):
            i = start + tl.arange(0, BLOCK)
            tl.store(logits + i, 0.0, mask=i < vocab)
        return
    picked = tl.load(logits + label).to(tl.float32)
    top = float("-inf")
    total = 0.0
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        z = tl.load(logits + i, mask=i < vocab, other=float("-inf")).to(tl.float32)
        higher = tl.maximum(top, tl.max(z))
        total = total * tl.exp(top - higher) + tl.sum(tl.exp(z - higher))
        top = higher
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        z = tl.load(logits + i, mask=i < vocab, other=float("-inf")).to(tl.float32)
        p = tl.exp(z - top) / total
        tl.store(logits + i, tl.where(i == label, p - 1, p) * scale, mask=i < vocab)
    tl.store(losses + row, top + tl.log(total) - picked)


@tried(
    "*fp16 *i1 *fp16 i32 i32 fp32",
    (16, 197),
    (32, 197),
    (128, 197),
    (8, 512),
    (16, 512),
    (64, 512),
    (4, 1024),
    (16, 1024),
    (8, 1500),
    (8, 4096),
)
@triton.jit
def padded_softmax(scores, keep, probs, rows, cols, scale, ROWS: tl.constexpr, COLS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    col = tl.arange(0, COLS)[None, :]
    live = (row < rows) & (col < cols)
    s = tl.load(scores + row * cols + col, mask=live, other=float("-inf")).to(tl.float32)
    allowed = tl.load(keep + row * cols + col, mask=live, other=0)
    s = tl.where(allowed, s * scale, -10000.0)
    e = tl.exp(s - tl.max(s, axis=1)[:, None])
    tl.store(probs + row * cols + col, e / tl.sum(e, axis=1)[:, None], mask=live)


@tried("4:*fp32 i32 fp32", 2048, 3072, 4096, 5120, 6144, 7168, 8192, 12288, 16384, 32768)
@triton.jit
def jensen_shannon(student, teacher, loss, grad, vocab, beta, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    acc = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        log_q = tl.load(student + row * vocab + i, mask=i < vocab, other=-30.0)
        log_p = tl.load(teacher + row * vocab + i, mask=i < vocab, other=-30.0)
        q = (1 - beta) * tl.exp(log_q)
        p = beta * tl.exp(log_p)
        log_m = tl.log(p + q)
        part = q * (log_q - log_m)
        acc += part + p * (log_p - log_m)
        tl.store(grad + row * vocab + i, part, mask=i < vocab)
    tl.store(loss + row, tl.sum(acc, axis=0))


@tried("3:*fp32 *i64 i32", 2048, 4096, 6144, 7168, 8192, 12288, 16384, 18992, 24576, 32768)
@triton.jit
def resample_rejected(target, draft, noise, tokens, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    best = -1.0
    winner = 0
    for start in range(0, vocab, BLOCK):
        i = start + tl.arange(0, BLOCK)
        p = tl.load(target + row * vocab + i, mask=i < vocab, other=0.0)
        q = tl.load(draft + row * vocab + i, mask=i < vocab, other=0.0)
        e = tl.load(noise + row * vocab + i, mask=i < vocab, other=1.0)
        score = tl.maximum(p - q, 0.0) / e
        place = tl.argmax(score, axis=0)
        value = tl.max(score, axis=0)
        if value > best:
            best = value
            winner = start + place
    tl.store(tokens + row, winner)


@tried(
    "3:*fp32 i32 i32",
    (1, 1024),
    (1, 4096),
    (1, 16384),
    (2, 2048),
    (4, 1000),
    (4, 2048),
    (4, 4096),
    (8, 2048),
    (16, 256),
    (16, 2048),
)
@triton.jit
def nucleus_filter(sorted_probs, top_p, out, batch, k, ROWS: tl.constexpr, K: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    col = tl.arange(0, K)
    live = (row < batch)[:, None] & (col < k)[None, :]
    at = row[:, None] * k + col[None, :]
    p = tl.load(sorted_probs + at, mask=live, other=0.0)
    limit = tl.load(top_p + row, mask=row < batch, other=1.0)
    kept = tl.where(tl.cumsum(p, axis=1) - p < limit[:, None], p, 0.0)
    tl.store(out + at, kept / tl.sum(kept, axis=1, keep_dims=True), mask=live)
