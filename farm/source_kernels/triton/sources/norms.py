"""RMS and layer norms in Triton. A row that is longer than a block is read once for each sum."""

from math import prod

import triton
import triton.language as tl


@triton.jit
def _summed(x_ptr, residual_ptr, offsets, inside):
    x = tl.load(x_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
    if residual_ptr is not None:
        x += tl.load(residual_ptr + offsets, mask=inside, other=0.0).to(tl.float32)
    return x


@triton.jit
def _weights(weight_ptr, column, COLUMNS: tl.constexpr):
    return tl.load(weight_ptr + column, mask=column < COLUMNS).to(tl.float32)


@triton.jit
def _centred(x, mean, column, COLUMNS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr):
    """Lanes past the end of the row stay 0. An Ascend chip compares floats faster than integers."""
    x -= mean
    if COLUMNS % BLOCK_COLUMNS != 0:
        x *= tl.where((COLUMNS - column).to(tl.float32) > 0.0, 1.0, 0.0)
    return x


@triton.jit
def whole_rows_kernel(
    x_ptr, residual_ptr, gamma_ptr, beta_ptr, out_ptr, sum_ptr, rows,
    COLUMNS: tl.constexpr, EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    column = tl.arange(0, BLOCK_COLUMNS)[None, :]
    gamma = _weights(gamma_ptr, column, COLUMNS)
    if beta_ptr is not None:
        beta = _weights(beta_ptr, column, COLUMNS)
    for block in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        row = block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
        offsets, inside = row * COLUMNS + column, (row < rows) & (column < COLUMNS)
        x = _summed(x_ptr, residual_ptr, offsets, inside)
        if sum_ptr is not None:
            tl.store(sum_ptr + offsets, x.to(sum_ptr.dtype.element_ty), mask=inside)
        if beta_ptr is not None:
            x = _centred(x, tl.sum(x, 1, keep_dims=True) / COLUMNS, column, COLUMNS, BLOCK_COLUMNS)
        scale = 1.0 / tl.sqrt(tl.sum(x * x, 1, keep_dims=True) / COLUMNS + EPSILON)
        out = x * scale * gamma
        if beta_ptr is not None:
            out += beta
        tl.store(out_ptr + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)


@triton.jit
def long_rows_kernel(
    x_ptr, residual_ptr, gamma_ptr, beta_ptr, out_ptr, sum_ptr, rows,
    COLUMNS: tl.constexpr, EPSILON: tl.constexpr,
    BLOCK_ROWS: tl.constexpr, BLOCK_COLUMNS: tl.constexpr,
):  # fmt: skip
    for block in range(tl.program_id(0), tl.cdiv(rows, BLOCK_ROWS), tl.num_programs(0)):
        row = block * BLOCK_ROWS + tl.arange(0, BLOCK_ROWS)[:, None]
        if beta_ptr is not None:
            total = tl.zeros((BLOCK_ROWS, 1), tl.float32)
            for first in range(0, COLUMNS, BLOCK_COLUMNS):
                column = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
                offsets, inside = row * COLUMNS + column, (row < rows) & (column < COLUMNS)
                total += tl.sum(_summed(x_ptr, residual_ptr, offsets, inside), 1, keep_dims=True)
            mean = total / COLUMNS
        squares = tl.zeros((BLOCK_ROWS, 1), tl.float32)
        for first in range(0, COLUMNS, BLOCK_COLUMNS):
            column = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
            offsets, inside = row * COLUMNS + column, (row < rows) & (column < COLUMNS)
            x = _summed(x_ptr, residual_ptr, offsets, inside)
            if sum_ptr is not None:
                tl.store(sum_ptr + offsets, x.to(sum_ptr.dtype.element_ty), mask=inside)
            if beta_ptr is not None:
                x = _centred(x, mean, column, COLUMNS, BLOCK_COLUMNS)
            squares += tl.sum(x * x, 1, keep_dims=True)
        scale = 1.0 / tl.sqrt(squares / COLUMNS + EPSILON)
        for first in range(0, COLUMNS, BLOCK_COLUMNS):
            column = first + tl.arange(0, BLOCK_COLUMNS)[None, :]
            offsets, inside = row * COLUMNS + column, (row < rows) & (column < COLUMNS)
            x = _summed(x_ptr, residual_ptr, offsets, inside)
            if beta_ptr is not None:
                x -= mean
            out = x * scale * _weights(gamma_ptr, column, COLUMNS)
            if beta_ptr is not None:
                out += _weights(beta_ptr, column, COLUMNS)
            tl.store(out_ptr + offsets, out.to(out_ptr.dtype.element_ty), mask=inside)


def _normalise(x, *others, epsilon, BLOCK_ROWS, BLOCK_COLUMNS, programs=None, **options):
    rows, columns = prod(x.shape[:-1]), x.shape[-1]
    blocks = triton.cdiv(rows, BLOCK_ROWS)
    kernel = whole_rows_kernel if columns <= BLOCK_COLUMNS else long_rows_kernel
    kernel[(min(blocks, programs or blocks),)](
        x, *others, rows, COLUMNS=columns, EPSILON=epsilon,
        BLOCK_ROWS=BLOCK_ROWS, BLOCK_COLUMNS=BLOCK_COLUMNS, **options,
    )  # fmt: skip


def rms_norm(x, gamma, out, **settings):
    _normalise(x, None, gamma, None, out, None, **settings)


def layer_norm(x, gamma, beta, out, **settings):
    _normalise(x, None, gamma, beta, out, None, **settings)


def add_rms_norm(x, residual, gamma, out, total, **settings):
    _normalise(x, residual, gamma, None, out, total, **settings)
