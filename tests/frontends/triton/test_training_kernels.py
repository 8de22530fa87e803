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
