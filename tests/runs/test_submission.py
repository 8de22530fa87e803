import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

import farm
from farm.runs import submission
from farm.workers import placement

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("workspace")]

# Per shape: four legal tiles and a misaligned one.
ADD = """
sweeps:
  - op: add
    shapes: [[64, 512], [33, 100]]
    tiles: [[1, 64], [2, 64], [4, 128], [8, 256], [8, 3]]
"""


def job(text=ADD, **keys):
    path = Path("job.yaml")
    path.write_text("".join(f"{key}: {value}\n" for key, value in keys.items()) + text)
    return path


def counts(run):
    return {status: number for status, number in run.counts.items() if number}


def rows(sql):
    return [tuple(row.values()) for row in farm.query(sql).to_pylist()]


@pytest.fixture
def forbid_workers(monkeypatch):
    def forbid():
        monkeypatch.setattr(placement, "LocalWorker", lambda _: pytest.fail("a worker was started"))

    return forbid


@pytest.fixture
def edit_add_kernel(workspace):
    """Copies the kernels to where `python -m farm` looks first; puts a line before add's body."""
    installed, copy = Path(farm.__file__).parent, workspace / "farm"
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(installed / "kernels", copy / "kernels", ignore=ignore)
    root = (installed / "__init__.py").read_text()
    (copy / "__init__.py").write_text(f"__path__.append({str(installed)!r})\n{root}")
    original = (installed / "kernels/vector/pointwise.py").read_text()

    def edit(line):
        (copy / "kernels/vector/pointwise.py").write_text(f"""{original}
import time
ADD = KERNELS[0]
correct = ADD.emit
def edited(builder, case, x, y, out):
    {line}
    correct(builder, case, x, y, out)
ADD.emit = edited
""")

    return edit


@pytest.mark.usefixtures("warm_starts")
def test_timing_first_and_verifying_later_checks_everything_once(forbid_workers, monkeypatch):
    monkeypatch.setattr(submission, "CHUNK_TRIALS", 3)
    timed = farm.submit(job(verify="none"), local=True)
    assert (counts(timed), timed.reused, timed.ok) == ({"unchecked": 8, "invalid": 2}, 0, True)

    seen = []
    checked = farm.submit(job(verify="all"), local=True, progress=seen.append)
    assert (counts(checked), checked.reused) == ({"passed": 8, "invalid": 2}, 2)
    assert seen[-1] == farm.Progress(stage="running", total=10, done=10, reused=2)

    forbid_workers()
    for verify in ("all", "none", 2):
        again = farm.submit(job(verify=verify), local=True)
        assert (counts(again), again.reused) == ({"passed": 8, "invalid": 2}, 10)
        assert farm.dry_run("job.yaml").estimated_s == 0


@pytest.mark.usefixtures("warm_starts")
def test_force_and_an_edited_profile_run_everything_again():
    profile = Path("mine.yaml")
    profile.write_text("extends: ascend910b3\nclock_mhz: 1800\n")
    path = job(devices="[mine.yaml]", verify="none")
    farm.submit(path, local=True)
    [(before_us,)] = rows("SELECT max(runtime_us) FROM results")
    assert farm.submit(path, local=True).reused == 10
    assert farm.submit(path, local=True, force=True).reused == 0

    profile.write_text("extends: ascend910b3\nclock_mhz: 100\n")
    assert farm.submit(path, local=True).reused == 0
    assert rows("SELECT max(runtime_us) FROM results")[0][0] > before_us


@pytest.mark.usefixtures("warm_starts")
def test_an_edited_kernel_is_never_served_old_rows(command, edit_add_kernel):
    edit_add_kernel("pass")
    command("submit", job(verify="all"), "--local")
    edit_add_kernel("y = x")
    page = command("submit", "job.yaml", "--local", status=1).stdout
    assert rows("SELECT passed, failed, reused FROM runs") == [(8, 0, 0), (0, 8, 0)]
    assert page.index("Failures") < page.index("values are wrong") < page.index("Best add")
    assert max(map(len, page.splitlines())) <= 80


@pytest.mark.usefixtures("warm_starts")
def test_verify_n_checks_the_fastest_until_n_pass_even_across_sweeps(command, edit_add_kernel):
    text = """
sweeps:
  - {op: add, shapes: [[512, 512]], tiles: [[1, 8], [1, 32], [8, 512]]}
  - {op: add, shapes: [[8, 8]], tiles: [[8, 8]]}
  - {op: add, shapes: [[512, 512]], tiles: [[1, 16], [1, 64], [1, 128]]}
"""
    edit_add_kernel("y = x if case.tile in [(8, 512), (1, 64)] else y")
    command("submit", job(text, verify=2), "--local", status=1)
    assert rows("SELECT tile, status FROM history ORDER BY shape, runtime_us") == [
        ("[8,8]", "passed"),
        ("[8,512]", "failed"),
        ("[1,128]", "passed"),
        ("[1,64]", "failed"),
        ("[1,32]", "passed"),
        ("[1,16]", "unchecked"),
        ("[1,8]", "unchecked"),
    ]
    assert farm.summary().problems["tile"].to_pylist() == ["[8,8]", "[1,128]"]


@pytest.mark.parametrize(
    ("number", "mode", "status"),
    [
        (signal.SIGINT, "--workers=1", 130),
        (signal.SIGTERM, "--local", 130),
        (signal.SIGKILL, "--workers=1", -signal.SIGKILL),
    ],
)
def test_a_stopped_run_keeps_its_rows_leaves_no_process_and_resumes(
    command, edit_add_kernel, number, mode, status, request
):
    edit_add_kernel("while case.tile == (4, 128) and not __import__('os').path.exists('go'): pass")
    arguments = [sys.executable, "-m", "farm", "submit", job(verify="none"), mode]
    with subprocess.Popen(arguments, stderr=subprocess.PIPE, text=True) as driver:
        try:
            while driver.poll() is None and not rows("FROM results"):  # flushed mid-batch
                time.sleep(0.2)
            processes = psutil.Process(driver.pid).children(recursive=True)
        finally:
            driver.send_signal(number)
        messages = driver.communicate()[1]
    assert driver.returncode == status, messages
    assert ("submit the job again" in messages) == (status == 130)
    alive = psutil.wait_procs(processes, timeout=10)[1]
    assert processes and all(process.status() == psutil.STATUS_ZOMBIE for process in alive)
    assert rows("SELECT state, finished, trials FROM runs") == [("interrupted", False, 2)]

    Path("go").touch()
    request.getfixturevalue("warm_starts")
    command("submit", "job.yaml", "--local")
    assert rows("SELECT finished, trials, reused FROM runs")[-1] == (True, 10, 2)


def test_a_dry_run_counts_and_writes_nothing(forbid_workers, workspace):
    forbid_workers()
    estimate = farm.dry_run(job())
    assert (estimate.trials, estimate.reusable, estimate.sampled) == (10, 0, False)
    assert estimate.refusals == {"vector_alignment": 2}
    assert estimate.estimated_s > 0
    assert [path.name for path in workspace.iterdir()] == ["job.yaml"]


def test_a_large_dry_run_estimates_refusals_from_a_sample(monkeypatch):
    monkeypatch.setattr("farm.runs.estimate.MAX_EXAMINED", 200)
    text = """
sweeps:
  - {op: add, shapes: {i: {from: 1, to: 1000, step: 1}, j: 64}, tiles: [[1, 64], [1, 3]]}
"""
    estimate = farm.dry_run(job(text))
    assert (estimate.trials, estimate.sampled) == (2000, True)
    assert estimate.refusals["vector_alignment"] == pytest.approx(1000, rel=0.2)


@pytest.mark.usefixtures("warm_starts")
def test_a_job_with_no_legal_trial_exits_1(command):
    path = job("sweeps: [{op: add, shapes: [[8, 64]], tiles: [[8, 3]]}]", verify="none")
    command("submit", path, "--dry-run", status=1)
    page = command("submit", path, "--local", status=1).stdout
    assert "No trial was legal" in page and "vector_alignment: 1 trial" in page
