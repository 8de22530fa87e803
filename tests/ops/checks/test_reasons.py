"""What a mismatch says: numbers that differ, and whether half-precision steps explain it."""

import re

import pytest
import torch
from torch.nn import functional

from farm.ops.checks.probe import Expected, Tolerance

HALVES = ["float16", "bfloat16"]
ROWS, PRODUCT = [64, 1000], [50, 1000, 70]


def rms_norm(x, gamma, epsilon=1e-6):
    return x * (x.square().mean(-1, keepdim=True) + epsilon).rsqrt() * gamma


def layer_norm(x, gamma, beta, summed=slice(None)):
    return rms_norm(x - x[:, summed].sum(-1, keepdim=True) / x.shape[-1], gamma, 1e-5) + beta


def softmax(x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / powers.sum(-1, keepdim=True)


def product(a, b):
    return (a.float() @ b.float()).to(a.dtype)


def widened(kernel):
    return lambda *inputs: kernel(*(tensor.float() for tensor in inputs))


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("op", "shape", "kernel"),
    [
        ("gelu", ROWS, lambda x: x * 0.5 * (1 + (x * 0.5**0.5).erf())),
        ("rms_norm", ROWS, rms_norm),
        ("layer_norm", ROWS, layer_norm),
        ("reduce_sum", ROWS, lambda x: sum(part.sum(-1) for part in x.split(256, -1))),
        ("matmul", PRODUCT, lambda a, b: sum(map(product, a.split(256, -1), b.split(256)))),
    ],
)
def test_half_precision_steps_are_named_and_both_remedies_work(judging, op, shape, kernel, dtype):
    judged = judging(op, shape, dtype)
    reason = judged(kernel).reason
    assert "what half-precision steps give: cast to float32" in reason
    offered = {name: float(value) for name, value in re.findall(r"`(.tol): (\S+)`", reason)}
    assert judged(kernel, **offered).status == "passed"
    assert judged(widened(kernel)).status == "passed"


@pytest.mark.parametrize("dtype", HALVES)
@pytest.mark.parametrize(
    ("op", "shape", "kernel"),
    [
        ("gelu", ROWS, lambda x: functional.gelu(x, approximate="tanh")),
        ("gelu", ROWS, lambda x: x * 0.5 * (1 + (x * 0.7).erf())),
        ("silu", ROWS, lambda x: x * (1.01 * x).sigmoid()),
        ("rms_norm", ROWS, lambda x, gamma: rms_norm(x, gamma, epsilon=0.03)),
        ("layer_norm", ROWS, lambda *inputs: layer_norm(*inputs, summed=slice(-1))),
        ("reduce_sum", ROWS, lambda x: x[:, 1:].sum(-1)),
        ("matmul", PRODUCT, lambda a, b: a[:, 1:] @ b[1:]),
    ],
)
def test_a_small_real_fault_is_not_excused(judging, op, shape, kernel, dtype):
    outcome = judging(op, shape, dtype)(widened(kernel))
    assert outcome.status == "failed"
    assert "`rtol" not in outcome.reason


@pytest.mark.parametrize("dtype", HALVES)
def test_marks_leave_room_for_a_softmax_in_half_precision(judging, dtype):
    def attention(q, k, v):
        return product(softmax(product(q, k.mT) * q.shape[-1] ** -0.5), v)

    assert judging("softmax", [2, 70001], dtype)(softmax).status == "passed"
    assert judging("attention", [1, 2, 4, 4096, 128], dtype)(attention).status == "passed"


def test_float32_results_that_went_through_half_precision_are_named(judging):
    outcome = judging("sigmoid", ROWS, "float32")(lambda x: x.sigmoid().bfloat16())
    assert "went through bfloat16: keep them in float32" in outcome.reason


def test_a_stricter_tolerance_is_not_blamed_on_the_kernel(judging):
    outcome = judging("rms_norm", ROWS, "float16")(widened(rms_norm), rtol=1e-6)
    assert outcome.status == "failed"
    assert "half-precision" not in outcome.reason


@pytest.mark.parametrize(
    ("dtype", "got", "expected", "words"),
    [
        ("float32", 1 + torch.finfo().eps, 1.0, "is 1.0000001, not 1 "),
        ("float32", 1.0, 1 + 1e-12, "is 1, not 1.000000000001 "),
        ("int32", 123456789, 123456788, "is 123456789, not 123456788 "),
    ],
)
def test_a_mismatch_prints_enough_digits_to_differ(dtype, got, expected, words):
    right = Expected("out", torch.tensor([expected], dtype=torch.float64), [Tolerance(0, 0)], "")
    assert words in right.fault(torch.tensor([got], dtype=getattr(torch, dtype)), None, None)
