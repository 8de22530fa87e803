"""Runs that outlive their command: their state, their progress, and cancelling them."""

import shutil
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import farm
from farm.runs.progress import Pace, Progress

pytestmark = pytest.mark.usefixtures("workspace")

JOB = """
verify: none
sweeps:
  - {op: add, kernel: mine.py:add, shapes: [8, 64], tiles: [1, 64],
     params: {number: {from: 1, to: 90, step: 1}}}
"""


@pytest.fixture
def job(workspace, slow_kernel):
    Path("mine.py").write_text(slow_kernel(workspace / "slow"))
    Path("job.yaml").write_text(JOB)
    Path("slow").touch()
    yield "job.yaml"
    (workspace / "slow").unlink(missing_ok=True)  # so that a run left by a failure soon ends


def run_once(condition):
    """The row of the newest run, as soon as it meets the condition."""
    deadline_s = time.monotonic() + 240
    sql = f"FROM (FROM runs ORDER BY started_at DESC LIMIT 1) WHERE {condition}"
    while not (found := farm.query(sql).to_pylist()):
        assert time.monotonic() < deadline_s, farm.query("FROM runs").to_pylist()
        time.sleep(0.3)
    return found[0]


def processes_of_driver(workspace):
    [driver] = [
        process
        for process in psutil.process_iter(["cmdline", "cwd"])
        if "farm.runs.driver" in (process.info["cmdline"] or ())
        if process.info["cwd"] == str(workspace)
    ]
    return [driver, *driver.children(recursive=True)]


def survivors(processes):
    alive = psutil.wait_procs(processes, timeout=20)[1]
    return [process for process in alive if process.status() != psutil.STATUS_ZOMBIE]


@pytest.mark.slow
def test_a_detached_run_shows_progress_is_cancelled_and_resumes(command, job, workspace):
    run_id = command("submit", job, "--detach", "--workers=1").stdout.strip()
    running = run_once("left_s IS NOT NULL")
    assert (running["run_id"], running["state"], running["total"]) == (run_id, "running", 90)
    assert running["left_s"] > 0.85 * (90 - running["done"])  # each trial sleeps for a second
    listed = command("runs").stdout
    assert "running" in listed and " left" in listed
    assert "running, " in command("summary").stdout
    shutil.copytree("farm-results", "copy")
    assert farm.query("SELECT state FROM runs", store="copy")["state"][0].as_py() == "interrupted"

    processes = processes_of_driver(workspace)
    assert f"Cancelled run {run_id}" in command("cancel", run_id[:6]).stdout
    stopped = farm.summary().run
    assert stopped.state == "interrupted" and running["done"] <= stopped.counts["unchecked"] < 90
    assert not survivors(processes)
    assert "is not running: it is interrupted" in command("cancel", run_id, status=2).stderr

    Path("slow").unlink()
    assert farm.submit(job, local=True, detach=True).run_id != run_id
    resumed = run_once("state <> 'running'")
    assert (resumed["state"], resumed["trials"], resumed["left_s"]) == ("finished", 90, None)
    assert resumed["reused"] == stopped.counts["unchecked"]
    assert not list(Path("farm-results/live").iterdir())


@pytest.mark.slow
def test_a_killed_run_is_interrupted_and_leaves_no_process_and_no_folder(job, workspace):
    farm.submit(job, workers=1, detach=True)
    run_once("trials > 0 AND state = 'running'")
    processes = processes_of_driver(workspace)
    [home] = [each.environ()["HOME"] for each in processes if each.name() == "raylet"]
    processes[0].kill()
    assert not survivors(processes) and not Path(home).exists()
    assert run_once("true")["state"] == "interrupted"


@pytest.mark.slow
def test_cancelling_ends_a_command_as_ctrl_c_does(job):
    arguments = [sys.executable, "-m", "farm", "submit", job, "--local"]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as submission:
        run_once("done > 0")
        assert farm.cancel("latest").counts["unchecked"] > 0
        assert "submit the job again" in submission.communicate()[1]
    assert submission.returncode == 130


@pytest.mark.slow
def test_a_script_in_the_background_can_be_cancelled():
    Path("waits.py").write_text("import time\nopen('began', 'w').close()\ntime.sleep(600)")
    arguments = ["sh", "-c", '"$0" -m farm run waits.py & wait $!', sys.executable]
    with subprocess.Popen(arguments, stderr=subprocess.DEVNULL) as script:
        while not Path("began").exists() and script.poll() is None:
            time.sleep(0.1)
        assert farm.cancel("latest").state == "interrupted"
    assert script.returncode == 130


@pytest.mark.slow
def test_a_detached_run_refuses_bad_input_at_once_and_logs_a_later_error(command, monkeypatch):
    Path("job.yaml").write_text("sweeps: [{op: ad, shapes: [8, 64]}]")
    assert "job.yaml:1" in command("submit", "job.yaml", "--detach", status=2).stderr
    assert not Path("farm-results").exists()

    Path("job.yaml").write_text("sweeps: [{op: add, shapes: [8, 64], tiles: [8, 64]}]")
    monkeypatch.setenv("FARM_TRIAL_MEMORY_GIB", "0.001")
    run_id = command("submit", "job.yaml", "--detach", "--local").stdout.strip()
    assert run_once("state <> 'running'")["state"] == "interrupted"
    log = Path(f"farm-results/logs/{run_id}.log")
    time.sleep(1)  # the error is logged just after the run has ended
    assert "error: worker local could not start" in log.read_text()
    command("rm", run_id)
    assert not log.exists()


def test_time_left_leaves_out_start_up_and_reused_trials(monkeypatch):
    clock = iter([50.0, 52.0])
    monkeypatch.setattr("farm.runs.progress.time.monotonic", lambda: next(clock))
    pace = Pace()
    steps = [Progress(stage="running", total=1000, done=n, reused=500) for n in (500, 560, 600)]
    assert [pace.of(step).left_s for step in steps] == [None, None, 400 / 20]
