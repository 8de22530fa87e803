import pytest

from farm.device_sim import load_profile
from farm.ops import OPS
from farm.ops.workbench import Workbench


@pytest.fixture(scope="session")
def trial():
    """Run one trial of a built-in op, or of an Op object, on a 910B3."""
    bench, chip = Workbench(), load_profile("ascend910b3")

    def run(op, shape, tile, dtype="float32", *, verify=True, rtol=None, atol=None, **params):
        op = OPS[op] if isinstance(op, str) else op
        case = op.case(shape, dtype, tile, **params)
        kernel = next(iter(op.kernels))
        return bench.run(op, kernel, case, chip, verify=verify, rtol=rtol, atol=atol)

    return run
