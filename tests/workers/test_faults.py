"""Users' kernels that misbehave, and source that changes, with real processes."""

import subprocess
import sys
import tempfile
from pathlib import Path

import psutil
import pytest

import farm
from farm.base.processes import Child, inherited_environment
from farm.workers import placement

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]

KERNEL = """
import os, time, pypto

def factory(tile, mood="fine"):
    if os.path.exists("storm") and mood != "fine":
        open(mood, "a").write("x")
        held = []
        while mood == "eats" and len(held) < 300:  # unchecked, it would still spare this machine
            held.append(b"x" * 10**7)
        if mood == "aborts":
            os.abort()
        if mood == "raises":
            raise KeyError("planted")
        time.sleep(600)

    @pypto.jit
    def kernel(a: pypto.Tensor(), b: pypto.Tensor(), out: pypto.Tensor()):
        pypto.set_vec_tile_shapes(*tile)
        out[:] = a + b
    return kernel
"""
JOB = """
verify: none
sweeps:
  - {op: add, shapes: [8, 64], tiles: [[1, 64], [2, 64]]}
  - {op: add, shapes: [8, 64], kernel: mine.py:factory, tiles: [4, 64], timeout: 60,
     params: {mood: [raises, aborts, eats, fine]}}
  - {op: add, shapes: [8, 64], kernel: mine.py:factory, tiles: [4, 64], timeout: 3,
     params: {mood: hangs}}
  - {op: add, shapes: [8, 64], tiles: [[4, 64], [8, 64]]}
"""


def test_a_kernels_fault_costs_its_row_which_the_next_submission_runs(monkeypatch, request):
    Path("mine.py").write_text(KERNEL)
    Path("job.yaml").write_text(JOB)
    storm = Path("storm")  # it begins once the job is loaded
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", "1")
    stormy = farm.submit("job.yaml", local=True, progress=lambda _: storm.touch())
    faults = "SELECT params->>'mood' AS mood, status, reason FROM history WHERE runtime_us IS NULL"
    faults = {row.pop("mood"): " ".join(row.values()) for row in farm.query(faults).to_pylist()}
    assert sorted(faults) == ["aborts", "eats", "hangs", "raises"]
    assert faults["raises"].startswith("error") and "planted" in faults["raises"]
    assert faults["aborts"].startswith("error the process of mine.py was ended by signal 6")
    assert faults["eats"].startswith("error the process of mine.py held more than 1 GiB")
    assert faults["hangs"] == "timeout no result within the timeout of 3 s"
    attempts = {mood: len(Path(mood).read_text()) for mood in faults}
    # A kernel that raises on zeros is traced once more, on its real inputs.
    assert attempts == {"raises": 2, "aborts": 2, "eats": 2, "hangs": 1}

    storm.unlink()
    request.getfixturevalue("warm_starts")
    resumed = farm.submit("job.yaml", local=True)
    assert resumed.ok and resumed.reused == stormy.planned - 4
    farm.submit("job.yaml", local=True, store="undisturbed")
    answers = "SELECT trial_id, status, runtime_us FROM results ORDER BY trial_id"
    assert farm.query(answers) == farm.query(answers, store="undisturbed")


def test_a_file_that_eats_memory_as_it_is_imported_is_refused(monkeypatch):
    Path("mine.py").write_text("import time\nheld = b'x' * 2**30\ntime.sleep(30)")
    Path("job.yaml").write_text(JOB)
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", "1")
    with pytest.raises(farm.InputError, match=r"mine\.py held more than 1 GiB"):
        farm.submit("job.yaml", local=True)


@pytest.mark.parametrize("typed", ["8G", "0", "nan", "inf"])
def test_a_wrong_memory_limit_is_refused(typed, monkeypatch):
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", typed)
    with pytest.raises(farm.InputError, match="FARM_TRIAL_MEMORY_GIB must be a number"):
        farm.submit("job.yaml")


def test_a_worker_refuses_source_that_changed_since_the_driver_loaded_it(monkeypatch):
    loaded = placement.loaded_file_digests() | {"ops/vector/softmax.py": "older"}
    monkeypatch.setattr(placement, "loaded_file_digests", lambda: loaded)
    Path("job.yaml").write_text("sweeps: [{op: add, shapes: [8, 64], tiles: [8, 64]}]")
    with pytest.raises(farm.FarmError, match=r"farm/ops/vector/softmax\.py changed since"):
        farm.submit("job.yaml", local=True)
    assert not farm.query("FROM history")


def test_a_child_that_holds_the_interpreter_ends_with_its_killed_parent():
    Path("busy.py").write_text("""
import os, subprocess
from farm.base.in_child import exit_with_parent, parent_connection
exit_with_parent()
parent_connection().send([os.getpid(), subprocess.Popen(["sleep", "600"]).pid])
sum(range(10**12))
""")
    parent = """
import time
from farm.base.processes import Child, inherited_environment
child = Child("busy", inherited_environment(), ".")
print(*child.connection.recv(), flush=True)
time.sleep(600)
"""
    with subprocess.Popen([sys.executable, "-c", parent], stdout=subprocess.PIPE) as process:
        orphans = [psutil.Process(int(pid)) for pid in process.stdout.readline().split()]
        process.kill()
    left = [p for p in psutil.wait_procs(orphans, 2)[1] if p.status() != psutil.STATUS_ZOMBIE]
    for each in left:
        each.kill()
    assert len(orphans) == 2 and not left


def test_a_child_that_prints_without_end_does_not_fill_the_disk(monkeypatch, workspace):
    monkeypatch.syspath_prepend(workspace)
    Path("chatty.py").write_text("""
import os
from farm.base.in_child import parent_connection
while os.fstat(1).st_size <= 2**20:
    print("x" * 1000, flush=True)
while os.fstat(1).st_size:
    pass
print("last words", flush=True)
parent_connection().send(os.fstat(1).st_size)
""")
    child = Child("chatty", inherited_environment(), ".")
    try:
        assert child.speaks_within(60, None) and child.connection.recv() == len("last words\n")
    finally:
        ending = child.end(grace_s=5)
    assert ending == "exited with status 0; its last output: last words"


@pytest.mark.parametrize("local", [True, False])
def test_no_room_for_temporary_files_is_a_message(local, monkeypatch):
    Path("job.yaml").write_text("sweeps: [{op: add, shapes: [8, 64], tiles: [8, 64]}]")
    monkeypatch.setattr(tempfile, "tempdir", "/dev/null/tmp")
    with pytest.raises(farm.FarmError, match=r"cannot start a process: .*/dev/null/tmp"):
        farm.submit("job.yaml", local=local)
