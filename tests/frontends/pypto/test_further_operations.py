"""The less common operations against torch, with edge values, tails and tiles that cut the axis."""

from math import inf, nan

import numpy as np
import pytest
import torch
from torch.nn import functional

from farm.device_sim import KernelFault
from farm.device_sim.timing import time_program
from farm.frontends import pypto

EDGES = [0.0, -0.0, 1.0, -1.0, inf, -inf, nan, 1e-6, -1e-6, 300.0]
OF_FLOATS = "log2 log10 log1p sin cos tan asin acos atan sinh cosh asinh acosh atanh"
TILES = [(1, 1, 8), (2, 4, 32), (8, 16, 64)]


def with_edges(dtype=torch.float32):
    x = torch.randn(7, 45)
    x[-1, -len(EDGES) :] = torch.tensor(EDGES)
    return x.to(dtype)


def whole_numbers(*shape, dtype=torch.int32):
    return torch.randint(0 if dtype == torch.uint8 else -120, 120, shape, dtype=dtype)


def overhanging(tensor):
    """The same values, as the valid part of a larger view."""
    return pypto.view(tensor, [size + 3 for size in tensor.shape], [0] * tensor.dim)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_functions_of_one_float(agrees, dtype):
    x = with_edges(dtype)
    for name in OF_FLOATS.split():
        agrees(getattr(pypto, name), getattr(torch, name)(x.double()).to(dtype), x)
    for name in ("sign", "signbit", "isfinite", "isnan"):
        agrees(getattr(pypto, name), getattr(torch, name)(x), x, exact=True)
    agrees(pypto.cbrt, (x.double().abs() ** (1 / 3)).copysign(x).to(dtype), x)
    agrees(pypto.lrelu, functional.leaky_relu(x), x)
    agrees(lambda t: t.lrelu(pypto.Element(pypto.DT_FP32, 2.5)), functional.leaky_relu(x, 2.5), x)


def test_functions_of_two_floats(agrees):
    a, b = with_edges(), with_edges().roll(1, 1)
    for name in ("hypot", "atan2", "copysign", "fmod", "greater", "logical_and"):
        agrees(getattr(pypto, name), getattr(torch, name)(a, b), a, b)
    agrees(pypto.logical_and, (a > 0) & (b[0] != 0), a > 0, b[0].half())
    agrees(pypto.expand_exp_dif, (a - b[:, :1]).exp(), a, b[:, :1].clone())
    agrees(lambda x, y: pypto.add(x, y, alpha=3), torch.add(a, b, alpha=3), a, b)
    agrees(lambda x: pypto.sub(x, 2.0, alpha=3), a - 6, a)
    agrees(lambda x, y: (x * 2).axpy_(y, 0.5), 2 * a + 0.5 * b.half(), a, b.half())
    for x in (torch.randn(45), torch.randn(7, 45), torch.randn(3, 7, 45)):
        weight = torch.randn(x.shape[1:2] or 1)
        agrees(pypto.prelu, functional.prelu(x, weight), x, weight)


@pytest.mark.parametrize("dtype", [torch.int16, torch.int32, torch.uint8])
def test_functions_of_integers(agrees, dtype):
    a, b = whole_numbers(2, 5, 45, dtype=dtype)
    for name in ("and", "or", "xor", "left_shift", "right_shift"):
        ours, theirs = (getattr(owner, f"bitwise_{name}") for owner in (pypto, torch))
        agrees(ours, theirs(a, b), a, b)
        agrees(lambda t, f=ours: f(t, 3), theirs(a, 3), a)
    agrees(lambda t: pypto.bitwise_left_shift(1, t), 1 << b % 7, b % 7)
    for name in ("bitwise_not", "sign", "signbit", "isfinite"):
        agrees(getattr(pypto, name), getattr(torch, name)(a), a)
    agrees(pypto.gcd, torch.gcd(a, b), a, b)
    b[b == 0] = 7
    agrees(pypto.fmod, torch.fmod(a, b), a, b)
    agrees(pypto.ceil_div, (a.double() / b).ceil().to(dtype), a, b)
    agrees(lambda t: pypto.pow(t, 0.5), a.sqrt(), a)
    agrees(lambda t: t > 0.0, a > 0, a)


@pytest.mark.parametrize("dtype", [torch.uint16, torch.uint32])
def test_unsigned_integers(agrees, dtype):
    wide = torch.randint(1 << 8 * dtype.itemsize, (5, 45))
    x, order = wide.to(dtype), wide.argsort(stable=True)
    agrees(lambda t: pypto.bitwise_right_shift(t, 3).cast(pypto.DT_INT64), wide >> 3, x)
    agrees(lambda t: t.amax(1).cast(pypto.DT_FP32), wide.amax(1).float(), x)
    agrees(lambda t: t.gather(1, t.argsort()).cast(pypto.DT_INT64), wide.gather(1, order), x)
    agrees(lambda t: t.view(pypto.DT_UINT8), x.view(torch.uint8), x)


def test_a_uint64_with_its_top_bit_set_is_not_negative(agrees):
    random = np.random.default_rng(0)
    a, b = (random.integers(1, most, (2, 32), np.uint64) for most in (2**64, 64))
    for formula, expected in (
        (pypto.bitwise_left_shift, a << b),
        (pypto.bitwise_right_shift, a >> b),
        (pypto.remainder, a % b),
        (pypto.floor_div, a // b),
        (pypto.ceil_div, a // b + (a % b > 0)),
        (lambda x, y: pypto.relu(pypto.abs(x)), a),
    ):
        agrees(formula, *map(torch.from_numpy, (expected, a, b)), exact=True)


def test_the_slowest_gcd_and_masks(agrees):
    fibonacci = torch.tensor([1134903170, 0, 12], dtype=torch.int32)
    agrees(lambda t: t.gcd(1836311903), torch.gcd(fibonacci, torch.tensor(1836311903)), fibonacci)
    a, b = torch.randn(2, 5, 40) > 0
    agrees(lambda x, y: pypto.bitwise_or(x, pypto.bitwise_not(y)), a | ~b, a, b)
    packed, x = (a.view(5, 5, 8) << torch.arange(8)).sum(-1).byte(), torch.randn(5, 40)
    agrees(lambda mask, t: pypto.where(mask, t, 0.0), x * a, packed, x)


@pytest.mark.parametrize("tile", TILES)
@pytest.mark.parametrize("dim", [0, 1, -1])
def test_along_an_axis(agrees, dim, tile):
    x, counts = torch.rand(3, 7, 45) + 0.5, whole_numbers(3, 7, 45) // 40
    for name in ("prod", "var", "cumsum", "cumprod"):
        expected = getattr(torch, name)(x, dim)
        agrees(lambda t, n=name: getattr(overhanging(t), n)(dim), expected, x, tile=tile)
    agrees(lambda t: t.cumsum(dim), counts.cumsum(dim), counts, tile=tile)
    x[1, 2, 3] = x[2, 2, 40] = nan
    for name, data in (("argmax", x), ("argmin", counts)):  # both have ties
        expected = getattr(torch, name)(data, dim, True).int()
        agrees(lambda t, n=name: getattr(overhanging(t), n)(dim, True), expected, data, tile=tile)
    expected = counts.argsort(dim=dim, descending=True, stable=True).int()
    agrees(lambda t: pypto.argsort(t, dim, True), expected, counts, tile=tile)


def test_narrow_floats_are_accumulated_in_float32(agrees):
    x = (torch.rand(2, 3000) / 100 + 0.995).half()
    agrees(lambda t: t.cumsum(1), x.double().cumsum(1).half(), x, tile=(2, 256))
    agrees(lambda t: t.prod(1), x.double().prod(1).half(), x, tile=(2, 256))
    agrees(pypto.var, x.double().var().half()[None], x, tile=(2, 256))
    expected = x.double().var((0, 1), correction=0, keepdim=True).half()
    agrees(lambda t: t.var([0, 1], correction=0, keepdim=True), expected, x, tile=(2, 256))


@pytest.mark.parametrize("tile", TILES)
def test_patterns(agrees, tile):
    x = torch.randn(3, 7, 44)
    x[0, 6, 0] = x[0, 0, 43] = inf
    for diagonal in (-2, 0, 30):
        agrees(lambda t, d=diagonal: overhanging(t).triu(d), x.triu(diagonal), x, tile=tile)
        agrees(lambda t, d=diagonal: (t * 1).tril_(d), x.tril(diagonal), x, tile=tile)
    expected = functional.pad(x, (0, 5, 0, 2), value=-inf)
    agrees(lambda t: overhanging(t).pad((0, 5, 0, 2), value=-inf), expected, x, tile=tile)
    for mode, (first, step) in {2: (1, 2), 3: (0, 4), 6: (3, 4), 7: (0, 1)}.items():
        agrees(lambda t, m=mode: t.gathermask(m), x[..., first::step], x, tile=tile)
    agrees(lambda t: t.permute([2, 0, 1]) + 1, x.permute(2, 0, 1) + 1, x, tile=tile)
    agrees(lambda t: (t * 1).fill_(2.5), torch.full_like(x, 2.5), x, tile=tile)
    labels = torch.randint(45, (3, 7))
    agrees(lambda t: pypto.one_hot(t, 45), functional.one_hot(labels, 45), labels, tile=tile)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_slices_by_index(agrees, dim):
    x, index = torch.randn(6, 7, 45), torch.tensor([5, 0, 5, 2], dtype=torch.int32)
    chosen = x.index_select(dim, index)
    agrees(lambda t, i: pypto.index_select(overhanging(t), dim, overhanging(i)), chosen, x, index)
    square = chosen.unflatten(dim, (2, 2))
    agrees(lambda t, i: t.index_select(dim, i), square, x, index.view(2, 2).long())
    added = x.index_add(dim, index, chosen, alpha=0.5)
    agrees(lambda t, i, s: t.index_add(dim, i, s, alpha=0.5), added, x, index, chosen)
    added = x.index_add(dim, index, chosen)
    agrees(
        lambda t, i, s: overhanging(t).index_add(dim, overhanging(i), overhanging(s)),
        added,
        x,
        index,
        chosen,
    )
    with pytest.raises(KernelFault, match="out of bounds"):
        agrees(lambda t, i: t.index_select(dim, i), chosen, x, index + x.shape[dim] - 5)


def test_rows_of_a_transposed_table(agrees):
    x, index = torch.randn(9, 40), torch.tensor([39, 1])
    agrees(lambda t, i: t.transpose(0, 1).index_select(0, i), x.T[index], x, index)


@pytest.mark.parametrize("lists", [1, 2, 3])
@pytest.mark.parametrize("accumulate", [False, True])
def test_index_put_writes_its_argument(run, lists, accumulate):
    x = torch.randn(6, 7, 45)
    indices = [torch.tensor(each) for each in ([5, 0, 2], [6, 6, 1], [44, 3, 0])][:lists]
    values = torch.randn(3, *x.shape[lists:])
    expected = x.index_put(indices, values, accumulate)

    def body(t, v, *i):
        pypto.index_put_(t, i, v, accumulate)

    run(body, x, values, *indices, outputs=0)
    torch.testing.assert_close(x, expected)
    indices[-1][1] = x.shape[lists - 1]
    with pytest.raises(KernelFault, match="out of bounds"):
        run(body, x, values, *indices, outputs=0)


def test_a_tensor_in_a_slice_gathers_and_scatters(agrees):
    x, index = torch.randn(4, 32), torch.rand(4, 32).argsort(1)

    def scattered(t, i):
        result = pypto.zeros(4, 32)
        result[1:i] = t
        return result

    agrees(lambda t, i: t[1:i], x.gather(1, index), x, index)
    agrees(scattered, x.scatter(1, index, x), x, index)


def test_sorted_runs_and_their_merge(agrees):
    def pairs(values, places):
        return torch.stack([values.view(torch.int32), places.int()], -1).flatten(1)

    x = torch.randn(3, 72)
    runs = [run.sort(descending=True) for run in x.split(32, 1)]
    expected = torch.cat([pairs(v, i + 32 * n + 5) for n, (v, i) in enumerate(runs)], 1)
    agrees(lambda t: t.sort32(5).view(pypto.DT_INT32), expected, x)
    agrees(
        lambda t: t.sort32().mrgsort(32).view(pypto.DT_INT32), pairs(*x.sort(descending=True)), x
    )


def test_scales_that_are_packed_into_integers(agrees):
    a, b = whole_numbers(2, 32, 32, dtype=torch.int8)
    scales = torch.rand(1, 32) / 100
    packed = scales.view(torch.int32).long().add(1 << 46).view(torch.uint64)
    expected = (a.float() @ b.float() * scales).half()
    agrees(
        lambda x, y, s: x.matmul(y, pypto.DT_FP16, extend_params={"scale_tensor": s}),
        expected,
        a,
        b,
        packed,
    )


def test_a_sine_takes_its_hundred_steps(agrees, chip):
    def cycles(formula, expected):
        return time_program(agrees(formula, expected, x, tile=(16, 1024)).program, chip).cycles

    def hundred_adds(t):
        for _ in range(100):
            t = t + 0.0
        return t

    x = torch.randn(16, 1024)
    plain = cycles(pypto.neg, -x)
    assert cycles(pypto.sin, x.sin()) - plain == pytest.approx(cycles(hundred_adds, x) - plain, 0.2)


def test_an_unwritten_element_spoils_only_what_follows_it(run):
    def body(x, out, columns):
        partly = pypto.tensor([4, 32], pypto.DT_FP32)
        partly[:, :16] = x
        out[:] = partly.cumsum(1).gathermask(1)[:, :columns]

    x, out = torch.randn(4, 16), torch.empty(4, 8)
    run(lambda *t: body(*t, 8), x, out, audited=False)
    torch.testing.assert_close(out, x.cumsum(1)[:, ::2])
    with pytest.raises(KernelFault, match="never written"):
        run(lambda *t: body(*t, 9), x, torch.empty(4, 9), audited=False)


@pytest.mark.parametrize(
    ("mistake", "says"),
    [
        (lambda x: pypto.bitwise_and(x, x), "takes integers, not a DT_FP32"),
        (lambda x: x.pad([1, 0]), r"pad takes \(0, right\)"),
        (lambda x: x.gathermask(8), "1 to 7, not 8"),
        (lambda x: x[:, :30].gathermask(3), "a multiple of 4"),
        (lambda x: x.permute([0, 0]), "not an order"),
        (lambda x: x[0].triu(), "takes matrices"),
        (lambda x: x.prelu(x[0, :3]), r"a weight of \[32\]"),
        (lambda x: pypto.one_hot(x, 4), "takes integers"),
        (lambda x: x.index_add(0, pypto.arange(2), x), r"a source of \[2, 32\]"),
    ],
)
def test_mistakes_are_named_at_their_line(run, mistake, says):
    with pytest.raises(KernelFault, match=f"py:{mistake.__code__.co_firstlineno}: .*{says}"):
        run(mistake, torch.ones(8, 32), outputs=0)
