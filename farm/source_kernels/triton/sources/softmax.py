"""Softmax in Triton. A row that fits in a block is read once, and a longer one twice."""

from math import prod

import triton
import triton.language as tl


@triton.jit
def _larger(a, b):
    """Ignoring NaN, as tl.maximum does by default, takes an Ascend chip seven instructions."""
    return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def softmax_kernel(
    x_ptr, out_ptr, planes, rows, LENGTH: tl.constexpr, AXIS: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_LENGTH: tl.constexpr,
):  # fmt: skip
    """Each plane is rows by LENGTH if AXIS is 1, and LENGTH by rows if it is 0."""
    per_plane = tl.cdiv(rows, BLOCK_ROWS)
    for block in range(tl.program_id(0), planes * per_plane, tl.num_programs(0)):
        row = block % per_plane * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        place = tl.arange(0, BLOCK_LENGTH)
        if AXIS == 1:
            row, place, step = row[:, None], place[None, :], 1
            offsets = row * LENGTH + place
        else:
            row, place, step = row[None, :], place[:, None], rows
            offsets = block // per_plane * LENGTH * rows + place * rows + row
        inside = (row < rows) & (place < LENGTH)
        x = tl.load(x_ptr + offsets, mask=inside, other=float("-inf")).to(tl.float32)
        highest = tl.max(x, AXIS, keep_dims=True)
        if BLOCK_LENGTH >= LENGTH:
            x = tl.exp(x - highest)
            out = x * (1.0 / tl.sum(x, AXIS, keep_dims=True))
            tl.store(out_ptr + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)
        else:
            # A finite maximum keeps a piece of minus infinities from giving NaN.
            highest = _larger(highest, -3.4028234663852886e38)
            total = tl.sum(tl.exp(x - highest), AXIS, keep_dims=True)
            for first in range(BLOCK_LENGTH, LENGTH, BLOCK_LENGTH):
                piece = (row < rows) & (first + place < LENGTH)
                y = tl.load(x_ptr + first * step + offsets, mask=piece, other=float("-inf"))
                y = y.to(tl.float32)
                higher = _larger(highest, tl.max(y, AXIS, keep_dims=True))
                added = tl.sum(tl.exp(y - higher), AXIS, keep_dims=True)
                total, highest = total * tl.exp(highest - higher) + added, higher
            share = 1.0 / total
            for first in range(0, LENGTH, BLOCK_LENGTH):
                piece = (row < rows) & (first + place < LENGTH)
                y = tl.load(x_ptr + first * step + offsets, mask=piece).to(tl.float32)
                out = (tl.exp(y - highest) * share).to(out_ptr.dtype.element_ty)
                tl.store(out_ptr + first * step + offsets, out, mask=piece)


def softmax(x, out, *, BLOCK_ROWS, BLOCK_LENGTH, axis=-1, programs=None, **options):
    axis %= len(x.shape)
    before, length, after = prod(x.shape[:axis]), x.shape[axis], prod(x.shape[axis + 1 :])
    planes, rows = (1, before) if after == 1 else (before, after)
    blocks = planes * triton.cdiv(rows, BLOCK_ROWS)
    softmax_kernel[(min(blocks, programs or blocks),)](
        x, out, planes, rows, LENGTH=length, AXIS=int(after == 1),
        BLOCK_ROWS=BLOCK_ROWS, BLOCK_LENGTH=BLOCK_LENGTH, **options,
    )  # fmt: skip
