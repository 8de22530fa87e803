"""However a kernel loads a local Python file, an edit counts. Most such files also travel."""

import shutil
from pathlib import Path

import pytest

import farm
from farm.jobs.job import load_job
from farm.workers.backlog import Task
from farm.workers.placement import Placement

pytestmark = pytest.mark.slow

KERNEL = """
import importlib, importlib.util, os, runpy, sys
import pypto
HERE = os.path.dirname(os.path.abspath(__file__))
HELPER = os.path.join(HERE, "lib", "helper.py")

def by_statement():
    import helper
    return helper.combine

def by_computed_name():
    return importlib.import_module("hel" + "per").combine

def by_spec():
    spec = importlib.util.spec_from_file_location("anything", HELPER)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module.combine

def by_exec():
    exec(open(HELPER).read(), names := dict())
    return names["combine"]

def by_runpy():
    return runpy.run_path(HELPER)["combine"]

def if_it_exists():
    return by_runpy() if os.path.exists(HELPER) else lambda a, b: a * b

def by_another_suffix():
    exec(open(HELPER.replace(".py", ".inc"), "r+").read(), names := dict())
    return names["combine"]

def in_another_process():
    ask = "cd %s/lib; python3 -B -c 'import helper; print(helper.combine(1, 1))'" % HERE
    return (lambda a, b: a + b) if int(os.popen(ask).read()) else lambda a, b: a - b

sys.path.insert(0, os.path.join(HERE, "lib"))
{at_import}

@pypto.jit
def add(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = {combine}(a, b)
"""
WAYS = ["by_statement", "by_computed_name", "by_spec", "by_exec", "by_runpy", "if_it_exists"]
UNSEEN = ["by_another_suffix", "in_another_process"]
# An import statement is found by reading the file, wherever it stands.
SHIPPED = [f"early_{way}" for way in WAYS] + ["late_by_statement"]
UNSHIPPED = [f"late_{way}" for way in WAYS[1:5] + UNSEEN]


@pytest.fixture
def project(workspace, warm_starts):
    """Each way of loading the helper, used as the file is imported and as the kernel runs."""
    Path("project/lib").mkdir(parents=True)
    write_helper("+")
    Path("project/helper.py").write_text("combine = None  # lib/ comes first on the search path")
    for way in WAYS + UNSEEN:
        # A file that never calls the import statement must not be saved by it.
        text = KERNEL if way == "by_statement" else KERNEL.replace("    import helper", "    pass")
        early = text.format(at_import=f"combine = {way}()", combine="combine")
        Path(f"project/early_{way}.py").write_text(early)
        Path(f"project/late_{way}.py").write_text(text.format(at_import="", combine=f"{way}()"))


def write_helper(operator):
    for file in ("helper.py", "helper.inc"):
        Path("project/lib", file).write_text(f"def combine(a, b):\n    return a {operator} b\n")


def write_job(files):
    kernels = [f"{name}.py:add" for name in files]
    job = Path("project/job.yaml")
    job.write_text(f"verify: all\nsweeps: {{op: add, shapes: [16, 64], kernel: {kernels}}}")
    return job


def submitted(job):
    run = farm.submit(job, local=True)
    rows = farm.query(f"FROM history WHERE run_id = '{run.run_id}'").to_pylist()
    return {row["kernel"].removesuffix(".py:add"): row for row in rows}


def test_an_edited_helper_is_never_served_its_old_verdict(project):
    job = write_job(SHIPPED + UNSHIPPED)
    first, again = submitted(job), submitted(job)
    assert {row["status"] for row in first.values()} == {"passed"}
    assert {row["reused"] for row in again.values()} == {True}

    write_helper("-")
    assert {(row["status"], row["reused"]) for row in submitted(job).values()} == {
        ("failed", False)
    }


def test_helpers_travel_to_a_worker_that_lacks_the_folder(project):
    job = load_job(write_job(SHIPPED))
    shutil.rmtree("project")
    finished = []
    with Placement(None, local=True).pool(list(job.devices.values())) as pool:
        for trial in job.trials():
            pool.add(Task(trial, verify=True, cost_s=0.01))
        while pool.unfinished:
            finished += pool.collect()
    found = {
        done.task.trial.kernel: (done.outcome.status, done.outcome.reason) for done in finished
    }
    assert found == {f"{name}.py:add": ("passed", None) for name in SHIPPED}
