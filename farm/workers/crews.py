"""The ways to have workers on this machine: one beside the driver, or an embedded Ray's actors."""

from functools import cache

from farm.source_files import file_digests
from farm.workers.messages import Batch, Hire, Launch, Lost, Report
from farm.workers.ray_link import RayLink
from farm.workers.supervisor import Supervisor


@cache
def loaded_source() -> dict[str, str]:
    """Like the digests in fingerprints, it is read once, as the modules were."""
    return file_digests()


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
    """Actors on an embedded Ray."""

    def __init__(self, launch: Launch, workers: int) -> None:
        self._link = RayLink(cpus=workers)
        self._link.send(Hire(launch, workers))

    def send(self, worker: str, batches: list[Batch]) -> None:
        self._link.send((worker, batches))

    def receive(self) -> Report | Lost | None:
        message = self._link.receive()
        return message if isinstance(message, Report | Lost) else None

    def close(self) -> None:
        self._link.close()
