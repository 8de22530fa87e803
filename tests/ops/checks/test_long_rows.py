"""However long a reduced axis is, a kernel that drops or repeats a piece of it fails."""

from math import inf, sqrt

import pytest
import torch

from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.problem_data import made_data

FLOATS = ["float32", "float16", "bfloat16"]
TILE = 1024


def layer_norm(counts, x, gamma, beta):
    centred = x - (x @ counts / len(counts))[:, None]
    return rms_norm(counts, centred, gamma, epsilon=1e-5) + beta


def rms_norm(counts, x, gamma, epsilon=1e-6):
    return x * (x.square() @ counts / len(counts) + epsilon).rsqrt()[:, None] * gamma


def softmax(counts, x):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / (powers @ counts)[:, None]


def attention(counts, q, k, v):
    return (q @ k.mT / sqrt(q.shape[-1]) + counts.log()).softmax(-1) @ v


# Each is exact, but takes every place of the reduced axis as many times as `counts` says.
KERNELS = {
    "reduce_sum": lambda counts, x: x @ counts,
    "reduce_max": lambda counts, x: x.masked_fill(counts == 0, -inf).amax(-1),
    "matmul": lambda counts, a, b: (a * counts) @ b,
    "softmax": softmax,
    "rms_norm": rms_norm,
    "layer_norm": layer_norm,
    "attention": attention,
}


@pytest.fixture
def miscounting(judging):
    """Gives a function that judges a kernel which takes one piece so many times."""

    def for_problem(op, shape, dtype, **params):
        judged = judging(op, shape, dtype, **params)

        def outcome(piece, times):
            counts = torch.ones(shape[-2 if len(shape) > 2 else -1], dtype=torch.float64)
            counts[piece] = times
            return judged(lambda *inputs: KERNELS[op](counts, *(x.double() for x in inputs)))

        assert outcome(slice(None), 1).status == "passed"
        return outcome

    return for_problem


def assert_blamed(outcome):
    assert outcome.status == "failed"
    assert "half-precision" not in outcome.reason


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize("inputs", ["normal", "large"])
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("reduce_sum", [1, 2**20 + 1]),
        ("reduce_max", [1, 2**17 + 1]),
        ("matmul", [1, 2**18 + 1, 1]),
        ("softmax", [1, 2**17 + 1]),
        ("rms_norm", [1, 2**17 + 1]),
        ("layer_norm", [1, 2**17 + 1]),
        ("attention", [1, 1, 1, 2**14 + 1, 16]),
    ],
)
def test_a_tail_of_one_element_counts(miscounting, op, shape, inputs, dtype):
    outcome = miscounting(op, shape, dtype, inputs=inputs)
    assert_blamed(outcome(-1, 0))
    if op != "reduce_max":
        assert_blamed(outcome(-1, 2))


@pytest.mark.parametrize("dtype", FLOATS)
@pytest.mark.parametrize(
    ("op", "shape"),
    [
        ("reduce_sum", [1, 2**20]),
        ("reduce_max", [32, 16 * TILE]),
        ("matmul", [2, 2**17, 2]),
        ("softmax", [8, 32 * TILE]),
        ("rms_norm", [4, 32 * TILE]),
        ("layer_norm", [4, 32 * TILE]),
        ("attention", [1, 4, 1, 16 * TILE, 16]),
    ],
)
def test_a_tile_counts_once_wherever_it_is(miscounting, op, shape, dtype):
    outcome = miscounting(op, shape, dtype)
    for tile in (slice(n * TILE, (n + 1) * TILE) for n in (0, 5, 14)):
        assert_blamed(outcome(tile, 0))
        if op != "reduce_max":
            assert_blamed(outcome(tile, 2))


@pytest.mark.parametrize("seed", range(3))
def test_the_last_term_of_an_integer_product_is_never_zero(miscounting, seed):
    assert_blamed(miscounting("matmul", [1, 4097, 1], "int8", inputs="special", seed=seed)(-1, 0))


def test_an_odd_seed_exposes_a_lone_maximum_that_keeps_only_its_last_tile(miscounting):
    assert_blamed(miscounting("reduce_max", [1, 2**17], "float32", seed=1)(slice(-TILE), 0))


@pytest.mark.parametrize("op", ["reduce_sum", "matmul"])
def test_sums_that_cancel_still_expose_zeros_and_narrowed_inputs(judging, op):
    judged = judging(op, [8, 2**16, 8] if op == "matmul" else [8, 4096], "float32")
    exact = torch.matmul if op == "matmul" else lambda x: x.sum(-1)
    assert judged(exact).status == "passed"
    assert judged(lambda *inputs: 0 * exact(*inputs)).status == "failed"
    assert judged(lambda *inputs: exact(*(x.half().float() for x in inputs))).status == "failed"


def test_a_long_sum_passes_in_any_order(judging):
    judged = judging("reduce_sum", [1, 2**20 + 1], "float32")
    # NumPy's running sum is in float32, and one term at a time.
    assert judged(lambda x: torch.tensor(x.numpy().cumsum()[-1])).status == "passed"
    assert judged(lambda x: torch.tensor(x.numpy()[:, ::-1].cumsum()[-1])).status == "passed"


@pytest.mark.parametrize("shape", [[5, 1, 40], [5, 40, 1], [2, 5, 40, 40]])
def test_the_fractal_layout_holds_the_same_telling_inputs(shape):
    op = OPS["matmul"]
    _, b = made_data(op, tiled_of(op).case(shape, "float16", b_format="nz"), seed=0).inputs
    last_row = b[..., -1, :].reshape(*shape[:-3], -1)[..., : shape[-1]]
    assert abs(last_row).min() >= 1
