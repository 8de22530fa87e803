import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest

from farm.device_sim.engine_cache import cache_folder
from farm.workers.ray_process import loopback_environment

FAKE_HEAD_ID = "f" * 51 + "0" * 5  # the id that Ray gives the head of a fake cluster


def kill_trees(pids):
    roots = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    for process in [each for root in roots for each in (root, *root.children(recursive=True))]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def node_environment(home):
    """The nodes share neither a working folder nor a HOME with the driver."""
    environment = loopback_environment(os.environ, home) | {"FARM_CACHE": str(cache_folder())}
    # Miss a dead node within seconds.
    environment |= {"RAY_health_check_initial_delay_ms": "0", "RAY_health_check_period_ms": "300"}
    return environment, {name: environment[name] for name in ("RAY_AUTH_MODE", "RAY_AUTH_TOKEN")}


class LoopbackCluster:
    def __init__(self, home):
        environment, self.token = node_environment(home)
        self.process = subprocess.Popen(
            [sys.executable, "-P", Path(__file__).with_name("loopback_cluster.py")],
            env=environment,
            cwd=home,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )
        self.address = json.loads(self.process.stdout.readline())
        self.nodes = {}

    def add_node(self, **options):
        print(json.dumps(options), file=self.process.stdin, flush=True)
        node_id, self.nodes[node_id] = json.loads(self.process.stdout.readline())
        return node_id

    def kill_node(self, node_id):
        kill_trees(self.nodes.pop(node_id))


@pytest.fixture(scope="module")
def running_cluster():
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as home:
        cluster = LoopbackCluster(Path(home))
        with cluster.process:
            yield cluster
            kill_trees([cluster.process.pid])


@pytest.fixture
def cluster(running_cluster, workspace, monkeypatch):
    """A head with no CPU, and its token in the environment."""
    for name, value in running_cluster.token.items():
        monkeypatch.setenv(name, value)
    yield running_cluster
    for node_id in list(running_cluster.nodes):
        running_cluster.kill_node(node_id)


@pytest.fixture
def autoscaling_cluster(workspace, monkeypatch):
    """The address of a head with no CPU, whose autoscaler may start two nodes of one CPU each.

    Ray's own `AutoscalingCluster` would first stop every Ray on this machine.
    """
    with ExitStack() as stack, socket.create_server(("127.0.0.1", 0)) as free:
        folder = tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True)
        home, port = Path(stack.enter_context(folder)), free.getsockname()[1]
        free.close()
        node = {"CPU": 1, "object_store_memory": 100 * 2**20}
        config = {
            "cluster_name": "farm",
            "max_workers": 2,
            "provider": {"type": "external", "module": "slow_nodes.Provider"},
            "head_node_type": "ray.head.default",
            "available_node_types": {
                "ray.head.default": {"resources": {"CPU": 0}, "node_config": {}, "max_workers": 0},
                "worker": {"resources": node, "node_config": {}, "max_workers": 2},
            },
            "auth": {},
        }
        config["provider"] |= {"gcs_address": f"127.0.0.1:{port}", "launch_multiple": True}
        config["provider"] |= {"disable_node_updaters": True, "disable_launch_config_check": True}
        for key in ("", "head_", "worker_"):
            config[f"{key}setup_commands"] = []
        config |= {"file_mounts": {}, "cluster_synced_files": [], "idle_timeout_minutes": 5}
        config |= {"head_start_ray_commands": [], "worker_start_ray_commands": []}
        (home / "cluster.yaml").write_text(json.dumps(config))
        environment, token = node_environment(home)
        environment |= {"RAY_FAKE_CLUSTER": "1", "RAY_CLOUD_INSTANCE_ID": FAKE_HEAD_ID}
        environment |= {"RAY_enable_autoscaler_v2": "1", "AUTOSCALER_UPDATE_INTERVAL_S": "1"}
        folders = [str(Path(__file__).parent), *filter(None, [os.environ.get("PYTHONPATH")])]
        environment["PYTHONPATH"] = os.pathsep.join(folders)
        flags = "--head --block --num-cpus=0 --include-dashboard=false --min-worker-port=0"
        flags += f" --max-worker-port=0 --dashboard-agent-listen-port=0 --port={port}"
        flags += " --object-store-memory=104857600 --autoscaling-config=cluster.yaml"
        command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start", *flags.split()]
        head = stack.enter_context(subprocess.Popen(command, env=environment, cwd=home))
        stack.callback(kill_trees, [head.pid])
        while not (home / "ray" / "ray_current_cluster").exists():
            assert head.poll() is None
            time.sleep(0.2)
        for name, value in token.items():
            monkeypatch.setenv(name, value)
        yield f"127.0.0.1:{port}"
