"""Rotary embedding in PyPTO. The heads of a token share its cos and sin."""

import pypto


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def wide_halves(x):
    shape = [x.shape[0], x.shape[1], x.shape[2] // 2]
    first = as_dtype(pypto.view(x, shape, [0, 0, 0]), pypto.DT_FP32)
    second = as_dtype(pypto.view(x, shape, [0, 0, shape[2]]), pypto.DT_FP32)
    return first, second


@pypto.frontend.jit
def rope_kernel(
    x: pypto.Tensor(), cos: pypto.Tensor(), sin: pypto.Tensor(), out: pypto.Tensor(), tile
):
    pypto.set_vec_tile_shapes(*tile)
    x_first, x_second = wide_halves(x)
    cos_first, cos_second = wide_halves(cos)
    sin_first, sin_second = wide_halves(sin)
    first = x_first * cos_first - x_second * sin_first
    second = x_second * cos_second + x_first * sin_second
    pypto.assemble(as_dtype(first, out.dtype), [0, 0, 0], out)
    pypto.assemble(as_dtype(second, out.dtype), [0, 0, x.shape[2] // 2], out)


def rope(x, cos, sin, out, *, tile):
    rope_kernel(x, cos, sin, out, tile)
