"""Idioms of the kernels that serve models."""

import pytest
import torch
import triton
import triton.language as tl


@pytest.mark.parametrize("size", [16, 5])
def test_a_float32_product_is_multiplied_again(agrees, size):
    def products(a, b):
        first = tl.dot(a, b)
        return tl.dot(first, b), tl.dot(a, tl.trans(first)), tl.dot(first, first, first)

    a, b = torch.randint(-3, 4, (2, size, size)).float()
    agrees(products, [a, b], [a @ b @ b, a @ (a @ b).T, a @ b @ a @ b + a @ b])


def test_the_standard_librarys_combining_functions(agrees):
    def folded(x):
        return [
            tl.reduce(x, 0, f) for f in (tl.standard._sum_combine, tl.standard._elementwise_max)
        ]

    x = torch.randn(5, 8)
    agrees(folded, [x], [x.sum(0), x.amax(0)])


@pytest.mark.parametrize("source", [torch.float32, torch.bfloat16, torch.float16, torch.int32])
def test_rows_are_quantised_without_the_room_that_wrapping_takes(agrees, source):
    def quantised(x):
        return [x.cast(dtype, overflow_mode="saturate") for dtype in (tl.int8, tl.uint8)]

    x = torch.randn(2, 2048) * 150
    x[0, :4] = torch.tensor([126.999, -0.999, 1e9, -1e9])
    wide = (x := x.to(source)).float()
    agrees(quantised, [x], [wide.clamp(-128, 127).char(), wide.clamp(0, 255).byte()])


@pytest.mark.slow
def test_a_kernel_can_call_torchs_own_helpers(agrees):
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime.triton_helpers import libdevice, math

    @triton.jit
    def generated(x):
        spread = triton_helpers.welford(x, x * 0, x * 0 + 1, 1)[1]
        return (
            triton_helpers.maximum(math.exp(x), libdevice.tanh(x) + 1),
            triton_helpers.max2(x, 1),
            spread,
        )

    x = torch.randn(4, 8)
    agrees(generated, [x], [x.exp().maximum(x.tanh() + 1), x.amax(1), x.var(1) * 7])


@triton.jit
def rotate(x, out, rows, pairs, shift: tl.constexpr, PAIRS: tl.constexpr):
    row, pair = tl.arange(0, 64)[:, None], tl.arange(0, PAIRS)[None, :]
    evens, mask = row * 128 + 2 * pair + shift, (row < rows) & (pair < pairs)
    a, b = tl.load(x + evens, mask, 0), tl.load(x + evens + 1, mask, 0)
    tl.store(out + evens + 1, a * 3 + b * 2, mask)
    tl.store(out + evens, a * 2 - b * 3, mask)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("rows", "pairs", "shift"), [(64, 32, 0), (50, 21, 3)])
def test_every_other_element_is_moved_in_whole_pairs(rows, pairs, shift):
    """At 32 B for each element, the four tiles that are alive at once would overflow UB."""
    x = torch.randn(64, 128)
    rotate[(1,)](x.npu(), out := x.npu(), rows, pairs, shift, 32)
    a, b = (x[:rows, shift + side : shift + 2 * pairs : 2] for side in (0, 1))
    x[:rows, shift : shift + 2 * pairs] = torch.stack([a * 2 - b * 3, a * 3 + b * 2], -1).flatten(1)
    torch.testing.assert_close(out.cpu(), x)


@triton.jit
def spread(x):
    pair = tl.arange(0, 8)
    tl.store(x + 2 * pair, pair)
    tl.store(x + 2 * pair + 1, tl.load(x + 2 * pair) + 100)


def test_a_load_between_two_interleaved_stores_sees_the_first():
    spread[(1,)](x := torch.full((16,), -1, device="npu"))
    assert x.view(8, 2).tolist() == [[n, n + 100] for n in range(8)]
