"""Arithmetic, activations and casts in Triton."""

from math import prod

import triton
import triton.language as tl


@triton.jit
def _unary(x, FUNCTION: tl.constexpr):
    if FUNCTION == "relu":
        x = tl.maximum(x, tl.zeros_like(x), propagate_nan=tl.PropagateNan.ALL)
    elif FUNCTION == "exp":
        x = tl.exp(x)
    elif FUNCTION == "gelu":
        x = (tl.erf(x * 0.7071067811865476) + 1.0) * 0.5 * x
    elif FUNCTION == "sigmoid":
        x = 1.0 / (tl.exp(x * -1.0) + 1.0)
    elif FUNCTION == "silu":
        x = x / (tl.exp(x * -1.0) + 1.0)
    return x


@triton.jit
def _binary(a, b, FUNCTION: tl.constexpr):
    if FUNCTION == "add":
        a = a + b
    elif FUNCTION == "sub":
        a = a - b
    elif FUNCTION == "mul":
        a = a * b
    elif FUNCTION == "div":
        a = a / b
    else:
        a = tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)
    return a


@triton.jit
def elementwise_kernel(
    a_ptr, b_ptr, out_ptr, planes, rows, b_outer_stride, b_inner_stride,
    INNER_PLANES: tl.constexpr, COLUMNS: tl.constexpr, FUNCTION: tl.constexpr,
    IN_FLOAT32: tl.constexpr, B_HAS_ROWS: tl.constexpr, B_HAS_COLUMNS: tl.constexpr,
    ROWS_OUTER: tl.constexpr, BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    down, across = tl.cdiv(rows, BLOCK_ROWS), tl.cdiv(COLUMNS, BLOCK_COLUMNS)
    for block in range(tl.program_id(0), planes * down * across, tl.num_programs(0)):
        plane, place = block // (down * across), block % (down * across)
        if ROWS_OUTER:
            row_block, column_block = place // across, place % across
        else:
            row_block, column_block = place % down, place // down
        row = row_block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)
        if BLOCK_COLUMNS == COLUMNS:  # whole rows lie end to end, and are copied as one run
            column = tl.arange(0, BLOCK_COLUMNS)
            inside = row[:, None] < rows
        else:
            column = column_block * BLOCK_COLUMNS + tl.arange(0, BLOCK_COLUMNS)
            inside = (row[:, None] < rows) & (column[None, :] < COLUMNS)
        offsets = row[:, None] * COLUMNS + column[None, :]
        start = plane * rows * COLUMNS
        a = tl.load(a_ptr + start + offsets, mask=inside)
        if IN_FLOAT32:
            a = a.to(tl.float32)
        if b_ptr is None:
            out = _unary(a, FUNCTION)
        else:
            b_start = plane // INNER_PLANES * b_outer_stride + plane % INNER_PLANES * b_inner_stride
            if B_HAS_ROWS and B_HAS_COLUMNS:
                b = tl.load(b_ptr + b_start + offsets, mask=inside).to(a.dtype)
            elif B_HAS_ROWS:
                b = tl.load(b_ptr + b_start + row, mask=row < rows).to(a.dtype)[:, None]
            elif B_HAS_COLUMNS:
                b = tl.load(b_ptr + b_start + column, mask=column < COLUMNS).to(a.dtype)[None, :]
            else:
                b = tl.load(b_ptr + b_start + tl.arange(0, 1)).to(a.dtype)[None, :]
            out = _binary(a, b, FUNCTION)
        tl.store(out_ptr + start + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)


def elementwise(
    *tensors, function, in_float32, BLOCK_ROWS, BLOCK_COLUMNS, ROWS_OUTER=True, programs=None,
    **options,
):  # fmt: skip
    """`tensors` are `a`, perhaps a `b` that broadcasts to it, and `out`. They have up to four axes.

    The axes before the last count as rows, as far as `b` has all of them or none. Those that are
    left number the planes.
    """
    a, b, out = tensors[0], tensors[1] if len(tensors) == 3 else None, tensors[-1]
    *leading, columns = out.shape
    *b_leading, b_columns = out.shape if b is None else b.shape
    axes = [(size, own > 1) for size, own in zip(leading, b_leading, strict=True) if size > 1]
    rows, b_has_rows = axes.pop() if axes else (1, True)
    while axes and axes[-1][1] == b_has_rows:
        rows *= axes.pop()[0]
    (outer, b_has_outer), (inner, b_has_inner) = [(1, False), (1, False), *axes][-2:]
    b_plane = (rows if b_has_rows else 1) * b_columns
    blocks = prod(
        (outer, inner, triton.cdiv(rows, BLOCK_ROWS), triton.cdiv(columns, BLOCK_COLUMNS))
    )
    elementwise_kernel[(min(blocks, programs or blocks),)](
        a, b, out, outer * inner, rows,
        b_has_outer * (inner if b_has_inner else 1) * b_plane, b_has_inner * b_plane,
        INNER_PLANES=inner, COLUMNS=columns, FUNCTION=function, IN_FLOAT32=in_float32,
        B_HAS_ROWS=b_has_rows, B_HAS_COLUMNS=b_columns == columns, ROWS_OUTER=ROWS_OUTER,
        BLOCK_ROWS=BLOCK_ROWS, BLOCK_COLUMNS=BLOCK_COLUMNS, **options,
    )  # fmt: skip
