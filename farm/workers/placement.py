"""Where a job's trials will run: in one child process, on an embedded Ray, or on a cluster."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path

from farm.base.processes import chosen_memory_limit_bytes
from farm.base.source import loaded_file_digests
from farm.devices.device import Hardware
from farm.jobs import Job, load_job
from farm.jobs.job import hardware_here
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

    @property
    def real_devices(self) -> list[str]:
        return [name for name, each in self.job.profiles.items() if isinstance(each, Hardware)]

    def pool(self, measured: str | None = None) -> Pool:
        """For the trials of one real device, else for the simulated ones."""
        if measured is None:
            return Pool(self.job.profiles, self.workers, cluster=self.cluster)
        if measured == "cuda" and self.cluster:
            return Pool.for_measuring(self.job.profiles, self.workers, self.cluster)
        return Pool.for_measuring(self.job.profiles)


@contextmanager
def placed(
    path: str | Path, workers: int | None, local: bool, address: str | None
) -> Iterator[Placement]:
    """Load a job. Raises InputError if it is wrong, or if nothing could run it."""
    chosen_memory_limit_bytes()
    address = cluster_address(address, local)
    with Cluster(address, loaded_file_digests()) if address else nullcontext() as cluster:

        def hardware(device: str) -> Hardware:
            return cluster.gpu() if cluster and device == "cuda" else hardware_here(device)

        job = load_job(path, hardware)
        most = now = worker_count(workers, local, job.count(), on_cluster=bool(cluster))
        if cluster:
            simulates = not all(isinstance(each, Hardware) for each in job.profiles.values())
            now = min(most, cluster.survey("CPU").workers) if simulates else 1
        yield Placement(job, None if local else most, now, cluster)
