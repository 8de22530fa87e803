"""The ways to have workers: one beside the driver, or Ray actors."""

from farm.workers.messages import Batch, Hire, Launch, Lost, Report
from farm.workers.ray_link import RayLink
from farm.workers.supervisor import Supervisor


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


class LinkedCrew:
    """Ray actors, at the far end of a link."""

    def __init__(self, link: RayLink, order: Hire) -> None:
        self._link = link
        link.send(order)

    def send(self, worker: str, batches: list[Batch]) -> None:
        self._link.send((worker, batches))

    def receive(self) -> Report | Lost | None:
        message = self._link.receive()
        return message if isinstance(message, Report | Lost) else None


class RayCrew(LinkedCrew):
    """On an embedded Ray, which ends with it."""

    def __init__(self, launch: Launch, workers: int) -> None:
        super().__init__(RayLink(cpus=workers), Hire(launch, workers))

    def close(self) -> None:
        self._link.close()
