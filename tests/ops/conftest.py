import pytest
import torch

from farm.kernels import tiled_of
from farm.ops import OPS
from farm.ops.outcome import Outcome
from farm.ops.problem_data import as_array, as_tensor, made_data


@pytest.fixture
def judging(one_torch_thread):
    """Make one problem, and give a function that judges a kernel written with torch.

    It uses the usual inputs alone, or with `hard` all that a user's kernel gets.
    """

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

    return for_problem
