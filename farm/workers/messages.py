"""What the pool and its workers say to each other.

Trials and outcomes travel pickled, so that a supervisor never has to load the ops.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Protocol

REPORT_INTERVAL_S = 0.5  # a worker with unfinished trials reports this often


@dataclass(frozen=True, kw_only=True)
class WorkerSetup:
    """How a worker starts its trial process."""

    environment: dict[str, str] | None  # on a cluster, this and the directory are the node's own
    directory: str | None
    workbench: str  # module:class
    devices: bytes  # pickled, by name
    measures: bool  # a measuring worker's libraries get every core, and a simulating one's get one
    source: Mapping[str, str]  # the digests that the farm's files must have
    memory_limit_bytes: int | None  # None is half of what the worker's node may use


@dataclass(frozen=True)
class Batch:
    payload: bytes  # a pickled list of (trial, verify)
    timeouts_s: tuple[float, ...]


@dataclass(frozen=True)
class Fault:
    """The answer for a trial that gave no outcome."""

    status: str  # error or timeout
    reason: str


Answer = tuple[bytes | Fault, float]  # a pickled Outcome or a fault, and the seconds that it took


@dataclass(frozen=True)
class Report:
    """Trials that finished, in the order they were sent. A new worker's first report is empty."""

    worker: str
    answers: tuple[Answer, ...] = ()
    fatal: str | None = None  # why this worker can run nothing at all


@dataclass(frozen=True)
class Lost:
    """A worker is gone, with every trial that it had not reported."""

    worker: str
    reason: str
    blameless: bool = False  # its node was refused, which none of its trials caused


class Crew(Protocol):
    size: int  # how many workers there is room for now

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        """Give more work, or none, to a worker that has reported.

        The worker answers exactly once: when a batch is done, or after `wait_s`.
        """

    def receive(self, needed: int) -> list[Report | Lost]:
        """The answers that come within about half a second. A crew may grow to `needed`."""

    def close(self) -> None:
        """End every worker."""
