"""The `vf` language, against torch. As in PyPTO Pro, `vf` needs no import."""

# ruff: noqa: F821

import pytest
import torch
from torch.testing import assert_close

from farm.device_sim import KernelFault, load_profile
from farm.device_sim.timing import time_program
from farm.frontends import pro as pl
from farm.frontends.kernel import Call

FP32, FP16, LANES = pl.DT_FP32, pl.DT_FP16, torch.arange(64)


@pytest.fixture
def stored(apply):
    """What `formula(a, b)` gives, for two rows that fill a register each."""

    def stored(formula, x, y, dtype=torch.float32):
        @pl.vector_function
        def function(out, a, b):
            vf.store_align(out, formula(vf.load_align(a, 0), vf.load_align(b)), vf.create_mask())

        return apply(
            function, x[None], y[None], torch.empty(1, 256 // dtype.itemsize, dtype=dtype)
        )[0]

    return stored


def mask(name="ALL", dtype=FP32):
    return pl.vf.create_mask(pattern=pl.MaskPattern[name], dtype=dtype)


@pytest.mark.parametrize(
    ("make_mask", "on"),
    [
        (lambda a: mask(), LANES >= 0),
        (lambda a: mask("ALLF"), LANES < 0),
        (lambda a: mask("VL3"), LANES < 3),
        (lambda a: mask("VL32", FP16), LANES < 16),
        (lambda a: mask("Q"), LANES < 16),
        (lambda a: mask("M3"), LANES % 3 == 0),
        (lambda a: pl.vf.update_mask(50, dtype=FP32), LANES < 50),
        (lambda a: pl.vf.update_mask(99), LANES >= 0),
        (lambda a: pl.vf.gt(a, 20, mask("M4")), (LANES > 20) & (LANES % 4 == 0)),
    ],
)
def test_lanes_that_are_off_are_zeroed_skipped_and_left_alone(stored, apply, make_mask, on):
    x, y, vf = LANES.float(), torch.rand(64), pl.vf
    assert_close(stored(lambda a, b: vf.sub(a, b, make_mask(a)), x, y), (x - y) * on)
    assert_close(stored(lambda a, b: vf.select(a, b, make_mask(a)), x, y), x.where(on, y))
    assert_close(
        stored(lambda a, b: vf.reduce_sum(b, make_mask(a)), x, y), (y * on).sum() * (LANES == 0)
    )

    @pl.vector_function
    def overwrite(out, a, b):
        vf.store_align(out, vf.load_align(b))
        vf.store_align(out, vf.load_align(a), make_mask(vf.load_align(a)))

    assert_close(apply(overwrite, x[None], y[None], torch.empty(1, 64))[0], x.where(on, y))


@pytest.mark.parametrize(
    ("formula", "reference"),
    [
        (
            lambda vf, a, b: vf.div(vf.adds(a, 1, mask()), vf.sqrt(b, mask()), mask()),
            lambda x, y: (x + 1) / y.sqrt(),
        ),
        (
            lambda vf, a, b: vf.exp_sub(a, vf.min(a, b, mask()), mask()),
            lambda x, y: (x - x.minimum(y)).exp(),
        ),
        (
            lambda vf, a, b: vf.full(vf.reduce_max(a, mask("H")), mask()),
            lambda x, y: x[:32].max().expand(64),
        ),
        (lambda vf, a, b: vf.full(2, mask("VL1"), dtype=FP32), lambda x, y: 2.0 * (LANES == 0)),
        (lambda vf, a, b: vf.de_interleave(a, b)[1], lambda x, y: torch.cat([x, y])[1::2]),
        (
            lambda vf, a, b: vf.interleave(a, b)[1],
            lambda x, y: torch.stack([x, y], 1).flatten()[64:],
        ),
    ],
)
def test_arithmetic(stored, formula, reference):
    x, y = torch.rand(2, 64)
    assert_close(stored(lambda a, b: formula(pl.vf, a, b), x, y), reference(x, y))


def test_merging_keeps_the_lanes_of_the_variable_that_is_assigned(stored):
    def formula(a, b):
        b = pl.vf.muls(a, 2, mask("H"), mode=pl.MergeMode.MERGING)
        return b

    x, y = torch.rand(2, 64)
    assert_close(stored(formula, x, y), torch.cat([2 * x[:32], y[32:]]))


def test_the_narrow_type_takes_every_second_or_fourth_lane(stored):
    x, vf, one = 200 * torch.randn(64), pl.vf, pl.CastLayout.ONE
    narrow = stored(lambda a, b: vf.astype(a, mask(), dtype=FP16, layout=one), x, x, torch.half)
    assert torch.equal(narrow.view(64, 2), torch.stack([0 * x, x], 1).half())
    wide = stored(lambda a, b: vf.astype(a, mask(), dtype=FP32, layout=one), narrow, narrow)
    assert torch.equal(wide, x.half().float())
    floor = {"dtype": pl.DT_INT8, "round_mode": pl.RoundMode.CAST_FLOOR, "saturate": True}
    tiny = stored(lambda a, b: vf.astype(a, mask(), **floor), x, x, torch.int8)
    assert torch.equal(tiny[::4], x.floor().clamp(-128, 127).char())


@pytest.mark.parametrize(
    ("name", "places"),
    [
        ("BRC_B32", 0 * LANES),
        ("DS", 2 * LANES),
        ("US_B32", LANES // 2),
        ("DINTLV_B32", 2 * LANES + 1),
    ],
)
def test_a_load_spreads_its_elements(apply, name, places):
    @pl.vector_function
    def function(out, a, _):
        loaded = vf.load_align(a + 8, 8, dist=pl.LoadDist[name])
        vf.store_align(out, loaded[1] if isinstance(loaded, tuple) else loaded, mask())

    x = torch.randn(3, 64)
    assert torch.equal(apply(function, x, x, torch.empty(1, 64))[0], x.flatten()[16 + places])


def test_block_stores_write_an_nz_tile(tile, apply):
    @pl.vector_function
    def repack(strips, rows):
        blocks = {"data_copy_mode": DataCopyMode.DATA_BLOCK_COPY, "block_stride": 5}
        for row in pl.range(4):
            loaded = vf.load_align(rows, 64 * row)
            vf.store_align(strips, loaded, mask(), **blocks, repeat_stride=1, post_update=True)

    def there_and_back(out, a, _):
        repack(strips := tile(3, [5, 64], layout=pl.NZ), a)
        pl.move(out, strips)

    x = torch.randn(4, 64)
    assert torch.equal(apply(there_and_back, x, x, torch.empty(4, 64)), x)


@pytest.mark.parametrize("has_barrier", [False, True])
def test_a_load_after_a_store_needs_a_barrier(apply, recwarn, has_barrier):
    @pl.vector_function
    def function(out, a, b):
        vf.store_align(b + 5, vf.load_align(a), mask(), dist=pl.StoreDist.FIRST_ELEMENT)
        if has_barrier:
            vf.mem_bar(mode=pl.MemBarMode.VST_VLD)
        vf.store_align(out, vf.load_align(b), mask())

    x, y = torch.randn(2, 1, 64)
    assert torch.equal(apply(function, x, y, torch.empty(1, 64)), y.where(LANES != 5, x[0, 0]))
    assert ["no vf.mem_bar" in str(each.message) for each in recwarn] == [True] * (not has_barrier)


@pl.vector_function
def doubled(to, source, offset=0):
    for row in pl.range(source.shape[0]):
        vf.store_align(
            to + offset, vf.muls(vf.load_align(source, 64 * row), 2, mask()), mask(), 64 * row
        )


@pytest.mark.parametrize(
    ("work", "says"),
    [
        (lambda out, a, b: doubled(out, a, 3), "misaligned"),
        (lambda out, a, b: doubled(out, a, 70_000), "out of bounds"),
        (lambda out, a, b: doubled(out, pl.make_tile(a.storage.type, addr=0)), "a race"),
        (lambda out, a, b: (doubled(a, a, 4096), pl.move(out, b)), "a race"),
        (lambda out, a, b: pl.vf.create_mask(), "only inside a function"),
    ],
)
def test_mistakes_are_caught(apply, work, says):
    with pytest.raises(KernelFault, match=rf"test_pro_registers.py:\d+: .*{says}"):
        apply(work, *torch.randn(3, 2, 64))


def test_it_takes_the_cycles_of_its_busier_unit_on_the_vector_pipe(tile):
    @pl.jit
    def kernel(rows):
        doubled(tile(0, [rows, 64]), tile(1, [rows, 64]))

    chip = load_profile("ascend950")
    few, many = (
        time_program(kernel.compile(Call(profile=chip, tensors=[], arguments=[rows])).program, chip)
        for rows in (20, 60)
    )
    assert many.loads()["aiv_vec"] - few.loads()["aiv_vec"] == 40 * 2  # a load and a store a row


def test_a_function_that_asks_for_its_block_is_recorded_for_each(tile):
    @pl.vector_function
    def number(out):
        vf.store_align(out, vf.full(pl.get_block_idx(), mask(), dtype=FP32), mask())

    @pl.jit
    def kernel(out):
        number(row := tile(0, [1, 64]))
        pl.store(out, row, [pl.get_block_idx(), 0])

    kernel[4](out := torch.empty(4, 64))
    assert out[:, 0].tolist() == [0, 1, 2, 3]


def test_a_new_pointer_starts_where_it_is_told_to(apply):
    @pl.vector_function
    def twice(out, a, b):
        for source in (a, b):
            pointer = out + 0
            for row in pl.range(2):
                options = {"data_copy_mode": DataCopyMode.DATA_BLOCK_COPY, "repeat_stride": 8}
                loaded = vf.load_align(source, 64 * row)
                vf.store_align(pointer, loaded, mask(), post_update=True, **options)

    x, y, out = torch.randn(3, 2, 64)
    assert torch.equal(apply(twice, x, y, out), y)
