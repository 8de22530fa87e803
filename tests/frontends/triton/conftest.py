"""Kernels are defined as their files are imported, so `import triton` must work by then."""

import math

import pytest
import torch

import farm
from farm.frontends import session
from farm.frontends.triton.language.compilation import writer

farm.enable()

import triton  # noqa: E402
import triton.language as tl  # noqa: E402


@pytest.fixture(autouse=True)
def _fresh_start(one_torch_thread):
    """Importing Pro, as other tests do, would make a 950 the default."""
    torch.manual_seed(0)
    farm.enable("ascend910b3")
    yield
    farm.enable()


@pytest.fixture
def launches():
    """The launches of the test so far, each with its `outcome` and its `compiled.program`."""
    seen = []
    session.listeners.append(seen.append)
    yield seen
    session.listeners.remove(seen.append)


@triton.jit
def _on_tiles(inputs, outputs, FUNCTION: tl.constexpr, SHAPES: tl.constexpr):
    tiles = [tl.load(p + _places(shape)) for p, shape in zip(inputs, SHAPES)]  # noqa: B905
    for pointer, result in zip(outputs, FUNCTION(*tiles)):  # noqa: B905
        tl.store(pointer + _places(result.shape), result)


def _places(shape):
    return tl.arange(0, math.prod(shape)).reshape(shape) if shape else 0


@pytest.fixture
def agrees():
    """Checks the values, dtypes and shapes that a function of tiles gives in a kernel."""

    def check(function, inputs, expected, **tolerances):
        expected = list(expected) if isinstance(expected, tuple | list) else [expected]
        types = []

        def recorded(*tiles):
            results = writer().call(function, *tiles)
            results = results if isinstance(results, tuple | list) else [results]
            types[:] = [(x.dtype.block_name, x.shape) for x in results]
            return results

        outputs = tuple(torch.zeros(x.shape, dtype=x.dtype).npu() for x in expected)
        shapes = tuple(tuple(x.shape) for x in inputs)
        _on_tiles[(1,)](tuple(x.contiguous().npu() for x in inputs), outputs, recorded, shapes)
        assert types == [(str(x.dtype).removeprefix("torch."), x.shape) for x in expected]
        for output, reference in zip(outputs, expected, strict=True):
            torch.testing.assert_close(output.cpu(), reference, equal_nan=True, **tolerances)

    return check
