"""A program's accesses keep their order, though a cube and two vector cores share them."""

import torch
import triton
import triton.language as tl


@triton.jit
def overlapping(x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    product = tl.dot(tl.load(x + tile), tl.load(x + tile))
    for turn in range(3):
        tl.store(out + turn * 4 * 16 + tile, product + turn)


def test_a_later_store_covers_an_earlier_one():
    x, expected = torch.randint(0, 5, (16, 16)).float(), torch.zeros(24, 16)
    overlapping[(1,)](x.npu(), out := expected.npu())
    for turn in range(3):
        expected[4 * turn :][:16] = x @ x + turn
    assert torch.equal(out.cpu(), expected)


@triton.jit
def through_a_table(table, x, out):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    tl.store(tl.load(table).to(tl.pointer_type(tl.float32)) + tile, 2.0)
    tl.store(out + tile, tl.dot(tl.load(x + tile), tl.load(x + tile)))


def test_a_product_sees_what_was_stored_through_a_loaded_pointer():
    x, out = torch.ones(16, 16, device="npu"), torch.zeros(16, 16, device="npu")
    through_a_table[(1,)](torch.tensor([x.data_ptr()], device="npu"), x, out)
    assert out.unique().tolist() == [64]
