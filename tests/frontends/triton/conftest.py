"""Kernels are defined as their files are imported, so `import triton` must work by then."""

import pytest
import torch

import farm
from farm.frontends import session

farm.enable()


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
