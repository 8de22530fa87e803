"""Where a job's trials will run: in one child process, on an embedded Ray, or on a cluster."""

from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from farm.base.processes import chosen_memory_limit_bytes
from farm.base.source import loaded_file_digests
from farm.base.yaml_file import YamlFile
from farm.devices import real_device
from farm.devices.device import Device
from farm.devices.real import Hardware
from farm.jobs.job import Job, hardware_here, load_job
from farm.workers.address import cluster_address
from farm.workers.cluster import Cluster
from farm.workers.pool import Pool
from farm.workers.sizing import worker_count


@dataclass(frozen=True)
class Placement:
    job: Job
    workers: int | None  # the most; None is one, with no Ray
    workers_now: int
    cluster: Cluster | None

    def pool(self, devices: Sequence[Device]) -> Pool:
        """For the trials of one real device, or of simulated ones."""
        on_cluster = self.cluster and devices[0].resource
        if devices[0].is_measured and not on_cluster:  # this machine has one of it
            return Pool(devices, workers=None)
        return Pool(devices, self.workers, cluster=self.cluster, workers_now=self.workers_now)

    def compiling(self, device: Device) -> AbstractContextManager[None]:
        """Compile the job's engines while its workers start. A cluster's nodes do so themselves."""
        return nullcontext() if self.cluster else device.compiling(self.job.verify != "none")


@contextmanager
def placed(
    path: str | Path | YamlFile, workers: int | None, local: bool, address: str | None
) -> Iterator[Placement]:
    """Load a job. Raises InputError if it is wrong, or if nothing could run it."""
    chosen_memory_limit_bytes()
    address = cluster_address(address, local)
    with Cluster(address, loaded_file_digests()) if address else nullcontext() as cluster:

        def hardware(name: str) -> Hardware:
            resource = real_device(name).resource
            found = cluster.capacity(resource, name).hardware if cluster and resource else None
            return found or hardware_here(name)

        job = load_job(path, hardware)
        most = now = worker_count(workers, local, job.expected_trials, on_cluster=bool(cluster))
        if cluster:
            simulates = not all(device.is_measured for device in job.devices.values())
            now = min(most, cluster.capacity("CPU").workers) if simulates else 1
        yield Placement(job, None if local else most, now, cluster)
