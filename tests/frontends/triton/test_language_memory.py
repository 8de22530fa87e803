"""Pointers, block pointers, descriptors, atomics and Ascend's accesses by index."""

import pytest
import torch
import triton
import triton.language as tl
import triton.language.extra.cann.extension as al
from torch.testing import assert_close
from triton.language.extra.ascend import libdevice

import farm


@triton.jit
def _store_below(out, a, b, n, FIRST: tl.constexpr, WIDENS: tl.constexpr):
    lanes = tl.arange(0, 8)
    places = lanes + FIRST + a + b if a is not None else lanes + FIRST
    tl.store(out + lanes, 1, mask=(places.to(tl.int64) if WIDENS else places) < n)


@pytest.mark.parametrize("widens", [False, True])
@pytest.mark.parametrize(
    "first, a, b, n",
    [
        (0, 2**30, 2**30 + 8, -(2**31) + 11),  # the whole range wraps
        (0, -(2**30), -(2**30) - 16, 5),
        (2**31 - 5, None, None, 2**31 - 3),  # it wraps halfway, so the mask has a gap
        (0, 2**30, 2**30 - 8, 2**31 - 3),  # it just fits
    ],
)
def test_a_range_in_a_mask_wraps_as_int32_does(first, a, b, n, widens):
    out = torch.zeros(8, dtype=torch.int32).npu()
    _store_below[(1,)](out, a, b, n, first, widens)
    places = (torch.arange(8) + first + (a or 0) + (b or 0)).int()
    assert out.cpu().tolist() == (places < n).int().tolist()


def test_a_range_that_a_launch_makes_wrap_halfway_is_a_fault():
    with pytest.raises(farm.FarmError, match=r"memory\.py:\d+: this int32 range overflows halfway"):
        _store_below[(1,)](torch.zeros(8).npu(), 2**30, 2**30 - 7, 5, 0, False)


def test_masked_lanes_get_other_or_zero_and_a_store_casts():
    @triton.jit
    def kernel(x, out, n):
        lanes = tl.arange(0, 6)
        tl.store(out + lanes, tl.load(x + lanes, lanes < n))
        tl.store(out + 6 + lanes, tl.load(x + n - 1 - lanes, lanes % 2 < (lanes < n), -1.5))
        (out + 12).store(tl.load(x + 100, mask=n > 100, other=9))

    out = torch.empty(13, dtype=torch.int16).npu()
    kernel[(1,)](torch.tensor([1.9, 2.9, -3.9, 4.9]).npu(), out, 4)
    assert out.tolist() == [1, 2, -3, 4, 0, 0, 4, -1, 2, -1, -1, -1, 9]


def test_a_block_pointer_pads_at_both_ends_and_advances():
    @triton.jit
    def kernel(x, out, rows, columns):
        source = tl.make_block_ptr(x, (columns, rows), (1, columns), (-1, 0), (4, 3), (0, 1))
        target = tl.make_block_ptr(out, (4, 8), (8, 1), (0, 0), (4, 3), (1, 0))
        for _ in range(3):
            tile = tl.load(source, boundary_check=(0, 1), padding_option="nan")
            tl.store(target, tile.to(target.dtype.element_ty), boundary_check=(1,))
            source, target = tl.advance(source, (0, 3)), target.advance([0, 3])

    x, out = torch.randn(7, 2), torch.zeros(4, 8, dtype=torch.float16).npu()
    kernel[(1,)](x.npu(), out, 7, 2)
    expected = torch.nn.functional.pad(x.T, (0, 1, 1, 1), value=torch.nan).half()
    assert_close(out.cpu(), expected, equal_nan=True)


def test_a_descriptor_keeps_to_its_tensor():
    @triton.jit
    def kernel(x, out, rows):
        source = tl.make_tensor_descriptor(x, [rows, 5], [5, 1], [2, 8])
        target = tl.make_tensor_descriptor(out, [rows, 6], [6, 1], [2, 8])
        row = tl.program_id(0) * source.block_shape[0]
        target.store([row, 0], source.load([row, 0]) + 1)
        target.atomic_add([row, 0], tl.full((2, 8), 2, target.dtype))

    x, out = torch.randn(5, 5), torch.zeros(5, 6).npu()
    kernel[(3,)](x.npu(), out, 5)
    assert_close(out.cpu(), torch.nn.functional.pad(x, (0, 1)) + 3)


def test_a_cast_pointer_reads_the_same_bytes():
    @triton.jit
    def kernel(x, out):
        lanes = tl.arange(0, 4)
        as_bytes = (x + 1).to(tl.pointer_type(tl.uint8))
        tl.store(out + lanes, tl.load(as_bytes + lanes))
        tl.store(out + 4, tl.load((as_bytes + 2).to(tl.pointer_type(tl.int16))))

    out = torch.zeros(5, dtype=torch.int32).npu()
    kernel[(1,)](torch.tensor([0, 0x04030201], dtype=torch.int32).npu(), out)
    assert out.tolist() == [1, 2, 3, 4, 0x0403]


def test_pointers_are_chosen_at_run_time_and_made_from_integers():
    @triton.jit
    def kernel(a, b, table, out):
        lanes, row = tl.arange(0, 4), tl.program_id(0)
        chosen = a if row == 0 else b
        listed = tl.load(table + row).to(tl.pointer_type(tl.float32))
        mixed = tl.where(lanes % 2 == 0, a + lanes, b + lanes)
        again = (a + 1).to(tl.int64).to(a.dtype)
        total = tl.load(chosen + lanes) + tl.load(listed + lanes) + tl.load(mixed) + tl.load(again)
        tl.store(out + 4 * row + lanes, total)

    a, b, c = (torch.randn(4).npu() for _ in range(3))
    out = torch.zeros(2, 4).npu()
    kernel[(2,)](a, b, torch.tensor([c.data_ptr(), a.data_ptr()]).npu(), out)
    a, b, c = a.cpu(), b.cpu(), c.cpu()
    mixed = torch.where(torch.arange(4) % 2 == 0, a, b)
    assert_close(out.cpu(), torch.stack([a + c, b + a]) + mixed + a[1])


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("add", torch.add),
        ("max", torch.maximum),
        ("min", torch.minimum),
        ("and", torch.bitwise_and),
        ("or", torch.bitwise_or),
        ("xor", torch.bitwise_xor),
        ("xchg", lambda old, new: new),
    ],
)
def test_atomics_update_the_masked_lanes_and_give_the_old_values(name, reference):
    @triton.jit
    def kernel(x, y, ATOMIC: tl.constexpr):
        lanes = tl.arange(0, 8)
        old = ATOMIC(x + lanes, tl.load(y + lanes), mask=lanes < 5, sem="relaxed")
        tl.store(y + lanes, old, lanes < 5)

    x, y = torch.randint(-50, 50, (2, 8), dtype=torch.int32)
    updated, old = x.npu(), y.npu()
    kernel[(1,)](updated, old, getattr(tl, f"atomic_{name}"))
    assert_close(updated.cpu(), torch.cat([reference(x, y)[:5], x[5:]]))
    assert_close(old.cpu()[:5], x[:5])


def test_compare_and_swap_changes_only_what_matches():
    @triton.jit
    def kernel(x):
        lanes = tl.arange(0, 4)
        tl.atomic_cas(x + lanes, 7, lanes)

    kernel[(1,)](x := torch.tensor([7, 8, 7, 9], dtype=torch.int32).npu())
    assert x.tolist() == [0, 8, 2, 9]


def test_ascends_accesses_by_index():
    @triton.jit
    def kernel(x, index, selected, gathered, scattered, put, put_by_shape):
        tile = tl.arange(0, 2)[:, None] * 3 + tl.arange(0, 3)
        places, rows = tl.load(index + tile), tl.load(index + tl.arange(0, 2))
        tl.store(selected + tile, al.index_select_simd(x, 0, rows, (5, 4), (-1, 1), (-1, 3)))
        values = al.gather_out_to_ub(x, places, 5, 0, (4, 1), (2, 3), (0, 0), other=-1.0)
        tl.store(gathered + tile, values)
        al.scatter_ub_to_out(scattered, values, places, 5, 0, (4, 1), (2, 3), (0, 0))
        al.index_put(put, rows, values, 0, 5, (2, 4), (0, 1), (4, 1))
        libdevice.index_put(put_by_shape, rows, values, 0, (5, 4), (0, 1))

    x, index = torch.randn(5, 4), torch.tensor([[4, 0, 2], [1, 9, 3]])
    outputs = [torch.zeros(shape).npu() for shape in [(2, 3)] * 2 + [(5, 4)] * 3]
    kernel[(1,)](x.npu(), index.npu(), *outputs)
    gathered = torch.where(index < 5, x.gather(0, index % 5), -1)
    scattered, put = torch.zeros(10, 4).scatter(0, index, gathered)[:5], torch.zeros(5, 4)
    put[[4, 0], 1:] = gathered
    assert_close([out.cpu() for out in outputs], [x[[4, 0], 1:], gathered, scattered, put, put])
