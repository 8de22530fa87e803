"""The matrix product in Triton, with batches, transposed operands and a bias."""

from math import prod

import triton
import triton.language as tl


@triton.jit
def _in_bands(number, outer, inner, BAND: tl.constexpr):
    """Where block `number` lies, when blocks go through bands of `BAND` outer positions."""
    first = number // (BAND * inner) * BAND
    height = tl.minimum(outer - first, BAND)
    within = number % (BAND * inner)
    return first + within % height, within // height


@triton.jit
def _block(matrix_ptr, row, column, rows, columns, IS_TRANSPOSED: tl.constexpr):
    """A block of a matrix of rows by columns. It is copied as it is stored, and turned after."""
    if IS_TRANSPOSED:
        inside = (column[:, None] < columns) & (row[None, :] < rows)
        block = tl.trans(tl.load(matrix_ptr + column[:, None] * rows + row[None, :], inside, 0))
    else:
        inside = (row[:, None] < rows) & (column[None, :] < columns)
        block = tl.load(matrix_ptr + row[:, None] * columns + column[None, :], inside, 0)
    return block


@triton.jit
def matmul_kernel(
    a_ptr, b_ptr, bias_ptr, out_ptr, batches, m, K: tl.constexpr, N: tl.constexpr,
    A_TRANS: tl.constexpr, B_TRANS: tl.constexpr, M_OUTER: tl.constexpr, SWIZZLE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_K: tl.constexpr, BLOCK_N: tl.constexpr,
):  # fmt: skip
    down, across = tl.cdiv(m, BLOCK_M), tl.cdiv(N, BLOCK_N)
    for block in range(tl.program_id(0), batches * down * across, tl.num_programs(0)):
        batch, number = block // (down * across), block % (down * across)
        if M_OUTER:
            row_block, column_block = _in_bands(number, down, across, SWIZZLE)
        else:
            column_block, row_block = _in_bands(number, across, down, SWIZZLE)
        row = row_block * BLOCK_M + tl.arange(0, BLOCK_M)
        column = column_block * BLOCK_N + tl.arange(0, BLOCK_N)
        if a_ptr.dtype.element_ty == tl.int8:
            sums = tl.zeros((BLOCK_M, BLOCK_N), tl.int32)
        else:
            sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
        for first in range(0, K, BLOCK_K):
            depth = first + tl.arange(0, BLOCK_K)
            a = _block(a_ptr + batch * m * K, row, depth, m, K, A_TRANS)
            b = _block(b_ptr + batch * K * N, depth, column, K, N, B_TRANS)
            # By default a GPU would round float32 to TF32, which is another problem than this one.
            sums = tl.dot(a, b, sums, input_precision="ieee", out_dtype=sums.dtype)
        if bias_ptr is not None:
            sums += tl.load(bias_ptr + column, mask=column < N).to(sums.dtype)[None, :]
        offsets = batch * m * N + row[:, None] * N + column[None, :]
        inside = (row[:, None] < m) & (column[None, :] < N)
        tl.store(out_ptr + offsets, sums.to(out_ptr.dtype.element_ty), mask=inside)


def matmul(
    a, b, *rest, BLOCK_M, BLOCK_K, BLOCK_N, a_trans=False, b_trans=False, M_OUTER=True, SWIZZLE=1,
    programs=None, **options,
):  # fmt: skip
    """`rest` is `out`, or a bias and `out`."""
    bias, out = rest[0] if len(rest) == 2 else None, rest[-1]
    *batches, m, n = out.shape
    down, across = triton.cdiv(m, BLOCK_M), triton.cdiv(n, BLOCK_N)
    blocks = prod(batches) * down * across
    matmul_kernel[(min(blocks, programs or blocks),)](
        a, b, bias, out, prod(batches), m, K=a.shape[-2 if a_trans else -1], N=n,
        A_TRANS=a_trans, B_TRANS=b_trans, M_OUTER=M_OUTER,
        SWIZZLE=min(SWIZZLE, down if M_OUTER else across),
        BLOCK_M=BLOCK_M, BLOCK_K=BLOCK_K, BLOCK_N=BLOCK_N, **options,
    )  # fmt: skip
