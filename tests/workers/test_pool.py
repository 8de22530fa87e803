import os
import stat
import subprocess
import sys
from functools import partial
from importlib import import_module
from pathlib import Path

import psutil
import pytest

from farm.base.errors import FarmError
from farm.runs.driver import in_driver
from farm.workers.placement import Placement
from farm.workers.ray_process import loopback_environment

pytestmark = pytest.mark.slow


@pytest.fixture
def faulty(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parent)
    monkeypatch.chdir(tmp_path)
    return import_module("faulty_workbench")


@pytest.fixture
def pool(faulty):
    with Placement(None, local=True).pool([faulty.NPU], faulty.FAULTY) as pool:
        yield pool


@pytest.fixture
def on_ray(faulty):
    def run(kernels, workers, look=lambda processes: None, **options):
        """The outcomes; and what `look` makes of the driver's processes, while Ray is still up."""
        others, seen = psutil.Process().children(), []

        def told(_):
            seen.append(look(started_since(others)))
            Path("seen").touch()

        return in_driver(partial(faulty.run_on_ray, kernels, workers, **options), told), seen[0]

    return run


def started_since(others):
    """This process's new children, and theirs."""
    children = [child for child in psutil.Process().children() if child not in others]
    return [each for child in children for each in (child, *child.children(recursive=True))]


def alive(processes):
    return [p for p in processes if p.is_running()]


def raylet_among(processes):
    [raylet] = [each for each in processes if each.name() == "raylet"]
    return raylet


def test_a_fault_costs_its_own_row_and_batch_mates_finish(faulty, pool):
    kernels = ["fine", "raises", "aborts", "fine", "hangs", "killed_once", "fine"]
    others = psutil.Process().children()
    with pool:
        outcomes = faulty.run(pool, [faulty.task(*pair) for pair in enumerate(kernels)])
        processes = started_since(others)
    statuses = ["passed", "error", "error", "passed", "timeout", "passed", "passed"]
    assert [outcome.status for outcome in outcomes] == statuses
    assert [outcome.cycles for outcome in outcomes] == [0, None, None, 3, None, 5, 6]
    assert outcomes[1].reason.startswith("ZeroDivisionError: planted (faulty_workbench.py:")
    assert "signal 6" in outcomes[2].reason and "last words" in outcomes[2].reason
    assert Path("aborts").read_text() == "xx"  # tried twice, and no more
    assert len(processes) == 1 and not alive(processes)


def test_warming_up_does_not_count_against_the_timeout(faulty, pool):
    assert faulty.run(pool, [faulty.task(0, verify=True)])[0].status == "passed"


def test_trials_finished_before_a_hang_are_reported_without_waiting_for_it(faulty, pool):
    pool.add(faulty.task(0))
    pool.add(faulty.task(1, "hangs"))
    while not (finished := pool.collect()):
        pass
    assert [done.task.trial.seed for done in finished] == [0]


def test_a_worker_that_cannot_start_stops_the_run_with_its_reason(on_ray):
    with pytest.raises(FarmError, match=r"ray-0 could not start.*no engines"):
        on_ray(["fine"], 1, workbench="faulty_workbench:Broken")


def test_ray_replaces_lost_and_frozen_actors_stays_on_loopback_and_leaves_nothing(on_ray):
    def look(processes):
        pids = {process.pid for process in processes}
        addresses = {
            address.ip.removeprefix("::ffff:")
            for connection in psutil.net_connections()
            if connection.pid in pids
            for address in (connection.laddr, connection.raddr)
            if address
        }
        return processes, Path(raylet_among(processes).environ()["HOME"]), addresses

    Path("farm.py").write_text("raise SystemExit('the working folder hid a module')")
    kernels = ["fine"] * 300
    kernels[3], kernels[280] = "kills_its_worker", "freezes_its_worker_once"
    outcomes, (processes, private_home, addresses) = on_ray(kernels, 2, look)
    culprit = outcomes.pop(3)
    assert culprit.status == "error" and "lost 3 times" in culprit.reason
    assert [outcome.cycles for outcome in outcomes] == [n for n in range(300) if n != 3]
    assert Path("freezes").read_text() == "xx"
    assert {outcome.reason for outcome in outcomes} == {f"{os.environ['HOME']} 1"}
    assert addresses == {"127.0.0.1"}
    assert len(processes) > 4 and not alive(processes)
    assert not private_home.exists()


def test_the_embedded_ray_demands_its_token_and_has_a_private_home(on_ray, monkeypatch, tmp_path):
    def look(processes):
        raylet = raylet_among(processes)
        flags = dict(word.partition("=")[::2] for word in raylet.cmdline())
        home, token = Path(raylet.environ()["HOME"]), raylet.environ()["RAY_AUTH_TOKEN"]

        def answers(**settings):
            check = ["-m", "ray.scripts.scripts", "health-check", "--address"]
            return not subprocess.run(
                [sys.executable, *check, flags["--gcs-address"]],
                env=loopback_environment(os.environ, tmp_path) | settings,
            ).returncode

        assert token not in str([each.as_dict(["cmdline"]) for each in processes])
        assert stat.S_IMODE(home.stat().st_mode) == 0o700
        assert Path(flags["--session_dir"]).is_relative_to(home)
        tokens = [answers(RAY_AUTH_TOKEN=each) for each in (token, "the user's")]
        return [*tokens, answers(RAY_AUTH_MODE="disabled")]

    monkeypatch.setenv("RAY_AUTH_MODE", "disabled")
    monkeypatch.setenv("RAY_AUTH_TOKEN", "the user's")
    assert on_ray(["fine"], 1, look)[1] == [True, False, False]


def test_the_users_ray_settings_do_not_reach_the_embedded_ray(tmp_path):
    theirs = {"RAY_ADDRESS": "auto", "RAY_USAGE_STATS_ENABLED": "1", "HOME": "/home/user"}
    environment = loopback_environment(theirs, tmp_path)
    assert "RAY_ADDRESS" not in environment
    assert environment["RAY_USAGE_STATS_ENABLED"] == "0"
    assert environment["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] == "0"
    assert Path(environment["HOME"], "ray_bootstrap_config.yaml").read_text() == "{}\n"
