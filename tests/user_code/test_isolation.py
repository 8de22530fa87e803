"""Whatever a user's file does to its process, a trial's result is that of the same trial alone."""

import random
import tempfile
from pathlib import Path

import pytest

import farm

pytestmark = pytest.mark.slow

KERNEL = """
import os, random, sys
import numpy, pypto, torch
{at_import}

@pypto.jit
def kernel(x: pypto.Tensor(), out: pypto.Tensor()):
    {in_kernel}
    out[:] = {result}
"""
TILES = "pypto.set_vec_tile_shapes"
THROUGH_BFLOAT16 = "pypto.relu(pypto.cast(pypto.cast(x, pypto.DT_BF16), pypto.DT_FP32))"


def kernel_file(at_import="", in_kernel=f"{TILES}(8, 64)", result="pypto.relu(x)"):
    return KERNEL.format(at_import=at_import, in_kernel=in_kernel, result=result)


# Each file's text, and the status that its trials deserve.
FILES = {
    "small_tiles": (kernel_file(f"{TILES}(1, 64)", "pass"), "passed"),
    "large_tiles": (kernel_file(f"{TILES}(16, 256)", "pass"), "passed"),
    "default_dtype": (kernel_file("torch.set_default_dtype(torch.bfloat16)"), "passed"),
    "lossy": (kernel_file(result=THROUGH_BFLOAT16), "failed"),
    "patches_pypto": (kernel_file("pypto.relu = pypto.exp"), "failed"),
    "patches_torch": (kernel_file("torch.relu = torch.exp", result="pypto.exp(x)"), "failed"),
    "sets_variable": (kernel_file("os.environ['ROWS'] = '2'; os.chdir('/')"), "passed"),
    "reads_variable": (kernel_file("", f"{TILES}(int(os.getenv('ROWS', 4)), 64)"), "passed"),
    "counts_calls": (kernel_file("n = [0]", f"n[0] += 1; {TILES}(n[0], 64)"), "passed"),
    "reads_on": (kernel_file("f = open('rows')", f"{TILES}(1 + len(f.read()), 64)"), "passed"),
    "draws_a_tile": (kernel_file("", f"{TILES}(random.randint(1, 16), 64)"), "passed"),
}
SHAPES = [[16, 256], [17, 256]]


def results(trials):
    """Run (file, shape) pairs in this order, in one worker."""
    sweeps = [
        f"- {{op: relu, kernel: {name}.py:kernel, shapes: {shape}}}" for name, shape in trials
    ]
    sweeps.append("- {op: relu, shapes: [16, 256], tiles: [8, 64]}")
    Path("job.yaml").write_text("\n".join(["verify: all", "sweeps:", *sweeps]))
    store = tempfile.mkdtemp(dir=".")
    farm.submit("job.yaml", local=True, store=store)
    columns = "trial_id, kernel, status, reason, runtime_us, program_hash, max_abs_err"
    rows = farm.query(f"SELECT {columns} FROM history", store=store).to_pylist()
    return {row["trial_id"]: row for row in rows}


@pytest.mark.usefixtures("workspace", "warm_starts")
def test_no_order_of_sweeps_changes_a_result():
    Path("rows").write_text("seven b")
    for name, (text, _) in FILES.items():
        Path(f"{name}.py").write_text(text)
    alone = {}
    for name in FILES:
        alone |= results([(name, SHAPES[0])])
    expected = {f"{name}.py:kernel": status for name, (_, status) in FILES.items()}
    assert {row["kernel"]: row["status"] for row in alone.values()} == expected | {
        "tiled": "passed"
    }
    assert len({row["runtime_us"] for row in alone.values() if "_tiles" in row["kernel"]}) == 2

    trials = [(name, shape) for name in FILES for shape in SHAPES]
    random.Random(0).shuffle(trials)
    for order in (trials, trials[::-1]):
        together = results(order)
        assert {trial: together[trial] for trial in alone} == alone


SAVES_FOR_ITS_CHECK = """
import farm
saved = {}
relu = farm.define_op(
    lambda x: saved.setdefault("x", x).relu(),
    check=lambda got, expected: torch.equal(got.double(), saved["x"].relu()),
)
"""


@pytest.mark.usefixtures("workspace", "warm_starts")
def test_a_check_may_use_what_its_reference_saved():
    Path("k.py").write_text(kernel_file(SAVES_FOR_ITS_CHECK))
    Path("job.yaml").write_text("sweeps: {op: k.py:relu, kernel: k.py:kernel, shapes: [16, 64]}")
    assert farm.submit("job.yaml", local=True).counts["passed"] == 1
