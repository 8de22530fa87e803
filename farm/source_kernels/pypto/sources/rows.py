"""The norms, SwiGLU, GeGLU and the quantisers in PyPTO, in float32 on a matrix of rows."""

import pypto


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def wide(x):
    return as_dtype(x, pypto.DT_FP32)


def mean(x):
    return pypto.sum(x, -1, keepdim=True) * (1 / x.shape[-1])


def normalised(x, gamma, epsilon):
    return x / pypto.sqrt(mean(x * x) + epsilon) * wide(gamma)


def gated(x, is_gelu=False):
    """GELU's tanh form is the logistic function of a cubic."""
    half = x.shape[1] // 2
    gate = wide(pypto.view(x, [x.shape[0], half], [0, 0]))
    up = wide(pypto.view(x, [x.shape[0], half], [0, half]))
    power = gate * (gate * gate * -0.0713548162726 - 1.5957691216057) if is_gelu else gate * -1.0
    return gate / (pypto.exp(power) + 1.0) * up


def quantised(x):
    """The integers and their scales. A row of zeros must not be divided by its scale."""
    scale = pypto.amax(pypto.abs(x), -1, keepdim=True) * (1 / 127)
    whole = pypto.cast(x / pypto.maximum(scale, 1e-37), pypto.DT_INT32, pypto.CastMode.CAST_RINT)
    return pypto.cast(pypto.cast(whole, pypto.DT_FP16), pypto.DT_INT8), scale


@pypto.frontend.jit
def rms_norm_kernel(x: pypto.Tensor(), gamma: pypto.Tensor(), out: pypto.Tensor(), tile, epsilon):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = as_dtype(normalised(wide(x), gamma, epsilon), out.dtype)


@pypto.frontend.jit
def layer_norm_kernel(
    x: pypto.Tensor(), gamma: pypto.Tensor(), beta: pypto.Tensor(), out: pypto.Tensor(),
    tile, epsilon,
):  # fmt: skip
    pypto.set_vec_tile_shapes(*tile)
    values = wide(x)
    centred = values - mean(values)
    out[:] = as_dtype(normalised(centred, gamma, epsilon) + wide(beta), out.dtype)


@pypto.frontend.jit
def add_rms_norm_kernel(
    x: pypto.Tensor(), residual: pypto.Tensor(), gamma: pypto.Tensor(),
    out: pypto.Tensor(), total: pypto.Tensor(), tile, epsilon,
):  # fmt: skip
    pypto.set_vec_tile_shapes(*tile)
    summed = wide(x) + wide(residual)
    out[:] = as_dtype(normalised(summed, gamma, epsilon), out.dtype)
    total[:] = as_dtype(summed, total.dtype)


@pypto.frontend.jit
def swiglu_kernel(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = as_dtype(gated(x), out.dtype)


@pypto.frontend.jit
def geglu_kernel(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = as_dtype(gated(x, is_gelu=True), out.dtype)


@pypto.frontend.jit
def dynamic_quant_kernel(x: pypto.Tensor(), out: pypto.Tensor(), scale: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:], scale[:] = quantised(wide(x))


@pypto.frontend.jit
def swiglu_quant_kernel(x: pypto.Tensor(), out: pypto.Tensor(), scale: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:], scale[:] = quantised(gated(x))


@pypto.frontend.jit
def rms_norm_quant_kernel(
    x: pypto.Tensor(), gamma: pypto.Tensor(), out: pypto.Tensor(), scale: pypto.Tensor(),
    tile, epsilon,
):  # fmt: skip
    pypto.set_vec_tile_shapes(*tile)
    out[:], scale[:] = quantised(normalised(wide(x), gamma, epsilon))


@pypto.frontend.jit
def add_rms_norm_quant_kernel(
    x: pypto.Tensor(), residual: pypto.Tensor(), gamma: pypto.Tensor(),
    out: pypto.Tensor(), scale: pypto.Tensor(), total: pypto.Tensor(), tile, epsilon,
):  # fmt: skip
    pypto.set_vec_tile_shapes(*tile)
    summed = wide(x) + wide(residual)
    out[:], scale[:] = quantised(normalised(summed, gamma, epsilon))
    total[:] = as_dtype(summed, total.dtype)


def matrices(*tensors):
    return [tensor.view(-1, tensor.shape[-1]) for tensor in tensors]


def rms_norm(x, gamma, out, *, tile, epsilon):
    rms_norm_kernel(*matrices(x, gamma, out), tile, epsilon)


def layer_norm(x, gamma, beta, out, *, tile, epsilon):
    layer_norm_kernel(*matrices(x, gamma, beta, out), tile, epsilon)


def add_rms_norm(x, residual, gamma, out, total, *, tile, epsilon):
    add_rms_norm_kernel(*matrices(x, residual, gamma, out, total), tile, epsilon)


def swiglu(x, out, *, tile):
    swiglu_kernel(*matrices(x, out), tile)


def geglu(x, out, *, tile):
    geglu_kernel(*matrices(x, out), tile)


def dynamic_quant(x, out, scale, *, tile):
    dynamic_quant_kernel(*matrices(x, out), scale.view(-1, 1), tile)


def swiglu_quant(x, out, scale, *, tile):
    swiglu_quant_kernel(*matrices(x, out), scale.view(-1, 1), tile)


def rms_norm_quant(x, gamma, out, scale, *, tile, epsilon):
    rms_norm_quant_kernel(*matrices(x, gamma, out, scale.view(-1, 1)), tile, epsilon)


def add_rms_norm_quant(x, residual, gamma, out, scale, total, *, tile, epsilon):
    tensors = matrices(x, residual, gamma, out, scale.view(-1, 1), total)
    add_rms_norm_quant_kernel(*tensors, tile, epsilon)
