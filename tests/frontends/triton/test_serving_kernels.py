"""Idioms of the kernels that serve models."""

import pytest
import torch
import triton.language as tl


@pytest.mark.parametrize("size", [16, 5])
def test_a_float32_product_is_multiplied_again(agrees, size):
    def products(a, b):
        first = tl.dot(a, b)
        return tl.dot(first, b), tl.dot(a, tl.trans(first)), tl.dot(first, first, first)

    a, b = torch.randint(-3, 4, (2, size, size)).float()
    agrees(products, [a, b], [a @ b @ b, a @ (a @ b).T, a @ b @ a @ b + a @ b])
