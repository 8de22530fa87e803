import inspect

import pytest
import torch

from farm.device_sim import load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.values import run_program
from farm.frontends import pypto
from farm.frontends.kernel import Call
from farm.frontends.pypto import control, tracing
from farm.ops.problem_data import as_array


@pytest.fixture(autouse=True)
def _fresh_start(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(tracing.OUTSIDE_KERNELS, "_tiles", tracing.Tiles())
    control.IGNORED_OUTSIDE_KERNELS.clear()


@pytest.fixture(scope="session")
def chip():
    return load_profile("ascend910b3")


@pytest.fixture
def run(chip):
    """Run `body(*tensors)` as a kernel. The hazard checker audits the lowering's ordering."""

    def run(body, *tensors, tile=(2, 3, 4, 32), outputs=1, audited=True, **call):
        def kernel(*arguments):
            if bool(tile):
                pypto.set_vec_tile_shapes(*tile[-max(t.dim() for t in tensors) :])
            pypto.set_cube_tile_shapes([32, 32], [32, 64], [32, 32])
            body(*arguments)

        kernel.__signature__ = inspect.Signature(
            [
                inspect.Parameter(
                    f"t{n}", inspect.Parameter.POSITIONAL_ONLY, annotation=pypto.Tensor()
                )
                for n in range(len(tensors))
            ]
        )
        compiled = pypto.frontend.jit(kernel).compile(
            Call(profile=chip, tensors=tensors, outputs=outputs, **call)
        )
        if audited:
            check_hazards(compiled.program)
        arrays, inputs = [as_array(tensor) for tensor in tensors], len(tensors) - outputs
        run_program(compiled.program, arrays[:inputs], arrays[inputs:])
        return compiled

    return run


@pytest.fixture
def agrees(run):
    """Assert that `out[:] = formula(*inputs)` gives the expected tensor."""

    def agrees(formula, expected, *inputs, exact=False, **options):
        out = torch.empty_like(expected).contiguous()
        compiled = run(lambda *t: t[-1].move(formula(*t[:-1])), *inputs, out, **options)
        loose = {"rtol": 1e-4, "atol": 1e-4} if out.dtype == torch.float32 else {}
        tolerances = {"rtol": 0, "atol": 0} if exact else loose
        torch.testing.assert_close(out, expected, equal_nan=True, **tolerances)
        return compiled

    return agrees
