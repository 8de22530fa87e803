"""Scales, layouts, records, masks, scalars in memory, and the ways in which cores meet."""

import struct

import pytest
import torch
from torch.testing import assert_close

import farm
from farm.device_sim import KernelFault
from farm.frontends import pro as pl
from farm.frontends.kernel import Unsupported
from farm.frontends.pro.tiling_keys import TilingKeyField

Pipe, Space, HALF = pl.PipeType, pl.MemorySpace, pl.DT_FP16


def bits_of(number):
    return struct.unpack("i", struct.pack("f", number))[0]


@pytest.fixture
def product(tile):
    def product(a, b, staged=None):
        """Of 64 x 64 matrices. `staged` holds the left one already, or `a` has its valid rows."""
        dtype = b.dtype
        left, right = tile(2, [64, 64], dtype, Space.Left), tile(3, [64, 64], dtype, Space.Right)
        acc = tile(4, [64, 64], pl.DT_FP32 if dtype == HALF else pl.DT_INT32, Space.Acc, compact=1)
        if staged is None:
            pl.load(staged := tile(0, [64, 64], dtype, Space.Mat), a, [0, 0])
        pl.load(b_l1 := tile(1, [64, 64], dtype, Space.Mat), b, [0, 0])
        pl.move(left, staged)
        pl.move(right, b_l1)
        pl.matmul(acc, left, right)
        return acc

    return product


def small_integers(*shape):
    return torch.randint(-4, 5, shape).half()


@pytest.mark.parametrize("factor", [0.25, -0.5, 0.0])
def test_an_integer_scale_holds_the_bits_of_a_float(product, factor):
    @pl.jit
    def kernel(a, b, out, bits: pl.DT_INT32):
        with pl.section_cube():
            acc = product(a, b)
            for number, scale in enumerate((bits, bits + 0, 2)):
                pl.store(out, acc, [number, 0, 0], scale=scale)

    (a, b), out = small_integers(2, 64, 64), torch.empty(3, 64, 64, dtype=torch.int8)
    kernel(a, b, out, bits_of(factor))
    expected = torch.tensor([factor, factor, 2])[:, None, None] * (a @ b)
    assert torch.equal(out, expected.round().clamp(-128, 127).char())


@pytest.mark.parametrize(
    ("dtype", "out_dtype"), [(torch.half, torch.int8), (torch.int8, torch.half)]
)
def test_a_scale_for_each_column_leaves_the_accumulator_as_it_was(tile, product, dtype, out_dtype):
    @pl.jit
    def kernel(a, b, scales, out, plain):
        with pl.section_cube():
            table = tile(6, [1, 64], pl.DT_INT64, Space.Scaling)
            pl.load(staged := tile(5, [1, 64], pl.DT_INT64, Space.Mat), scales, [0, 0])
            pl.move(table, staged)
            pl.store(out, acc := product(a, b), [0, 0], scale=table)
            pl.store(plain, acc, [0, 0])

    (a, b), factors = small_integers(2, 64, 64), torch.randn(1, 64)
    scales = factors.view(torch.int32).long() & 0xFFFFFFFF | 1 << 46
    out = torch.empty(64, 64, dtype=out_dtype)
    plain = torch.empty(64, 64, dtype=torch.float32 if dtype == torch.half else torch.int32)
    kernel(a.to(dtype), b.to(dtype), scales, out, plain)
    expected = (a @ b).float() * factors
    assert torch.equal(plain.half(), a @ b)
    assert torch.equal(
        out,
        expected.half() if out_dtype == torch.half else expected.round().clamp(-128, 127).char(),
    )


@pytest.mark.parametrize("along_k", [True, False])
def test_left_tiles_end_to_end_join_along_k_and_no_other_way(tile, along_k):
    @pl.jit
    def kernel(a, b, out):
        with pl.section_cube():
            shape = [32, 32] if along_k else [16, 64]
            for half in (0, 1):
                pl.load(staged := tile(half, shape, HALF, Space.Mat), a, [0, 32 * half * along_k])
                pl.move(tile(2, shape, HALF, Space.Left, 2048 * half), staged)
            pl.load(staged := tile(3, [64, 32], HALF, Space.Mat), b, [0, 0])
            pl.move(right := tile(4, [64, 32], HALF, Space.Right), staged)
            acc = tile(5, [32, 32], space=Space.Acc)
            pl.matmul(acc, tile(2, [32, 64], HALF, Space.Left), right)
            pl.store(out, acc, [0, 0])

    a, b, out = small_integers(32, 64), small_integers(64, 32), torch.empty(32, 32)
    if along_k:
        kernel(a, b, out)
        assert torch.equal(out.half(), a @ b)
    else:
        with pytest.raises(Unsupported, match=r"\[32, 64\], where .* written as \[16, 64\]"):
            kernel(a, b, out)


@pytest.mark.parametrize("layout", [pl.NZ, pl.ZN])
def test_an_nz_tile_goes_into_l1_and_a_zn_tile_transposes_it(tile, product, layout):
    @pl.jit
    def kernel(a, b, out):
        staged = tile(0, [64, 64], HALF, Space.Mat, layout=layout)
        with pl.section_vector():
            top, rows, strips = (
                32 * pl.get_subblock_idx(),
                tile(0, [32, 64], HALF),
                tile(1, [33, 64], HALF, layout=pl.NZ, valid_shape=[32, 64]),
            )
            pl.load(rows, a, [top, 0])
            pl.move(strips, rows)
            pl.insert(staged, strips, [top, 0])
            pl.system.set_cross_core(pipe=Pipe.MTE3, event_id=0)
        with pl.section_cube():
            pl.system.set_mm_layout_transform(enabled=True)
            pl.system.wait_cross_core(pipe=Pipe.MTE1, event_id=0)
            pl.store(out, product(a, b, staged), [0, 0])

    (a, b), out = small_integers(2, 64, 64), torch.empty(64, 64)
    kernel(a, b, out)
    assert torch.equal(out.half(), (a if layout is pl.NZ else a.T) @ b)


def test_an_nz_tile_holds_strips(tile, apply):
    def repack(out, a, _):
        pl.move(tile(2, [4, 16], layout=pl.NZ), a)

    x = torch.randn(4, 16)
    assert torch.equal(apply(repack, x, x, torch.empty(8, 8)), torch.cat(x.chunk(2, 1)))


@pytest.mark.parametrize(
    ("axis", "valid", "first"), [(0, 33, 17), (0, 1, 1), (1, 33, 32), (1, 20, 16), (1, 9, 9)]
)
def test_a_dual_mode_halves_the_valid_part(tile, product, axis, valid, first):
    def along(size, other=64):
        return [other, size] if axis else [size, other]

    @pl.jit
    def kernel(a, b, out):
        half = tile(0, along(32))
        with pl.section_cube():
            pl.set_validshape(acc := product(a, b), along(valid))
            pl.move(half, acc, acc_to_vec_mode=pl.AccToVecMode(2 + axis))
            pl.system.set_cross_core(pipe=Pipe.FIX, event_id=0)
        with pl.section_vector():
            pl.system.wait_cross_core(pipe=Pipe.MTE3, event_id=0)
            start, stop = (first, valid) if pl.get_subblock_idx() else (0, first)
            if start < stop:
                pl.set_validshape(half, along(stop - start))
                pl.store(out, half, along(start, 0))

    (a, b), out = small_integers(2, 64, 64), torch.empty(along(valid))
    kernel(a, b, out)
    assert torch.equal(out.half(), (a @ b).narrow(axis, 0, valid))


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("ROUND", [258, -258, 260, 256, 256]),
        ("RINT", [256, -256, 260, 256, 256]),
        ("FLOOR", [256, -258, 258, 256, 256]),
        ("CEIL", [258, -256, 260, 258, 256]),
        ("TRUNC", [256, -256, 258, 256, 256]),
        ("ODD", [258, -258, 258, 258, 256]),
    ],
)
def test_a_cast_to_bfloat16_rounds_as_asked(apply, mode, expected):
    x = torch.tensor([[257, -257, 259, 256.5, 256, torch.inf, *[0] * 10]])
    out = apply(
        lambda o, a, _: pl.cast(o, a, mode=pl.RoundMode[f"CAST_{mode}"]), x, x, x.bfloat16()
    )
    assert out[0, :6].tolist() == [*expected, torch.inf]


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.int32])
def test_a_comparison_writes_bits_that_select_reads(tile, apply, name, dtype):
    x, y = (torch.randint(3, (2, 4, 256)) + (2**30 if dtype == torch.int32 else 0)).to(dtype)
    expected = getattr(torch, name)(x, y)
    bits = apply(getattr(pl, name), x, y, torch.empty(4, 32, dtype=torch.uint8))
    assert torch.equal(bits.long(), (expected.view(4, 32, 8) << torch.arange(8)).sum(-1))

    def choose(out, a, b):
        getattr(pl, name)(mask := tile(3, [4, 32], pl.DT_UINT8), a, b)
        pl.select(out, mask, a, 7, b)

    assert torch.equal(apply(choose, x, y, torch.empty_like(x)), x.where(expected, 7))


def test_other_names_and_transpose(tile, apply):
    def work(out, a, b):
        peaks = tile(3, [8, 1])
        pl.row_max(peaks, a, tile(4, [8, 16]))
        pl.row_expand_sub(a, a, peaks)
        pl.col_expand_mul(a, a, b)
        pl.muls(a, a, 2)
        pl.transpose(out, a)

    x, y = torch.randn(8, 16), torch.randn(1, 16)
    assert_close(apply(work, x, y, torch.empty(16, 8)), (2 * (x - x.amax(1, True)) * y).T)


def test_records_and_scalars_in_memory(tile):
    def helper(where: pl.Tile[[1, 8], pl.DT_INT32], bundle):
        pl.setval(where, 3, bundle.pair[1] + pl.constexpr(1))

    @pl.jit
    @pl.jit
    def kernel(out):
        records, own = pl.struct_array(2, "Slot", count=1, sizes=[0, 0]), pl.struct("Own", n=5)
        records[1].sizes[0] = own.n = own.n + records[0].count
        pl.expands(row := tile(0, [1, 8], pl.DT_INT32), 9)
        helper(row, pl.make_tuple(pair=(0, 40)))
        pl.setval(out, 8, records[0].sizes[0] + 10 * records[1].sizes[0])
        out[1, 1] = pl.getval(out, 8) + pl.getval(row, 3) + out[1, 2]
        pl.store(out, row, [0, 0])
        pl.system.bar_all()
        out[1, 3] = out[0, 3] + out[1, 0]

    kernel(out := torch.ones(2, 8, dtype=torch.int32))
    assert out[:, :4].tolist() == [[9, 9, 9, 41], [60, 102, 1, 101]]


@pytest.mark.parametrize(
    "use", [lambda its: its[2], lambda its: its[-1], list, lambda its: setattr(its[0], "m", 1)]
)
def test_a_misuse_of_records_is_a_fault(use):
    with pytest.raises(KernelFault):
        use(pl.struct_array(2, "Slot", n=1))


def test_a_stride_lasts_for_the_rest_of_one_core(tile):
    @pl.jit
    def kernel(x, out):
        rows = tile(0, [2, 8])
        for turn in pl.range(2):
            pl.load(rows, x, [0, 0])
            pl.store(out, rows, [pl.get_block_idx(), turn, 0, 0])
            pl.set_stride(x, [24, 1])

    x, out = torch.randn(4, 8), torch.empty(2, 2, 2, 8)
    kernel[2](x, out)
    assert torch.equal(out, x[torch.tensor([[0, 1], [0, 3]])].expand(2, 2, 2, 8))


def test_a_kernel_prints_at_each_launch(tile, capsys):
    @pl.jit
    def kernel(x):
        pl.printf("%lld of %.1f\n", pl.get_block_idx(), 2.0)
        pl.pto_assert(pl.get_block_idx() == 0, "block %d", 1)

    @pl.jit
    def dump(x):
        pl.load(row := tile(0, [1, 8]), x, [0, 0])
        pl.dump_data(row, [0, 2], [1, 2])

    for each in (kernel[2], kernel[2], dump):
        each(torch.arange(8.0)[None])
    twice = 2 * "0 of 2.0\n1 of 2.0\nassertion failed: block 1\n"
    assert capsys.readouterr().out.startswith(twice)
    dump(torch.arange(8.0)[None])
    assert "[[2., 3.]]" in capsys.readouterr().out


def test_a_tiling_key_is_checked_and_reaches_helpers():
    class Key:
        Fill = TilingKeyField(bits=1, values=[3, 4])
        Place = TilingKeyField(bits=2, values=[0, 1, 2])

        def is_valid(self, key):
            return key != (4, 2)

    def helper(out):
        out[Place] = Fill  # noqa: F821

    @pl.jit(tiling_key=Key)
    def kernel(out):
        helper(out)

    kernel[None, 1, {"Fill": 4, "Place": 1}](out := torch.zeros(3))
    assert out.tolist() == [0, 4, 0]
    for key, says in [
        ({"Fill": 5, "Place": 1}, "one of"),
        ({"Fill": 4, "Place": 2}, "refuses"),
        ({}, "no value"),
    ]:
        with pytest.raises(KernelFault, match=says):
            kernel[None, 1, key](out)
    with pytest.raises(KernelFault, match="cannot number"):
        TilingKeyField(bits=1, values=[0, 1, 2])


def by_flag(mode):
    pl.system.set_cross_core(pipe=Pipe.MTE3, event_id=1, sync_mode=mode)
    pl.system.wait_cross_core(pipe=Pipe.MTE2, event_id=1, sync_mode=mode)


@pytest.mark.parametrize(
    ("meet", "joins_blocks"),
    [
        (lambda: pl.system.sync_all(core_type=pl.SyncCoreType.AIV_ONLY), True),
        (lambda: by_flag(pl.CrossCoreSyncMode.INTER_BLOCK), True),
        (lambda: by_flag(pl.CrossCoreSyncMode.INTER_SUBBLOCK), False),
    ],
)
def test_vector_cores_meet_without_the_cubes(tile, meet, joins_blocks):
    @pl.jit
    def swap(x, between, out, distance):
        with pl.section_cube():
            pl.system.sync_all(core_type=pl.SyncCoreType.AIC_ONLY)
        with pl.section_vector():
            row, core = tile(0, [1, 8]), pl.get_block_idx()
            pl.load(row, x, [core, 0])
            pl.store(between, row, [core, 0])
            meet()
            pl.load(row, between, [core ^ distance, 0])
            pl.store(out, row, [core, 0])

    x, between, out = torch.randn(3, 4, 8)
    swap[2](x, between, out, distance := 1 + joins_blocks)
    assert torch.equal(out, x[torch.arange(4) ^ distance])
    if not joins_blocks:
        with pytest.raises(KernelFault, match="a race"):
            swap[2](x, between, out, 2)


@pytest.mark.parametrize("odd_block", [None, 0, 2, 3])
def test_blocks_may_store_equal_values_in_one_place(tile, odd_block):
    @pl.jit
    def kernel(x, out):
        rows, top = tile(0, [8, 8]), pl.get_block_idx()
        pl.load(rows, x, [top + (top == odd_block), 0])
        pl.store(out, rows, [top, 0])

    x, out = torch.zeros(12, 8), torch.ones(11, 8)  # the verdict holds for other data too
    if odd_block is None:
        with pytest.warns(UserWarning, match="the values are equal"):
            kernel[4](x, out)
        assert not out.any()
    else:
        with pytest.raises(KernelFault, match="two cores write one element"):
            kernel[4](x, out)


def test_a_switch_turns_a_hazard_into_a_warning():
    @pl.jit
    def kernel(x, out):
        row = pl.make_tile(pl.TileType([1, 8], pl.DT_FP32), addr=0)
        pl.load(row, x, [0, 0])
        pl.store(out, row, [0, 0])

    farm.enable(hazards="warn")
    with pytest.warns(UserWarning, match="a race"):
        kernel(torch.ones(1, 8), out := torch.zeros(1, 8))
    assert out.all()
    farm.enable()
    with pytest.raises(KernelFault, match="a race"):
        kernel(out, out.clone())


def unfenced(tile, a, fence):
    b = pl.make_tile(pl.TileType([16, 256], HALF), addr=0x8000)
    pl.neg(b, a)
    fence()
    pl.neg(a, b)


@pytest.mark.parametrize(
    ("work", "warning", "on_950"),
    [
        (lambda tile, a: pl.neg(a[:, 8:24], a[:, :16]), "16 B into a 32 B block", True),
        (lambda tile, a: tile(1, [5, 64], HALF, Space.Left), "not whole fractals", True),
        (
            lambda tile, a: pl.sum(tile(1, [1, 256], HALF), a, tile(2, [16, 256], HALF), dim=1),
            "in float16",
            False,
        ),
        (
            lambda tile, a: pl.row_max(tile(1, [16, 1], HALF), a, tile(2, [16, 1], HALF)),
            "under half",
            False,
        ),
        (
            lambda tile, a: pl.mul(column := tile(0, [16, 1], HALF), column, 2),
            "column-major",
            False,
        ),
        (lambda tile, a: unfenced(tile, a, lambda: None), "bar_v", False),
        (lambda tile, a: unfenced(tile, a, pl.system.bar_v), None, False),
    ],
)
def test_what_a_board_may_refuse_is_warned_of_by_chip(tile, recwarn, work, warning, on_950):
    @pl.jit
    def kernel(x, out):
        pl.load(a := tile(0, [16, 256], HALF), x, [0, 0])
        pl.store(out, a, [0, 0])
        work(tile, a)

    for device, is_warned in (("ascend910b3", warning is not None), ("ascend950", on_950)):
        farm.enable(device)
        recwarn.clear()
        kernel(*torch.ones(2, 16, 256).half())
        assert [warning in str(caught.message) for caught in recwarn] == [True] * is_warned


def test_scales_that_were_never_loaded_are_a_fault(tile):
    @pl.jit
    def kernel():
        with pl.section_cube():
            staged = tile(5, [1, 64], pl.DT_INT64, Space.Mat)
            pl.move(tile(6, [1, 64], pl.DT_INT64, Space.Scaling), staged)

    with pytest.raises(KernelFault, match="never written"):
        kernel()


@pytest.mark.parametrize(("factor", "least"), [(-1.0, 0.0), (1.0, 500.0)])
def test_stores_that_differ_only_for_some_inputs_are_a_fault(tile, factor, least):
    @pl.jit
    def kernel(x, out):
        pl.load(row := tile(0, [1, 64]), x, [pl.get_block_idx(), 0])
        pl.mul(row, row, factor)
        pl.maximum(row, row, least)
        pl.store(out, row, [0, 0])

    with pytest.raises(KernelFault, match="two cores write one element"):
        kernel[2](torch.zeros(2, 64), torch.empty(1, 64))
