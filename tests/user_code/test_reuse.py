"""No result outlives a change to anything that a user's kernel or op reads."""

import json
import os
import sys
from pathlib import Path

import numpy
import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("project")]

FILE = """
import json, os
import numpy, pypto, torch
import farm

def setting(name):
    return json.load(open("settings.json"))[name]

AT_IMPORT = setting("scale")

def scaled_by(scale):
    def make(tile=(8, 64)):
        @pypto.jit
        def kernel(x: pypto.Tensor(), out: pypto.Tensor()):
            pypto.set_vec_tile_shapes(tile[0] + setting("more_rows"), tile[1])
            out[:] = pypto.relu(x) * scale(x)
        return kernel
    return make

right = scaled_by(lambda x: 1.0)
at_import = scaled_by(lambda x: AT_IMPORT)
while_traced = scaled_by(lambda x: setting("scale"))
through_c = scaled_by(lambda x: float(numpy.fromfile("scale.bin")[0]))
variable = scaled_by(lambda x: float(os.environ["SCALE"]))
appeared = scaled_by(lambda x: 2.0 if os.path.exists("override") else 1.0)
on_large_values = scaled_by(lambda x: setting("scale") if abs(float(x[0, 0])) > 6 else 1.0)

reference = farm.define_op(lambda x: x.relu() * setting("scale"))
inputs = farm.define_op(torch.abs, inputs=lambda: [torch.rand(32, 64) + 1 - setting("scale")])
check = farm.define_op(lambda x: x.relu(), check=lambda got, expected: setting("scale") == 1)
"""
PYTHON = sys.executable
KERNELS = ["at_import", "while_traced", "through_c", "variable", "appeared"]
OPS = ["reference", "inputs", "check"]


@pytest.fixture
def project(workspace, warm_starts, monkeypatch):
    Path("k.py").write_text(FILE)
    monkeypatch.setenv("SCALE", "")  # so that it is restored
    set_scale(1)


def set_scale(scale, more_rows=0):
    """Every kernel and op is right at a scale of 1, and wrong at 2."""
    Path("settings.json").write_text(json.dumps({"scale": scale, "more_rows": more_rows}))
    numpy.array([scale], float).tofile("scale.bin")
    os.environ["SCALE"] = str(scale)
    Path("override").touch()
    if scale == 1:
        Path("override").unlink()


def sweep(name, **keys):
    op, kernel = (f"k.py:{name}", "right") if name in OPS else ("relu", name)
    return {"name": name, "op": op, "kernel": f"k.py:{kernel}", "shapes": [[32, 64]], **keys}


def job(*sweeps, verify="all"):
    Path("job.yaml").write_text(json.dumps({"verify": verify, "sweeps": sweeps}))
    return "job.yaml"


def submitted(*sweeps, verify="all", **options):
    """Each sweep's statuses, with a star if the row was reused."""
    run = farm.submit(job(*sweeps, verify=verify), **({"local": True} | options))
    sql = """SELECT sweep, string_agg(DISTINCT status || if(reused, '*', ''), ' ') AS statuses
             FROM history WHERE run_id = ? GROUP BY sweep"""
    return {row["sweep"]: row["statuses"] for row in farm.query(sql, [run.run_id]).to_pylist()}


def statuses_in(view):
    rows = farm.query(f"SELECT sweep, status FROM {view}").to_pylist()
    return sorted((row["sweep"], row["status"]) for row in rows)


def test_a_result_is_reused_until_something_that_was_read_changes():
    kept, checked_again = [*KERNELS, "reference", "inputs"], ["check", "on_large_values"]
    sweeps = list(map(sweep, kept + checked_again))
    assert submitted(*sweeps) == dict.fromkeys(kept + checked_again, "passed")
    assert farm.dry_run("job.yaml").reusable == len(kept)
    assert submitted(*sweeps, verify=1) == dict.fromkeys(kept + checked_again, "passed*")
    set_scale(2)
    assert farm.dry_run("job.yaml").reusable == 0
    assert submitted(*sweeps, verify=1) == dict.fromkeys(kept + checked_again, "failed")


def test_a_kernel_on_the_embedded_ray_sees_the_submissions_variables(monkeypatch):
    assert submitted(sweep("variable")) == {"variable": "passed"}
    set_scale(2)
    monkeypatch.setattr(sys, "executable", PYTHON)  # Ray cannot use warm starts
    assert submitted(sweep("variable"), local=False, workers=1) == {"variable": "failed"}


def test_a_refusal_goes_stale():
    tuned = sweep("right", shapes=[[2048, 64]])
    set_scale(1, more_rows=2040)
    assert [submitted(tuned)["right"] for _ in range(2)] == ["invalid", "invalid*"]
    set_scale(1)
    assert submitted(tuned) == {"right": "passed"}


@pytest.mark.parametrize("force", [False, True])
def test_an_old_pass_does_not_stand_in_for_a_changed_trial(force):
    names = ["at_import", "inputs", "reference", "right"]
    sweeps = list(map(sweep, names))
    submitted(*sweeps)
    set_scale(2)
    submitted(*sweeps, verify="none", force=force)
    expected = [(name, "passed" if name == "right" else "unchecked") for name in names]
    assert statuses_in("results") == statuses_in("speedups") == expected
    winners = farm.summary().problems["status"].to_pylist()
    assert sorted(winners) == ["passed", "unchecked", "unchecked"]


def test_an_old_failure_does_not_disprove_what_has_been_mended():
    names = ["at_import", "check", "reference"]
    set_scale(2)
    submitted(*(sweep(name, params={"inputs": "large"}) for name in names))
    set_scale(1)
    submitted(*map(sweep, names), verify="none")
    expected = [("at_import", "unchecked"), ("check", "unchecked"), ("reference", "unchecked")]
    assert statuses_in("speedups") == statuses_in("best") == expected
    assert None not in farm.summary().problems["trial_id"].to_pylist()


def test_a_run_of_other_trials_takes_a_changed_kernels_rows_out_of_the_ranking():
    names = ["at_import", "reference"]
    submitted(*(sweep(name, shapes=[[64, 64]], tiles=[[16, 64]]) for name in names))
    first = farm.summary().run.run_id
    submitted(*map(sweep, names))
    assert len(statuses_in("speedups")) == 6
    set_scale(2)
    assert submitted(*(sweep(name, shapes=[[16, 64]]) for name in names)) == dict.fromkeys(
        names, "failed"
    )
    assert statuses_in("speedups") == statuses_in("best") == []
    assert farm.summary(first).problems["status"].to_pylist() == ["passed"] * 2


def test_a_search_is_replayed_only_while_its_results_hold():
    searched = sweep("at_import", tiles={"i": [1, 2, 4, 16], "j": 64}, search="guided")
    assert farm.submit(job(searched, verify=1), local=True).ok
    seen, estimate = [], farm.dry_run("job.yaml")
    again = farm.submit("job.yaml", local=True, progress=seen.append)
    assert again.reused == again.planned == estimate.reusable == seen[-1].reused
    set_scale(2)
    assert farm.dry_run("job.yaml").reusable == 0
    changed = farm.submit("job.yaml", local=True)
    assert (changed.reused, changed.counts["passed"], changed.ok) == (0, 0, False)


def test_explain_says_when_it_traces_another_program():
    submitted(sweep("at_import"))
    [trial_id] = farm.query("FROM results")["trial_id"].to_pylist()
    assert not any("traces differently" in note for note in farm.explain(trial_id).notes)
    set_scale(2)
    assert any("traces differently" in note for note in farm.explain(trial_id).notes)


def test_a_script_says_when_it_traces_another_program():
    submitted(sweep("at_import"))
    assert "another Program" not in farm.export().script()
    set_scale(2)
    assert "another Program" in farm.export().script()
