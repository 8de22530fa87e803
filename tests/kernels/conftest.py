"""Runs trials of the built-in kernels."""

import pytest

from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of
from farm.ops import OPS
from farm.source_kernels import kernel_for


@pytest.fixture(scope="session")
def trial():
    """Run one trial of a built-in op, or of a Kernel object, on a 910B3."""
    bench, device = Workbench(), built_in_device("ascend910b3")

    def run(op, shape, tile, dtype="float32", *, verify=True, rtol=None, atol=None, **params):
        kernel = next(iter(kernels_of(OPS[op]).values())) if isinstance(op, str) else op
        case = kernel.case(shape, dtype, tile, **params)
        return bench.run(
            kernel_for(kernel, case), case, device, verify=verify, rtol=rtol, atol=atol
        )

    return run
