"""What each built-in op computes, in plain torch. Inputs come by name, floats as float64."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch

Params = Mapping[str, Any]


def normalised(x: torch.Tensor, epsilon: float) -> torch.Tensor:
    return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt()


def swiglu(x: torch.Tensor) -> torch.Tensor:
    gate, up = x.chunk(2, -1)
    return gate * gate.sigmoid() * up


def quantised(x: torch.Tensor) -> list[torch.Tensor]:
    scale = x.abs().amax(-1, keepdim=True) / 127
    return [(x / scale).round(), scale]


def rotated(x: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def product(shape: Sequence[int], params: Params, **given: torch.Tensor) -> torch.Tensor:
    a, b, (k, n) = given["a"].double(), given["b"], shape[-2:]
    if params["b_format"] == "nz":
        b = b.transpose(-2, -3).flatten(-2)
    if params.get("scheme") == "w4a16":  # two weights share a byte, the low bits first
        b = torch.stack([(b << 4) >> 4, b >> 4], -1).flatten(-2)
    a = a.mT if params.get("a_trans") else a
    b = (b.mT if params["b_trans"] else b)[..., :k, :n].double()
    if "a_scale" in given:
        a = a * given["a_scale"].reshape(*a.shape[:-1], 1)
    if "b_scale" in given:
        scales = given["b_scale"].reshape(*b.shape[:-2], -1, n)
        if scales.shape[-2] > 1:
            scales = scales.repeat_interleave(params["group_size"], -2)[..., :k, :]
        b = b * scales
    if "group_ends" in given:
        groups = a.tensor_split(given["group_ends"][:-1].tolist())
        return torch.cat([rows @ b[group] for group, rows in enumerate(groups)])
    return a @ b + given.get("bias", 0)


def attention(shape: Sequence[int], params: Params, **given: torch.Tensor) -> torch.Tensor:
    batches, heads, queries, keys, head_size = shape
    q, k = given["q"], given["k"]
    v = given["v"] if "v" in given else k[..., : params["v_size"]]
    if "block_table" in given:
        pages = given["block_table"].long()
        k, v = (cache[pages].transpose(1, 2).flatten(2, 3)[:, :, :keys] for cache in (k, v))
    is_later = torch.ones(queries, keys, dtype=torch.bool).triu(keys - queries + 1)
    out = q.new_empty(batches, heads, queries, v.shape[-1])
    for head in range(heads):
        shared = head * k.shape[1] // heads
        scores = q[:, head] @ k[:, shared].mT / head_size**0.5
        if params["causal"]:
            scores.masked_fill_(is_later, float("-inf"))
        out[:, head] = scores.softmax(-1) @ v[:, shared]
    return out


# Each is given the problem's shape and params, and then its inputs.
REFERENCES: dict[str, Callable[..., Any]] = {
    "add": lambda _, p, a, b: a + b,
    "sub": lambda _, p, a, b: a - b,
    "mul": lambda _, p, a, b: a * b,
    "div": lambda _, p, a, b: a / b,
    "maximum": lambda _, p, a, b: a.maximum(b),
    "relu": lambda _, p, x: x.relu(),
    "exp": lambda _, p, x: x.exp(),
    "gelu": lambda _, p, x: torch.nn.functional.gelu(x),
    "sigmoid": lambda _, p, x: x.sigmoid(),
    "silu": lambda _, p, x: x * x.sigmoid(),
    "cast": lambda _, p, x: x,
    "swiglu": lambda _, p, x: swiglu(x),
    "rope": lambda _, p, x, cos, sin: x * cos + rotated(x) * sin,
    "softmax": lambda _, p, x: x.softmax(p["axis"]),
    "reduce_sum": lambda _, p, x: x.sum(p["axis"]),
    "reduce_max": lambda _, p, x: x.amax(p["axis"]),
    "rms_norm": lambda _, p, x, gamma: normalised(x, 1e-6) * gamma,
    "layer_norm": lambda _, p, x, gamma, beta: (
        normalised(x - x.mean(-1, keepdim=True), 1e-5) * gamma + beta
    ),
    "add_rms_norm": lambda _, p, x, residual, gamma: [
        normalised(x + residual, 1e-6) * gamma,
        x + residual,
    ],
    "dynamic_quant": lambda _, p, x: quantised(x),
    "swiglu_quant": lambda _, p, x: quantised(swiglu(x)),
    "add_rms_norm_quant": lambda _, p, x, residual, gamma: [
        *quantised(normalised(x + residual, 1e-6) * gamma),
        x + residual,
    ],
    "transpose": lambda _, p, x: x.mT,
    "fill": lambda shape, p: torch.arange(shape[0])[:, None] + torch.arange(shape[1]),
    "matmul": product,
    "quant_matmul": product,
    "grouped_matmul": product,
    "attention": attention,
}
