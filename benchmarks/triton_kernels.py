"""The kernels that triton_speed.py runs, with whichever `triton` the process has."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax_kernel(x_ptr, out_ptr, columns, BLOCK: tl.constexpr):
    inside = tl.arange(0, BLOCK) < columns
    offsets = tl.program_id(0) * columns + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + offsets, mask=inside, other=float("-inf"))
    exponentials = tl.exp(x - tl.max(x, axis=0))
    tl.store(out_ptr + offsets, exponentials / tl.sum(exponentials, axis=0), mask=inside)


@triton.jit
def matmul_kernel(a_ptr, b_ptr, c_ptr, size, BLOCK: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)[:, None]
    columns = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)[None, :]
    sums = tl.zeros((BLOCK, BLOCK), tl.float32)
    for first in range(0, size, DEPTH):
        depths = first + tl.arange(0, DEPTH)
        a = tl.load(a_ptr + rows * size + depths[None, :], mask=depths[None, :] < size)
        b = tl.load(b_ptr + depths[:, None] * size + columns, mask=depths[:, None] < size)
        sums += tl.dot(a, b)
    tl.store(c_ptr + rows * size + columns, sums.to(tl.float16))


@triton.jit
def attention_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, length, WIDTH: tl.constexpr, BLOCK: tl.constexpr
):
    head = tl.program_id(0) * length * WIDTH
    tile = head + tl.arange(0, BLOCK)[:, None] * WIDTH + tl.arange(0, WIDTH)[None, :]
    q = tl.load(q_ptr + tile + tl.program_id(1) * BLOCK * WIDTH)
    highest = tl.full((BLOCK,), float("-inf"), tl.float32)
    total, sums = tl.zeros((BLOCK,), tl.float32), tl.zeros((BLOCK, WIDTH), tl.float32)
    for first in range(0, length, BLOCK):
        k, v = tl.load(k_ptr + tile + first * WIDTH), tl.load(v_ptr + tile + first * WIDTH)
        scores = tl.dot(q, tl.trans(k)) * 0.125
        new_highest = tl.maximum(highest, tl.max(scores, axis=1))
        weights, shrink = tl.exp(scores - new_highest[:, None]), tl.exp(highest - new_highest)
        total = total * shrink + tl.sum(weights, axis=1)
        sums = sums * shrink[:, None] + tl.dot(weights.to(tl.float16), v)
        highest = new_highest
    out = (sums / total[:, None]).to(tl.float16)
    tl.store(out_ptr + tile + tl.program_id(1) * BLOCK * WIDTH, out)


def softmax(device, rows=4096):
    """Each of these returns a kernel, its grid, its arguments, its output and a reference."""
    x = torch.randn(rows, 1024, device=device)
    out = torch.zeros_like(x)
    return softmax_kernel, (rows,), (x, out, 1024, 1024), out, lambda: x.cpu().softmax(-1)


def matmul(device):
    a, b, c = (torch.randn(1024, 1024, device=device).half() / 8 for _ in range(3))
    arguments = (a, b, c, 1024, 128, 64)
    return matmul_kernel, (8, 8), arguments, c, lambda: a.cpu().float() @ b.cpu().float()


def attention(device):
    q, k, v, out = (torch.randn(4, 512, 64, device=device).half() for _ in range(4))
    attend = torch.nn.functional.scaled_dot_product_attention
    arguments = (q, k, v, out, 512, 64, 64)
    return (
        attention_kernel,
        (4, 8),
        arguments,
        out,
        lambda: attend(*(x.cpu().float() for x in (q, k, v))),
    )
