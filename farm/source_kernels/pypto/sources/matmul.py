"""The matrix products in PyPTO: plain, quantised and grouped.

`tile` is the cube's. The vector work beside a product takes the largest tiles that fit.
"""

from functools import lru_cache
from math import isqrt, prod
from typing import NamedTuple

import pypto

VECTOR_ELEMENTS = 16384  # UB holds three such tiles of float32
TURN_STEPS = 16384  # of L0 tiles in one turn of a large product; they take half a minute to compile
LEAST_TURN_TILES = 48
LONGEST_ROW = 2048  # of a vector tile, unless there are too few rows to fill it


class How(NamedTuple):
    tile: tuple
    split_k: bool
    a_trans: bool
    b_trans: bool
    b_format: pypto.TileOpFormat
    scheme: str
    group_size: int
    is_grouped: bool
    is_gated: bool

    @property
    def cube_b_trans(self):
        return self.b_trans != (self.scheme == "w4a16")  # unpacking transposes the weights


def ceil_div(size, unit):
    return -(-size // unit)


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def vector_tile(shape, elements=VECTOR_ELEMENTS):
    """Its rows are whole blocks of 32 B in any dtype."""
    longest = max(LONGEST_ROW, elements // shape[-2] // 32 * 32)
    columns = min(ceil_div(shape[-1], 32) * 32, longest)
    return [1] * (len(shape) - 2) + [min(shape[-2], elements // columns), columns]


def part(matrix, shape, corner, ends):
    """A view that may overhang `ends`, which are where its rows and columns stop being valid."""
    valid = [pypto.min(ends[axis] - corner[axis], shape[axis]) for axis in (0, 1)]
    return pypto.view(matrix, shape, corner, valid_shape=valid)


def product_sizes(a, b, how):
    m, k = (a.shape[-1], a.shape[-2]) if how.a_trans else (a.shape[-2], a.shape[-1])
    return m, k, b.shape[-2 if how.cube_b_trans else -1]


def one_product(a, b, bias, dtype, how):
    m, k, n = how.tile
    pypto.set_cube_tile_shapes(list(m), list(k), list(n), enable_split_k=how.split_k)
    extras = None if bias is None else {"bias_tensor": bias}
    return pypto.matmul(
        a, b, dtype, a_trans=how.a_trans, b_trans=how.cube_b_trans, extend_params=extras
    )


def turn_shape(a, b, how):
    """The rows and columns of the result that one turn takes, or None if it takes them all."""
    (m, k, n), tile = product_sizes(a, b, how), [sizes[0] for sizes in how.tile]
    down, across = ceil_div(m, tile[0]), ceil_div(n, tile[2])
    most = max(LEAST_TURN_TILES, TURN_STEPS // ceil_div(k, tile[1]))
    if a.dim > 2 or how.is_grouped or down * across <= most:
        return None
    rows = ceil_div(down, ceil_div(down, max(isqrt(2 * most), most // across)))
    columns = ceil_div(across, ceil_div(across, most // rows))
    return min(m, rows * tile[0]), min(n, columns * tile[2])


def in_turns(a, b, bias, out, how):
    """PyPTO compiles each step along k of each tile apart, but a loop's body only once."""
    (m, k, n), (height, width) = product_sizes(a, b, how), turn_shape(a, b, how)
    for top in pypto.loop(0, m, height):
        for left in pypto.loop(0, n, width):
            if how.a_trans:
                rows = part(a, [k, height], [0, top], a.shape)
            else:
                rows = part(a, [height, k], [top, 0], a.shape)
            if how.cube_b_trans:
                columns = part(b, [width, k], [left, 0], b.shape)
            else:
                columns = part(b, [k, width], [0, left], b.shape)
            row = None if bias is None else part(bias, [1, width], [0, left], bias.shape)
            pypto.assemble(one_product(rows, columns, row, out.dtype, how), [top, left], out)


def batch_by_batch(a, b, dtype, how):
    """PyPTO splits k only in a single product."""
    batches, a_height, b_height = prod(a.shape[:-2]), a.shape[-2], b.shape[-2]
    m, _, n = product_sizes(a, b, how)
    pypto.set_vec_tile_shapes(*vector_tile([m, n]))
    a_rows = pypto.reshape(a, [batches * a_height, a.shape[-1]], inplace=True)
    b_rows = pypto.reshape(b, [batches * b_height, b.shape[-1]], inplace=True)
    sums = pypto.tensor([batches * m, n], dtype, "sums")
    for batch in pypto.loop(batches):
        own_a = pypto.view(a_rows, [a_height, a.shape[-1]], [batch * a_height, 0])
        own_b = pypto.view(b_rows, [b_height, b.shape[-1]], [batch * b_height, 0])
        pypto.assemble(one_product(own_a, own_b, None, dtype, how), [batch * m, 0], sums)
    pypto.set_vec_tile_shapes(*vector_tile([*a.shape[:-2], m, n]))
    return pypto.reshape(sums, [*a.shape[:-2], m, n])


def product(a, b, dtype, how):
    if how.split_k and a.dim > 2:
        return batch_by_batch(a, b, dtype, how)
    if turn_shape(a, b, how) is None:
        return one_product(a, b, None, dtype, how)
    m, _, n = product_sizes(a, b, how)
    sums = pypto.tensor([m, n], dtype, "sums")
    in_turns(a, b, None, sums, how)
    return sums


def write_product(a, b, bias, out, how):
    if turn_shape(a, b, how) is not None:
        in_turns(a, b, bias, out, how)
    elif bias is None:
        out[:] = product(a, b, out.dtype, how)
    else:
        out[:] = one_product(a, b, bias, out.dtype, how)


def plus_bias(sums, bias):
    """PyPTO broadcasts along one axis at a time, so the bias is first repeated for each batch."""
    shape, row = [1] * (sums.dim - 1) + [bias.shape[-1]], as_dtype(bias, sums.dtype)
    for axis in range(sums.dim - 2):
        if sums.shape[axis] > 1:
            shape[axis] = sums.shape[axis]
            row = pypto.expand_clone(row, shape)
    return sums + row


def write_biased_product(a, b, bias, out, how):
    """The cube adds a bias only to a single product, and on a 910B none of bfloat16."""
    pypto.set_vec_tile_shapes(*vector_tile(out.shape))
    if a.dim == 2:
        row = pypto.cast(bias, pypto.DT_FP32) if bias.dtype == pypto.DT_BF16 else bias
        write_product(a, b, row, out, how)
    else:
        sums = product(a, b, pypto.DT_INT32 if a.dtype == pypto.DT_INT8 else pypto.DT_FP32, how)
        out[:] = as_dtype(plus_bias(sums, bias), out.dtype)


def transposed(x):
    pypto.set_vec_tile_shapes(*[1] * (x.dim - 2), 64, 128)
    return pypto.transpose(x, x.dim - 2, x.dim - 1)


def unpacked(b, dtype):
    """The 4-bit weights, transposed, since PyPTO can interleave rows but not single elements."""
    both = transposed(pypto.cast(b, pypto.DT_FP16))
    pairs = pypto.reshape(both, [prod(both.shape[:-1]), 1, both.shape[-1]])
    rows, columns = vector_tile([pairs.shape[0], pairs.shape[2]])
    pypto.set_vec_tile_shapes(rows, 1, columns)
    sixteenths = pypto.cast(pairs, pypto.DT_FP32) * (1 / 16)
    earlier = (sixteenths - pypto.floor(sixteenths + 0.5)) * 16.0
    halves = [as_dtype(earlier, dtype), as_dtype(pypto.floor(sixteenths), dtype)]
    shape = [*both.shape[:-2], 2 * both.shape[-2], both.shape[-1]]
    return pypto.reshape(pypto.concat(halves, 1), shape)


def scales_of_weights(b_scale, how):
    """One scale for each 4-bit weight, laid out as `unpacked` gives those."""
    groups, n, size = prod(b_scale.shape[:-1]), b_scale.shape[-1], how.group_size
    pypto.set_vec_tile_shapes(1, *vector_tile([size, n]))
    rows = pypto.expand_clone(pypto.reshape(b_scale, [groups, 1, n]), [groups, size, n])
    scales = pypto.reshape(rows, [*b_scale.shape[:-2], b_scale.shape[-2] * size, n])
    return scales if how.b_trans else transposed(scales)


def widened(a, b, b_scale, how):
    """The weights in A's dtype. Only 4-bit ones are scaled here, as their scales vary along k."""
    pypto.set_vec_tile_shapes(*vector_tile(b.shape))
    if how.scheme == "w8a16":
        return as_dtype(pypto.cast(b, pypto.DT_FP16), a.dtype)
    k, n, corner = a.shape[-2 if how.a_trans else -1], b_scale.shape[-1], [0] * b.dim
    shape = [*b.shape[:-2], k, n] if how.b_trans else [*b.shape[:-2], n, k]
    whole, scales = unpacked(b, a.dtype), scales_of_weights(b_scale, how)
    pypto.set_vec_tile_shapes(*vector_tile(shape))
    return pypto.view(whole, shape, corner) * pypto.view(scales, shape, corner)


def scaled_product(a, b, a_scale, b_scale, bias, dtype, how):
    """`a_scale` is a column, and `b_scale` has a row for each group of weights."""
    if how.scheme == "w8a8":
        sums = product(a, b, pypto.DT_INT32, how)
    else:
        sums = product(a, widened(a, b, b_scale, how), pypto.DT_FP32, how)
    pypto.set_vec_tile_shapes(*vector_tile(sums.shape))
    if how.scheme == "w8a8":
        sums = pypto.cast(sums, pypto.DT_FP32) * a_scale
    if how.scheme != "w4a16":
        sums = sums * as_dtype(b_scale, pypto.DT_FP32)
    return as_dtype(sums if bias is None else plus_bias(sums, bias), dtype)


def gated(sums, dtype):
    """SwiGLU of the two halves of each row."""
    shape = [sums.shape[0], sums.shape[1] // 2]
    pypto.set_vec_tile_shapes(*vector_tile(shape, VECTOR_ELEMENTS // 2))
    gate, up = pypto.view(sums, shape, [0, 0]), pypto.view(sums, shape, [0, shape[1]])
    return as_dtype(gate / (pypto.exp(gate * -1.0) + 1.0) * up, dtype)


def grouped_products(a, b, a_scale, b_scale, ends, out, how):
    """A view's height is fixed, so a group's rows are taken about an even share at a time."""
    groups, depth, tile_rows = b.shape[0], b.shape[1], how.tile[0][1]
    height = ceil_div(a.shape[0], groups * tile_rows) * tile_rows
    n, dtype = (2 * out.shape[1], pypto.DT_FP32) if how.is_gated else (out.shape[1], out.dtype)
    pypto.set_vec_tile_shapes(1, *vector_tile([height, n]))
    weights = pypto.reshape(b, [groups * depth, b.shape[2]], inplace=True)
    for group in pypto.loop(groups):
        start, end = ends[(group - 1).max(0)] * group.min(1), ends[group]
        for first in pypto.loop(start, end, height):
            rows = part(a, [height, a.shape[1]], [first, 0], [end, a.shape[1]])
            own = pypto.view(weights, [depth, b.shape[2]], [group * depth, 0])
            if how.scheme == "none":
                result = one_product(rows, own, None, dtype, how)
            else:
                row_scale = (
                    None if a_scale is None else part(a_scale, [height, 1], [first, 0], [end, 1])
                )
                scale_rows = b_scale.shape[0] // groups
                own_scale = pypto.view(b_scale, [scale_rows, n], [group * scale_rows, 0])
                result = scaled_product(rows, own, row_scale, own_scale, None, dtype, how)
            pypto.assemble(gated(result, out.dtype) if how.is_gated else result, [first, 0], out)


@lru_cache
def kernels(how):
    """By the inputs that follow A and B, since a kernel can have no optional tensor."""

    @pypto.frontend.jit
    def plain(a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), out: pypto.Tensor()):
        write_product(a, b, None, out, how)

    @pypto.frontend.jit
    def biased(
        a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), bias: pypto.Tensor(),
        out: pypto.Tensor(),
    ):  # fmt: skip
        write_biased_product(a, b, bias, out, how)

    @pypto.frontend.jit
    def b_scaled(
        a: pypto.Tensor(), b: pypto.Tensor(), b_scale: pypto.Tensor(), out: pypto.Tensor()
    ):
        out[:] = scaled_product(a, b, None, b_scale, None, out.dtype, how)

    @pypto.frontend.jit
    def b_scaled_biased(
        a: pypto.Tensor(), b: pypto.Tensor(), b_scale: pypto.Tensor(), bias: pypto.Tensor(),
        out: pypto.Tensor(),
    ):  # fmt: skip
        out[:] = scaled_product(a, b, None, b_scale, bias, out.dtype, how)

    @pypto.frontend.jit
    def both_scaled(
        a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), a_scale: pypto.Tensor(),
        b_scale: pypto.Tensor(), out: pypto.Tensor(),
    ):  # fmt: skip
        out[:] = scaled_product(a, b, a_scale, b_scale, None, out.dtype, how)

    @pypto.frontend.jit
    def both_scaled_biased(
        a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), a_scale: pypto.Tensor(),
        b_scale: pypto.Tensor(), bias: pypto.Tensor(), out: pypto.Tensor(),
    ):  # fmt: skip
        out[:] = scaled_product(a, b, a_scale, b_scale, bias, out.dtype, how)

    @pypto.frontend.jit
    def grouped(
        a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), ends: pypto.Tensor(),
        out: pypto.Tensor(),
    ):  # fmt: skip
        grouped_products(a, b, None, None, ends, out, how)

    @pypto.frontend.jit
    def grouped_b_scaled(
        a: pypto.Tensor(), b: pypto.Tensor(), b_scale: pypto.Tensor(), ends: pypto.Tensor(),
        out: pypto.Tensor(),
    ):  # fmt: skip
        grouped_products(a, b, None, b_scale, ends, out, how)

    @pypto.frontend.jit
    def grouped_both_scaled(
        a: pypto.Tensor(), b: pypto.Tensor(format=how.b_format), a_scale: pypto.Tensor(),
        b_scale: pypto.Tensor(), ends: pypto.Tensor(), out: pypto.Tensor(),
    ):  # fmt: skip
        grouped_products(a, b, a_scale, b_scale, ends, out, how)

    return {
        (): plain,
        ("bias",): biased,
        ("b_scale",): b_scaled,
        ("b_scale", "bias"): b_scaled_biased,
        ("a_scale", "b_scale"): both_scaled,
        ("a_scale", "b_scale", "bias"): both_scaled_biased,
        ("group_ends",): grouped,
        ("b_scale", "group_ends"): grouped_b_scaled,
        ("a_scale", "b_scale", "group_ends"): grouped_both_scaled,
    }


def matmul(
    a, b, *rest, tile, further=(), split_k=False, a_trans=False, b_trans=False, is_nz=False,
    scheme="none", group_size=128, is_gated=False,
):  # fmt: skip
    """`rest` has the inputs that `further` names, and then the output."""
    *tensors, out = rest
    *batches, m, n = out.shape
    shapes = {
        "a_scale": [*batches, m, 1],
        "b_scale": [*batches, -1, 2 * n if is_gated else n],
        "bias": [1] * len(batches) + [1, n],
        "group_ends": [-1],
    }
    shaped = [tensor.view(shapes[name]) for name, tensor in zip(further, tensors, strict=True)]
    b_format = pypto.TileOpFormat.TILEOP_NZ if is_nz else pypto.TileOpFormat.TILEOP_ND
    sizes, is_grouped = tuple(map(tuple, tile)), "group_ends" in further
    how = How(sizes, split_k, a_trans, b_trans, b_format, scheme, group_size, is_grouped, is_gated)
    kernels(how)[tuple(further)](a, b, *shaped, out)
