"""Submitting to real Ray clusters, all on loopback."""

import multiprocessing
import os
import shutil
import signal
import socket
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

import farm
from farm.workers.address import cluster_address

pytestmark = pytest.mark.slow

SLOW_SWEEP = """
  - {op: add, kernel: mine.py:add, shapes: [8, 64], tiles: [1, 64],
     params: {number: {from: 1, to: 120, step: 1}}}
"""
JOB = """
verify: none
sweeps:
  - {op: add, shapes: {i: {from: 1, to: 400, step: 1}, j: 512}, tiles: [[1, 64], [2, 64], [8, 3]]}
"""
CUDA_JOB = """
devices: [cuda, ascend910b3]
verify: none
sweeps:
  - {op: add, kernel: [torch, tiled], shapes: [[8, 64]], tiles: [[8, 64]], params: {repeats: 3}}
"""
ANSWERS = "SELECT trial_id, status, runtime_us, reason FROM history ORDER BY trial_id"


def rows(sql, store=None):
    return [tuple(row.values()) for row in farm.query(sql, store=store).to_pylist()]


def with_path(folder, **variables):
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    return {"PYTHONPATH": path, **variables}


@pytest.fixture
def edited_farm(tmp_path):
    """A node's variables, with which it imports a farm that differs in one comment."""
    copy = tmp_path / "edited" / "farm"
    shutil.copytree(Path(farm.__file__).parent, copy)
    with (copy / "ops" / "vector" / "softmax.py").open("a") as file:
        file.write("# edited\n")
    return with_path(copy.parent)


@pytest.fixture
def gate(workspace, slow_kernel):
    """The file that slows `jobs/job.yaml` down."""
    Path("jobs").mkdir()
    Path("jobs/mine.py").write_text(slow_kernel(workspace / "gate"))
    Path("jobs/job.yaml").write_text(JOB + SLOW_SWEEP)
    return workspace / "gate"


def test_a_cluster_grows_from_no_node_for_as_long_as_there_is_work(
    autoscaling_cluster, gate, caplog
):
    def open_once_two_work(_):
        if rows("SELECT count(DISTINCT worker) FROM history") == [(2,)]:
            gate.unlink(missing_ok=True)

    gate.touch()
    run = farm.submit("jobs/job.yaml", address=autoscaling_cluster, progress=open_once_two_work)
    assert run.finished and run.counts["unchecked"] == 800 + 120 and not gate.exists()
    assert "waiting for the autoscaler to start a node with a CPU" in caplog.text


def test_nodes_join_die_and_are_refused_and_every_trial_gets_its_one_result(
    cluster, edited_farm, gate, monkeypatch, caplog, warm_python
):
    with monkeypatch.context() as warm:
        warm.setattr(sys, "executable", warm_python)
        farm.submit("jobs/job.yaml", store="undisturbed", local=True)
    gate.touch()
    first = cluster.add_node()
    edited = cluster.add_node(env_vars=edited_farm)
    later = {}

    def story():
        shutil.rmtree("jobs")  # no node could read it anyway
        while not rows("FROM history"):
            yield
        later["broken"] = cluster.add_node(env_vars={"FARM_CACHE": "/dev/null/cache"})
        cluster.add_node()
        while rows("SELECT count(DISTINCT worker) FROM history") != [(2,)]:
            yield
        while "could not start" not in caplog.text:
            yield
        cluster.kill_node(first)
        while "has left" not in caplog.text:
            yield
        gate.unlink()

    steps = story()
    monkeypatch.setenv("RAY_ADDRESS", cluster.address)
    run = farm.submit("jobs/job.yaml", progress=lambda _: next(steps, None))

    assert not gate.exists() and run.finished
    assert rows(ANSWERS) == rows(ANSWERS, "undisturbed")
    assert len(rows("SELECT DISTINCT worker FROM history")) == 2
    source = "its farm source differs from this one in farm/ops/vector/softmax.py"
    assert f"id {edited[:8]}) is refused: {source}" in caplog.text
    assert f"id {later['broken'][:8]}) is refused: its worker could not start" in caplog.text
    assert f"id {first[:8]}) has left" in caplog.text


def test_ctrl_c_keeps_the_rows_though_the_head_is_frozen_and_the_caller_has_forked(cluster, gate):
    cluster.add_node()
    processes = psutil.Process(cluster.process.pid).children(recursive=True)
    [head] = [each for each in processes if each.name() == "gcs_server"]
    fork, seen = multiprocessing.get_context("fork").Process(target=time.sleep, args=[300]), []

    def interrupt(progress):
        if progress.done > 1200 and not seen:  # the slow kernel has begun
            seen.append(progress.done)
            fork.start()
            head.suspend()
            signal.raise_signal(signal.SIGINT)

    gate.touch()
    Path("random.py").write_text("raise SystemExit('the working folder hid a module')")
    try:
        with pytest.raises(KeyboardInterrupt, match="keeps its finished rows"):
            farm.submit("jobs/job.yaml", address=cluster.address, progress=interrupt)
    finally:
        head.resume()
        fork.kill()
    [(state, trials)] = rows("SELECT state, trials FROM runs")
    assert state == "interrupted" and seen[0] <= trials < 1200 + 120


def test_work_that_no_node_can_take_and_a_wrong_token_are_messages(
    cluster, edited_farm, command, monkeypatch
):
    edited = cluster.add_node(env_vars=edited_farm)
    Path("job.yaml").write_text(JOB)
    Path("cuda.yaml").write_text(CUDA_JOB)

    def refusal(job):
        return command("submit", job, "--address", cluster.address, status=2).stderr

    with ThreadPoolExecutor() as threads:
        simulated, cuda = threads.map(refusal, ["job.yaml", "cuda.yaml"])
    error = simulated[simulated.index("error: no node") :]
    assert f"{socket.gethostname()} (127.0.0.1, id {edited[:8]}): its farm source" in error
    assert "cuda.yaml" in cuda and "can take GPU trials: none has a GPU" in cuda

    monkeypatch.setenv("RAY_AUTH_TOKEN", "another")
    assert "refused this machine's token" in refusal("job.yaml")
    assert not Path("farm-results").exists()


def test_cuda_trials_go_to_the_commonest_kind_of_gpu(cluster, tmp_path, caplog):
    shutil.copy(Path(__file__).with_name("stand_in_gpu.py"), tmp_path / "sitecustomize.py")
    cluster.add_node(num_cpus=0, num_gpus=2, env_vars=with_path(tmp_path, GPU_NAME="Common"))
    rare = cluster.add_node(num_gpus=1, env_vars=with_path(tmp_path, GPU_NAME="Rare"))
    Path("job.yaml").write_text(CUDA_JOB)
    farm.submit("job.yaml", address=cluster.address, workers=1)
    assert rows("SELECT device, status, timing, repeats FROM history ORDER BY device") == [
        ("ascend910b3", "unchecked", "simulated", None),
        ("cuda", "passed", "measured", 3),
    ]
    assert f"id {rare[:8]}) is refused GPU trials: it has Rare" in caplog.text
    assert "cuda" in farm.export(device="cuda").job()  # this machine has no GPU


def test_an_unreachable_cluster_is_a_message_and_no_run(workspace):
    Path("job.yaml").write_text(JOB)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(farm.InputError, match=f"cannot reach the Ray cluster at {address}"):
            farm.submit("job.yaml", address=address)
    assert not Path("farm-results").exists()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("head:7000", "head:7000"),
        (" Head\n", "head:6379"),
        ("[::1]:7000", "[::1]:7000"),
        ("ray://head/", "ray://head:10001"),
        ("auto", "auto"),
        ("local", None),
    ],
)
def test_addresses_as_people_type_them(typed, meant, monkeypatch):
    monkeypatch.setenv("RAY_ADDRESS", "other:1")
    assert cluster_address(typed, local=False) == meant
    monkeypatch.setenv("RAY_ADDRESS", typed)
    assert cluster_address(None, local=False) == meant
    assert cluster_address(None, local=True) is None


@pytest.mark.parametrize("typed", ["", ":6379", "head:port", "head:70000", "a b", "a..b", "a/b"])
def test_a_malformed_address_is_refused(typed):
    with pytest.raises(farm.InputError, match="is not HOST:PORT"):
        cluster_address(typed, local=False)


def test_the_dashboards_address_and_local_with_an_address_are_explained():
    with pytest.raises(farm.InputError, match="usually head:6379"):
        cluster_address("http://head:8265", local=False)
    with pytest.raises(farm.InputError, match="leave --local or --address out"):
        cluster_address("head", local=True)
