import json
from types import SimpleNamespace

import pytest

from farm.devices.workbench import Workbench
from farm.jobs.job import load_job

TRITON_FILE = """\
import torch
import triton
import triton.language as tl


def body(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x, y = tl.load(x_ptr + offsets, mask=offsets < n), tl.load(y_ptr + offsets, mask=offsets < n)
    tl.store(out_ptr + offsets, x + y, mask=offsets < n)


add_kernel = triton.jit(body)


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offsets, tl.load(x_ptr + offsets, mask=offsets < n), mask=offsets < n)


def blocks(x):
    return lambda meta: (triton.cdiv(x.numel(), meta["BLOCK"]),)


def add(x, y):
    out = torch.empty_like(x)
    add_kernel[blocks(x)](x, y, out, x.numel(), BLOCK=1024)
    return out


def copied(x):
    out = torch.empty_like(x)
    copy_kernel[blocks(x)](x, out, x.numel(), 1024)
    return out

"""


@pytest.fixture
def triton_file():
    return TRITON_FILE


@pytest.fixture
def swept(tmp_path, warm_starts):
    """Runs a sweep's trials on a workbench. `code` follows the kernels above, in `k.py`."""

    def run(kernel, code="", verify=True, **sweep):
        (tmp_path / "k.py").write_text(TRITON_FILE + code)
        names = [kernel] if isinstance(kernel, str) else kernel
        sweep = {"op": "add", "shapes": [[64, 1000]], **sweep}
        sweep["kernel"] = [name if ":" in name else f"k.py:{name}" for name in names]
        (tmp_path / "job.yaml").write_text(json.dumps({"sweeps": [sweep]}))
        job, bench = load_job(tmp_path / "job.yaml"), Workbench()
        return [
            SimpleNamespace(
                **vars(bench.run_trial(trial, job.devices[trial.device], verify)),
                name=trial.kernel.partition(":")[2],
                chosen={
                    name: trial.case.params[name]
                    for name, default in trial.user.own_params.items()
                    if trial.case.params[name] != default
                },
                as_written=trial.as_written,
            )
            for trial in job.trials()
        ]

    return run
