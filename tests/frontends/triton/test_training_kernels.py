"""Idioms of the kernels that train models."""

import torch
import triton
import triton.language as tl


def test_a_loaded_row_is_carried_beside_a_product():
    @triton.jit
    def decayed(x, gates, out, turns, N: tl.constexpr):
        row = tl.arange(0, N)
        square = row[:, None] * N + row[None, :]
        state, before = tl.zeros((N, N), tl.float32), tl.load(gates + row)
        for turn in range(1, turns):
            gate = tl.load(gates + turn * N + row)
            state, before = state * (gate - before)[:, None], gate
            state += tl.dot(tl.load(x + square), tl.load(x + square))
        tl.store(out + square, state)

    x, gates = torch.randint(-3, 4, (16, 16)).float(), torch.randint(-3, 4, (4, 16)).float()
    expected, out = torch.zeros(16, 16), torch.empty(16, 16).npu()
    for step in gates.diff(dim=0):
        expected = expected * step[:, None] + x @ x
    decayed[(1,)](x.npu(), gates.npu(), out, 4, 16)
    assert torch.equal(out.cpu(), expected)


def test_several_products_are_added_to_a_loaded_tile(agrees):
    def summed(x, a, b):
        x += tl.dot(a, b)
        x += tl.dot(b, a)
        return tl.dot(a, a, x)

    x, a, b = torch.randint(-3, 4, (3, 16, 16)).float()
    agrees(summed, [x, a, b], x + a @ b + b @ a + a @ a)


def test_a_library_asks_for_the_size_of_ub_by_the_other_name():
    from asc_op_compile_base.common.platform import get_soc_spec

    assert get_soc_spec("UB_SIZE") == 192 * 1024
