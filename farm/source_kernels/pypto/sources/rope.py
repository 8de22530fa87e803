"""Rotary embedding in PyPTO, alone or after a norm. The heads of a token share its cos and sin."""

import pypto


def as_dtype(x, dtype):
    return x if x.dtype == dtype else pypto.cast(x, dtype)


def wide(x):
    return as_dtype(x, pypto.DT_FP32)


def columns(x, first, count):
    return pypto.view(x, [x.shape[0], x.shape[1], count], [0, 0, first])


def wide_halves(x, half):
    return wide(columns(x, 0, half)), wide(columns(x, half, half))


def write_turned(x, cos, sin, out, first_head):
    """Only as much of each head is turned as the tables are wide."""
    turned, half = cos.shape[2], cos.shape[2] // 2
    x_first, x_second = wide_halves(x, half)
    cos_first, cos_second = wide_halves(cos, half)
    sin_first, sin_second = wide_halves(sin, half)
    first = x_first * cos_first - x_second * sin_first
    second = x_second * cos_second + x_first * sin_second
    pypto.assemble(as_dtype(first, out.dtype), [0, first_head, 0], out)
    pypto.assemble(as_dtype(second, out.dtype), [0, first_head, half], out)
    if turned < x.shape[2]:
        rest = wide(columns(x, turned, x.shape[2] - turned)) * 1.0
        pypto.assemble(as_dtype(rest, out.dtype), [0, first_head, turned], out)


def normalised(x, gamma, epsilon):
    """PyPTO broadcasts along one axis at a time, so gamma is first repeated for each head."""
    mean = pypto.sum(x * x, -1, keepdim=True) * (1 / x.shape[2])
    weights = wide(gamma)
    if x.shape[1] > 1:
        weights = pypto.expand_clone(weights, [1, x.shape[1], x.shape[2]])
    return x / pypto.sqrt(mean + epsilon) * weights


@pypto.frontend.jit
def rope_kernel(
    x: pypto.Tensor(), cos: pypto.Tensor(), sin: pypto.Tensor(), out: pypto.Tensor(), tile
):
    pypto.set_vec_tile_shapes(*tile)
    write_turned(x, cos, sin, out, 0)


def write_normed(x, gammas, cos, sin, out, kv_heads, epsilon):
    tokens, heads, size = x.shape
    spans = ((0, heads - kv_heads), (heads - kv_heads, kv_heads))
    for gamma, (first, count) in zip(gammas, spans, strict=True):
        if count:
            own = wide(pypto.view(x, [tokens, count, size], [0, first, 0]))
            write_turned(normalised(own, gamma, epsilon), cos, sin, out, first)


@pypto.frontend.jit
def qk_norm_rope_kernel(
    x: pypto.Tensor(), q_gamma: pypto.Tensor(), k_gamma: pypto.Tensor(), cos: pypto.Tensor(),
    sin: pypto.Tensor(), out: pypto.Tensor(), tile, kv_heads, epsilon,
):  # fmt: skip
    pypto.set_vec_tile_shapes(*tile)
    write_normed(x, (q_gamma, k_gamma), cos, sin, out, kv_heads, epsilon)


def rope(x, cos, sin, out, *, tile):
    rope_kernel(x, cos, sin, out, tile)


def qk_norm_rope(x, q_gamma, k_gamma, cos, sin, out, *, tile, kv_heads, epsilon):
    gammas = (q_gamma.view(1, 1, -1), k_gamma.view(1, 1, -1))
    qk_norm_rope_kernel(x, *gammas, cos, sin, out, tile, kv_heads, epsilon)
