"""Where workers run: one beside the driver, or actors on Ray."""

from farm.workers.messages import Batch, Lost, Report, StartWorkers, WorkerSetup
from farm.workers.ray_link import RayLink
from farm.workers.supervisor import Supervisor


class LocalBackend:
    """One worker and no Ray."""

    def __init__(self, setup: WorkerSetup) -> None:
        self._supervisor = Supervisor("local", setup)
        self._order: tuple[list[Batch], float] | None = None

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        self._order = batches, wait_s

    def receive(self) -> Report:
        order, self._order = self._order, None
        return Report("local") if order is None else self._supervisor.exchange(*order)

    def close(self) -> None:
        self._supervisor.close()


class RayBackend:
    """Ray actors, which the process at the far end of the link keeps."""

    def __init__(self, link: RayLink, order: StartWorkers) -> None:
        self._link = link
        link.send(order)

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        self._link.send((worker, batches, wait_s))

    def receive(self) -> Report | Lost | None:
        message = self._link.receive()
        return message if isinstance(message, Report | Lost) else None


class EmbeddedRayBackend(RayBackend):
    """It starts a Ray of its own on this machine, and ends it on closing."""

    def __init__(self, setup: WorkerSetup, workers: int) -> None:
        super().__init__(RayLink(cpus=workers), StartWorkers(setup, workers))

    def close(self) -> None:
        self._link.close()
