"""Guided searches through real workers and a real store."""

from pathlib import Path

import pytest

import farm

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]

JOB = """
search: guided
sweeps:
  - {op: matmul, shapes: [[96, 512, 320], [16, 1024, 64]], dtypes: float16}
  - {op: softmax, shapes: [[64, 500]], budget: 30}
  - {op: softmax, shapes: [[64, 500]], budget: 35, name: again}
  - {op: softmax, shapes: [[64, 500]], search: product, name: plain}
"""


def trial_ids(run, store=None):
    rows = farm.query("FROM history WHERE run_id = ?", [run.run_id], store=store)
    return sorted(rows["trial_id"].to_pylist())


def test_one_seed_gives_the_same_trials_resumed_repeated_or_on_ray(command, request):
    Path("job.yaml").write_text(JOB)
    on_ray = farm.submit("job.yaml", workers=2, store="other")
    request.getfixturevalue("warm_starts")
    assert farm.dry_run("job.yaml").open_searches == 3

    def interrupt(progress):
        if progress.done > 40:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        farm.submit("job.yaml", local=True, progress=interrupt)
    seen = []
    resumed = farm.submit("job.yaml", local=True, progress=seen.append)
    assert resumed.ok and 20 < resumed.reused < resumed.planned == sum(resumed.counts.values())
    assert all(progress.done <= progress.total for progress in seen)
    shortlist = farm.export().trials
    assert shortlist["status"].to_pylist() == ["passed"] * 30

    estimate, repeated = farm.dry_run("job.yaml"), farm.submit("job.yaml", local=True)
    assert (estimate.open_searches, estimate.trials - estimate.reusable) == (0, 0)
    assert repeated.reused == repeated.planned == estimate.trials
    assert trial_ids(resumed) == trial_ids(repeated) == trial_ids(on_ray, "other")

    printed = command("summary").stdout
    assert "Not varied in plain: loop order, cores, buffers." in printed
    assert printed.count("% of the ") == 3


KERNEL = """
import pypto

@pypto.jit
def kernel(x: pypto.Tensor(), out: pypto.Tensor(), first=(1, 64), second=(1, 64)):
    pypto.set_vec_tile_shapes(*first)
    doubled = x * (3.0 if first[0] == 16 else 2.0)  # wrong, where it is fastest
    pypto.set_vec_tile_shapes(*second)
    out[:] = pypto.relu(doubled * 0.5)
"""
SLOTS = """
verify: 3
sweeps:
  op: relu
  kernel: k.py:kernel
  shapes: [640, 256]
  search: guided
  slots: {first: &tiles {i: [1, 2, 4, 8, 16], j: [128, 256]}, second: *tiles}
"""


@pytest.mark.usefixtures("warm_starts")
def test_a_users_slots_are_searched_checked_and_explained():
    Path("k.py").write_text(KERNEL)
    Path("job.yaml").write_text(SLOTS)
    run = farm.submit("job.yaml", local=True)
    assert run.planned <= 21 and run.counts["failed"] and run.counts["passed"] >= 4
    [problem] = farm.summary().problems.to_pylist()
    assert problem["status"] == "passed" and '"first":[16' not in problem["params"]
    assert problem["gain"] > 2
    assert farm.explain(problem["trial_id"]).runtime_us == problem["runtime_us"]


def test_a_measured_device_is_searched():
    sweep = "{op: transpose, shapes: [64, 64], params: {repeats: 2, cache: warm}, budget: 5}"
    Path("job.yaml").write_text(f"devices: cpu\nsearch: guided\nsweeps: {sweep}")
    assert farm.submit("job.yaml", local=True).counts["passed"] == 5
