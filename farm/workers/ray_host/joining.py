"""Starting an embedded Ray, or connecting to a cluster."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import Iterator
from typing import Any

import psutil
import ray

from farm.base.errors import FarmError
from farm.workers.address import AUTO, reach
from farm.workers.messages import Connect
from farm.workers.ray_host.bare_node import bare_node

_OBJECT_STORE_BYTES = 100 * 2**20  # batches are small; the default is a third of all memory
# Tokens came with 2.52, but until this release a node's agent accepted jobs without one.
_FIRST_GUARDED_RELEASE = (2, 54)
_GUEST_NAME = "farm-driver"


@bare_node()
def start_embedded(order: Connect) -> None:
    if tuple(map(int, ray.__version__.split(".")[:2])) < _FIRST_GUARDED_RELEASE:
        raise SystemExit(f"Ray {ray.__version__} would take work without a token; upgrade Ray")
    ray.init(
        address="local",
        num_cpus=order.cpus,
        num_gpus=0,
        object_store_memory=_OBJECT_STORE_BYTES,
        include_dashboard=False,
        log_to_driver=False,
        _temp_dir=_ray_folder(order.folder),
    )


def connect(address: str, folder: str) -> None:
    """Ray takes a driver only on one of its nodes. Elsewhere this starts one that takes no work."""
    options: dict[str, Any] = {}
    if address != AUTO and not address.startswith("ray://"):
        own_ip, head_ip, port = reach(address)
        if not any(_same_head(head, own_ip, head_ip, port) for head in _heads_of_nodes_here()):
            _start_node(address, own_ip, folder)
            options["_temp_dir"] = _ray_folder(folder)
    ray.init(address=address, log_to_driver=False, **options)


def own_nodes() -> list[psutil.Process]:
    return [each for each in psutil.Process().children(recursive=True) if each.name() == "raylet"]


def _ray_folder(private_folder: str) -> str:
    """Ray makes its temporary folder writable by everyone, so only the one around it protects."""
    return os.path.join(private_folder, "ray")


def _heads_of_nodes_here() -> Iterator[str]:
    for process in psutil.process_iter(["name", "cmdline"]):
        if process.info["name"] == "raylet":
            flags = dict(word.partition("=")[::2] for word in process.info["cmdline"] or ())
            if flags.get("--node-name") == _GUEST_NAME:
                continue  # it leaves when its own submission ends
            # A container's processes can be seen from outside, but its sockets cannot.
            if os.path.exists(flags.get("--raylet_socket_name", "")):
                yield flags.get("--gcs-address", "")


def _same_head(address: str, own_ip: str, head_ip: str, port: int) -> bool:
    host, _, named_port = address.rpartition(":")
    if named_port != str(port):
        return False
    with contextlib.suppress(OSError):
        found = socket.getaddrinfo(host.strip("[]"), port)
        return own_ip == head_ip or head_ip in {each[4][0] for each in found}
    return False


def _start_node(address: str, own_ip: str, folder: str) -> None:
    flags = {
        "address": address,
        "node-ip-address": own_ip,
        "node-name": _GUEST_NAME,
        "num-cpus": 0,
        "num-gpus": 0,
        "object-store-memory": _OBJECT_STORE_BYTES,
        "temp-dir": _ray_folder(folder),
        # Any free ports, as this machine may run another Ray.
        "min-worker-port": 0,
        "max-worker-port": 0,
        "dashboard-agent-listen-port": 0,
    }
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start"]
    with open(os.path.join(folder, "start.log"), "w+") as log:  # a pipe would outlive the command
        done = subprocess.run(
            [*command, *(f"--{name}={value}" for name, value in flags.items())],
            env=os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"},
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
        )
        log.seek(0)
        if done.returncode:
            raise FarmError(log.read())
