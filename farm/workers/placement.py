"""Where a job's trials will run: in one child process, on an embedded Ray, or on a cluster."""

from __future__ import annotations

import os
import pickle
from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from farm.base.allowance import free_memory_bytes, usable_cores
from farm.base.errors import FarmError, InputError
from farm.base.processes import chosen_memory_limit_bytes, inherited_environment
from farm.base.source import FINGERPRINTED, loaded_file_digests
from farm.base.yaml_file import YamlFile
from farm.devices import real_device
from farm.devices.device import Device, Resource
from farm.devices.real import Hardware
from farm.jobs.job import Job, hardware_here, load_job
from farm.workers import ray_process
from farm.workers.address import cluster_address
from farm.workers.messages import Crew, WorkerSetup
from farm.workers.pool import Pool
from farm.workers.supervisor import LocalWorker

if TYPE_CHECKING:
    from farm.workers.cluster import Cluster

MAX_WORKERS = 512
WORKBENCH = "farm.devices.workbench:Workbench"
_WORKER_BYTES = 2**30  # torch, the engines, and a problem's inputs and reference


class Placement:
    """The options of a submission that say where. Wrong ones raise InputError at once."""

    def __init__(self, workers: int | None, local: bool, address: str | None = None) -> None:
        if workers is not None and not 1 <= workers <= MAX_WORKERS:
            raise InputError(f"workers must be from 1 to {MAX_WORKERS}, not {workers}")
        if local and workers not in (None, 1):
            raise InputError(f"a local run has one worker, not {workers}: leave one option out")
        self.is_local, self.address = local, cluster_address(address, local)
        self._memory_limit_bytes = chosen_memory_limit_bytes()
        affordable = min(usable_cores(), max(1, free_memory_bytes() // _WORKER_BYTES))
        self._most = 1 if local else workers or (MAX_WORKERS if self.address else affordable)

    def load(self, file: YamlFile) -> Job:
        """Raises InputError if the job is wrong, or if nothing could run it."""
        job = load_job(file, self._hardware)
        self._most = max(1, min(self._most, job.expected_trials))
        if self.address and not all(device.is_measured for device in job.devices.values()):
            self._survey("CPU")
        return job

    @property
    def workers_now(self) -> int:
        places = self._cluster.places("CPU") if self.address else self._most
        return min(self._most, max(1, places))

    def pool(self, devices: Sequence[Device], workbench: str = WORKBENCH) -> Pool:
        """For one real device, while no other pool exists; or for all the simulated ones."""
        resource = devices[0].resource if self.address else None
        setup = WorkerSetup(
            environment=None if resource else inherited_environment(),
            directory=None if resource else os.getcwd(),
            workbench=workbench,
            devices=pickle.dumps({device.name: device for device in devices}),
            measures=devices[0].is_measured,
            source={n: d for n, d in loaded_file_digests().items() if n.startswith(FINGERPRINTED)},
            memory_limit_bytes=self._memory_limit_bytes,
        )

        def start_crew() -> Crew:
            if not resource:
                if self.is_local or setup.measures:  # this machine has one of each real device
                    return LocalWorker(setup)
                ray_process.start_embedded(self._most)
            from farm.workers.actors import Actors

            return Actors(setup, self._most, self._cluster if resource else None, resource or "CPU")

        return Pool(start_crew)

    @cached_property
    def _cluster(self) -> Cluster:
        """It is joined at the first question, so that a wrong job is refused without that wait."""
        assert self.address
        ray_process.join(self.address)
        from farm.workers.cluster import Cluster

        return Cluster(self.address)

    def _hardware(self, device: str) -> Hardware:
        resource = real_device(device).resource if self.address else None
        return (resource and self._survey(resource, device)) or hardware_here(device)

    def _survey(self, resource: Resource, device: str | None = None) -> Hardware | None:
        try:
            return self._cluster.survey(resource, device)
        except FarmError as error:
            raise InputError(str(error)) from None
