import os
import re
import stat
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import psutil
import pytest

from farm.base.errors import FarmError
from farm.devices.simulated import built_in_device
from farm.devices.trial import Trial
from farm.ops.case import Case
from farm.workers.pool import Pool, Task
from farm.workers.ray_link import loopback_environment

pytestmark = pytest.mark.slow

NPU = built_in_device("ascend910b3")
FAULTY = "faulty_workbench:Workbench"


@pytest.fixture(autouse=True)
def surroundings(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)


def task(number, kernel="fine", verify=False):
    trial = Trial(
        trial_id=str(number),
        problem_id="one",
        base_trial_id=str(number),
        fingerprint=str(number),
        sweep="",
        device=NPU.name,
        op="add",
        kernel=kernel,
        case=Case((8,), "float32"),
        seed=number,
        rtol=None,
        atol=None,
        timeout_s=1,
    )
    return Task(trial, verify, cost_s=0.001)


def run(pool, tasks):
    """Each task's outcome, in order. Fails if one has none, or two."""
    finished = []
    for each in tasks:
        pool.add(each)
    while pool.unfinished:
        finished += pool.collect()
    finished.sort(key=lambda done: done.task.trial.seed)
    assert [done.task.trial for done in finished] == [each.trial for each in tasks]
    return [done.outcome for done in finished]


def started_since(others):
    """This process's new children, and theirs."""
    children = [child for child in psutil.Process().children() if child not in others]
    return [each for child in children for each in (child, *child.children(recursive=True))]


def alive(processes):
    return [p for p in processes if p.is_running()]


def test_a_fault_costs_its_own_row_and_batch_mates_finish():
    kernels = ["fine", "raises", "aborts", "fine", "hangs", "killed_once", "fine"]
    others = psutil.Process().children()
    with Pool([NPU], None, FAULTY) as pool:
        outcomes = run(pool, [task(*pair) for pair in enumerate(kernels)])
        processes = started_since(others)
    statuses = ["passed", "error", "error", "passed", "timeout", "passed", "passed"]
    assert [outcome.status for outcome in outcomes] == statuses
    assert [outcome.cycles for outcome in outcomes] == [0, None, None, 3, None, 5, 6]
    assert outcomes[1].reason.startswith("ZeroDivisionError: planted (faulty_workbench.py:")
    assert "signal 6" in outcomes[2].reason and "last words" in outcomes[2].reason
    assert Path("aborts").read_text() == "xx"  # tried twice, and no more
    assert len(processes) == 1 and not alive(processes)


def test_warming_up_does_not_count_against_the_timeout():
    with Pool([NPU], None, FAULTY) as pool:
        assert run(pool, [task(0, verify=True)])[0].status == "passed"


def test_trials_finished_before_a_hang_are_reported_without_waiting_for_it():
    with Pool([NPU], None, FAULTY) as pool:
        pool.add(task(0))
        pool.add(task(1, "hangs"))
        while not (finished := pool.collect()):
            pass
    assert [done.task.trial.seed for done in finished] == [0]


def test_a_worker_that_cannot_start_stops_the_run_with_its_reason():
    pool = Pool([NPU], None, "faulty_workbench:Broken")
    with pool, pytest.raises(FarmError, match=r"could not start.*no engines"):
        run(pool, [task(0)])


def test_ray_replaces_lost_actors_stays_on_loopback_and_leaves_nothing():
    kernels = ["fine"] * 300
    kernels[3] = "kills_its_worker"
    others = psutil.Process().children()
    with Pool([NPU], 2, FAULTY) as pool:
        outcomes = run(pool, [task(*pair) for pair in enumerate(kernels)])
        processes = started_since(others)
        private_home = Path(processes[0].environ()["HOME"])
        commands = str([each.as_dict(["cmdline"]) for each in processes])
        pids = {process.pid for process in processes}
        addresses = {
            address.ip.removeprefix("::ffff:")
            for connection in psutil.net_connections()
            if connection.pid in pids
            for address in (connection.laddr, connection.raddr)
            if address
        }
    culprit = outcomes.pop(3)
    assert culprit.status == "error" and "lost 3 times" in culprit.reason
    assert [outcome.cycles for outcome in outcomes] == [n for n in range(300) if n != 3]
    assert {outcome.reason for outcome in outcomes} == {f"{os.environ['HOME']} 1"}
    assert addresses == {"127.0.0.1"}
    assert len(processes) > 4 and not alive(processes)
    assert not private_home.exists()
    if version("ray").startswith("2.61."):
        assert not re.search(r"(monitor|dashboard|agent|main)\.py|ray::\w+Agent", commands)


def test_the_embedded_ray_demands_its_token_and_has_a_private_home(monkeypatch, tmp_path):
    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the user's")
    others = psutil.Process().children()
    with Pool([NPU], 1, FAULTY) as pool:
        run(pool, [task(0)])
        processes = started_since(others)
        [raylet] = [each for each in processes if each.name() == "raylet"]
        flags = dict(word.partition("=")[::2] for word in raylet.cmdline())
        home, token = Path(raylet.environ()["HOME"]), raylet.environ()["RAY_AUTH_TOKEN"]

        def answers(**settings):
            check = ["-m", "ray.scripts.scripts", "health-check", "--address"]
            return not subprocess.run(
                [sys.executable, *check, flags["--gcs-address"]],
                env=loopback_environment(dict(os.environ), tmp_path) | settings,
            ).returncode

        assert answers(RAY_AUTH_TOKEN=token)
        assert not answers(RAY_AUTH_TOKEN="the user's")
        assert not answers(RAY_AUTH_MODE="disabled")
        assert token not in str([each.as_dict(["cmdline"]) for each in processes])
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
        assert Path(flags["--session_dir"]).is_relative_to(home)


def test_the_users_ray_settings_do_not_reach_the_embedded_ray(tmp_path):
    theirs = {"RAY_ADDRESS": "auto", "RAY_USAGE_STATS_ENABLED": "1", "HOME": "/home/user"}
    environment = loopback_environment(theirs, tmp_path)
    assert "RAY_ADDRESS" not in environment
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}\n"
