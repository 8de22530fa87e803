import pytest

from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.ops import OPS


@pytest.fixture(scope="session")
def trial():
    """Run one trial of a built-in op, or of an Op object, on a 910B3."""
    bench, device = Workbench(), built_in_device("ascend910b3")

    def run(op, shape, tile, dtype="float32", *, verify=True, rtol=None, atol=None, **params):
        op = OPS[op] if isinstance(op, str) else op
        case = op.case(shape, dtype, tile, **params)
        kernel = op.kernel(next(iter(op.kernels)))
        return bench.run(kernel, case, device, verify=verify, rtol=rtol, atol=atol)

    return run
