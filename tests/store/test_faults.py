"""Faults of the store, met by the `farm` command in processes of its own."""

import os
import shutil
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

import farm
from farm.store.store import Store

pytestmark = pytest.mark.slow

JOB = """
verify: none
sweeps:
  - op: add
    shapes: [[64, 512], [33, 100]]
    tiles: {i: [1, 2, 4, 8], j: [3, 64, 128]}
"""
TRIALS = 24

# `farm`, with a part every four rows. A shell command runs just before the nth of one kind of file
# operation on a draft or a part, so a fault lands on the same spot however busy the machine is.
AMBUSHED_FARM = """
import itertools, os, sys
from farm.cli import main
from farm.store import writer

writer.FLUSH_ROWS = 4
sys.executable = os.environ["WORKER_PYTHON"]
operation, nth, action, *sys.argv[1:] = sys.argv[1:]
seen = itertools.count(1)

def ambush(event, arguments):
    if event == operation and "/results/" in str(arguments[0]) and next(seen) == int(nth):
        assert os.system(action.replace("FARM_PID", str(os.getpid()))) == 0

sys.addaudithook(ambush)
main()
"""


def start(*arguments, before=("open", 0), action=""):
    words = [sys.executable, "-c", AMBUSHED_FARM, *before, action, *arguments]
    pipe = subprocess.PIPE
    return subprocess.Popen(map(str, words), stdout=pipe, stderr=pipe, text=True)


def finish(process, status=0):
    output, messages = process.communicate(timeout=600)
    assert process.returncode == status, messages
    assert "Traceback" not in messages
    return output + messages


def answers(store, view="results"):
    columns = "* EXCLUDE (run_id, job, recorded_ns, reused)"
    return farm.query(f"SELECT {columns} FROM {view} ORDER BY trial_id", store=store).to_pylist()


@pytest.fixture(scope="module", autouse=True)
def warm_workers(warm_python):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("WORKER_PYTHON", warm_python)
        yield


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    path = tmp_path_factory.mktemp("faults") / "job.yaml"
    path.write_text(JOB)
    return path


@pytest.fixture(scope="module")
def undisturbed(job):
    store = job.parent / "store"
    finish(start("submit", job, "--local", "--store", store))
    assert len(answers(store)) == TRIALS
    return store


@pytest.fixture
def copy(undisturbed, tmp_path):
    return shutil.copytree(undisturbed, tmp_path / "copy")


@pytest.fixture
def small_disk(tmp_path):
    """A tmpfs in a mount namespace of its own, and the start of a command that remounts it."""
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && echo mounted && read _'
    if not (shutil.which("unshare") and shutil.which("nsenter")):
        pytest.skip("a real full disk needs unshare and nsenter")
    pipe = subprocess.PIPE
    command = ["unshare", "-Urm", "sh", "-c", script, tmp_path]
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as holder:
        if not holder.stdout.readline():
            pytest.skip(f"cannot mount a tmpfs of our own: {holder.stderr.read().strip()}")
        enter = f"nsenter -t {holder.pid} -U -m --preserve-credentials"
        yield Path(f"/proc/{holder.pid}/root{tmp_path}"), f"{enter} mount '{tmp_path}' -o remount"


def test_a_full_disk_and_a_read_only_one_stop_a_run_that_then_resumes(job, undisturbed, small_disk):
    disk, remount = small_disk
    store = disk / "store"
    submit = ("submit", job, "--local", "--store", store)

    fill = f"! cat /dev/zero > '{disk}/filler'"
    said = finish(start(*submit, before=("open", 3), action=fill), status=1)
    assert f"cannot write to the store {store}: No space left on device" in said
    assert "are kept" in said and "to resume" in said
    kept = answers(store)
    assert 0 < len(kept) < TRIALS
    assert not list(store.rglob("*.draft"))
    (disk / "filler").unlink()

    # A disk cannot be made read-only by hand while a run holds its live record open.
    (store / "live").rmdir()
    (store / "live").symlink_to(job.parent)

    said = finish(start(*submit, before=("open", 2), action=f"{remount},ro"), status=1)
    assert "Read-only file system" in said and "to resume" in said
    assert answers(store) == kept
    assert not farm.summary(store=store).run.finished
    with pytest.raises(farm.FarmError, match="Read-only file system"):
        farm.submit(job, store=store, local=True)
    subprocess.run(f"{remount},rw", shell=True, check=True)

    assert f"({len(kept)} reused)" in finish(start(*submit))
    assert answers(store) == answers(undisturbed)


def test_a_run_can_be_removed_from_a_full_disk(undisturbed, small_disk):
    disk, _ = small_disk
    store = Store(shutil.copytree(undisturbed, disk / "store"))
    subprocess.run(f"cat /dev/zero > '{disk}/filler'", shell=True, capture_output=True)
    with pytest.raises(farm.FarmError, match="No space left"):
        store.compact()
    assert answers(store.path) == answers(undisturbed)
    with pytest.raises(farm.FarmError, match="No space left") as refusal:
        store.start_run("job", text="", planned=1)
    store.remove_run("latest")  # though the traceback keeps the refused writer alive
    assert refusal.traceback and answers(store.path) == []


def test_a_query_spills_outside_the_working_folder(store, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    sql = """SET threads = 1; SET memory_limit = '20MB';
             CREATE TABLE big AS SELECT hash(range) FROM range(4000000);
             SELECT path FROM duckdb_temporary_files()"""
    [folder] = {Path(path).parent for path in store.query(sql)["path"].to_pylist()}
    assert folder.parent == tmp_path
    assert not folder.exists()


def test_submissions_share_a_store_with_queries(job, undisturbed, tmp_path):
    store, overlapping = tmp_path / "store", tmp_path / "overlapping.yaml"
    overlapping.write_text(JOB.replace("[1, 2, 4, 8]", "[2, 8]"))
    expected = answers(undisturbed)
    pause = {"before": ("os.rename", 2), "action": "kill -STOP FARM_PID"}
    with ExitStack() as stack:
        submissions = [
            start("submit", each, "--local", "--force", "--store", store, **pause)
            for each in (job, job, overlapping)
        ]
        for each in submissions:
            stack.callback(each.kill)
        for each in submissions:
            assert os.WIFSTOPPED(os.waitpid(each.pid, os.WUNTRACED)[1])
        # All three are now halfway through a write.
        assert len(list(store.rglob("*.draft"))) == 3
        assert finish(start("runs", "--store", store)).count("running") == 3
        for each in submissions:
            each.send_signal(signal.SIGCONT)
        while any(each.poll() is None for each in submissions):
            assert all(row in expected for row in answers(store))
        for each in submissions:
            finish(each)
    assert answers(store) == expected
    runs = farm.query("SELECT trials FROM runs WHERE finished ORDER BY 1", store=store)
    assert runs["trials"].to_pylist() == [TRIALS // 2, TRIALS, TRIALS]


@pytest.mark.parametrize(
    "before", [("os.rename", 1), ("os.remove", 4)], ids=["writing", "deleting"]
)
def test_a_killed_compaction_changes_no_row_and_resumes(undisturbed, copy, before):
    parts = set((copy / "results").iterdir())
    killed = start("compact", "--store", copy, before=before, action="kill -KILL FARM_PID")
    finish(killed, -signal.SIGKILL)
    left = set((copy / "results").iterdir())
    assert left & parts and left - parts
    assert answers(copy, "history") == answers(undisturbed)
    Store(copy).compact()
    assert len(list((copy / "results").iterdir())) == 1
    assert answers(copy, "history") == answers(undisturbed)


def test_a_killed_removal_spares_other_runs_and_resumes(job, undisturbed, copy):
    second = farm.submit(job, store=copy, local=True).run_id
    rm = ("rm", "latest~1", "--store", copy)
    finish(start(*rm, before=("os.remove", 3), action="kill -KILL FARM_PID"), -signal.SIGKILL)
    assert TRIALS < len(answers(copy, "history")) < 2 * TRIALS
    assert answers(copy) == answers(undisturbed)
    finish(start(*rm))
    assert all(file.name.startswith(second) for file in copy.glob("*/*"))
    assert answers(copy, "history") == answers(undisturbed)


def test_a_damaged_part_is_named_and_its_rows_run_again(job, undisturbed, copy):
    part = sorted((copy / "results").iterdir())[1]
    part.write_bytes(part.read_bytes()[:1000])
    said = finish(start("query", "SELECT count(*) > 0 AS found FROM results", "--store", copy))
    assert f"{part} is damaged" in said and "true" in said
    readable = len(answers(copy))
    said = finish(start("submit", job, "--local", "--store", copy))
    assert said.count(f"{part} is damaged") == 1
    assert readable < TRIALS and f"({readable} reused)" in said
    assert answers(copy) == answers(undisturbed)
