"""Whether tiles fit. The bytes were worked out by hand, and are those of the vendor's compiler."""

import pytest
import torch

import farm
from farm.blocks import plan
from farm.blocks.refusal import Overflow
from farm.device_sim import load_profile
from farm.frontends.triton.parsing import NumberArgument, PointerArgument, parse

farm.enable()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402

LANES = 65_536  # so many that every kernel overflows, and says what it needs


def planned(kernel, dtype, *constants, chip="ascend910b3"):
    """Every kernel here takes three pointers, a number, and then its constants."""
    given = [*(PointerArgument(n, dtype) for n in range(3)), NumberArgument("int32"), *constants]
    profile = load_profile(chip)
    arguments = dict(zip(kernel.arg_names, given, strict=True))
    parsed = parse(kernel, arguments, is_950=profile.is_950, checks_asserts=False)
    return plan(parsed.region, profile, multibuffer=not profile.is_950)


def refusal(*args, **keywords):
    with pytest.raises(Overflow) as caught:
        planned(*args, **keywords)
    return caught.value


def verdict(*args):
    try:
        return "single" if planned(*args).is_single_buffered else "fits"
    except Overflow as overflow:
        return overflow.memory


@triton.jit
def by_lanes(a, b, out, n, F: tl.constexpr, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    tl.store(out + i, F(tl.load(a + i, i < n), tl.load(b + i, i < n), i), i < n)


def softmax(x, *_):
    e = tl.exp(x - tl.max(x, 0))
    return e / tl.sum(e, 0)


@triton.jit
def swiglu(a, b, out, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    gate = tl.load(a + i, i < n).to(tl.float32)
    tl.store(out + i, gate * tl.sigmoid(gate) * tl.load(b + i, i < n).to(tl.float32), i < n)


@pytest.mark.parametrize(
    ("function", "dtype", "lane_bytes", "further_bytes"),
    [
        (lambda x, y, _: x + y, "float16", 4, 0),  # the sum takes an operand's place
        (lambda x, y, _: x + y, "float32", 8, 0),
        (lambda x, y, _: x + y, "bfloat16", 12, 0),  # two loaded tiles, and two of float32
        (lambda x, y, _: x + y, "int8", 16, 0),
        (softmax, "float32", 6, 32),  # the row, half of it as scratch, and the sum
        (lambda x, _, i: tl.where(i < 7, x, 0.0), "float32", 12, 64),
        (lambda x, *_: tl.erf(x), "float32", 12, 0),
        (lambda x, *_: tl.where(x > 0, x, 0.1 * x), "float32", 16, 32),  # the mask replaces zeros
        (lambda x, *_: x.to(tl.int8).to(tl.int32), "int32", 13, 0),  # twice the input as scratch
    ],
)
def test_bytes_for_each_lane(function, dtype, lane_bytes, further_bytes):
    assert (
        refusal(by_lanes, dtype, function, LANES).need_bytes == lane_bytes * LANES + further_bytes
    )


def test_a_softmax_of_32768_just_fails():
    assert refusal(by_lanes, "float32", softmax, 32_768).need_bytes == 196_608 + 32
    assert verdict(by_lanes, "float32", softmax, 32_752) == "fits"


def test_room_is_not_used_again_while_there_is_enough():
    def chain(x, y, _):
        return x.to(tl.float32) + y.to(tl.float32)

    assert planned(by_lanes, "float16", chain, 1024).need_bytes("ub") == (2 + 2 + 4 + 4) * 1024


def test_only_a_950_keeps_what_lies_between_two_maps_in_registers():
    assert refusal(swiglu, "bfloat16", LANES).need_bytes == (2 + 4 + 4) * LANES
    assert refusal(swiglu, "bfloat16", LANES, chip="ascend950").need_bytes == (2 + 2) * LANES


@triton.jit
def add_in_loop(a, b, out, n, SIZE: tl.constexpr):
    for start in range(0, n, SIZE):
        i = start + tl.arange(0, SIZE)
        tl.store(out + i, tl.load(a + i, i < n) + tl.load(b + i, i < n), i < n)


def test_a_loop_doubles_what_it_copies_while_that_fits():
    sizes = (12_288, 16_384, 24_576, 32_768)
    assert [verdict(add_in_loop, "float32", n) for n in sizes] == ["fits", "single", "single", "ub"]
    # With room to spare, the sum has two slots of its own, so that no load waits for a store.
    assert planned(add_in_loop, "float32", 1024).need_bytes("ub") == 6 * 4096


@triton.jit
def window(a, b, out, n, F: tl.constexpr, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    r, c = tl.arange(0, ROWS)[:, None], tl.arange(0, COLUMNS)[None, :]
    tl.store(out + r * n + c, F(a, r, c, n))


@pytest.mark.parametrize(
    ("load", "columns", "need_bytes"),
    [
        (lambda a, r, c, n: tl.load(a + r * n + c), 100, 32 * 104 * 4),
        (lambda a, r, c, n: tl.load(a + r * n + c), 3, 32 * 8 * 4),
        (lambda a, r, c, n: tl.load(a + r * n + c * n), 128, 32 * 128 * 32),
        (lambda a, r, c, n: tl.load(a + r * n + c, (r < n) & (c < n)), 128, 32 * 128 * 4),
        (lambda a, r, c, n: tl.load(a + r % n * n + c), 128, 32 * 128 * 4),  # no tile of offsets
        # The ranges; their sum, with scratch; its maximum with n; the load; the select's 64 B more.
        (lambda a, r, c, n: tl.load(a + r * n + c, r + c < n), 128, 640 + 1024 + 4 * 16_384 + 64),
    ],
)
def test_the_room_of_a_load(load, columns, need_bytes):
    assert planned(window, "float32", load, 32, columns).need_bytes("ub") == need_bytes


@triton.jit
def matmul(a, b, out, n, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr):
    r, c, total = tl.arange(0, M)[:, None], tl.arange(0, N), tl.zeros((M, N), tl.float32)
    for start in range(0, n, K):
        i = start + tl.arange(0, K)
        total += tl.dot(tl.load(a + r * n + i), tl.load(b + i[:, None] * n + c))
    tl.store(out + r * n + c, total.to(tl.float16))


def test_the_cube_holds_its_operands_twice_and_its_result_once():
    tiles = [(128, 256, 256), (128, 256, 512), (128, 256, 1024), (256, 256, 64)]
    assert [verdict(matmul, "float16", *t) for t in tiles] == ["fits", "single", "l1", "l0c"]
    found = planned(matmul, "float16", 100, 200, 40)
    assert found.need_bytes("l1") == 2 * (112 * 48 + 48 * 208) * 2
    assert (found.need_bytes("l0c"), found.need_bytes("ub")) == (112 * 208 * 4, 0)


@triton.jit
def attention(q, kv, out, n, M: tl.constexpr, N: tl.constexpr):
    r, d = tl.arange(0, M), tl.arange(0, 128)
    queries, total = tl.load(q + r[:, None] * 128 + d), tl.zeros((M, 128), tl.float32)
    top, weight = tl.full((M,), -1e9, tl.float32), tl.zeros((M,), tl.float32)
    for start in range(0, n, N):
        c = start + tl.arange(0, N)
        scores = tl.dot(queries, tl.trans(tl.load(kv + c[:, None] * 256 + d)))
        scores = tl.where(r[:, None] >= c, scores, -1e9)
        new_top = tl.maximum(top, tl.max(scores, 1))
        p, decay = tl.exp(scores - new_top[:, None]), tl.exp(top - new_top)
        values = tl.load(kv + c[:, None] * 256 + 128 + d)
        total = total * decay[:, None] + tl.dot(p.to(tl.float16), values)
        top, weight = new_top, weight * decay + tl.sum(p, 1)
    tl.store(out + r[:, None] * 128 + d, total / weight[:, None])


def test_two_vector_cores_share_the_rows_though_one_range_serves_both_axes():
    square = planned(attention, "float16", 128, 128)
    assert [part.cores_per_block for part in square.parts] == [1, 2]
    assert square.need_bytes("l1") == (1 + 2 * 3) * 32_768 and not square.is_single_buffered
    assert verdict(attention, "float16", 128, 512) == "l0c"


@triton.jit
def centred(a, b, out, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    row = tl.load(a + i * n)
    mean = tl.sum(row) / SIZE
    tl.store(out + i, row - mean)


def test_a_refusal_names_the_need_the_limit_the_tiles_and_a_way_out():
    first, *tiles, advice = str(refusal(centred, "float32", 4096)).splitlines()
    line = centred.definition.lineno
    assert first.startswith(
        f"{__file__}:{line + 3}: UB overflows: it needs 262,176 B and holds 196,608"
    )
    assert [" ".join(tile.split()) for tile in tiles[:2]] == [
        f"131,072 B row (line {line + 2}): float32[4096], at 32 B for each element",
        f"131,072 B scratch of the sum (line {line + 3})",
    ]
    assert "74% or less" in advice and "stride" in advice


@triton.jit
def crowded(a, b, out, n, SIZE: tl.constexpr):
    i = tl.arange(0, SIZE)
    x, y = tl.load(a + i), tl.load(b + i)
    for turn in range(n):
        z = tl.erf(tl.load(a + (turn + 1) * SIZE + i).to(tl.float16).to(tl.float32))
        if turn % 2:
            x = tl.maximum(x, z)
        x, y = y + tl.sin(z), tl.where(x > y, x, z)
        tl.store(out + turn * SIZE + i, x - y)


@pytest.fixture(params=["ascend910b3", "ascend950"])
def _chip(request, one_torch_thread):
    farm.enable(request.param)
    yield
    farm.enable()


@pytest.mark.parametrize("size", [64, 3072, 4096, 6144])
def test_values_survive_however_tightly_the_buffers_are_packed(size, _chip):
    a, b = torch.randn(4, size, generator=torch.manual_seed(0)), torch.randn(size)
    out, x, y, expected = torch.zeros(3, size).npu(), a[0], b, []
    crowded[(1,)](a.npu(), b.npu(), out, 3, size)
    for turn in range(3):
        z = a[turn + 1].half().float().erf()
        x = torch.maximum(x, z) if turn % 2 else x
        x, y = y + z.sin(), torch.where(x > y, x, z)
        expected.append(x - y)
    torch.testing.assert_close(out.cpu(), torch.stack(expected))


@triton.jit
def whole_tile(a, b, out, n, F: tl.constexpr, SHAPE: tl.constexpr):
    result = F(tl.load(a + places(SHAPE)))
    tl.store(out + places(result.shape), result)


def places(shape):
    offsets = tl.arange(0, shape[0])
    for size in shape[1:]:
        offsets = tl.expand_dims(offsets, -1) * size + tl.arange(0, size)
    return offsets


@pytest.mark.parametrize(
    ("function", "reference", "dtype", "shape"),
    [
        (tl.abs, torch.abs, "int8", (3, 2, 257)),
        (lambda x: x % 7, lambda x: x.fmod(7), "int8", (2, 8, 4, 8, 8)),
        (lambda x: tl.sum(x, 1), lambda x: x.sum(1), "int8", (3, 2, 257)),
        (lambda x: tl.xor_sum(x, 1), lambda x: x[:, 0] ^ x[:, 1], "int8", (23, 2, 257)),
        (lambda x: tl.max(x, 1), lambda x: x.amax(1), "int32", (741, 2)),
        (lambda x: x.permute(2, 0, 1), lambda x: x.permute(2, 0, 1), "int8", (3, 2, 257)),
        (lambda x: x.logical_and(x + 1), lambda x: x.logical_and(x + 1), "int64", (8192,)),
        # The narrower lanes overwrite the wider ones, which no one instruction covers.
        (lambda x: x.to(tl.float16), torch.Tensor.half, "float32", (3, 5, 7, 2, 3)),
    ],
)
def test_odd_shapes_that_the_compiler_fits(function, reference, dtype, shape, _chip):
    x = torch.randint(-128, 128, shape, generator=torch.manual_seed(0)).to(getattr(torch, dtype))
    expected = reference(x).to(x.dtype)
    out = torch.zeros(expected.shape, dtype=x.dtype).npu()
    whole_tile[(1,)](x.npu(), None, out, 0, function, shape)
    assert torch.equal(out.cpu(), expected)


@triton.jit
def batch_of_products(a, b, out, n):
    i, kept = places((9, 64, 16)), tl.arange(0, 9)[:, None, None] < n
    product = tl.dot(tl.load(a + i), tl.load(b + i).permute(0, 2, 1))
    tl.store(out + places((9, 64, 64)), product.to(tl.float16), kept)


@pytest.mark.parametrize("count", [7, 9])
def test_a_batch_that_goes_straight_out_need_not_fit_l0c_whole(count, _chip):
    a, b = torch.randint(-4, 5, (2, 9, 64, 16), generator=torch.manual_seed(0)).half()
    out = torch.zeros(9, 64, 64).half().npu()
    batch_of_products[(1,)](a.npu(), b.npu(), out, count)
    assert torch.equal(out[:count].cpu(), (a @ b.mT)[:count]) and not out[count:].any()


@triton.jit
def masked_copy(a, b, out, n):
    i = places((128, 64))
    tl.store(out + i, tl.load(a + i, i < n, 0), i < n)


def test_a_masked_store_of_int64_selects_in_place(_chip):
    x, out = torch.arange(8192), torch.full((8192,), -1).npu()
    masked_copy[(1,)](x.npu(), None, out, 8000)
    assert torch.equal(out.cpu(), x.where(x < 8000, -1))
