"""An existing Ray cluster, as the driver sees it."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Self, TypeVar

from farm.base.errors import FarmError, InputError
from farm.workers.address import AUTO, reach
from farm.workers.backends import RayBackend
from farm.workers.messages import (
    Capacity,
    CapacityQuery,
    Resource,
    StartWorkers,
    StopWorkers,
    WorkerSetup,
)
from farm.workers.ray_link import RayLink

T = TypeVar("T")


class Cluster:
    """It connects at the first question, so that a wrong job is refused without that wait."""

    def __init__(self, address: str, source: Mapping[str, str]) -> None:
        self._address = address
        self._source = source
        self._link: RayLink | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._link:
            self._link.close()

    def capacity(self, resource: Resource, device: str | None = None) -> Capacity:
        """Raises InputError if the cluster is out of reach, or no node can take such work."""
        try:
            self._connected().send(CapacityQuery(resource, device))
            return _awaited(self._connected(), Capacity)
        except FarmError as error:
            raise InputError(str(error)) from None

    def start_workers(
        self, setup: WorkerSetup, workers: int, resource: Resource
    ) -> "ClusterBackend":
        return ClusterBackend(self._connected(), StartWorkers(setup, workers, resource))

    def _connected(self) -> RayLink:
        if self._link is None:
            try:
                if self._address != AUTO:
                    reach(self._address)  # Ray would retry for minutes
            except OSError as error:
                raise InputError(
                    f"cannot reach the Ray cluster at {self._address}: {error.strerror or error}. "
                    "Check --address or RAY_ADDRESS; `--address local` runs on this machine"
                ) from None
            self._link = RayLink(self._address, source=self._source)
        return self._link


class ClusterBackend(RayBackend):
    def __init__(self, link: RayLink, order: StartWorkers) -> None:
        super().__init__(link, order)
        _awaited(link, StartWorkers)  # messages before this one are from earlier workers

    def close(self) -> None:
        with suppress(FarmError):  # the run has already reported a lost cluster
            self._link.send(StopWorkers())


def _awaited(link: RayLink, kind: type[T]) -> T:
    while not isinstance(message := link.receive(), kind):
        pass
    return message
