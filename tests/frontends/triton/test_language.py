"""Triton's operators, shapes, reductions and products, against torch."""

import operator
from functools import reduce
from itertools import accumulate

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al

FLOATS = [torch.float32, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.int16, torch.int32, torch.int64, torch.uint8]
EXACT = {"rtol": 0, "atol": 0}


def sample(dtype, *shape):
    if dtype.is_floating_point:
        return torch.randn(shape).to(dtype)
    return torch.randint(-100 * dtype.is_signed, 100, shape).to(dtype)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_operators_broadcast_and_keep_their_dtype(agrees, dtype):
    names = ["add", "sub", "mul", "lt", "le", "gt", "ge", "eq", "ne"]
    names += [] if dtype.is_floating_point else ["and_", "or_", "xor"]

    def results(x, y):
        return [getattr(operator, name)(x, y) for name in names] + [-x, 3 - x, y * 2]

    inputs = sample(dtype, 3, 1, 7), sample(dtype, 5, 1)
    agrees(results, inputs, results(*inputs), **EXACT)


@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_divide_towards_zero_and_shift(agrees, dtype):
    x, y = sample(dtype, 37), sample(dtype, 37) | 1
    agrees(
        lambda x, y: (x // y, x % y, x / y, x >> (y & 3), x << 2, ~x, tl.abs(x)),
        (x, y),
        (x.div(y, rounding_mode="trunc"), x.fmod(y), x / y, x >> (y & 3), x << 2, ~x, x.abs()),
    )


def test_types_are_promoted_as_triton_promotes_them(agrees):
    half, brain = sample(torch.float16, 9), sample(torch.bfloat16, 9)
    small, byte = sample(torch.int8, 9), sample(torch.uint8, 9)
    cases = [
        (lambda h, b, s, u: h * 0.5, half * 0.5),
        (lambda h, b, s, u: h / 3, half.float() / 3),
        (lambda h, b, s, u: h % 0.75, half.float().fmod(0.75)),
        (lambda h, b, s, u: h + b, half + brain.half()),
        (lambda h, b, s, u: h + s, half + small),
        (lambda h, b, s, u: b + s, brain.float() + small),
        (lambda h, b, s, u: s * 1.5, small * 1.5),
        (lambda h, b, s, u: s + u, small.to(torch.uint8) + byte),
        (lambda h, b, s, u: s < 200, torch.ones(9, dtype=torch.bool)),
        (lambda h, b, s, u: (s > 0) + (u > 50), (small > 0) ^ (byte > 50)),
        (lambda h, b, s, u: (s > 0) + 1, (small > 0).int() + 1),
        (lambda h, b, s, u: tl.where(s > 0, h, 0.0), torch.where(small > 0, half, 0.0)),
        (lambda h, b, s, u: tl.where(s > 0, 1, 2.5), torch.where(small > 0, 1, 2.5)),
        (lambda h, b, s, u: tl.maximum(h, 0.0), half.float().relu()),
        (lambda h, b, s, u: tl.minimum(b, b), brain.float()),
        (lambda h, b, s, u: tl.clamp(h, -0.5, 0.5), half.float().clamp(-0.5, 0.5)),
        (lambda h, b, s, u: tl.cdiv(u, 7), (byte.int() + 6) // 7),
    ]
    inputs = half, brain, small, byte
    agrees(lambda *tiles: [f(*tiles) for f, _ in cases], inputs, [x for _, x in cases])


def test_maximum_ignores_nan_unless_asked(agrees):
    x, y = torch.tensor([1, torch.nan, 3]), torch.tensor([2, 2, torch.nan])
    agrees(
        lambda x, y: (tl.maximum(x, y), tl.minimum(x, y, propagate_nan=tl.PropagateNan.ALL)),
        (x, y),
        (x.fmax(y), x.minimum(y)),
    )


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_a_reduction_or_scan_by_maximum_ignores_nan_unless_asked(agrees, dtype):
    x = torch.tensor([[torch.nan, 1, -2], [3, torch.nan, 4], [torch.nan] * 3, [-torch.inf] * 3])
    x = x.to(dtype)

    def results(x):
        def keeping_nan(a, b):
            return tl.maximum(a, b, propagate_nan=tl.PropagateNan.ALL)

        return (
            tl.reduce(x, 1, tl.maximum),
            tl.reduce(x, 0, tl.minimum),
            tl.associative_scan(x, 1, tl.maximum),
            tl.reduce(x, 1, keeping_nan),
        )

    running = torch.stack(list(accumulate(x.T, torch.fmax)), 1)
    agrees(results, [x], (running[:, -1], reduce(torch.fmin, x), running, x.amax(1)), **EXACT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_zero_less_zero_is_not_negative(agrees, dtype):
    x = torch.tensor([0.0, -0.0, 2.0]).to(dtype)
    agrees(lambda x: 1 / (0.0 - x).to(tl.float32), [x], 1 / (0.0 - x).float(), **EXACT)


@pytest.mark.parametrize("dtype", FLOATS + INTEGERS, ids=str)
def test_casts(agrees, dtype):
    x, targets = (sample(dtype, 33) * 3).abs(), [*FLOATS, *INTEGERS, torch.bool]
    names = [str(target).removeprefix("torch.").replace("bool", "int1") for target in targets]
    agrees(lambda x: [x.to(getattr(tl, n)) for n in names], [x], list(map(x.to, targets)), **EXACT)


def test_casts_that_saturate_truncate_or_keep_the_bits(agrees):
    x, n = torch.tensor([-3e9, -200.5, 1.00390624, 1.0117, 300, 3e9]), torch.tensor([-300, 5, 300])
    agrees(
        lambda x, n: (
            x.to(tl.int8, overflow_mode="saturate"),
            x.to(tl.int32, overflow_mode="saturate"),
            n.to(tl.uint8, overflow_mode="saturate"),
            n.to(tl.int8),
            x.to(tl.int32, bitcast=True),
            x.to(tl.bfloat16, fp_downcast_rounding="rtz"),
        ),
        (x, n),
        (
            torch.tensor([-128, -128, 1, 1, 127, 127], dtype=torch.int8),
            torch.tensor([-(2**31), -200, 1, 1, 300, 2**31 - 1], dtype=torch.int32),
            torch.tensor([0, 5, 255], dtype=torch.uint8),
            torch.tensor([-44, 5, 44], dtype=torch.int8),
            x.view(torch.int32),
            (x.view(torch.int32) & -65536).view(torch.float32).bfloat16(),
        ),
        **EXACT,
    )


def test_bools_load_as_int8_and_invert_as_bools(agrees):
    flags = torch.tensor([True, False, True])
    agrees(lambda x: (x, ~x), [flags], (flags.to(torch.int8), ~flags))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.int8, torch.int64], ids=str)
def test_shapes(agrees, dtype):
    x, y = sample(dtype, 3, 5, 2), sample(dtype, 3, 5, 2)
    places = torch.randint(0, 5, (3, 7, 2))
    replaced = x.clone()
    replaced[1:, ::2] = y[:2, :3]
    part = (0, 0, 0), (2, 3, 2), (1, 1, 1)
    cases = [
        (lambda x, y, i: x.reshape(6, 5).T, x.reshape(6, 5).T),
        (lambda x, y, i: tl.permute(x, (2, 0, 1)).ravel(), x.permute(2, 0, 1).flatten()),
        (lambda x, y, i: tl.trans(x), x.mT),
        (lambda x, y, i: x[:, None].broadcast_to(3, 4, 5, 2), x[:, None].expand(3, 4, 5, 2)),
        (lambda x, y, i: tl.expand_dims(x, (0, -1)), x[None, ..., None]),
        (lambda x, y, i: tl.join(x, y), torch.stack([x, y], -1)),
        (lambda x, y, i: tl.split(x)[1], x[..., 1]),
        (lambda x, y, i: tl.interleave(x, y), torch.stack([x, y], -1).flatten(2)),
        (lambda x, y, i: tl.cat(x, y, can_reorder=True), torch.cat([x, y])),
        (lambda x, y, i: tl.flip(x, 1), x.flip(1)),
        (lambda x, y, i: tl.flip(x), x.flip(2)),
        (lambda x, y, i: tl.gather(x, i, 1), x.gather(1, places)),
        (lambda x, y, i: al.extract_slice(x, (1, 0, 1), (2, 3, 1), (1, 2, 1)), x[1:, ::2, 1:]),
        (
            lambda x, y, i: tl.insert_slice(
                x, tl.extract_slice(y, *part), (1, 0, 0), (2, 3, 2), (1, 2, 1)
            ),
            replaced,
        ),
        (
            lambda x, y, i: tl.get_element(x, (2, tl.get_element(i, (0, 0, 0)), 1)),
            x[2, places[0, 0, 0], 1],
        ),
        (lambda x, y, i: tl.full((2, 3), 7, x.dtype), torch.full((2, 3), 7, dtype=dtype)),
        (lambda x, y, i: tl.arange(5, 12), torch.arange(5, 12, dtype=torch.int32)),
    ]
    agrees(lambda *tiles: [f(*tiles) for f, _ in cases], (x, y, places), [x for _, x in cases])


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8, torch.int32, torch.int64], ids=str)
def test_reductions_scans_and_sorts(agrees, dtype, axis):
    x = (sample(dtype, 3, 5, 7) * 4).round().clamp(-9, 9)  # these tie often, and add exactly
    summed = torch.float32 if dtype == torch.bfloat16 else dtype
    compared = torch.float32 if dtype.is_floating_point else dtype
    agrees(
        lambda x: (
            tl.sum(x, axis),
            x.max(axis, keep_dims=True),
            *tl.min(x, axis, return_indices=True),
            tl.argmax(x, axis),
            tl.max(x),
            x.argmin(None),
            tl.cumsum(x, axis),
            tl.cumsum(x, axis, reverse=True),
            tl.cumprod(tl.where(x > 0, x - x + 1, x - x - 1), axis),
            tl.sort(x, axis, descending=True),
            tl.topk(x, 2),
        ),
        [x],
        (
            x.sum(axis, dtype=summed),
            x.amax(axis, keepdim=True).to(compared),
            x.amin(axis).to(summed),
            x.argmin(axis).int(),
            x.argmax(axis).int(),
            x.max().to(compared),
            x.argmin().int(),
            x.cumsum(axis, dtype=summed),
            x.flip(axis).cumsum(axis, dtype=summed).flip(axis),
            torch.where(x > 0, 1, -1).cumprod(axis).to(summed),
            x.sort(axis, descending=True).values,
            x.topk(2).values,
        ),
    )


def test_counts_and_reductions_of_bits(agrees):
    x = torch.randint(0, 12, (50,), dtype=torch.int32)
    folded = [torch.tensor(reduce(f, x.tolist())).int() for f in (operator.xor, operator.or_)]
    agrees(
        lambda x: (tl.sum(x > 4), tl.histogram(x, 10), tl.xor_sum(x), tl.reduce_or(x, 0)),
        [x],
        ((x > 4).sum().int(), x.bincount()[:10].int(), *folded),
    )


def test_softmax_and_swizzle(agrees):
    x = torch.randn(5, 9)
    agrees(lambda x: (tl.softmax(x), x.softmax(1)), [x], (x.softmax(0), x.softmax(1)))
    rows, columns = torch.arange(9).int() // 3, torch.arange(9).int() % 3
    expected = [0, 1, 0, 1, 0, 1, 2, 2, 2], [0, 0, 1, 1, 2, 2, 0, 1, 2]
    expected = [torch.tensor(each).int() for each in expected]
    agrees(lambda i, j: tl.swizzle2d(i, j, 3, 3, 2), (rows, columns), expected)


@triton.jit
def welford(mean_a, squares_a, count_a, mean_b, squares_b, count_b):
    count = count_a + count_b
    gap = mean_b - mean_a
    squares = squares_a + squares_b + gap * gap * count_a * count_b / count
    return mean_a + gap * count_b / count, squares, count


@triton.jit
def larger_in_size(a, b):
    if tl.abs(a) >= tl.abs(b):
        return a
    return b


@triton.jit
def recurrence(gain_a, x_a, gain_b, x_b):
    return gain_a * gain_b, x_a * gain_b + x_b


@triton.jit
def plus(a, b):
    return a + b


@pytest.mark.parametrize("axis", [0, 1])
def test_reduce_takes_any_combining_function(agrees, axis):
    x = torch.randn(4, 6)
    agrees(
        lambda x: (
            *tl.reduce((x, x * 0, x * 0 + 1), axis, welford)[:2],
            tl.reduce(x, axis, larger_in_size, keep_dims=True),
            tl.reduce(x, None, plus),
            tl.map_elementwise(larger_in_size, x, 1.0),
        ),
        [x],
        (
            x.mean(axis),
            x.var(axis) * (x.shape[axis] - 1),
            x.gather(axis, x.abs().argmax(axis, keepdim=True)),
            x.sum(),
            torch.where(x.abs() >= 1, x, 1),
        ),
    )


@pytest.mark.parametrize("reverse", [False, True])
def test_a_scan_keeps_the_order_of_its_operands(agrees, reverse):
    gains, x = torch.rand(3, 9), torch.randn(3, 9)
    expected, state = torch.empty(3, 9), 0
    for step in range(9)[:: -1 if reverse else 1]:
        expected[:, step] = state = state * gains[:, step] + x[:, step]
    agrees(lambda *pair: tl.associative_scan(pair, 1, recurrence, reverse)[1], (gains, x), expected)


@pytest.mark.parametrize("batch", [(), (2,)])
@pytest.mark.parametrize("dtype", [*FLOATS, torch.int8], ids=str)
def test_dot_takes_any_size(agrees, dtype, batch):
    a, b = sample(dtype, *batch, 5, 19), sample(dtype, *batch, 19, 3)
    addend = sample(torch.float32 if dtype.is_floating_point else torch.int32, *batch, 5, 3)
    product = (a.double() @ b.double()).to(addend.dtype)
    agrees(
        lambda a, b, c: (tl.dot(a, b), tl.dot(a, b, c)), (a, b, addend), (product, product + addend)
    )


def test_dot_scaled_multiplies_runs_by_powers_of_two(agrees):
    a, b = sample(torch.bfloat16, 4, 64), sample(torch.bfloat16, 64, 3)
    of_a, of_b = (torch.randint(-2, 3, (rows, 2), dtype=torch.int8) for rows in (4, 3))
    factors = [torch.exp2(x.float()).repeat_interleave(32, 1) for x in (of_a, of_b)]
    agrees(
        lambda a, s, b, t: tl.dot_scaled(a, s, "bf16", b, t, "bf16"),
        (a, of_a, b, of_b),
        (a * factors[0]) @ (b * factors[1].T),
        atol=1e-4,
        rtol=1e-5,
    )


def test_constexprs_and_dtypes_work_on_the_host():
    block = tl.constexpr(48)
    assert (block // 5 + 1, 100 - block, block.value, len([0] * block)) == (10, 52, 48, 48)
    assert {48: "found"}[block] == "found"
    assert tl.constexpr(tl.float16) == tl.float16 != tl.bfloat16
    assert (tl.int8.get_int_min_value(), tl.uint16.get_int_max_value()) == (-128, 65535)
    assert (tl.float8e4nv.primitive_bitwidth, str(tl.float64)) == (8, "fp64")
    assert tl.pointer_type(tl.bfloat16).element_ty.is_bf16()
    assert not hasattr(tl.extra, "cuda")
