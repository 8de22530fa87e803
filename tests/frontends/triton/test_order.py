"""Values keep their order, whichever cores and buffers the passes give them."""

import pytest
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


@triton.jit
def patched(x, out):
    tile = tl.arange(0, 4)[:, None] * 4 + tl.arange(0, 4)[None, :]
    a, b = tl.load(x + tile), tl.load(x + tile + 1)
    for _ in range(3):
        patch = tl.insert_slice(a, tl.full((1, 1), 9.0, tl.float32), (0, 0), (1, 1), (1, 1))
        a = tl.where(patch > b, b, 1.0)
        b = patch + b
    tl.store(out + tile, a + b)


def test_a_tile_made_in_a_carried_ones_place_outlives_its_renewal():
    x = torch.randint(0, 9, (17,)).float()
    patched[(1,)](x.npu(), out := torch.zeros(16, device="npu"))
    a, b = x[:16], x[1:]
    for _ in range(3):
        patch = torch.cat([torch.tensor([9.0]), a[1:]])
        a, b = torch.where(patch > b, b, 1.0), patch + b
    assert torch.equal(out.cpu(), a + b)


@triton.jit
def sorted_as_unsigned(x, out, DTYPE: tl.constexpr):
    lanes = tl.arange(0, 4)
    tl.store(out + lanes, tl.sort(tl.load(x + lanes).to(DTYPE)).to(tl.float32))


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_unsigned_numbers_sort_by_their_values(bits):
    x = torch.tensor([0.75, 0.25, 0.5, 0]).npu() * 2.0**bits
    sorted_as_unsigned[(1,)](x, out := torch.empty_like(x), getattr(tl, f"uint{bits}"))
    assert out.tolist() == sorted(x.tolist())


@triton.jit
def powers(x, out, turns):
    tile = tl.arange(0, 16)[:, None] * 16 + tl.arange(0, 16)[None, :]
    power = tl.load(x + tile) + 1
    for _ in range(turns):
        power = tl.dot(power, tl.load(x + tile)) + 1
    tl.store(out + tile, power)


def test_two_vector_cores_keep_their_tiles_if_the_cube_has_no_turn():
    x = torch.arange(256.0).npu()
    powers[(1,)](x, out := torch.zeros_like(x), 0)
    assert torch.equal(out, x + 1)
