"""What runs in Ray's own processes on a node.

A node is sent this module by value, because its farm may be another release, or missing. So the
farm is imported only inside the functions, and its source is checked before anything else is used.
"""

import pickle
import socket
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

import ray


def source_fault(source: Mapping[str, str]) -> str | None:
    """Why this node's farm is not the one whose files have these digests."""
    try:
        from farm.base.source import difference, file_digests

        differing = difference(source, file_digests())
    except Exception as error:
        return f"its farm cannot be read: {error}"
    return f"its farm source differs from this one in {differing}" if differing else None


def examine(source: Mapping[str, str], device: str | None) -> Any:
    """A text that says why the node is refused; else its hardware for this real device, if any."""
    if (fault := source_fault(source)) or not device:
        return fault
    from farm.devices import real_device

    return real_device(device).hardware()


def is_growing() -> bool:
    """Whether an autoscaler is starting a node. Ray has no public function for this."""
    address = ray.get_runtime_context().gcs_address
    command = [sys.executable, "-P", "-m", "ray.scripts.scripts", "status", f"--address={address}"]
    status = subprocess.run(command, capture_output=True, text=True).stdout
    return "Pending:" in status and "(no pending nodes)" not in status


class Actor:
    """One worker. After Ray has restarted it, `exchange` fails until `start` is called again."""

    _supervisor: Any = None

    def start(self, source: Mapping[str, str] | None, setup: bytes) -> tuple[str, str, str | None]:
        """Returns its node's id and host name, and the fault in that node's source."""
        if not (fault := source_fault(source) if source else None):
            from farm.workers.supervisor import Supervisor

            if self._supervisor:  # it was only out of reach, and its trials have gone to others
                self._supervisor.close()
            self._supervisor = Supervisor(pickle.loads(setup))
        return ray.get_runtime_context().get_node_id(), socket.gethostname(), fault

    def exchange(self, name: str, batches: list[Any], wait_s: float) -> Any:
        if not self._supervisor:
            raise RuntimeError("it died while it was idle")
        return self._supervisor.exchange(name, batches, wait_s)


ray.cloudpickle.register_pickle_by_value(sys.modules[__name__])
