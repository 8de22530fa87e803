"""SwiGLU, GeGLU and rotary embedding in Triton. A block's columns count within half of a row."""

from math import prod

import triton
import triton.language as tl


@triton.jit
def gated_kernel(
    x_ptr, out_ptr, rows, IS_GELU: tl.constexpr,
    HALF: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(HALF, BLOCK_COLUMNS)
    for block in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS) * across, tl.num_programs(0)):
        row = block // across * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
        column = block % across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)[None, :]
        inside = (row < rows) & (column < HALF)
        gate = tl.load(x_ptr + row * (2 * HALF) + column, mask=inside).to(tl.float32)
        up = tl.load(x_ptr + HALF + row * (2 * HALF) + column, mask=inside)
        if IS_GELU:  # its tanh form is the logistic function of a cubic
            power = gate * (gate * gate * -0.0713548162726 - 1.5957691216057)
        else:
            power = gate * -1.0
        out = gate / (tl.exp(power) + 1.0) * up.to(tl.float32)
        tl.store(out_ptr + row * HALF + column, out.to(out_ptr.dtype.element_ty), mask=inside)


def gated(x, out, *, BLOCK_ROWS, BLOCK_COLUMNS, is_gelu=False, programs=None, **options):
    rows, half = prod(out.shape[:-1]), out.shape[-1]
    blocks = triton.cdiv(rows, BLOCK_ROWS) * triton.cdiv(half, BLOCK_COLUMNS)
    gated_kernel[(min(blocks, programs or blocks),)](
        x, out, rows, IS_GELU=is_gelu, HALF=half,
        BLOCK_ROWS=BLOCK_ROWS, BLOCK_COLUMNS=BLOCK_COLUMNS, **options,
    )  # fmt: skip


@triton.jit
def rope_kernel(
    x_ptr, cos_ptr, sin_ptr, out_ptr, tokens, HEADS: tl.constexpr, HALF: tl.constexpr,
    BLOCK_TOKENS: tl.constexpr, BLOCK_HEADS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    across = tl.cdiv(HALF, BLOCK_COLUMNS)
    per_token = tl.cdiv(HEADS, BLOCK_HEADS) * across
    blocks = tl.cdiv(tokens, BLOCK_TOKENS) * per_token
    for block in range(tl.program_id(0), blocks, tl.num_programs(0)):
        token = block // per_token * BLOCK_TOKENS + tl.arange(0, BLOCK_TOKENS)
        head = block % per_token // across * BLOCK_HEADS + tl.arange(0, BLOCK_HEADS)
        column = block % across * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
        angles = token[:, None] * (2 * HALF) + column[None, :]
        is_angle = (token[:, None] < tokens) & (column[None, :] < HALF)
        token, head, column = token[:, None, None], head[None, :, None], column[None, None, :]
        offsets = token * (HEADS * 2 * HALF) + head * (2 * HALF) + column
        inside = (token < tokens) & (head < HEADS) & (column < HALF)
        first = tl.load(x_ptr + offsets, mask=inside).to(tl.float32)
        second = tl.load(x_ptr + HALF + offsets, mask=inside).to(tl.float32)
        cos = tl.load(cos_ptr + angles, mask=is_angle).to(tl.float32)[:, None, :]
        sin = tl.load(sin_ptr + angles, mask=is_angle).to(tl.float32)[:, None, :]
        out = first * cos - second * sin
        tl.store(out_ptr + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)
        cos = tl.load(cos_ptr + HALF + angles, mask=is_angle).to(tl.float32)[:, None, :]
        sin = tl.load(sin_ptr + HALF + angles, mask=is_angle).to(tl.float32)[:, None, :]
        out = second * cos + first * sin
        tl.store(out_ptr + HALF + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)


def rope(x, cos, sin, out, *, BLOCK_TOKENS, BLOCK_HEADS, BLOCK_COLUMNS, programs=None, **options):
    tokens, heads, head_size = x.shape
    sizes = (tokens, heads, head_size // 2)
    blocks = prod(map(triton.cdiv, sizes, (BLOCK_TOKENS, BLOCK_HEADS, BLOCK_COLUMNS)))
    rope_kernel[(min(blocks, programs or blocks),)](
        x, cos, sin, out, tokens, HEADS=heads, HALF=head_size // 2,
        BLOCK_TOKENS=BLOCK_TOKENS, BLOCK_HEADS=BLOCK_HEADS, BLOCK_COLUMNS=BLOCK_COLUMNS, **options,
    )  # fmt: skip
