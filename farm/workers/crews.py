"""The two ways to have workers: one beside the driver, or Ray actors."""

import tempfile
from pathlib import Path

from farm.errors import FarmError
from farm.processes import Child
from farm.workers.messages import REPORT_INTERVAL_S, Batch, Launch, Lost, Report
from farm.workers.supervisor import Supervisor

_RAY_SETTINGS = {
    # Listen on 127.0.0.1, instead of the address that a route to a public DNS server gives.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
    # Short of memory, Ray would kill a supervisor. The system kills the trial process at fault.
    "RAY_memory_monitor_refresh_ms": "0",
    # Under `uv run`, Ray would copy the project and build an environment for each worker.
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}


def loopback_environment(environment: dict[str, str], home: Path) -> dict[str, str]:
    """An environment in which Ray touches loopback only. `home` is an empty private folder."""
    # Without this file, Ray asks the clouds' metadata addresses where it is running.
    (home / "ray_bootstrap_config.yaml").write_text("{}\n")
    # The user's own Ray settings are meant for their cluster.
    kept = {name: value for name, value in environment.items() if not name.startswith("RAY_")}
    return {**kept, **_RAY_SETTINGS, "HOME": str(home)}


class LocalCrew:
    """One worker and no Ray."""

    def __init__(self, launch: Launch) -> None:
        self._supervisor = Supervisor("local", launch)
        self._batches: list[Batch] | None = None

    def send(self, worker: str, batches: list[Batch]) -> None:
        self._batches = batches

    def receive(self) -> Report:
        batches, self._batches = self._batches, None
        return Report("local") if batches is None else self._supervisor.exchange(batches)

    def close(self) -> None:
        self._supervisor.close()


class RayCrew:
    """Actors on an embedded Ray, which a child process starts and owns.

    `ray.init` takes over its process: HOME and settings read at import, the SIGTERM handler, and
    the process group, after which Ctrl-C under `make` or a script no longer arrives. In a child it
    disturbs neither the caller nor a Ray of the caller's own, and it ends when the driver does.
    """

    def __init__(self, launch: Launch, workers: int) -> None:
        # Not under TMPDIR: Ray's sockets live here, and their paths are limited to 107 bytes.
        self._home = tempfile.TemporaryDirectory(
            prefix="farm-", dir="/tmp", ignore_cleanup_errors=True
        )
        environment = loopback_environment(launch.environment, Path(self._home.name))
        self._host = Child("farm.workers.ray_host", environment, self._home.name)
        self._host.connection.send((launch, workers, self._home.name))

    def send(self, worker: str, batches: list[Batch]) -> None:
        try:
            self._host.connection.send((worker, batches))
        except OSError:
            raise self._stopped() from None

    def receive(self) -> Report | Lost | None:
        connection = self._host.connection
        try:
            return connection.recv() if connection.poll(REPORT_INTERVAL_S) else None
        except (EOFError, OSError):
            raise self._stopped() from None

    def close(self) -> None:
        if not self._host.connection.closed:
            self._host.end(grace_s=15)
        self._home.cleanup()

    def _stopped(self) -> FarmError:
        return FarmError(f"Ray {self._host.end(grace_s=2)}\n--local runs a job without Ray.")
