"""The further inputs that users' kernels get. The kernels here are written with torch."""

import ast
from collections import Counter
from pathlib import Path

import pytest
import torch
from torch.nn import functional

from farm.board.script.copied_code import copied_lines
from farm.ops import checks
from farm.ops.case import Operand
from farm.ops.checks.hard_rows import hard_rows, marked_row
from farm.ops.checks.own_op import OwnOpCheck

pytestmark = pytest.mark.usefixtures("judging")  # it keeps torch to one thread

HALVES = ["float16", "bfloat16"]


def widened(kernel):
    return lambda *inputs: kernel(*(tensor.float() for tensor in inputs))


def rms_norm(x, gamma, counts=1, epsilon=1e-6):
    return x * ((x * x * counts).mean(-1, keepdim=True) + epsilon).rsqrt() * gamma


def layer_norm(x, gamma, beta):
    return rms_norm(x - x.mean(-1, keepdim=True), gamma, epsilon=1e-5) + beta


def softmax(x, counts=1):
    powers = (x - x.amax(-1, keepdim=True)).exp()
    return powers / (powers * counts).sum(-1, keepdim=True)


def without(length, start, size):
    counts = torch.ones(length)
    counts[start : start + size] = 0
    return counts


def own_op(reference, shapes, dtype, out_dtype=None, **fields):
    """Gives a function that finds a kernel's first fault, and the probes that it uses."""
    inputs = [Operand(f"input{n}", shape, dtype) for n, shape in enumerate(shapes)]
    shape = reference(*(torch.ones(shape, dtype=torch.float64) for shape in shapes)).shape
    out = Operand("out", tuple(shape), out_dtype or dtype)
    check = OwnOpCheck(
        *("op", (), dtype, {"inputs": "normal"}, inputs, [out]),
        function=lambda *tensors: [reference(*tensors)],
        **fields,
    )
    probes = list(check.probes())

    def fault(kernel, rtol=None, atol=None):
        results = (kernel(*probe.inputs).to(getattr(torch, out.dtype)) for probe in probes)
        faults = (check.fault(p, [got], rtol, atol) for p, got in zip(probes, results, strict=True))
        return next(filter(None, faults), None)

    return fault, probes


def test_marks_of_later_rows_fall_between_those_of_earlier_ones():
    (rows,) = hard_rows([marked_row(4)], shape=(4, 1), length=2048, elements=8192)
    [(count, _, places)] = rows.marked_places(2048)
    assert count == 4 and places[0].tolist() == [2047, 1535, 1023, 511]
    assert sorted(places.flatten().tolist()) == list(range(127, 2048, 128))


@pytest.mark.parametrize(
    ("op", "length", "tile"),
    [("softmax", 151936, 640), ("rms_norm", 65536, 256), ("rms_norm", 2**20, 4096)],
)
def test_every_tile_of_one_long_bfloat16_row_counts(judging, op, length, tile):
    judged, kernel = judging(op, [1, length], "bfloat16", hard=True), globals()[op]
    assert judged(widened(kernel)).status == "passed"
    for start in range(0, length - tile, length // tile // 12 * tile):
        counts = without(length, start, tile)
        assert judged(widened(lambda *x, c=counts: kernel(*x, counts=c))).status == "failed", start


def test_every_tile_of_a_long_row_counts_for_an_own_op():
    fault, _ = own_op(lambda x: x.softmax(-1), [(1, 151936)], "bfloat16")
    for start in range(0, 150000, 7 * 1024):
        assert fault(widened(lambda x, start=start: softmax(x, without(151936, start, 1024))))


def test_every_tile_of_a_lone_maximum_counts(judging):
    judged = judging("reduce_max", [1, 16384], "float32", hard=True)
    for start in range(0, 16384, 1024):
        lost = without(16384, start, 1024) == 0
        assert judged(lambda x, lost=lost: x.masked_fill(lost, -1e30).amax(-1)).status == "failed"


def test_a_failure_names_its_inputs_and_a_pass_keeps_the_usual_errors(judging):
    usual, hard = (judging("rms_norm", [64, 256], "float32", hard=it) for it in (False, True))
    assert hard(rms_norm) == usual(rms_norm)
    assert hard(lambda x, gamma: x * gamma).reason.endswith("on ordinary inputs")
    outcome = hard(lambda x, gamma: rms_norm(x, gamma, epsilon=0))
    assert "out[1, 0]" in outcome.reason and "on a row of tiny values" in outcome.reason
    assert outcome.max_abs_err > 0.1


@pytest.mark.parametrize("inputs", ["large", "special"])
def test_other_inputs_add_to_the_check_and_take_nothing_away(judging, inputs):
    judged = judging("rms_norm", [64, 256], "float32", hard=True, inputs=inputs)
    assert "tiny" in judged(lambda x, gamma: rms_norm(x, gamma, epsilon=0)).reason


@pytest.mark.parametrize(
    ("op", "shape", "kernel", "bug"),
    [
        (
            "silu",
            [64, 256],
            lambda x: x / (1 + (-x).exp()),
            lambda x: functional.silu(x.clamp(max=9)),
        ),
        ("layer_norm", [64, 256], layer_norm, lambda x, g, b: rms_norm(x - x.mean(), g) + b),
    ],
)
def test_a_sweeps_tolerance_grows_with_the_inputs_but_excuses_no_bug(
    judging, op, shape, kernel, bug
):
    judged = judging(op, shape, "bfloat16", hard=True)
    assert judged(kernel).status == "failed"
    assert judged(kernel, atol=0.1).status == "passed"
    assert judged(widened(bug), atol=0.1).status == "failed"


def test_a_stricter_tolerance_binds_only_the_usual_inputs(judging):
    judged = judging("add", [64, 256], "float32", hard=True)
    assert judged(torch.add, rtol=0, atol=1e-6).status == "passed"
    assert judged(torch.add, rtol=0, atol=1e-9).status == "failed"


def test_weights_are_scaled_so_that_each_term_matters():
    def block(x, w, a, b):
        return x + x @ w + 0.01 * (x @ a @ b)

    fault, (usual, *_) = own_op(
        block, [(32, 1024), (1024, 1024), (1024, 16), (16, 1024)], "float32"
    )
    x, w, a, _ = usual.inputs
    assert all(1 / 3 < term.std() < 3 for term in (x, x @ w, x @ a))
    assert fault(block) is None and fault(lambda x, w, a, b: x + x @ w)


def test_scores_that_the_op_scales_itself_are_not_scaled_twice():
    _, (usual, *_) = own_op(lambda q, k: (q @ k.T / 16).softmax(-1), [(64, 256)] * 2, "float32")
    assert 0.8 < usual.inputs[1].std() < 1.25


@pytest.mark.parametrize("dtype", HALVES)
def test_an_own_ops_tolerance_follows_its_conditioning_and_not_its_size(dtype):
    x = torch.randn(64, 256, generator=torch.Generator().manual_seed(0))
    inputs = [(x + 8).to(getattr(torch, dtype))]

    def variance(x):
        return (x * x).mean(-1) - x.mean(-1) ** 2

    cancelling, _ = own_op(variance, [x.shape], dtype, own_inputs=inputs)
    plain, _ = own_op(lambda x: x * 3, [x.shape], dtype, own_inputs=inputs)
    error = 1 + 3 * torch.finfo(inputs[0].dtype).eps
    assert cancelling(widened(lambda x: variance(x) * (1 + 4 * (error - 1)))) is None
    assert cancelling(widened(lambda x: variance(x) * 2))
    assert plain(lambda x: x + x + x) is None
    assert "which rounding explains for 8192 at most" in plain(widened(lambda x: x * 3 * error))


def test_own_inputs_stay_as_they_are_and_whole_numbers_stay_exact():
    x, positions = torch.randn(4096).bfloat16(), torch.arange(4096.0)
    fault, probes = own_op(
        lambda x, p: x * (p * 0.37).cos(), [(4096,)] * 2, "bfloat16", own_inputs=[x, positions]
    )
    assert [probe.inputs for probe in probes] == [[x, positions]]
    assert fault(lambda x, p: x * (p * 0.37).cos()) is None
    assert "on the op's own inputs" in fault(lambda x, p: x * (p * 0.37 + 0.1).cos())


def test_an_input_is_kept_positive_if_the_op_needs_that():
    fault, (usual, *_) = own_op(lambda x, w: (x.log() * w).sum(-1), [(8, 64)] * 2, "float32")
    assert usual.inputs[0].min() > 0 > usual.inputs[1].min()
    assert fault(lambda x, w: (x.log() * w).sum(-1)) is None
    assert fault(lambda x, w: torch.full([8], torch.nan))


def test_a_reference_that_is_never_finite_is_refused():
    with pytest.raises(ValueError, match="no finite value on random inputs"):
        own_op(lambda x: (x - 9).acos(), [(8, 64)], "float32")


def test_an_integer_may_round_either_way_but_not_always_down():
    def quantised(x, rounded=torch.round):
        return rounded(x / (x.abs().amax(-1, keepdim=True) / 127))

    fault, _ = own_op(lambda x: quantised(x).to(torch.int8), [(64, 1024)], "float16", "int8")
    assert fault(widened(quantised)) is None
    assert fault(widened(lambda x: quantised(x, torch.trunc)))


def test_on_hard_inputs_an_ops_own_check_can_only_acquit():
    def allclose(got, expected):
        return torch.allclose(got, expected, rtol=0, atol=0.05)

    fault, _ = own_op(functional.softplus, [(64, 256)], "bfloat16", own_check=allclose)
    assert fault(widened(lambda x: functional.softplus(x) * 1.003 + 0.01)) is None
    assert fault(lambda x: x.relu()) == "the op's check returned False, on ordinary inputs"
    assert "large values" in fault(widened(lambda x: (1 + x.exp()).log()))


def test_the_checks_can_share_one_namespace_on_python_3_10():
    names = (path.stem for path in Path(checks.__file__).parent.glob("[!_]*.py"))
    modules = [*(f"farm.ops.checks.{name}" for name in names), "farm.board.script.runner"]
    tree = ast.parse(text := "\n".join(copied_lines(modules)), feature_version=(3, 10))
    defined = Counter(
        name
        for node in tree.body
        for target in getattr(node, "targets", [node])
        for part in getattr(target, "elts", [target])
        if (name := getattr(part, "id", None) or getattr(part, "name", None))
    )
    assert defined["SoftmaxCheck"] == 1 == max(defined.values())
    assert "from farm" not in text


def unit_rms(x, epsilon=1e-6):
    return rms_norm(x, 1, epsilon=epsilon)


def no_max(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def with_first_rows(cache, rows):
    return torch.cat([rows, cache[len(rows) :]])


@pytest.mark.parametrize("dtype", ["float32", *HALVES])
@pytest.mark.parametrize(
    ("shapes", "kernel", "bug"),
    [
        # A norm cancels the size of its rows, so only large weights reach what follows.
        (
            [(16, 256), (256, 64)],
            lambda x, w: softmax(unit_rms(x) @ w),
            lambda x, w: no_max(unit_rms(x) @ w),
        ),
        (
            [(16, 256), (256, 64)],
            lambda x, w: (unit_rms(x) @ w).clamp(max=7),
            lambda x, w: unit_rms(x) @ w,
        ),
        # The rows that matter are not those of the largest input.
        (
            [(4, 256), (64, 256)],
            lambda x, c: with_first_rows(c, unit_rms(x)),
            lambda x, c: with_first_rows(c, x),
        ),
        (
            [(16, 8), (16, 8, 64)],
            lambda s, y: (softmax(s)[..., None] * y).sum(1),
            lambda s, y: (no_max(s)[..., None] * y).sum(1),
        ),
        # A group spans several rows of the last axis.
        (
            [(8, 16, 32)],
            lambda x: functional.group_norm(x, 4),
            lambda x: functional.group_norm(x, 4, eps=1e-12),
        ),
        # A bias would keep the rows from being tiny.
        ([(16, 256), (256,)], lambda x, b: unit_rms(x + b), lambda x, b: unit_rms(x + b, 0)),
        # The logarithm of a sum hardly moves when a tile is lost.
        ([(16, 32768)], lambda x: x.logsumexp(-1), lambda x: x[:, 2048:].logsumexp(-1)),
        # The weights come first.
        (
            [(1024, 64), (16, 1024), (16, 64)],
            lambda w, x, r: unit_rms(x) @ w + r,
            lambda w, x, r: unit_rms(x) @ w + r * 0.8,
        ),
        # A small term shows, though the ordinary inputs leave it small.
        ([(16, 256), (256,)], lambda x, b: x + 0.002 * b, lambda x, b: x),
    ],
)
def test_the_hard_inputs_suit_the_op(shapes, kernel, bug, dtype):
    fault, _ = own_op(kernel, shapes, dtype)
    assert fault(widened(kernel)) is None
    assert fault(widened(bug))


@pytest.mark.parametrize(
    ("shapes", "reference", "kernel"),
    [
        ([(16, 256)] * 2, lambda v, g: v + 1e-3 * g * g, lambda v, g: v + 1e-3 * (g * g)),
        ([(16, 256)] * 2, lambda a, b: unit_rms(a * b), lambda a, b: unit_rms((a * b).float())),
    ],
)
def test_a_product_of_two_inputs_stays_within_float16(shapes, reference, kernel):
    fault, _ = own_op(reference, shapes, "float16")
    assert fault(kernel) is None


def test_an_absolute_tolerance_still_fits_an_op_with_a_small_result():
    def attention(q, k, v, rounded=lambda weights: weights):
        return rounded((q @ k.T / 8).softmax(-1)) @ v

    fault, _ = own_op(attention, [(512, 64)] * 3, "bfloat16")
    kernel = widened(lambda *inputs: attention(*inputs, lambda p: p.bfloat16().float()))
    assert fault(kernel, rtol=1.6e-2, atol=2e-3) is None


def test_equal_probabilities_may_be_picked_in_any_order():
    def picked(x):
        return x.softmax(-1).topk(4).indices

    fault, _ = own_op(picked, [(64, 64)], "float32", "int64")
    assert fault(picked) is None
    assert fault(lambda x: picked(x[:, :-8]))


def test_a_reference_may_use_autograd():
    def gradient(x, w, dy):
        (x.requires_grad_() @ w).tanh().backward(dy)
        return x.grad

    fault, _ = own_op(gradient, [(64, 256), (256, 256), (64, 256)], "float32")
    assert fault(lambda x, w, dy: (dy * (1 - (x @ w).tanh() ** 2)) @ w.T) is None
    assert fault(lambda x, w, dy: (dy * (1 - (x @ w).tanh())) @ w.T)


def test_a_reference_that_adds_in_a_loop_excuses_no_narrow_sum():
    fault, _ = own_op(sum, [(512, 256)], "bfloat16")
    assert fault(widened(sum)) is None
    assert fault(sum)
