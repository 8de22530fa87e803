"""Every example job, and the winners of every built-in op, build with the vendor's compilers."""

import json
import re
import shutil
from pathlib import Path

import pytest

import farm
from farm.kernels import tiled_of
from farm.kernels.targets import TARGETS
from farm.ops import OPS

pytestmark = pytest.mark.slow

EXAMPLES = Path(farm.__file__).with_name("example_kernels")
JOBS = [job.name for job in sorted(EXAMPLES.glob("*.yaml")) if not job.name.startswith("pro_")]
# The shapes have tails. Any other op takes ROWS.
ROWS = [200, 1000]
SHAPES = {
    "matmul": [200, 520, 1000],
    "quant_matmul": [48, 512, 1024],
    "grouped_matmul": [4, 200, 512, 256],
    "attention": [1, 2, 200, 300, 128],
    "gated_delta_rule": [1, 4, 70, 128, 128],
    "causal_conv": [2, 50, 1000],
    "qr": [100, 40],
    "rope": [50, 8, 128],
    "qk_norm_rope": [50, 8, 128],
}


def all_build(**options):
    found = farm.compile(local=True, workers=1, **options)  # each worker would load the compiler
    assert [row for row in found.trials.to_pylist() if not row["compiled"]] == []
    assert not [note for note in found.notes if "not be compiled" in note or "stood in" in note]
    return found.trials


@pytest.mark.parametrize("job", JOBS)
def test_an_example_job_builds(job, real_compiler, workspace, warm_starts):
    real_compiler("pypto"), real_compiler("triton")
    shutil.copytree(EXAMPLES, "examples")
    job = Path("examples", job)  # other tests check its values
    job.write_text(re.sub(r"(?m)^verify: .*", "verify: none", job.read_text()))
    assert farm.submit(job, local=True).ok
    assert len(all_build(top=2)) == 2


@pytest.mark.parametrize("target", ["pypto", "triton"])
def test_the_winner_of_each_built_in_op_builds(target, real_compiler, workspace, warm_starts):
    real_compiler(target)
    names = [name for name, op in OPS.items() if not TARGETS[target].why_no_kernel(op, {})]
    sweeps = [
        {"op": name, "shapes": [SHAPES.get(name, ROWS)], "params": {"target": target}}
        for name in names
    ]
    sweeps = [sweep | {"kernel": tiled_of(OPS[sweep["op"]]).name, "budget": 6} for sweep in sweeps]
    job = {"verify": "none", "search": "guided", "sweeps": sweeps}
    Path("job.yaml").write_text(json.dumps(job))
    assert farm.submit("job.yaml", local=True).ok
    assert sorted(all_build(top=1)["op"].to_pylist()) == sorted(names)
