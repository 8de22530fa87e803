"""Kernels as users write them, whose tiles are arguments. The farm and PyPTO load this file."""

import pypto

jit = pypto.frontend.jit


def wide(x):
    return pypto.cast(x, pypto.DT_FP32)


@jit
def scale_and_shift(x: pypto.Tensor(), scale: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = x * scale + 1.0


@jit
def mix(x: pypto.Tensor(), y: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = (x + y) * (x - y) / 2.0


@jit
def silu(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = x * pypto.sigmoid(x)


@jit
def function_of(x: pypto.Tensor(), out: pypto.Tensor(), name, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = getattr(pypto, name)(x)


@jit
def leaky(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.where(x > 0.0, x, x * 0.01)


@jit
def convert(x: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.cast(pypto.clip(x, -100.0, 100.0), out.dtype)


@jit
def reduce(x: pypto.Tensor(), out: pypto.Tensor(), name, axis, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = getattr(pypto, name)(x, axis, keepdim=True)


@jit
def masked_softmax(x: pypto.Tensor(), mask: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.softmax(pypto.where(mask, x, -1e4), -1)


@jit
def rms_norm(x: pypto.Tensor(), gamma: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.rms_norm(x, gamma)


@jit
def standardise(x: pypto.Tensor([pypto.DYNAMIC, pypto.STATIC]), out: pypto.Tensor(), step, tile):
    rows, width = x.shape
    for first in pypto.loop(0, rows, step):
        pypto.set_vec_tile_shapes(*tile)
        valid = [(rows - first).min(step), width]
        block = wide(pypto.view(x, [step, width], [first, 0], valid_shape=valid))
        centred = block - pypto.sum(block, -1, keepdim=True) / width
        variance = pypto.sum(centred * centred, -1, keepdim=True) / width
        result = centred * pypto.rsqrt(variance + 1e-5)
        pypto.assemble(pypto.cast(result, out.dtype), [first, 0], out)


@jit
def transpose(x: pypto.Tensor(), out: pypto.Tensor(), axes, tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.transpose(x, axes[0], axes[1])


@jit
def rotate_half(x: pypto.Tensor(), sin: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    half = x.shape[1] // 2
    out[:] = x + pypto.concat([x[:, half:] * -1.0, x[:, :half]], 1) * sin


@jit
def route(x: pypto.Tensor(), weights: pypto.Tensor(), experts: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    weights[:], experts[:] = pypto.topk(pypto.softmax(x, -1), weights.shape[1], -1)


@jit
def pick(x: pypto.Tensor(), index: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.gather(x, 1, index)


@jit
def mark(x: pypto.Tensor(), index: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.scatter(x, 1, index, 0.0)


@jit
def embed(table: pypto.Tensor(), tokens: pypto.Tensor(), out: pypto.Tensor(), tile):
    pypto.set_vec_tile_shapes(*tile)
    out[:] = pypto.index_select(table, 0, tokens)


@jit
def product(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor(), cube, flags, split):
    pypto.set_cube_tile_shapes(*cube, enable_split_k=split)
    out[:] = pypto.matmul(a, b, out.dtype, a_trans=flags[0], b_trans=flags[1])


@jit
def linear(a: pypto.Tensor(), b: pypto.Tensor(), bias: pypto.Tensor(), out: pypto.Tensor(), cube):
    pypto.set_cube_tile_shapes(*cube)
    extras = {"bias_tensor": bias, "relu_type": pypto.ReLuType.RELU}
    out[:] = pypto.matmul(a, b, out.dtype, extend_params=extras)


@jit
def attend(
    q: pypto.Tensor(), k: pypto.Tensor(), v: pypto.Tensor(), out: pypto.Tensor(), cube, tile
):
    pypto.set_cube_tile_shapes(*cube)
    scores = pypto.matmul(q, k, pypto.DT_FP32, b_trans=True)
    pypto.set_vec_tile_shapes(*tile)
    weights = pypto.cast(pypto.softmax(scores * 0.125, -1), v.dtype)
    out[:] = pypto.matmul(weights, v, out.dtype)
