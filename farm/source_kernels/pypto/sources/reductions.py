"""Softmax, sums and maxima along any axis, in PyPTO."""

import pypto


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


@pypto.frontend.jit
def softmax_kernel(x: pypto.Tensor(), out: pypto.Tensor(), axis, tile):
    pypto.set_vec_tile_shapes(*tile)
    wide = as_dtype(x, pypto.DT_FP32)
    weights = pypto.exp(wide - pypto.amax(wide, axis, keepdim=True))
    out[:] = as_dtype(weights / pypto.sum(weights, axis, keepdim=True), out.dtype)


@pypto.frontend.jit
def sum_kernel(x: pypto.Tensor(), out: pypto.Tensor(), axis, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = as_dtype(pypto.sum(as_dtype(x, pypto.DT_FP32), axis, keepdim=True), out.dtype)


@pypto.frontend.jit
def max_kernel(x: pypto.Tensor(), out: pypto.Tensor(), axis, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.amax(x, axis, keepdim=True)


def keeping_the_axis(out, x, axis):
    shape = list(x.shape)
    shape[axis] = 1
    return out.view(shape)


def softmax(x, out, *, tile, axis=-1):
    softmax_kernel(x, out, axis, tile)


def reduce_sum(x, out, *, tile, axis=-1):
    sum_kernel(x, keeping_the_axis(out, x, axis), axis, tile)


def reduce_max(x, out, *, tile, axis=-1):
    max_kernel(x, keeping_the_axis(out, x, axis), axis, tile)
