"""Sweeps of kernels as servers have them: in place, by chip, and with options that do nothing."""

import json
from pathlib import Path

import pytest

import farm

pytestmark = pytest.mark.slow

KERNELS = """\
import farm, pypto
T, ROWS = pypto.Tensor(), {"DAV_2201": 4, "DAV_3510": 8}[pypto.platform.npuarch]
accumulate = farm.define_op(lambda new, cache: cache + new)

@pypto.jit
def in_place(new: T, cache: T, tile, times=1):
    pypto.set_vec_tile_shapes(*tile)
    cache[:] = cache + new * times

@pypto.jit
def reads_only(new: T, cache: T):
    pypto.set_vec_tile_shapes(4, 64)
    cache + new

@pypto.jit
def integers(a: pypto.Tensor([], pypto.DT_INT32), b: T, out: T):
    pass

@pypto.jit
def hinted(a: T, b: T, out: T, copies):
    pypto.set_runtime_options(device_sched_mode=copies)
    pypto.set_vec_tile_shapes(ROWS, 64)
    out[:] = a + b

@pypto.jit
def racing(a: T, b: T, out: T):
    pypto.set_vec_tile_shapes(4, 64)
    for _ in pypto.loop(2, parallel=True):
        out[:] = a + b

@pypto.jit
def by_chip(a: T, b: T, out: T):
    pypto.set_vec_tile_shapes(4, 64)
    out[:] = a + b if ROWS == 4 else a - b
"""
JOB = """\
verify: all
devices: [ascend910b3]
sweeps:
  - {name: in_place, op: k.py:accumulate, kernel: k.py:in_place, shapes: [16, 64],
     tiles: [[2, 64], [4, 64], [8, 64]], params: {times: [1, 2]}}
  - {name: misfit, op: add, kernel: [k.py:reads_only, k.py:integers], shapes: [8, 64]}
  - {name: hinted, op: add, kernel: k.py:hinted, shapes: [24, 64], params: {copies: [1, 2]}}
  - {name: racing, op: add, kernel: k.py:racing, shapes: [32, 64], params: {hazards: [fail, warn]}}
"""


@pytest.fixture
def submit(workspace, warm_starts, command):
    def submit(job):
        Path("k.py").write_text(KERNELS)
        Path("job.yaml").write_text(job)
        printed = command("submit", "--local", "--all", "job.yaml", status=1).stdout
        return farm.query("FROM results").to_pylist(), " ".join(printed.split())

    return submit


def test_each_kind_of_kernel_gets_its_verdict(submit):
    rows, printed = submit(JOB)

    def verdicts(sweep, param):
        mine = (row for row in rows if row["sweep"] == sweep)
        return sorted(
            (json.loads(row["params"]).get(param) or "fail", row["status"]) for row in mine
        )

    # A trial that saw the cache as another had left it would fail.
    assert verdicts("in_place", "times") == [(1, "passed")] * 3 + [(2, "failed")] * 3
    assert [row["status"] for row in rows if row["sweep"] == "misfit"] == ["error"] * 2
    assert "only if it updates an input" in printed and "annotated DT_INT32" in printed
    assert set(verdicts("racing", "hazards")) == {("fail", "failed"), ("warn", "passed")}
    assert "warning: k.py:29: two cores write one element" in printed

    assert "no winner among the values of copies" in printed
    [hinted] = [row for row in farm.summary().problems.to_pylist() if row["sweep"] == "hinted"]
    assert (hinted["idle_params"], hinted["is_one_program"]) == (["copies"], True)
    assert f"* {hinted['trial_id'][:10]}" not in printed


def test_a_file_that_asks_for_the_chip_as_it_loads_hears_of_the_trials_own(submit):
    rows, _ = submit(
        "devices: [ascend910b3, ascend950]\n"
        "sweeps: [{op: add, kernel: k.py:by_chip, shapes: [8, 64]}]"
    )
    verdicts = {row["device"]: row["status"] for row in rows}
    assert verdicts == {"ascend910b3": "passed", "ascend950": "failed"}
