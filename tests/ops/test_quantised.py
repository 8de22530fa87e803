"""Quantised and grouped matmuls: their references, their check and their groups."""

import numpy as np
import pytest
import torch

from farm.base.errors import InputError
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.problem_data import as_tensor, made_data
from farm.ops.products.group_sizes import rows_of_groups

GROUPED = [4, 100, 128, 64]


def by_hand(scheme, a, b, scales, group_size):
    """One matrix product, with each weight taken from its byte by plain integer arithmetic."""
    a, b = a.double().numpy(), b.double().numpy()
    scales = [scale.double().numpy() for scale in scales]
    if scheme == "w4a16":
        unsigned = b % 256
        nibbles = np.stack([unsigned % 16, unsigned // 16], -1).reshape(len(b), -1)
        b = np.where(nibbles > 7, nibbles - 16, nibbles)
        return a @ (b * np.repeat(scales[0], group_size, axis=0)[: len(b)])
    if scheme == "w8a8":
        return np.einsum("mk,kn,m,n->mn", a, b, *scales)
    return a @ b * (scales[0] if scales else 1)


def inputs_and_reference(name, shape, **params):
    op = OPS[name]
    case = tiled_of(op).case(shape, "float16", **params)
    inputs = list(map(as_tensor, made_data(op, case, 0).inputs, op.inputs(case)))
    check = op.check(case, 0)
    return inputs, check.reference(*check.exact_inputs(inputs))[0].numpy()


@pytest.mark.parametrize("scheme", ["w8a8", "w8a16", "w4a16"])
def test_the_reference_agrees_with_plain_arithmetic(scheme):
    (a, b, *scales), out = inputs_and_reference(
        "quant_matmul", [5, 70, 6], scheme=scheme, group_size=32
    )
    assert b.dtype == torch.int8 and b.numel() == (210 if scheme == "w4a16" else 420)
    np.testing.assert_allclose(out, by_hand(scheme, a, b, scales, 32), rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("scheme", ["none", "w8a8", "w4a16"])
def test_each_row_of_the_grouped_reference_uses_its_own_groups_weights(scheme):
    (a, b, *scales, ends), out = inputs_and_reference(
        "grouped_matmul", [3, 5, 40, 6], scheme=scheme, group_sizes="2 0 3", group_size=16
    )
    assert ends.tolist() == [2, 2, 5]
    for row, group in enumerate([0, 0, 2, 2, 2]):
        own = [scale[row : row + 1] for scale in scales[:-1]] + [
            scale[group] for scale in scales[-1:]
        ]
        expected = by_hand(scheme, a[row : row + 1], b[group], own, 16)
        np.testing.assert_allclose(out[row], expected[0], rtol=1e-9, atol=1e-12)


def test_the_two_weights_of_a_byte_in_the_wrong_order_fail(judging):
    judged = judging("quant_matmul", [8, 128, 16], "float16", scheme="w4a16")

    def kernel(swapped):
        def run(a, b, scale):
            nibbles = [(b << 4) >> 4, b >> 4][:: -1 if swapped else 1]
            return a.float() @ (torch.stack(nibbles, -1).flatten(-2) * scale.float())

        return run

    assert judged(kernel(swapped=False)).status == "passed"
    assert judged(kernel(swapped=True)).status == "failed"


def test_named_group_sizes_cover_the_rows_and_never_change():
    assert rows_of_groups("even", 4, 10) == (3, 3, 2, 2)
    assert rows_of_groups("random", 4, 100) == (25, 27, 25, 23)
    assert rows_of_groups("skewed", 4, 100) == (17, 12, 23, 48)


@pytest.mark.parametrize(
    ("sizes", "message"),
    [
        ("50 50", "the shape has 4 groups, but group_sizes gives 2"),
        ("1 2 3 4", "add up to 10 rows, but the shape's m is 100"),
        ("50 -1 1 50", "is neither the rows of each group"),
    ],
)
def test_group_sizes_that_do_not_suit_the_shape_are_refused(sizes, message):
    with pytest.raises(InputError, match=message):
        tiled_of(OPS["grouped_matmul"]).case(GROUPED, group_sizes=sizes)
