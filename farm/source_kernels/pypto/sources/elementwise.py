"""The elementwise ops in PyPTO. One of several steps works in float32, so it rounds only once."""

import pypto


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def silu(x):
    wide = as_dtype(x, pypto.DT_FP32)
    return wide / (pypto.exp(wide * -1.0) + 1.0)


def gelu(x):
    """Without `erf`, the normal distribution's tail comes from Abramowitz and Stegun's 7.1.26."""
    wide = as_dtype(x, pypto.DT_FP32)
    size = pypto.abs(wide)
    bell = pypto.exp(wide * wide * -0.5)
    divisor = size * (0.3275911 * 0.5**0.5) + 1.0
    less_tail = bell * (-1.061405429 / 2) / divisor
    for weight in (-1.453152027, 1.421413741, -0.284496736, 0.254829592):
        less_tail = (less_tail - bell * (weight / 2)) / divisor
    return wide * 0.5 + size * (less_tail + 0.5)


def unary_result(function, x, dtype):
    if function == "cast":
        return pypto.cast(x, dtype) if x.dtype != dtype else pypto.clone(x)
    if function == "gelu":
        return as_dtype(gelu(x), dtype)
    if function == "silu":
        return as_dtype(silu(x), dtype)
    return getattr(pypto, function)(x)


def spread(b, shape):
    """PyPTO broadcasts along one axis at a time, so b is first repeated along the shorter ones."""
    sizes, repeated = list(b.shape), b
    axes = [axis for axis in range(len(shape)) if sizes[axis] < shape[axis]]
    for axis in sorted(axes, key=lambda each: shape[each])[:-1]:
        sizes[axis] = shape[axis]
        repeated = pypto.expand_clone(repeated, sizes)
    return repeated


def binary_result(function, a, b):
    """PyPTO promotes no dtype, and a 910B has no arithmetic on int8."""
    dtype = a.dtype if a.dtype == b.dtype else pypto.DT_FP32
    if dtype == pypto.DT_INT8:
        dtype = pypto.DT_FP16
    result = getattr(pypto, function)(as_dtype(a, dtype), spread(as_dtype(b, dtype), a.shape))
    return as_dtype(result, a.dtype)


@pypto.frontend.jit
def unary_kernel(x: pypto.Tensor(), out: pypto.Tensor(), function, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = unary_result(function, x, out.dtype)


@pypto.frontend.jit
def binary_kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor(), function, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = binary_result(function, a, b)


def elementwise(*tensors, function, tile):
    """`function` is relu, exp, sigmoid, silu, gelu or cast, or add, sub, mul, div or maximum."""
    kernel = unary_kernel if len(tensors) == 2 else binary_kernel
    kernel(*tensors, function, tile)
