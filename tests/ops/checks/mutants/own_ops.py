"""Ops as users define them, with nothing but a reference and shapes."""

import torch
from torch.nn import functional

import farm


def normalised(x):
    return x * torch.rsqrt((x * x).mean(-1, keepdim=True) + 1e-6)


unit_rms = farm.define_op(normalised)
rms_norm = farm.define_op(lambda x, g: normalised(x) * g, shapes=lambda m, n: [(m, n), (n,)])
layer_norm = farm.define_op(
    lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
    shapes=lambda m, n: [(m, n), (n,), (n,)],
)
softmax = farm.define_op(lambda x: x.softmax(-1))
row_max = farm.define_op(lambda x: x.amax(-1))
softplus = farm.define_op(lambda x: functional.softplus(x))
soft_cap = farm.define_op(lambda x: 30 * torch.tanh(x / 30))
update = farm.define_op(lambda x, step: x + 1e-3 * step)
optimiser_step = farm.define_op(lambda w, m, v: w - 1e-3 * m / (v.sqrt() + 1e-8))
feed_forward = farm.define_op(
    lambda x, up, bias, down: x + functional.silu(x @ up + bias) @ down,
    shapes=lambda m, k, n: [(m, k), (k, n), (n,), (n, k)],
)
attention_block = farm.define_op(
    lambda x, k, v: x + (x @ k.T / x.shape[-1] ** 0.5).softmax(-1) @ v,
    shapes=lambda m, keys, size: [(m, size), (keys, size), (keys, size)],
)
