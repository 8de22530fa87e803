"""Submitting a job: reuse what the store has, run the rest, and keep every finished row."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path

from farm.base.errors import InputError
from farm.base.yaml_file import YamlFile
from farm.devices.device import Device
from farm.jobs.given import GivenJob, job_file
from farm.jobs.job import Job
from farm.runs.driver import OnProgress, in_driver, on_interrupt
from farm.runs.progress import Pace, Progress
from farm.runs.searching import run_searches
from farm.runs.submission import Submission
from farm.store.queries import Run, read_run
from farm.store.store import Store
from farm.store.writer import RunWriter
from farm.workers.placement import Placement


def submit(
    job: GivenJob,
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    local: bool = False,
    force: bool = False,
    progress: Callable[[Progress], None] | None = None,
    address: str | None = None,
    detach: bool = False,
) -> Run:
    """Run a job on the Ray cluster at `address` or $RAY_ADDRESS, else on an embedded Ray;
    or with `local` in one child process. With `detach`, return as soon as the run has started.

    The job is a file's path, a dict whose paths lead from the working folder, or a `Workload`.
    Trials on real devices run first, in a child process on this machine or on a cluster's GPUs.

    Bad input raises InputError before anything starts. Ctrl-C or SIGTERM stores the finished
    rows and raises KeyboardInterrupt; submitting the job again runs only the rest.
    """
    return run_job(job, Store(store), workers, local, force, progress, address, detach=detach)


def cancel(run: str, *, store: str | Path | None = None) -> Run:
    """Stop a running run as Ctrl-C would, and return once its finished rows are stored."""
    opened = Store(store)
    was_running = opened.cancel(run_id := opened.resolve_run(run))
    found = read_run(opened, run_id)
    if not was_running:
        raise InputError(f"run {run_id} is not running: it is {found.state}")
    return found


def run_job(
    job: GivenJob | YamlFile,
    opened: Store,
    workers: int | None = None,
    local: bool = False,
    force: bool = False,
    progress: OnProgress | None = None,
    address: str | None = None,
    export_of: str | None = None,
    detach: bool = False,
) -> Run:
    """As `submit`. An export gives a job that is in no file, and the run that it is exporting."""
    placement = Placement(workers, local, address)
    # The file is read here, because a pipe such as /dev/stdin would not reach the driver.
    file = job if isinstance(job, YamlFile) else job_file(job)
    work = partial(drive, file, opened.path, placement, force, export_of)
    if local and not detach:
        return read_run(opened, work(progress))
    ending = in_driver(work, progress, opened.logs if detach else None)
    return read_run(opened, ending.run_id if isinstance(ending, Progress) else ending)


def drive(
    file: YamlFile,
    store: Path,
    placement: Placement,
    force: bool,
    export_of: str | None,
    progress: OnProgress | None,
) -> str:
    """Run the job in this process, and return the run's id."""
    opened, job = Store(store), placement.load(file)
    start_run = partial(
        opened.start_run,
        job.name,
        text=job.text,
        planned=job.expected_trials,
        notes=job.notes,
        left_out=job.left_out,
        untimed=job.untimed,
        has_counts=job.is_step,
        path=job.path,
        export_of=export_of,
    )
    with submitting(job, opened, start_run, placement, progress, force) as submission:
        submission.advance(total=job.expected_trials - job.count())
        submission.record_plan()
        planned = submission.progress.total
        for devices in in_turns(job):
            names = [device.name for device in devices]
            with working_on(devices, submission, placement, job.verify != "none"):
                run_searches(job, names, submission)
                submission.run_all(names, verify=devices[0].is_measured or job.verify == "all")
                planned = submission.progress.total
                if isinstance(job.verify, int) and job.count() and not devices[0].is_measured:
                    submission.check_fastest(opened, job.verify)
        opened.settle(submission.writer)
        submission.writer.finish(planned)
    return submission.writer.run_id


@contextmanager
def submitting(
    job: Job,
    store: Store,
    start_run: Callable[[], RunWriter],
    placement: Placement,
    progress: OnProgress | None,
    force: bool = False,
) -> Iterator[Submission]:
    """A new run, which Ctrl-C, SIGTERM and `farm cancel` stop only between its writes."""
    interrupt = threading.Event()
    with on_interrupt(interrupt.set), start_run() as writer, _settled_if_interrupted(store, writer):
        writer.live.on_cancel = interrupt.set
        tell = _telling(progress, job, writer, compiles_here=not placement.address)
        yield Submission(job, writer, interrupt, tell, force)


def in_turns(job: Job) -> list[list[Device]]:
    """The devices that share a pool. Each real one comes first and alone, before any other worker
    has been started."""
    measured = [[device] for device in job.devices.values() if device.is_measured]
    simulated = [device for device in job.devices.values() if not device.is_measured]
    return measured + [simulated] * bool(simulated)


@contextmanager
def working_on(
    devices: Sequence[Device], submission: Submission, placement: Placement, verify: bool
) -> Iterator[None]:
    """The engines compile while the workers start. A cluster's nodes compile their own."""
    compiles = not (placement.address or devices[0].is_measured)
    with (
        devices[0].compiling(verify) if compiles else nullcontext(),
        submission.working_with(placement.pool(devices)),
    ):
        yield


@contextmanager
def _settled_if_interrupted(store: Store, writer: RunWriter) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        store.settle(writer)
        raise


def _telling(
    progress: OnProgress | None, job: Job, writer: RunWriter, compiles_here: bool
) -> OnProgress:
    """Completes each progress, and passes it on to the store and to the caller."""
    waiting, pace = list(job.devices.values()) if compiles_here else [], Pace()

    def tell(now: Progress) -> None:
        waiting[:] = [device for device in waiting if device.needs_compiling(job.verify != "none")]
        now = pace.of(replace(now, compiling=bool(waiting), run_id=writer.run_id))
        writer.live.progress = {**vars(now), "left_s": now.left_s}
        if progress:
            progress(now)

    return tell
