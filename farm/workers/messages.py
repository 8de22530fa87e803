"""What the pool and its workers say to each other.

Trials and outcomes travel pickled, so the processes that only relay them never load the ops.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol

if TYPE_CHECKING:
    from farm.devices.real import Hardware

Resource = Literal["CPU", "GPU"]  # as Ray names them; a worker holds one

# A worker with unfinished trials reports this often, unless there are hundreds of workers.
REPORT_INTERVAL_S = 0.5


@dataclass(frozen=True)
class WorkerSetup:
    """How a worker starts its trial process."""

    environment: dict[str, str] | None  # on a cluster, this and the directory are the node's own
    directory: str | None
    workbench: str  # module:class
    devices: bytes  # pickled, by name
    measures: bool = False  # then its libraries get every core; a simulating worker's get one
    source: Mapping[str, str] = field(default_factory=dict)  # digests that its files must have
    memory_limit_bytes: int | None = None  # else half of what the worker's node may use


@dataclass(frozen=True)
class Batch:
    payload: bytes  # pickled: a list of (packed trial, verify)
    timeouts_s: tuple[float, ...]


@dataclass(frozen=True)
class Fault:
    """A trial that gave no outcome."""

    status: str  # error or timeout
    reason: str


@dataclass(frozen=True)
class Report:
    """Trials that finished, in the order they were sent. A new worker's report is empty."""

    worker: str
    answers: tuple[bytes | Fault, ...] = ()  # bytes: a packed outcome, pickled
    fatal: str | None = None  # why this worker can run nothing at all


@dataclass(frozen=True)
class Lost:
    """A worker is gone, with every trial that it had not reported."""

    worker: str
    reason: str
    blameless: bool = False  # it could not start, which none of its trials caused


@dataclass(frozen=True)
class Connect:
    """The Ray host's first order."""

    address: str | None  # None: start an embedded Ray
    folder: str  # private, and the HOME of an embedded Ray
    cpus: int = 0  # of an embedded Ray
    source: Mapping[str, str] = field(default_factory=dict)  # digests that a node's files must have


@dataclass(frozen=True)
class CapacityQuery:
    """Asks what a cluster has of a resource. The answer is a Capacity or a Failure."""

    resource: Resource
    device: str | None = None  # the real device whose hardware the answer should describe


@dataclass(frozen=True)
class Capacity:
    workers: int
    hardware: Hardware | None = None  # of the GPUs that will be used


@dataclass(frozen=True)
class StartWorkers:
    """Asks for at most this many workers. The host answers by repeating it."""

    setup: WorkerSetup
    workers: int
    resource: Resource = "CPU"


@dataclass(frozen=True)
class StopWorkers:
    """Ends the workers, and frees their places."""


@dataclass(frozen=True)
class Notice:
    """Something for the user to know, though the run goes on."""

    text: str


@dataclass(frozen=True)
class Failure:
    """Why the cluster cannot do what was asked."""

    reason: str


class Backend(Protocol):
    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        """Give more work, or none, to a worker that has reported.

        It answers exactly once: when a batch is done, or after `wait_s`.
        """

    def receive(self) -> Report | Lost | None:
        """The next answer, or None after about REPORT_INTERVAL_S."""

    def close(self) -> None:
        """End every process of the backend."""
