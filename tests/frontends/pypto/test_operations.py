"""Each operation against torch, on shapes that their tiles do not divide."""

import operator

import pytest
import torch

from farm.frontends import pypto

FP32, FP16, BF16, INT32 = pypto.DT_FP32, pypto.DT_FP16, pypto.DT_BF16, pypto.DT_INT32
OPERATORS = "add sub mul truediv floordiv mod pow eq ne lt le gt ge"
UNARY = "exp log sqrt rsqrt reciprocal abs neg exp2 expm1 erf erfc tanh relu ceil floor trunc round"


@pytest.mark.parametrize("name", [*UNARY.split(), "sigmoid", "clone"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
def test_unary(agrees, name, dtype):
    x = torch.randn(7, 45).to(dtype) * 2
    expected = getattr(torch, name)(x.double()).to(dtype)
    agrees(getattr(pypto, name), expected, x)
    agrees(lambda t: getattr(t, name)(), expected, x)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "maximum", "minimum", "pow"])
@pytest.mark.parametrize("other", [(3, 7, 45), (45,), (7, 1), (3, 1, 45), (1, 1, 1)])
def test_binary_with_broadcasting(agrees, name, other):
    a, b = torch.rand(3, 7, 45) + 0.5, torch.rand(other) + 0.5
    agrees(getattr(pypto, name), getattr(torch, name)(a, b), a, b)
    agrees(lambda x, y: getattr(y, name)(x), getattr(torch, name)(b, a), a, b)


@pytest.mark.parametrize("name", OPERATORS.split())
def test_operators(agrees, name):
    function = getattr(operator, name)
    a, b = torch.randint(1, 5, (2, 9, 40)).float()
    agrees(function, function(a, b), a, b)
    agrees(lambda x: function(-x, 3), function(-a, 3), a)
    agrees(lambda x: function(2, +x), function(2, a), a)
    if name != "truediv":
        agrees(function, function(-a.int(), b.int()), -a.int(), b.int())


def test_scalars_and_selection(agrees):
    a, b = torch.randn(2, 9, 40)
    agrees(lambda x: pypto.maximum(0.5, x), a.clamp(min=0.5), a)
    agrees(lambda x: pypto.mul(x, pypto.Element(FP32, 3)), a * 3, a)
    agrees(lambda x: pypto.clip(x, -0.5, 0.25), a.clip(-0.5, 0.25), a)
    agrees(lambda x: pypto.round(x, decimals=2), a.round(decimals=2), a)
    agrees(lambda x: pypto.exp(x, pypto.PrecisionType.HIGH_PRECISION), a.exp(), a)
    agrees(lambda x, y: pypto.where(x > y, x, 2.0), torch.where(a > b, a, 2.0), a, b)
    agrees(lambda x: pypto.where(x > 0, 1.0, 0.0), (a > 0).float(), a)
    agrees(lambda x: pypto.expm1(x * 1e-9) * 1e9, a, a)


@pytest.mark.parametrize("name", ["sum", "amax", "amin"])
@pytest.mark.parametrize("dim", [0, 1, -1])
@pytest.mark.parametrize("tile", [(1, 1, 8), (2, 4, 32), (8, 16, 64)])
def test_reductions(agrees, name, dim, tile):
    x = torch.randn(3, 7, 45)
    for keepdim in (False, True):
        expected = getattr(torch, name)(x, dim, keepdim)
        agrees(lambda t, k=keepdim: getattr(t, name)(dim, k), expected, x, tile=tile)
        agrees(lambda t, k=keepdim: getattr(t, name)(dim, k) * 2, expected * 2, x, tile=tile)
    agrees(lambda t: getattr(pypto, name)(t, 0), getattr(torch, name)(x[0, 0], 0, True), x[0, 0])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("tile", [(4, 32), (16, 128)])
def test_composites(agrees, dtype, tile):
    x, gamma = torch.randn(9, 70).to(dtype), torch.randn(70).to(dtype)
    for dim in (0, -1):
        agrees(lambda t, d=dim: pypto.softmax(t, d), x.float().softmax(dim).to(dtype), x, tile=tile)
    expected = torch.rms_norm(x.float(), [70], gamma.float(), 1e-6).to(dtype)
    agrees(pypto.rms_norm, expected, x, gamma, tile=tile)


def test_casts_to_integers(agrees):
    x = torch.arange(-20, 20) / 4
    away = (x.abs() + 0.5).floor() * x.sign()
    modes = {"NONE": x.trunc(), "RINT": x.round(), "FLOOR": x.floor(), "CEIL": x.ceil()}
    for mode, expected in {**modes, "TRUNC": x.trunc(), "ROUND": away}.items():
        agrees(lambda t, m=mode: t.cast(INT32, pypto.CastMode[f"CAST_{m}"]), expected.int(), x)
    on = pypto.SaturationMode.ON
    expected = (x * 100).clamp(-128, 127).to(torch.int8)
    agrees(lambda t: pypto.cast(t * 100, pypto.DT_INT8, satmode=on), expected, x)
    expected = (x.double() * 2**30).clamp(-(2**31), 2**31 - 1).int()
    agrees(lambda t: pypto.cast(t * 2**30, INT32, satmode=on), expected, x)


@pytest.mark.parametrize(("dtype", "name"), [(torch.float16, FP16), (torch.bfloat16, BF16)])
def test_directed_rounding_to_narrow_floats(agrees, dtype, name):
    ladder = torch.arange(2**16).to(torch.int16).view(dtype).float()
    ladder = ladder[~ladder.isnan()].unique()
    ties = (ladder[1000:60000:997] + ladder[1001:60001:997]) / 2
    x = torch.cat([torch.randn(300) * 10 ** torch.linspace(-8, 4, 300), ties, ladder[5::4001]])
    up = ladder[torch.searchsorted(ladder, x)]
    down = ladder[torch.searchsorted(ladder, x, right=True) - 1]
    is_tie = x.double() * 2 == down.double() + up.double()
    expected = {
        "NONE": x,
        "FLOOR": down,
        "CEIL": up,
        "TRUNC": torch.where(x < 0, up, down),
        "ROUND": torch.where(is_tie, torch.where(x < 0, down, up), x),
        "ODD": torch.where(down.to(dtype).view(torch.int16) % 2 == 1, down, up),
    }
    for mode, values in expected.items():
        mode = pypto.CastMode[f"CAST_{mode}"]
        agrees(lambda t, m=mode: t.cast(name, m), values.to(dtype), x, exact=True)


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ROUND", [-127, 2050, -2050, 4096, float("inf")]),
        ("TRUNC", [-127, 2048, -2048, 4096, 65504]),
        ("CEIL", [-127, 2050, -2048, 4100, float("inf")]),
    ],
)
def test_directed_rounding_from_int32_to_float16(agrees, mode, expected):
    x = torch.tensor([-127, 2049, -2049, 4097, 2**24 + 1], dtype=torch.int32)
    mode = pypto.CastMode[f"CAST_{mode}"]
    agrees(lambda t: t.cast(FP16, mode), torch.tensor(expected).half(), x, exact=True)


def test_making_and_moving(agrees):
    x = torch.randn(4, 6, 40)
    agrees(lambda t: t + pypto.full([4, 1, 40], 2.5, FP32), x + 2.5, x)
    agrees(lambda t: t * pypto.zeros(4, 6, 40) + pypto.ones([40]), torch.ones_like(x), x)
    agrees(lambda: pypto.arange(70), torch.arange(70).int())
    agrees(lambda: pypto.arange(1.0, 9.0, 0.125), torch.arange(1, 9, 0.125))
    agrees(lambda t: pypto.transpose(t, 0, 2), x.transpose(0, 2), x)
    agrees(lambda t: (t + 1).transpose(1, 2) * 2, (x + 1).mT * 2, x)
    agrees(lambda t: pypto.reshape(t + 1, [-1, 8]) * 2, (x + 1).reshape(-1, 8) * 2, x)
    agrees(lambda t: (t + 1).reshape([24, 40]), (x + 1).reshape(24, 40), x)
    agrees(lambda t: t[:, 1:4].reshape([12, 40]), x[:, 1:4].reshape(12, 40), x)
    agrees(lambda t: t[2].reshape([10, 24]), x[2].reshape(10, 24), x)
    agrees(lambda t: t[..., -1].unsqueeze(-1), x[..., -1:], x)
    agrees(lambda t: pypto.concat([t, t * 2, t[:, :1]], 1), torch.cat([x, x * 2, x[:, :1]], 1), x)
    agrees(lambda t: pypto.expand_clone(t[:, :1], [4, 9, 40]), x[:, :1].expand(4, 9, 40), x)
    five = torch.randn(2, 3, 2, 5, 8)
    agrees(lambda t: t.transpose(3, 4), five.mT, five, tile=(2, 2, 2, 8, 8))


@pytest.mark.parametrize(("dtype", "name"), [(torch.int32, INT32), (torch.int8, pypto.DT_INT8)])
def test_a_view_reinterprets_bits(agrees, dtype, name):
    x = torch.randn(300, 40)
    agrees(lambda t: pypto.view(t, dtype=name), x.view(dtype), x)


@pytest.mark.parametrize("dim", [0, 1, 2])
def test_gather_and_scatter(agrees, dim):
    x, source = torch.randn(2, 5, 6, 9)
    index = torch.randint(0, 5, (4, 3, 7))
    agrees(lambda t, i: pypto.gather(t, dim, i), x.gather(dim, index), x, index)
    for reduce, name in (("add", "sum"), ("multiply", "prod")):
        expected = x.scatter_reduce(dim, index, source, name)
        agrees(lambda t, i, s, r=reduce: t.scatter(dim, i, s, reduce=r), expected, x, index, source)
    distinct = torch.rand(5, 5, 5).argsort(dim).narrow(dim, 0, 3).contiguous()
    expected = x.scatter(dim, distinct, source) - x
    agrees(lambda t, i, s: pypto.scatter(t, dim, i, s) - t, expected, x, distinct, source)
    expected = x.scatter(dim, distinct, 7.0)
    agrees(lambda t, i: pypto.scatter_(t, dim, i, 7.0), expected, x, distinct.int())
    assert torch.equal(x, expected)


def test_scatter_update_writes_rows_of_a_cache(run):
    cache, rows = torch.randn(4, 8, 1, 24), torch.randn(2, 2, 1, 24)
    index = torch.tensor([[30, 1], [9, 17]])
    expected = cache.clone()
    expected.view(32, 24)[index.flatten()] = rows.view(4, 24)
    run(lambda c, i, r: c.move(pypto.scatter_update(c, -2, i, r)), cache, index, rows, outputs=0)
    assert torch.equal(cache, expected)


@pytest.mark.parametrize(("dim", "largest"), [(None, True), (0, False)])
def test_topk_with_ties(agrees, dim, largest):
    x = torch.randint(0, 9, (9, 50)).float()
    x[0, 2:] = -torch.inf
    axis = -1 if dim is None else dim
    values, indices = (
        t.narrow(axis, 0, 5) for t in x.sort(dim=axis, descending=largest, stable=True)
    )
    agrees(lambda t: pypto.topk(t, 5, dim, largest)[0], values, x)
    agrees(lambda t: t.topk(5, dim, largest)[1], indices.int(), x)


@pytest.mark.parametrize("a_trans", [False, True])
@pytest.mark.parametrize("b_trans", [False, True])
def test_matmul_broadcasts_batches(agrees, a_trans, b_trans):
    a, b = torch.randn(2, 1, 40, 70).half(), torch.randn(1, 3, 70, 50).half()
    stored = [(t.mT if flag else t).contiguous() for t, flag in ((a, a_trans), (b, b_trans))]
    flags = {"a_trans": a_trans, "b_trans": b_trans}
    agrees(lambda x, y: pypto.matmul(x, y, FP32, **flags), a.float() @ b.float(), *stored)


def test_matmul_forms(agrees):
    a, b, bias = torch.randn(40, 200), torch.randn(200, 50), torch.randn(1, 50)
    agrees(operator.matmul, a @ b, a, b)
    agrees(lambda x, y: y.transpose(0, 1) @ x.transpose(0, 1), (a @ b).T, a, b)
    agrees(lambda x, y: x[:1] @ y[:, 3:4], a[:1] @ b[:, 3:4], a, b)

    def split(x, y):
        pypto.set_cube_tile_shapes([32, 32], [32, 32], [32, 32], True)
        return x.matmul(y, FP32) + x @ y

    assert agrees(split, 2 * a @ b, a, b).program.cube_cores > 8

    def finished(x, y, z):
        extras = {"bias_tensor": z, "relu_type": pypto.ReLuType.RELU}
        return pypto.matmul(x, y, FP32, extend_params=extras)

    agrees(finished, (a @ b + bias).relu(), a, b, bias)
    a, b = (a * 9).to(torch.int8), (b * 9).to(torch.int8)
    exact = a.int() @ b.int()
    agrees(operator.matmul, exact, a, b)
    agrees(lambda x, y: x.matmul(y, FP16, extend_params={"scale": 0.5}), (exact / 2).half(), a, b)
