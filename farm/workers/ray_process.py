"""Starts an embedded Ray or joins a cluster, in a driver that has a process group of its own.

Ray reads its settings as it is imported, so nothing may import it before these functions have run.
"""

import ctypes
import os
import re
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, chdir, suppress
from functools import cache
from pathlib import Path
from typing import Any

import psutil

from farm.base.errors import FarmError, InputError
from farm.workers.address import AUTO, reach

JOIN_LIMIT_S = 45.0
LEAVE_LIMIT_S = 5.0

_SETTINGS = {
    # Take 127.0.0.1 for this machine's address, not the one with a route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Short of memory, Ray would kill a supervisor. The system kills the trial process at fault.
    "RAY_memory_monitor_refresh_ms": "0",
    # Under `uv run`, Ray would copy the project and build an environment for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}
_OBJECT_STORE_BYTES = 100 * 2**20  # batches are small, and the default is a third of all memory
_FIRST_GUARDED_RELEASE = (2, 54)  # before it, a node's agent accepted jobs without a token
_GUEST_NAME = "farm-driver"
_PR_SET_CHILD_SUBREAPER = 36
_PATH_SETTINGS = (
    "RAY_AUTH_TOKEN_PATH",
    "RAY_TLS_SERVER_CERT",
    "RAY_TLS_SERVER_KEY",
    "RAY_TLS_CA_CERT",
)

# Ray's calls to a silent head block for a minute or for ever, so such calls are made here.
threads = ThreadPoolExecutor(max_workers=8)
_leaving = ExitStack()


def loopback_environment(environment: Mapping[str, str], home: Path) -> dict[str, str]:
    """An environment in which Ray touches loopback only, and demands a token of its own.

    `home` is an empty private folder. It guards Ray's own folder, which Ray opens to everyone.
    """
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # The user's own Ray settings are meant for their cluster.
    kept = {name: value for name, value in environment.items() if not name.startswith("RAY_")}
    # Every user of this machine can reach loopback, and Ray runs whatever code it is sent.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return {**kept, **_SETTINGS, **token, "HOME": str(home), "RAY_TMPDIR": str(home)}


def start_embedded(cpus: int) -> None:
    home = os.environ.get("HOME")
    environment = loopback_environment(os.environ, _private_folder())
    os.environ.clear()
    # Ray would put its workers behind every other program, and gather metrics that nobody reads.
    os.environ.update(environment, RAY_worker_niceness="0", RAY_enable_metrics_collection="0")
    import ray

    if tuple(map(int, ray.__version__.split(".")[:2])) < _FIRST_GUARDED_RELEASE:
        raise FarmError(f"Ray {ray.__version__} would take work without a token; upgrade Ray")
    on_sigterm = signal.getsignal(signal.SIGTERM)
    try:
        with chdir(_private_folder()):  # Ray puts the working folder on its workers' import path
            ray.init(
                address="local",
                num_cpus=cpus,
                num_gpus=0,
                object_store_memory=_OBJECT_STORE_BYTES,
                include_dashboard=False,
                log_to_driver=False,
            )
    except SystemExit:  # from Ray's own handler of SIGTERM
        raise KeyboardInterrupt from None
    except Exception as error:
        raise FarmError(f"Ray did not start: {error}\n--local runs a job without Ray.") from None
    signal.signal(signal.SIGTERM, on_sigterm)  # Ray's handler would exit in the middle of a write
    del os.environ["HOME"]  # only Ray's processes need the private one
    os.environ.update({"HOME": home} if home else {})


def join(address: str) -> None:
    """Raises InputError. The user's HOME and Ray settings stay, as they hold the token."""
    os.environ.pop("RAY_ADDRESS", None)
    paths = {name: os.path.abspath(path) for name in _PATH_SETTINGS if (path := os.getenv(name))}
    os.environ.update(_SETTINGS | paths)
    try:
        route = None if address == AUTO else reach(address)  # Ray would retry for minutes
    except OSError as error:
        raise InputError(
            f"cannot reach the Ray cluster at {address}: {error.strerror or error}. "
            "Check --address or RAY_ADDRESS; `--address local` runs on this machine"
        ) from None
    import ray

    def connect() -> None:
        own_node: dict[str, Any] = {}
        # Ray takes a driver only on one of its nodes, or through its client.
        if route and not address.startswith("ray://") and not _has_node_here(*route):
            own_node["_temp_dir"] = _start_guest(address, route[0])
        ray.init(address=address, log_to_driver=False, **own_node)

    with chdir(_private_folder()):  # Ray puts the working folder on its workers' import path
        wait([connecting := threads.submit(connect)], JOIN_LIMIT_S)
    if not connecting.done():
        cause = f"it was not joined within {JOIN_LIMIT_S:g} s. Is that the port of a Ray head?"
    elif failure := connecting.exception():
        cause = _cause(f"{type(failure).__name__}: {failure}")
    else:
        _leaving.callback(lambda: wait([threads.submit(ray.shutdown)], LEAVE_LIMIT_S))
        return
    raise InputError(f"cannot use the Ray cluster at {address}: {cause}")


def leave() -> None:
    """Leave the cluster, or end the embedded Ray. The process must exit right after."""
    _leaving.close()


@cache
def _private_folder() -> Path:
    """It is removed, and Ray's processes are ended, however this process ends."""
    try:  # not under TMPDIR: Ray's sockets live here, and their paths are limited to 107 bytes
        folder = tempfile.mkdtemp(prefix="farm-", dir="/tmp")
    except OSError as error:
        raise FarmError(f"Ray needs to write to /tmp: {error.strerror}") from None
    if sys.platform == "linux":  # adopt Ray's orphans, which a container's init may never reap
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    # The shell's input ends only if this process is killed before it can clean up.
    script = 'read _; kill -s KILL -- "-$0"; sleep 1; rm -rf -- "$1"'
    command = ["/bin/sh", "-c", script, str(os.getpid()), folder]
    janitor = subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)
    _leaving.callback(janitor.wait)
    _leaving.callback(janitor.kill)
    _leaving.callback(shutil.rmtree, folder, ignore_errors=True)
    _leaving.callback(_end_descendants, spared_pid=janitor.pid)
    return Path(folder)


def _end_descendants(spared_pid: int) -> None:
    """Nothing in a Ray of our own is worth the seconds that its orderly shutdown takes."""
    driver = psutil.Process()
    while processes := [each for each in driver.children(recursive=True) if each.pid != spared_pid]:
        for process in processes:
            with suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)


def _has_node_here(own_ip: str, head_ip: str, port: int) -> bool:
    for process in psutil.process_iter(["name", "cmdline"]):
        words = process.info["cmdline"] if process.info["name"] == "raylet" else None
        flags = dict(word.partition("=")[::2] for word in words or ())
        host, _, named_port = flags.get("--gcs-address", "").rpartition(":")
        # Another submission's guest leaves with it, and a container's sockets are out of reach.
        is_usable = os.path.exists(flags.get("--raylet_socket_name", ""))
        if named_port == str(port) and is_usable and flags.get("--node-name") != _GUEST_NAME:
            with suppress(OSError):
                found = {each[4][0] for each in socket.getaddrinfo(host.strip("[]"), port)}
                if own_ip == head_ip or head_ip in found:
                    return True
    return False


def _start_guest(address: str, own_ip: str) -> str:
    """Join this machine as a node that takes no work. Returns that node's folder."""
    folder = _private_folder()
    flags = {"address": address, "node-ip-address": own_ip, "node-name": _GUEST_NAME}
    flags |= {"temp-dir": str(folder / "ray"), "object-store-memory": str(_OBJECT_STORE_BYTES)}
    # It offers nothing, and takes any free ports, as this machine may run another Ray.
    ports = ("min-worker-port", "max-worker-port", "dashboard-agent-listen-port")
    flags |= dict.fromkeys(("num-cpus", "num-gpus", *ports), "0")
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "start"]
    command += [f"--{name}={value}" for name, value in flags.items()]
    environment = os.environ | {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1"}
    _leaving.callback(_withdraw_guest)
    with (folder / "start.log").open("w") as log:  # a pipe would outlive the command
        if subprocess.call(command, env=environment, stdout=log, stderr=log):
            raise FarmError(Path(log.name).read_text())
    return flags["temp-dir"]


def _withdraw_guest() -> None:
    """A node that is killed stays listed, and its driver's actors alive, until it is missed."""
    with suppress(psutil.NoSuchProcess):
        raylets = [each for each in psutil.Process().children() if each.name() == "raylet"]
        for raylet in raylets:
            raylet.terminate()
        psutil.wait_procs(raylets, LEAVE_LIMIT_S)


def _cause(text: str) -> str:
    """The last error in what Ray printed, on one line."""
    cure = "Set RAY_AUTH_MODE=token, and RAY_AUTH_TOKEN or RAY_AUTH_TOKEN_PATH, as on its head"
    if re.search("AuthenticationError|UNAUTHENTICATED", text):
        return f"it refused this machine's token, or none was found. {cure}"
    if re.match("ConnectionError: ($|Failed to connect)", text):  # all that Ray before 2.61 says
        return f"it may have refused this machine's token. {cure}"
    return " ".join(re.split(r"(?m)^[\w.]+Error: ", text)[-1].split())[:500]
