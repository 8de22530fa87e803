import json
import os
import secrets
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest

from farm.device_sim.engine_cache import cache_folder
from farm.workers.ray_link import loopback_environment


def kill_trees(pids):
    roots = [psutil.Process(pid) for pid in pids if psutil.pid_exists(pid)]
    for process in [each for root in roots for each in (root, *root.children(recursive=True))]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


class LoopbackCluster:
    """Its nodes share neither a working folder nor a HOME with the driver."""

    def __init__(self, home):
        self.token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(16)}
        environment = loopback_environment(dict(os.environ), home) | self.token
        environment |= {"RAY_TMPDIR": str(home), "FARM_CACHE": str(cache_folder())}
        # Miss a dead node within seconds.
        environment |= {"RAY_health_check_initial_delay_ms": "0"}
        environment |= {"RAY_health_check_period_ms": "300"}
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
