import pytest
import torch

from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of, tiled_of
from farm.ops import OPS
from farm.ops.outcome import Outcome
from farm.ops.problem_data import as_array, as_tensor, made_data


@pytest.fixture(scope="session")
def trial():
    """Run one trial of a built-in op, or of a Kernel object, on a 910B3."""
    bench, device = Workbench(), built_in_device("ascend910b3")

    def run(op, shape, tile, dtype="float32", *, verify=True, rtol=None, atol=None, **params):
        kernel = next(iter(kernels_of(OPS[op]).values())) if isinstance(op, str) else op
        case = kernel.case(shape, dtype, tile, **params)
        return bench.run(kernel, case, device, verify=verify, rtol=rtol, atol=atol)

    return run


@pytest.fixture
def judging():
    """Make one problem, and give a function that judges a kernel written with torch.

    It uses the usual inputs alone, or with `hard` all that a user's kernel gets.
    """
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, its threads mostly wait for each other

    def for_problem(op_name, shape, dtype, *, seed=0, hard=False, **params):
        op = OPS[op_name]
        case = tiled_of(op).case(shape, dtype, **params)
        usual, outputs = made_data(op, case, seed), op.outputs(case)

        def judged(kernel, rtol=None, atol=None):
            outcome = Outcome(status="unchecked")
            for data in [usual, *(usual.harder() if hard else ())]:
                result = kernel(*map(as_tensor, data.inputs, op.inputs(case)))
                stored = [
                    as_array(tensor.to(getattr(torch, out.dtype)).reshape(out.shape).contiguous())
                    for tensor, out in zip(
                        result if outputs[1:] else [result], outputs, strict=True
                    )
                ]
                if (outcome := data.judge(outcome, stored, rtol, atol)).status != "passed":
                    break
            return outcome

        return judged

    yield for_problem
    torch.set_num_threads(threads)
