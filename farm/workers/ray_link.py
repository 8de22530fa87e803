"""The driver's line to the child process that hosts Ray.

`ray.init` takes over its process: HOME and settings read at import, the SIGTERM handler, and the
process group, after which Ctrl-C under `make` or a script no longer arrives. In a child it
disturbs neither the caller nor a Ray of the caller's own, and it ends when the driver does.
"""

import logging
import os
import secrets
import tempfile
from collections.abc import Mapping
from pathlib import Path

from farm.base.errors import FarmError
from farm.base.processes import Child, inherited_environment
from farm.workers.messages import REPORT_INTERVAL_S, Connect, Failure, Notice

_RAY_SETTINGS = {
    # Take 127.0.0.1 for this machine's address, not the one with a route to a public DNS server.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Short of memory, Ray would kill a supervisor. The system kills the trial process at fault.
    "RAY_memory_monitor_refresh_ms": "0",
    # Under `uv run`, Ray would copy the project and build an environment for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def loopback_environment(environment: dict[str, str], home: Path) -> dict[str, str]:
    """An environment in which Ray touches loopback only, and demands a token of its own.

    `home` is an empty private folder. It must not be Ray's temporary one, which Ray opens to all.
    """
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # The user's own Ray settings are meant for their cluster.
    kept = {name: value for name, value in environment.items() if not name.startswith("RAY_")}
    # Every user of this machine can reach loopback, and Ray runs whatever code it is sent.
    token = {"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32)}
    return {**kept, **_RAY_SETTINGS, **token, "HOME": str(home)}


def _cluster_environment(environment: dict[str, str]) -> dict[str, str]:
    """The user's HOME and Ray settings stay, as they hold the token and certificates."""
    files = ("RAY_AUTH_TOKEN_PATH", "RAY_TLS_SERVER_CERT", "RAY_TLS_SERVER_KEY", "RAY_TLS_CA_CERT")
    paths = {name: os.path.abspath(environment[name]) for name in files if environment.get(name)}
    kept = {name: value for name, value in environment.items() if name != "RAY_ADDRESS"}
    return {**kept, **paths, **_RAY_SETTINGS}


class RayLink:
    """To the cluster at `address`, else to an embedded Ray with `cpus`."""

    def __init__(
        self, address: str | None = None, *, cpus: int = 0, source: Mapping[str, str] | None = None
    ) -> None:
        self._address = address
        try:
            # Not under TMPDIR: Ray's sockets live here, and their paths are limited to 107 bytes.
            self._folder = tempfile.TemporaryDirectory(
                prefix="farm-", dir="/tmp", ignore_cleanup_errors=True
            )
            if address:
                environment = _cluster_environment(inherited_environment())
            else:
                environment = loopback_environment(inherited_environment(), Path(self._folder.name))
                # Ray would put its workers behind every other program on the machine.
                environment["RAY_worker_niceness"] = "0"
        except OSError as error:
            raise FarmError(f"Ray needs to write to /tmp: {error.strerror}") from None
        self._host = Child("farm.workers.ray_host", environment, self._folder.name)
        self.send(Connect(address, self._folder.name, cpus, source or {}))

    def send(self, order: object) -> None:
        try:
            self._host.connection.send(order)
        except OSError:
            raise self._stopped() from None

    def receive(self) -> object:
        """The next message, or None after about REPORT_INTERVAL_S. A Failure raises FarmError."""
        connection = self._host.connection
        try:
            message = connection.recv() if connection.poll(REPORT_INTERVAL_S) else None
        except (EOFError, OSError):
            raise self._stopped() from None
        if isinstance(message, Failure):
            raise FarmError(message.reason)
        if isinstance(message, Notice):
            logging.getLogger("farm").warning("warning: %s", message.text)
        return message

    def close(self) -> None:
        if not self._host.connection.closed:
            self._host.end(grace_s=15)
        self._folder.cleanup()

    def _stopped(self) -> FarmError:
        ending = "has ended" if self._host.connection.closed else self._host.end(grace_s=2)
        if self._address:
            return FarmError(f"lost the Ray cluster at {self._address}: Ray {ending}")
        return FarmError(f"Ray {ending}\n--local runs a job without Ray.")
