"""Jobs whose op is a Model in KernelBench's form."""

import json
from pathlib import Path

import pytest

from farm.base.errors import InputError
from farm.devices.workbench import Workbench
from farm.jobs.job import load_job

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("warm_starts")]

EXAMPLES = Path(__file__).parents[2] / "examples"
PROBLEM = (EXAMPLES / "kernelbench_problem.py").read_text()
ANSWER = (EXAMPLES / "kernelbench.py").read_text()


# As torch's compiler writes it for a GPU. It leaves the product to torch.
GENERATED = """
from torch._C import _cuda_getCurrentRawStream as get_raw_stream
from torch._inductor.runtime.triton_heuristics import grid
from torch._inductor.select_algorithm import extern_kernels

guards = torch._C._dynamo.guards


def forward(self, x):
    with torch.cuda._DeviceGuard(0):
        get_raw_stream(0)
        out = guards._empty_strided_cuda((8, 64), (64, 1), torch.float32)
        turned = guards._reinterpret_tensor(self.weight, (40, 64), (1, 40), 0)
        extern_kernels.addmm(self.bias, x, turned, alpha=1, beta=1, out=out)
        norm_relu_kernel[grid(8)](out, self.gamma, self.beta, 8, 64, XBLOCK=3)
    return out


ModelNew.forward = forward
"""


def job_of(folder, problem, answers, **sweep):
    for name, text in {"problem": problem, **answers}.items():
        (folder / f"{name}.py").write_text(text)
    sweep |= {"op": "problem.py:Model", "kernel": [f"{name}.py:ModelNew" for name in answers]}
    (folder / "job.yaml").write_text(json.dumps({"verify": "none", "sweeps": [sweep]}))
    return load_job(folder / "job.yaml")


def test_triton_answers_are_judged_with_the_models_weights(tmp_path):
    problem = PROBLEM.replace("256, 512, 1024", "8, 40, 64").replace(
        "features)]", "features).npu()]"
    )
    answers = {
        "right": ANSWER,
        "no_beta": ANSWER.replace(" + tl.load(beta_ptr + columns)", ""),
        "generated": ANSWER.replace("ROWS", "XBLOCK") + GENERATED,
        "misshapen": ANSWER.replace("empty(out_features, in_features)", "empty(1, in_features)"),
    }
    job, bench = job_of(tmp_path, problem, answers), Workbench()
    trials = list(job.trials())
    right, no_beta, generated, misshapen = (
        bench.run_trial(t, job.devices[t.device], True) for t in trials
    )
    assert (trials[0].case.shape, trials[0].case.dtype) == ((8, 40), "float32")
    assert (right.status, no_beta.status, misshapen.status) == ("passed", "failed", "error")
    assert generated.reason.endswith("calls torch's addmm. Its values are right")
    assert no_beta.reason.endswith("random values in norm.weight, norm.bias")
    assert "the Model's weight linear.weight [64, 40]" in misshapen.reason


@pytest.mark.parametrize(
    ("sizes", "sweep", "message"),
    [
        ("8, 40, 64", {"dtypes": "fp16"}, r"own inputs, of \[8, 40\] float32; leave `dtypes` out"),
        ("1 << 20, 8, 1 << 20", {}, r"\.op: checking .* GiB .* make the sizes in its file smaller"),
    ],
)
def test_what_a_model_cannot_give_is_refused(tmp_path, sizes, sweep, message):
    with pytest.raises(InputError, match=message):
        job_of(tmp_path, PROBLEM.replace("256, 512, 1024", sizes), {"answer": ANSWER}, **sweep)
