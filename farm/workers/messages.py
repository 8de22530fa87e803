"""What the pool and its workers say to each other.

Trials and outcomes travel pickled, so the processes that only relay them never load the ops.
"""

from dataclasses import dataclass
from typing import Protocol

# A worker with unfinished trials reports at least this often.
REPORT_INTERVAL_S = 0.5


@dataclass(frozen=True)
class Launch:
    """How a worker starts its trial process."""

    environment: dict[str, str]
    directory: str
    workbench: str  # module:class
    one_thread: bool = True  # else it measures, and has the machine to itself


@dataclass(frozen=True)
class Batch:
    payload: bytes  # pickled: profiles by name, and a list of (trial, verify)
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
    answers: tuple[bytes | Fault, ...] = ()  # bytes: a pickled Outcome
    fatal: str | None = None  # why this worker can run nothing at all


@dataclass(frozen=True)
class Lost:
    """A worker is gone, with every trial that it had not reported."""

    worker: str
    reason: str


class Crew(Protocol):
    def send(self, worker: str, batches: list[Batch]) -> None:
        """Give more work, or none, to a worker that has reported. It answers exactly once."""

    def receive(self) -> Report | Lost | None:
        """The next answer, or None after about REPORT_INTERVAL_S."""

    def close(self) -> None:
        """End every process of the crew."""
