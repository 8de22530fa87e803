"""Bitwise operations against NumPy, and tiles whose valid shape is empty."""

import numpy as np
import pytest
import torch
from torch.testing import assert_close

from farm.device_sim import KernelFault
from farm.frontends import pro as pl
from farm.frontends.kernel import Unsupported

FUNCTIONS = {"and_": np.bitwise_and, "or_": np.bitwise_or, "xor": np.bitwise_xor}
FUNCTIONS |= {"shl": np.left_shift, "shr": np.right_shift}
Space, vf = pl.MemorySpace, pl.vf


def in_registers(formula):
    @pl.vector_function
    def function(out, a, b):
        vf.store_align(out, formula(vf.load_align(a), vf.load_align(b)))

    return function


@pytest.mark.parametrize("dtype", ["int16", "uint16", "int32", "uint32", "uint8"])
def test_bitwise_operations_on_tiles_and_registers(apply, dtype):
    limits, random = np.iinfo(dtype), np.random.default_rng(0)
    a = random.integers(limits.min, limits.max, (1, 2048 // limits.bits), dtype, endpoint=True)
    b = random.integers(0, limits.bits, a.shape, dtype)

    def check(operation, expected):
        out = apply(operation, *map(torch.from_numpy, (a, b, np.empty_like(a))))
        np.testing.assert_array_equal(out.numpy(), expected)

    for name, reference in FUNCTIONS.items():
        check(getattr(pl, name), reference(a, b))
        check(lambda out, x, y, n=name: getattr(pl, f"{n.strip('_')}s")(out, x, 5), reference(a, 5))
        check(in_registers(getattr(vf, name)), reference(a, b))
    check(lambda out, x, y: pl.not_(out, x), ~a)
    low = np.arange(a.size) < 3
    check(in_registers(lambda x, y: vf.not_(x, vf.update_mask(3))), ~a * low)
    check(in_registers(lambda x, y: vf.shift_right(x, 4, vf.update_mask(3))), (a >> 4) * low)


def test_a_scalar_too_wide_for_an_instruction_is_refused_with_its_line(apply):
    tensors, mask = torch.zeros(3, 1, 32, dtype=torch.int64), 2**63 - 1
    with pytest.raises(Unsupported, match=r"tails.py:\d+: .*more than 63 bits"):
        apply(lambda out, x, y: pl.ands(out, x, mask), *tensors)
    with pytest.raises(Unsupported, match="more than 63 bits"):
        apply(in_registers(lambda x, y: vf.and_(x, mask)), *tensors)


def test_masks_combine_and_floats_are_refused(apply):
    def formula(a, b):
        either = vf.or_(vf.gt(a, 0.5), vf.not_(vf.gt(b, 0.0)), vf.update_mask(50))
        return vf.select(a, b, vf.xor(either, vf.create_mask(pl.MaskPattern.M3)))

    x, y, out = torch.randn(3, 1, 64)
    lanes = torch.arange(64)
    on = (((x > 0.5) | (y <= 0)) & (lanes < 50)) ^ (lanes % 3 == 0)
    assert_close(apply(in_registers(formula), x, y, out), x.where(on, y))
    with pytest.raises(KernelFault, match="and_ takes tiles of integers"):
        apply(pl.and_, x, y, out)


@pytest.mark.parametrize("rows", [1, 11, 32])
def test_blocks_past_the_end_do_nothing(tile, rows):
    @pl.jit
    def kernel(x, out, places):
        top = 8 * pl.get_block_idx()
        valid = pl.max(0, pl.min(8, rows - top))
        a, b, tmp = (tile(slot, [8, 64], valid_shape=[valid, 64]) for slot in range(3))
        largest, place = tile(3, [8, 1]), tile(4, [8, 1], pl.DT_INT32)
        mask, strips = tile(5, [8, 32], pl.DT_UINT8), tile(6, [8, 64], layout=pl.NZ)
        for each, columns in ((largest, 1), (place, 1), (strips, 64)):
            pl.set_validshape(each, [valid, columns])
        pl.load(a, x, [top, 0])
        pl.maximum(largest, a, tmp, dim=0)
        pl.argmax(place, a, tmp)
        pl.expand_sub(b, a, largest)
        pl.gt(mask, a, 0.0)
        pl.select(b, mask, b, 7.0)
        pl.move(strips, b)
        pl.store(out, strips, [top, 0])
        pl.store(places, place, [top, 0])

    (x, out), places = torch.randn(2, rows, 64), torch.empty(rows, 1, dtype=torch.int32)
    kernel[4](x, out, places)
    assert_close(out, (x - x.amax(1, True)).where(x > 0, 7.0))
    assert_close(places, x.argmax(1, True).int())


@pytest.mark.parametrize("rows", [0, 1])
def test_a_vector_core_may_get_none_of_a_product(tile, rows):
    @pl.jit
    def kernel(a, b, out):
        half = tile(5, [32, 64])
        with pl.section_cube():
            a_l1, b_l1 = (tile(slot, [64, 64], pl.DT_FP16, Space.Mat) for slot in (0, 1))
            left, right = (
                tile(2, [64, 64], a.dtype, Space.Left),
                tile(3, [64, 64], a.dtype, Space.Right),
            )
            acc = tile(4, [64, 64], pl.DT_FP32, Space.Acc, compact=1)
            for each in (a_l1, left, acc):
                pl.set_validshape(each, [rows, 64])
            for staged, operand, tensor in ((a_l1, left, a), (b_l1, right, b)):
                pl.load(staged, tensor, [0, 0])
                pl.move(operand, staged)
            pl.matmul(acc, left, right)
            pl.move(half, acc, acc_to_vec_mode=pl.AccToVecMode.DualModeSplitM)
            pl.system.set_cross_core(pipe=pl.PipeType.FIX, event_id=0)
        with pl.section_vector():
            pl.system.wait_cross_core(pipe=pl.PipeType.V, event_id=0)
            pl.set_validshape(half, [rows * (1 - pl.get_subblock_idx()), 64])
            pl.add(half, half, 1.0)
            pl.store(out, half, [pl.get_subblock_idx(), 0])

    (a, b), out = torch.randint(-4, 5, (2, 64, 64)).half(), torch.zeros(1, 64)
    kernel(a, b, out)
    assert_close(out, ((a @ b)[:1].float() + 1) * rows)


def test_an_empty_tile_is_all_padding_and_holds_no_values(tile):
    @pl.jit
    def kernel(x, out, pads):
        a, padded = tile(0, [8, 64], valid_shape=[8, 0]), tile(1, [8, 64], pad=pl.TilePad.zero)
        pl.load(a, x, [0, 64])
        if pads:
            pl.fillpad(padded, a)
        else:
            pl.exp(padded, a)
        pl.store(out, padded, [0, 0])

    x, out = torch.ones(2, 8, 64)
    kernel(x, out, True)
    assert not out.any()
    with pytest.raises(KernelFault, match="never written"):
        kernel(x, out, False)
