"""Users' launchers on the cuda device. gpu_stand_in/ takes the GPU's place."""

import json
import os
import shutil
from pathlib import Path

import pytest

from farm.base.errors import InputError
from farm.devices.cuda import Cuda, users_kernel
from farm.devices.real import Hardware
from farm.devices.workbench import Workbench
from farm.jobs.job import load_job

pytest.importorskip("triton")
pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace", "warm_starts")]

FOR_ASCEND = """\
import torch
import torch_npu
import triton
import triton.language as tl
import triton.runtime.driver as driver

DEVICE = torch.device("npu")
CORES = driver.active.utils.get_device_properties("npu")["num_vectorcore"]


def add_kernel(x_ptr, y_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(tl.program_id(0) * BLOCK, n, tl.num_programs(0) * BLOCK):
        at = start + tl.arange(0, BLOCK)
        x, y = tl.load(x_ptr + at, mask=at < n), tl.load(y_ptr + at, mask=at < n)
        tl.store(out_ptr + at, x + y, mask=at < n)


plain = triton.jit(add_kernel)
CONFIGS = [
    triton.Config({"BLOCK": 128}, multibuffer=True),
    triton.Config({"BLOCK": 128, "multibuffer": False}),
    triton.Config({"BLOCK": 256}, num_warps=2),
]
tuning = triton.autotune(CONFIGS, key=["n"])(triton.jit(add_kernel))


def add(x, y):
    assert x.is_npu
    out = torch.empty(x.shape, device="npu")
    plain[(CORES,)](x, y.npu(), out, x.numel(), BLOCK=128, multibuffer=False)
    return out


def tuned(x, y):
    out = torch.empty_like(x, device=DEVICE)
    tuning[(CORES,)](x, y, out, x.numel())
    return out
"""
CANDIDATES = {
    "decoy": "def f(x, y):\n    add(x, x)\n    return x + y",
    "idle": "def f(x, y):\n    return x + y",
    "keeps": "import functools\n@functools.cache\ndef f(x, y):\n    return add(x, y)",
    "typo": "def f(x, y:",
    "wrong": "def f(x, y):\n    return add(x, x)",
}
MODEL = """
import torch
from k import add

class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.randn(4, 100))

    def forward(self, x):
        return x + self.shift

class ModelNew(Model):
    def forward(self, x):
        return add(x, self.shift)

def get_inputs():
    return [torch.rand(4, 100)]
"""


@pytest.fixture(scope="module", autouse=True)
def gpu(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        hardware = Hardware(name="cuda", description="Some GPU", cores=3, details="")
        patch.setattr(Cuda, "hardware", lambda self: hardware)
        with pytest.MonkeyPatch.context() as starting:
            starting.syspath_prepend(Path(__file__).with_name("gpu_stand_in"))
            starting.setenv("TRITON_CACHE_DIR", str(tmp_path_factory.mktemp("triton")))
            starting.delenv("TRITON_INTERPRET", raising=False)
            users_kernel._inspector().call("the stand-in", os.getpid)
        with users_kernel._inspector():
            yield


def job_of(kernel, devices=("cuda",), **sweep):
    Path("k.py").write_text(FOR_ASCEND)
    sweep = {"op": "add", "shapes": [[4, 100]], "kernel": kernel, **sweep}
    Path("job.yaml").write_text(json.dumps({"devices": devices, "sweeps": [sweep]}))
    return load_job(Path("job.yaml"))


def measured(job):
    trials = [trial for trial in job.trials() if trial.device == "cuda"]
    return [(trial, Workbench().run_trial(trial, job.devices["cuda"], True)) for trial in trials]


def test_an_untouched_ascend_launcher_is_swept_without_the_npus_options():
    params = {"BLOCK": [96, 256], "multibuffer": [True, False], "repeats": 3}
    job = job_of("k.py:add", ["ascend910b3", "cuda"], params=params)
    assert sum(trial.device != "cuda" for trial in job.trials()) == 5
    outcomes = {trial.case.params["BLOCK"]: outcome for trial, outcome in measured(job)}
    assert len(list(job.trials())) == 8 and outcomes.keys() == {None, 96, 256}
    assert (outcomes[96].status, outcomes[96].rule) == ("invalid", "compiler")
    assert "k.py:30: " in outcomes[96].reason and "power of 2" in outcomes[96].reason
    for block in (None, 256):
        assert (outcomes[block].status, outcomes[block].runtime_us) == ("passed", 2)
        [launch] = json.loads(outcomes[block].launches)
        assert launch["settings"] == {"BLOCK": block or 128}
    assert outcomes[256].repeats == 3
    assert len(list(job_of("k.py:add", params=params).trials())) == 3


def test_autotune_configs_that_differ_only_on_an_npu_are_one_trial():
    outcomes = [outcome for _, outcome in measured(job_of("k.py:tuned"))]
    assert [outcome.status for outcome in outcomes] == ["passed"] * 2
    configs = [json.loads(outcome.launches)[0]["config"] for outcome in outcomes]
    assert [(config["BLOCK"], config["num_warps"]) for config in configs] == [(128, 4), (256, 2)]


def test_only_a_candidate_whose_kernels_do_the_work_can_win():
    for name, text in CANDIDATES.items():
        Path(f"c_{name}.py").write_text(f"from k import add\n{text}\n")
    verdicts = {
        trial.kernel[2:-5]: (outcome.status, outcome.rule)
        for trial, outcome in measured(job_of("c_*.py:f"))
    }
    assert verdicts == {
        "decoy": ("invalid", "torch_work"),
        "idle": ("invalid", "no_launch"),
        "keeps": ("invalid", "no_launch"),
        "typo": ("error", None),
        "wrong": ("failed", None),
    }


def test_a_module_gets_the_models_weights():
    Path("model.py").write_text(MODEL)
    [(_, outcome)] = measured(job_of("model.py:ModelNew", op="model.py:Model"))
    assert outcome.status == "passed", outcome.reason


def test_a_block_that_needs_too_much_shared_memory_is_refused():
    shutil.copy(Path(__file__).parents[2] / "examples/triton_matmul.py", ".")
    blocks = {"BLOCK_M": 16, "BLOCK_N": 16, "BLOCK_K": 128, "num_stages": 20}
    sweep = {"op": "matmul", "shapes": [[16, 32, 16]]}
    job = job_of("triton_matmul.py:linear", params=blocks | {"b_trans": True}, **sweep)
    [trial] = [trial for trial in job.trials() if not trial.as_written]
    large = Workbench().run_trial(trial, job.devices["cuda"], True)
    assert large.status == "invalid" and "of shared memory" in large.reason


def test_a_pypto_kernel_is_left_to_the_simulator():
    Path("p.py").write_text("import pypto\n@pypto.jit\ndef f(x, y, out):\n    out[:] = x + y\n")
    job = job_of(["torch", "p.py:f"], ["ascend910b3", "cuda"])
    assert [trial.kernel for trial in job.trials() if trial.device == "cuda"] == ["torch"]
    with pytest.raises(InputError, match="cuda measures only launchers of Triton kernels"):
        job_of("p.py:f")
