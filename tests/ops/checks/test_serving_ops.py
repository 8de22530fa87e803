"""The vector ops of a serving layer: each usual mistake fails their check."""

import pytest
import torch

FLOATS = ["float32", "float16", "bfloat16"]


def swapped(x):
    return x.roll(x.shape[-1] // 2, -1)


def swiglu(x):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def rope(x, cos, sin):
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def interleaved_rope(x, cos, sin):
    return x * cos + torch.stack([-x[..., 1::2], x[..., ::2]], -1).flatten(-2) * sin


def geglu(x, form="tanh"):
    gate, up = x.chunk(2, -1)
    return torch.nn.functional.gelu(gate, approximate=form) * up


def head_norms(x, q_gamma, k_gamma, queries=4, counted=slice(None)):
    x = x * (x[..., counted].square().mean(-1, keepdim=True) + 1e-6).rsqrt()
    return torch.cat([x[:, :queries] * q_gamma, x[:, queries:] * k_gamma], 1)


def partial_rope(x, cos, sin):
    return torch.cat([rope(x[..., :16], cos, sin), x[..., 16:]], -1)


def qk_norm_rope(x, q_gamma, k_gamma, *tables, **how):
    return partial_rope(head_norms(x, q_gamma, k_gamma, **how), *tables)


def experts(a, b, ends):
    return torch.cat([rows @ own for rows, own in zip(a.split(8), b, strict=True)])


def add_rms_norm(x, residual, gamma, counted=slice(None)):
    total = x + residual
    squares = total[:, counted].square().sum(-1, keepdim=True)
    return total * (squares / x.shape[-1] + 1e-6).rsqrt() * gamma, total


def quantised(x, peaks=lambda x: x.abs().amax(-1), rounded=torch.round, levels=127):
    scale = peaks(x) / levels
    return rounded(x / scale[:, None]).clamp(-128, 127), scale


def add_rms_norm_quant(*arguments):
    normed, total = add_rms_norm(*arguments)
    return *quantised(normed), total


# For each problem: its op, shape and params, a right kernel, and faulty ones by their mistake.
PROBLEMS = {
    "swiglu": (
        ("swiglu", [5, 66], {}),
        swiglu,
        {
            "halves swapped": lambda x: swiglu(swapped(x)),
            "pairs for halves": lambda x: swiglu(torch.cat([x[:, ::2], x[:, 1::2]], -1)),
            "sigmoid for silu": lambda x: x[:, :33].sigmoid() * x[:, 33:],
        },
    ),
    "rope": (
        ("rope", [6, 6, 32], {}),
        rope,
        {
            "turned backwards": lambda x, cos, sin: rope(x, cos, -sin),
            "pairs for halves": interleaved_rope,
            "the wrong half of sin": lambda x, cos, sin: rope(x, cos, swapped(sin)),
            "angles by head": lambda x, *tables: rope(x, *(t.transpose(0, 1) for t in tables)),
        },
    ),
    "geglu": (
        ("geglu", [5, 66], {}),
        geglu,
        {"halves swapped": lambda x: geglu(swapped(x)), "silu for gelu": swiglu},
    ),
    "qk_norm_rope": (
        ("qk_norm_rope", [6, 6, 32], {"kv_heads": 2, "rotary_size": 16}),
        qk_norm_rope,
        {
            "one gamma": lambda x, q, k, *tables: qk_norm_rope(x, q, q, *tables),
            "a head of K taken for Q's": lambda *inputs: qk_norm_rope(*inputs, queries=5),
            "the tail not counted": lambda *inputs: qk_norm_rope(*inputs, counted=slice(-1)),
            "turned first": lambda x, q, k, *tables: head_norms(partial_rope(x, *tables), q, k),
        },
    ),
    "experts with swiglu": (
        ("grouped_matmul", [3, 24, 4096, 64], {"swiglu": True}),
        lambda *inputs: swiglu(experts(*inputs)),
        {
            "halves swapped": lambda *inputs: swiglu(swapped(experts(*inputs))),
            "gelu for silu": lambda *inputs: geglu(experts(*inputs)),
            "one term lost": lambda a, b, ends: swiglu(experts(a[:, 1:], b[:, 1:], ends)),
            "each half of k gated": lambda a, b, ends: sum(
                swiglu(experts(*parts, ends))
                for parts in zip(a.chunk(2, 1), b.chunk(2, 1), strict=True)
            ),
        },
    ),
    "add_rms_norm": (
        ("add_rms_norm", [4, 4097], {}),
        add_rms_norm,
        {
            "x for the sum": lambda x, r, gamma: (add_rms_norm(x, r, gamma)[0], x),
            "added after the norm": lambda x, r, gamma: (add_rms_norm(x, 0, gamma)[0] + r, x + r),
            "outputs swapped": lambda *inputs: add_rms_norm(*inputs)[::-1],
            "the tail not counted": lambda *inputs: add_rms_norm(*inputs, counted=slice(-1)),
        },
    ),
    "dynamic_quant": (
        ("dynamic_quant", [65, 65], {}),
        quantised,
        {
            "a scale for each column": lambda x: (quantised(x.T)[0].T, quantised(x.T)[1]),
            "the sign kept": lambda x: quantised(x, peaks=lambda x: x.amax(-1)),
            "the tail not seen": lambda x: quantised(x, peaks=lambda x: x[:, :-1].abs().amax(-1)),
            "truncated": lambda x: quantised(x, rounded=torch.trunc),
            "128 levels": lambda x: quantised(x, levels=128),
        },
    ),
    "swiglu_quant": (
        ("swiglu_quant", [5, 130], {}),
        lambda x: quantised(swiglu(x)),
        {
            "halves swapped": lambda x: quantised(swiglu(swapped(x))),
            "the tail not seen": lambda x: quantised(swiglu(x), lambda y: y[:, :-1].abs().amax(-1)),
        },
    ),
    "rms_norm_quant": (
        ("rms_norm_quant", [4, 4097], {}),
        lambda x, gamma: add_rms_norm_quant(x, 0, gamma)[:2],
        {
            "no gamma": lambda x, gamma: add_rms_norm_quant(x, 0, 1)[:2],
            "a scale without the norm": lambda x, gamma: quantised(x * gamma),
            "the tail not counted": lambda x, gamma: add_rms_norm_quant(x, 0, gamma, slice(-1))[:2],
        },
    ),
    "add_rms_norm_quant": (
        ("add_rms_norm_quant", [4, 4097], {}),
        add_rms_norm_quant,
        {
            "no gamma": lambda x, r, gamma: add_rms_norm_quant(x, r, 1),
            "a scale without the norm": lambda x, r, gamma: (*quantised((x + r) * gamma), x + r),
            "the tail not counted": lambda *inputs: add_rms_norm_quant(*inputs, slice(-1)),
        },
    ),
    "a row repeated": (
        ("sub", [32, 32], {"b_shape": "32"}),
        torch.sub,
        {"as a column": lambda a, b: a - b.T, "operands swapped": lambda a, b: b - a},
    ),
    "a column repeated": (
        ("div", [32, 32], {"b_shape": "32x1"}),
        torch.div,
        {"as a row": lambda a, b: a / b.T, "only its first value": lambda a, b: a / b[0]},
    ),
    "exp": (("exp", [1000], {}), torch.exp, {"base 2": torch.exp2}),
}


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("problem", PROBLEMS)
def test_each_mistake_fails_beside_a_right_kernel_that_passes(judging, problem, dtype):
    (op, shape, params), right, mistakes = PROBLEMS[problem]
    judged = judging(op, shape, dtype, **params)

    def status(kernel):
        return judged(lambda *inputs: kernel(*(x.float() for x in inputs))).status

    assert status(right) == "passed"
    assert [name for name, kernel in mistakes.items() if status(kernel) != "failed"] == []


def test_geglu_is_told_from_the_form_with_erf(judging):
    assert judging("geglu", [5, 66], "float32")(lambda x: geglu(x, "none")).status == "failed"


def test_a_quantised_value_may_round_either_way_only_at_a_half(judging):
    judged = judging("dynamic_quant", [64, 256], "bfloat16")

    def rounding_up_from(fraction):
        return lambda x: quantised(x.double(), rounded=lambda q: (q + 1 - fraction).floor())

    down, up = (judged(rounding_up_from(0.5 + shift)) for shift in (1e-9, -1e-9))
    assert down.status == up.status == "passed"
    assert judged(rounding_up_from(0.49)).status == "failed"
