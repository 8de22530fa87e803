"""The ops' references, which are written to save memory, agree with plain formulas."""

import pytest
import torch

from farm.kernels import tiled_of
from farm.ops import OPS


def normalised(x, epsilon):
    return x / (x.square().mean(-1, keepdim=True) + epsilon).sqrt()


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return gate * gate.sigmoid() * up


def quantised(x):
    scale = x.abs().amax(-1, keepdim=True) / 127
    return [(x / scale).round(), scale]


def rotated(x):
    first, second = x.chunk(2, -1)
    return torch.cat([-second, first], -1)


def geglu(x):
    gate, up = x.chunk(2, -1)
    return gate / 2 * (1 + ((2 / torch.pi) ** 0.5 * (gate + 0.044715 * gate**3)).tanh()) * up


def rope(shape, params, x, cos, sin):
    turned, rest = x.tensor_split([params["rotary_size"] or shape[-1]], -1)
    return torch.cat([turned * cos + rotated(turned) * sin, rest], -1)


def qk_norm_rope(shape, params, x, q_gamma, k_gamma, cos, sin):
    q, k = normalised(x, 1e-6).tensor_split([shape[1] - params["kv_heads"]], 1)
    return rope(shape, params, torch.cat([q * q_gamma, k * k_gamma], 1), cos, sin)


def product(shape, params, **given):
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
        sums = torch.cat([rows @ b[group] for group, rows in enumerate(groups)])
        return swiglu(sums) if params["swiglu"] else sums
    return a @ b + given.get("bias", 0)


def attention(shape, params, **given):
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
REFERENCES = {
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
    "geglu": lambda _, p, x: geglu(x),
    "rope": rope,
    "qk_norm_rope": qk_norm_rope,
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
    "rms_norm_quant": lambda _, p, x, gamma: quantised(normalised(x, 1e-6) * gamma),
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
PRODUCTS = [
    ("matmul", [40, 96, 48], {"a_trans": True, "bias": True}),
    ("matmul", [2, 40, 96, 48], {"b_trans": True, "b_format": "nz"}),
    ("quant_matmul", [40, 96, 64], {"bias": True, "b_format": "nz"}),
    ("quant_matmul", [2, 40, 96, 48], {"scheme": "w8a16"}),
    ("quant_matmul", [8, 80, 33], {"scheme": "w4a16", "group_size": 32, "b_format": "nz"}),
    ("grouped_matmul", [3, 40, 96, 48], {"group_sizes": "30 0 10"}),
    ("grouped_matmul", [3, 40, 96, 64], {"scheme": "w8a8", "b_trans": True}),
    ("grouped_matmul", [3, 40, 96, 48], {"swiglu": True}),
    ("grouped_matmul", [3, 40, 96, 64], {"swiglu": True, "scheme": "w8a8", "b_format": "nz"}),
]
ON_ROWS = REFERENCES.keys() - {"rope", "qk_norm_rope", "attention", *(op for op, _, _ in PRODUCTS)}


@pytest.mark.parametrize(
    ("op", "shape", "params"),
    [
        *((op, [6, 64], {}) for op in sorted(ON_ROWS)),
        *PRODUCTS,
        ("rope", [4, 2, 64], {}),
        ("rope", [4, 2, 64], {"rotary_size": 16}),
        ("qk_norm_rope", [4, 5, 64], {"kv_heads": 2}),
        ("qk_norm_rope", [4, 5, 64], {"kv_heads": 1, "rotary_size": 16}),
        ("softmax", [6, 64], {"axis": 0}),
        ("attention", [2, 4, 5, 21, 16], {"causal": True, "kv_heads": 2}),
        ("attention", [2, 4, 1, 21, 24], {"page_size": 8, "v_size": 16, "v_in_k": True}),
    ],
)
def test_a_reference_agrees_with_the_plain_formula(op, shape, params):
    case = tiled_of(OPS[op]).case(shape, **params)
    probe = OPS[op].check(case, seed=0).usual_probe()
    named = {
        operand.name: tensor.double() if tensor.is_floating_point() else tensor
        for operand, tensor in zip(OPS[op].inputs(case), probe.inputs, strict=True)
    }
    plain = REFERENCES[op](shape, case.params, **named)
    plain = plain if isinstance(plain, list) else [plain]
    for ours, expected in zip(plain, probe.expected, strict=True):
        torch.testing.assert_close(ours.double().reshape(expected.values.shape), expected.values)
