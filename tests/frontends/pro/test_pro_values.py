"""What Pro kernels compute, against torch."""

import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from torch.testing import assert_close

from farm.frontends import pro as pl

Pipe, Space = pl.PipeType, pl.MemorySpace
EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
@pytest.mark.parametrize("name", ["exp", "log", "sqrt", "rsqrt", "recip", "relu", "neg", "abs"])
def test_unary(apply, name, dtype):
    x = torch.randn(16, 32).to(dtype)
    got = apply(lambda out, a, _: getattr(pl, name)(out, a), x, x, torch.empty_like(x))
    assert_close(got, getattr(torch, name.replace("recip", "reciprocal"))(x), equal_nan=True)


@pytest.mark.parametrize("name", ["add", "sub", "mul", "div", "maximum", "minimum"])
def test_binary_with_a_tile_a_scalar_a_row_and_a_column(apply, name):
    (x, y, out), ours, theirs = torch.randn(3, 8, 32), getattr(pl, name), getattr(torch, name)
    assert_close(apply(ours, x, y, out), theirs(x, y))
    assert_close(apply(lambda o, a, _: ours(o, a, 0.5), x, y, out), theirs(x, torch.tensor(0.5)))
    expand = getattr(pl, f"expand_{name[:3]}")
    assert_close(apply(expand, x, y[:, :1], out), theirs(x, y[:, :1]))
    assert_close(apply(lambda *tiles: expand(*tiles, dim=1), x, y[:1], out), theirs(x, y[:1]))


@pytest.mark.parametrize("dim", [0, 1])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int32])
@pytest.mark.parametrize("name", ["sum", "maximum", "minimum", "argmax", "argmin"])
def test_dim_0_reduces_to_one_value_per_row(apply, name, dtype, dim):
    x = torch.randint(-9, 9, (16, 48)).to(dtype)  # with ties
    reference = {"maximum": "amax", "minimum": "amin"}.get(name, name)
    expected = getattr(x, reference)(1 - dim, keepdim=True)
    expected = expected.to(torch.int32 if "arg" in name else dtype)
    got = apply(lambda *tiles: getattr(pl, name)(*tiles, dim=dim), x, x, torch.empty_like(expected))
    assert_close(got, expected)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({}, [-3, -2, -1, 1, 2, 3, 2, -2]),
        ({"mode": pl.RoundMode.CAST_RINT}, [-2, -2, 0, 0, 2, 2, 2, -2]),
        ({"mode": pl.RoundMode.CAST_FLOOR}, [-3, -2, -1, 0, 1, 2, 1, -2]),
        ({"mode": pl.RoundMode.CAST_CEIL}, [-2, -1, 0, 1, 2, 3, 2, -1]),
        ({"mode": pl.RoundMode.CAST_TRUNC}, [-2, -1, 0, 0, 1, 2, 1, -1]),
    ],
)
def test_cast_rounds_halves_away_from_zero_by_default(apply, options, expected):
    x, out = torch.tensor([[-2.5, -1.5, -0.5, 0.5, 1.5, 2.5, 1.7, -1.7]]), torch.empty(1, 8).int()
    assert apply(lambda o, a, _: pl.cast(o, a, **options), x, x, out).tolist() == [expected]


def test_slices_moves_and_inserts_share_a_tile(apply, tile):
    def shuffle(out, a, b):
        part = tile(3, [4, 16])
        pl.move(out, a)
        pl.neg(out[0:4, 16:], b[4:, :16])
        pl.move(part, b, [2, 8])
        pl.insert(out, part, [4, 0])
        pl.move(out, part, [4, 16])

    x, y, out = torch.randn(3, 8, 32)
    expected = torch.cat([torch.cat([x[:4, :16], -y[4:, :16]], 1), y[2:6, 8:24].repeat(1, 2)])
    assert_close(apply(shuffle, x, y, out), expected)


def test_a_column_can_be_worked_on_as_a_row(apply, tile):
    def row_sums_halved(out, a, scratch):
        pl.sum(out, a, scratch)
        row = tile(2, [1, 8])
        pl.mul(row, row, 0.5)

    x = torch.randn(8, 32)
    assert_close(apply(row_sums_halved, x, x, torch.empty(8, 1)), x.sum(1, keepdim=True) / 2)


def test_order_picks_axes_and_tile_offsets_count_tiles(tile):
    @pl.jit
    def kernel(x, out):
        a = tile(0, [8, 16])
        pl.load_tile(a, x, [1, 2, 3], order=[2, 0])
        pl.store_tile(out, a, [1, 1, 0], order=[0, 2])

    x, out = torch.randn(32, 3, 32), torch.zeros(16, 2, 16)
    kernel(x, out)
    assert_close(out[8:, 1], x[16:, 2, 24:].T)
    assert out.count_nonzero() == 8 * 16


@pytest.mark.parametrize(("pad", "value"), [("zero", 0), ("min", -torch.inf), ("max", torch.inf)])
@pytest.mark.parametrize("mode", list(pl.FillPadMode))
def test_fillpad_writes_the_padding(tile, pad, value, mode):
    @pl.jit
    def kernel(x, out):
        a = tile(0, [5 if mode is pl.FillPadMode.EXPAND else 8, 16], valid_shape=[5, 11])
        padded = tile(mode is not pl.FillPadMode.INPLACE, [8, 16], pad=pl.TilePad[pad])
        for _ in pl.range(2):
            pl.load(a, x, [0, 0])
            pl.fillpad(padded, a, mode=mode)
            pl.store(out, padded, [0, 0])

    x, out = torch.randn(5, 11), torch.ones(8, 16)
    kernel(x, out)
    assert_close(out, torch.nn.functional.pad(x, (0, 5, 0, 3), value=value))


def test_elements_of_tiles_and_tensors_steer_a_kernel_anew_at_each_launch(tile):
    @pl.jit
    def gather(x, rows, count, out):
        indices, row = tile(0, [1, 8], pl.DT_INT32), tile(1, [1, 16])
        pl.load(indices, rows, [0])
        for i in pl.range(count[0]):
            pl.load(row, x, [indices[0, i], 0])
            row[0, 1] = row[0, 0] + i
            pl.store(out, row, [i, 0])

    x = torch.randn(20, 16)
    for count in (3, 5):
        rows, out = torch.randperm(20)[:8].int(), torch.zeros(8, 16)
        gather(x, rows, torch.tensor([count]), out)
        expected = x[rows[:count]]
        expected[:, 1] = expected[:, 0] + torch.arange(count)
        assert_close(out, torch.cat([expected, torch.zeros(8 - count, 16)]))


def product(tile, a, b, dtype, bias=None, **layout):
    a_l1, b_l1 = tile(0, [32, 64], dtype, Space.Mat), tile(1, [64, 32], dtype, Space.Mat, **layout)
    left, right = tile(2, [32, 64], dtype, Space.Left), tile(3, [64, 32], dtype, Space.Right)
    acc = tile(4, [32, 32], pl.DT_INT32 if dtype == pl.DT_INT8 else pl.DT_FP32, Space.Acc)
    pl.load(a_l1, a, [32 * pl.get_block_idx(), 0])
    pl.load(b_l1, b, [0, 0], order=[1, 0] if layout else None)
    pl.move(left, a_l1)
    pl.move(right, b_l1)
    pl.matmul(acc, left, right, bias)
    return acc


def test_int8_product_with_a_transposed_load(tile):
    @pl.jit
    def kernel(a, b, out):
        with pl.section_cube():
            pl.store(out, product(tile, a, b, pl.DT_INT8, layout=pl.ZN), [0, 0])

    (a, b), out = torch.randint(-128, 128, (2, 32, 64)).char(), torch.empty(32, 32).int()
    kernel(a, b, out)
    assert_close(out, a.int() @ b.int().T)


def test_bias_scale_and_relu(tile):
    @pl.jit
    def kernel(a, b, biases, out):
        with pl.section_cube():
            staged, bias = (
                tile(5, [1, 32], pl.DT_FP16, Space.Mat),
                tile(6, [1, 32], space=Space.Bias),
            )
            for i in pl.range(2):
                pl.load(staged, biases, [i, 0])
                pl.move(bias, staged)
                acc = product(tile, a, b, pl.DT_FP16, bias)
                pl.store(out, acc, [i, 0, 0], scale=0.5, relu_pre_mode=pl.ReluPreMode.NormalRelu)

    a, b, biases = (torch.randn(shape).half() for shape in [(32, 64), (64, 32), (2, 32)])
    out = torch.empty(2, 32, 32).half()
    kernel(a, b, biases, out)
    assert_close(out, ((a.float() @ b.float() + biases[:, None]) / 2).relu().half())


def cube_half(tile, a, b, halves):
    with pl.section_cube():
        acc = product(tile, a, b, pl.DT_FP32)
        pl.move(halves, acc, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)
        pl.system.set_cross_core(pipe=Pipe.FIX, event_id=0)


@pytest.mark.parametrize("blocks", [1, 64])
def test_the_cube_feeds_both_vector_cores_from_a_helper(tile, blocks):
    @pl.jit
    def kernel(a, b, out):
        halves = tile(0, [16, 32])
        with pl.section_vector():
            assert (pl.get_subblock_num(), pl.get_block_num()) == (2, blocks)
            pl.system.wait_cross_core(pipe=Pipe.V, event_id=0)
            pl.abs(halves, halves)
            pl.store(out, halves, [16 * pl.get_block_idx(), 0])
        cube_half(tile, a, b, halves)

    a, b, out = torch.randn(32 * blocks, 64), torch.randn(64, 32), torch.empty(32 * blocks, 32)
    kernel[None, blocks](a, b, out)
    assert_close(out, (a @ b).abs())


def test_both_vector_cores_feed_the_cube(tile):
    @pl.jit
    def kernel(a, out):
        staged = tile(0, [32, 32], space=Space.Mat)
        with pl.section_cube():
            left, right = tile(1, [32, 32], space=Space.Left), tile(2, [32, 32], space=Space.Right)
            acc = tile(3, [32, 32], space=Space.Acc)
            pl.system.wait_cross_core(pipe=Pipe.MTE1, event_id=5)
            pl.move(left, staged)
            pl.move(right, staged)
            pl.matmul(acc, left, right)
            pl.store(out, acc, [0, 0])
        with pl.section_vector():
            half, top = tile(0, [16, 32]), 16 * pl.get_subblock_idx()
            pl.load(half, a, [top, 0])
            pl.relu(half, half)
            pl.insert(staged, half, [top, 0])
            pl.system.set_cross_core(pipe=Pipe.MTE3, event_id=5)

    a, out = torch.randn(2, 32, 32)
    kernel(a, out)
    assert_close(out, a.relu() @ a.relu())


def test_sync_all_lets_blocks_read_each_other(tile):
    @pl.jit
    def rotate(x, between, out):
        row, block = tile(0, [1, 8]), pl.get_block_idx()
        pl.load(row, x, [block, 0])
        pl.store(between, row, [block, 0])
        pl.system.sync_all()
        pl.load(row, between, [(block + 1) % pl.get_block_num(), 0])
        pl.store(out, row, [block, 0])

    x, between, out = torch.randn(3, 5, 8)
    rotate[5](x, between, out)
    assert_close(out, x.roll(-1, 0))


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setitem(sys.modules, "pypto_pro", SimpleNamespace(language=pl))
    monkeypatch.setitem(sys.modules, "pypto_pro.language", pl)
    return lambda name: runpy.run_path(str(EXAMPLES / f"pro_{name}.py"))[f"make_{name}"]


def test_the_examples_handle_ragged_shapes_and_more_blocks_than_cores(example):
    x, y, out = torch.randn(3, 333, 101)
    example("add")([4, 32], cores=64)(x, y, out)
    assert_close(out, x + y)
    example("softmax")([8, 104], cores=3)(x, out)
    assert_close(out, x.softmax(-1))
    a, b, out = x.half(), y.T.half(), torch.empty(333, 333).half()
    example("matmul")([[32, 32], [16, 48], [64, 64]], cores=30)(a, b, out)
    assert_close(out, (a.float() @ b.float()).half(), rtol=2e-3, atol=2e-3)
