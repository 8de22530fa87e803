"""Submitting a job: reuse what the store has, run the rest, and keep every finished row."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from farm.base.processes import rare_collections
from farm.base.yaml_file import YamlFile
from farm.runs.searching import run_searches
from farm.runs.submission import Progress, Submission
from farm.store.queries import Run, read_run
from farm.store.store import Store
from farm.store.writer import RunWriter
from farm.workers.placement import Placement, placed

__all__ = ["Progress", "run_job", "submit"]


def submit(
    job: str | Path,
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    local: bool = False,
    force: bool = False,
    progress: Callable[[Progress], None] | None = None,
    address: str | None = None,
) -> Run:
    """Run a job file on the Ray cluster at `address` or $RAY_ADDRESS, else on an embedded Ray;
    or with `local` in one child process.

    Trials on real devices run first, in a child process on this machine or on a cluster's GPUs.

    Bad input raises InputError before anything starts. Ctrl-C or SIGTERM stores the finished
    rows and raises KeyboardInterrupt; submitting the job again runs only the rest.
    """
    return run_job(job, Store(store), workers, local, force, progress, address)


def run_job(
    job: str | Path | YamlFile,
    opened: Store,
    workers: int | None = None,
    local: bool = False,
    force: bool = False,
    progress: Callable[[Progress], None] | None = None,
    address: str | None = None,
    export_of: str | None = None,
) -> Run:
    """As `submit`. An export gives a job that is in no file, and the run that it is exporting."""
    with (
        placed(job, workers, local, address) as placement,
        _deferred_interrupts() as interrupt,
        rare_collections(),
        opened.start_run(
            placement.job.name,
            text=placement.job.text,
            planned=placement.job.expected_trials,
            notes=placement.job.notes,
            left_out=placement.job.left_out,
            has_counts=placement.job.plan.has_counts,
            path=placement.job.path,
            export_of=export_of,
        ) as writer,
        _settled_if_interrupted(opened, writer),
    ):
        loaded = placement.job
        submission = Submission(loaded, writer, interrupt, _telling(progress, placement), force)
        submission.advance(total=loaded.expected_trials - loaded.count())
        submission.record_plan()
        # Measuring comes first and alone: no other worker has been started yet.
        for device in loaded.devices.values():
            if device.is_measured:
                with submission.working_with(placement.pool([device])):
                    run_searches(loaded, [device.name], submission)
                    submission.run_all([device.name], verify=True)
        if simulated := [device for device in loaded.devices.values() if not device.is_measured]:
            with (
                placement.compiling(simulated[0]),
                submission.working_with(placement.pool(simulated)),
            ):
                names = [device.name for device in simulated]
                run_searches(loaded, names, submission)
                submission.run_all(names, verify=loaded.verify == "all")
                planned = submission.progress.total
                if isinstance(loaded.verify, int) and loaded.count():
                    submission.check_fastest(opened, loaded.verify)
        else:
            planned = submission.progress.total
        opened.settle(writer)
        writer.finish(planned)
    return read_run(opened, writer.run_id)


@contextmanager
def _settled_if_interrupted(store: Store, writer: RunWriter) -> Iterator[None]:
    try:
        yield
    except KeyboardInterrupt:
        store.settle(writer)
        raise


def _telling(
    progress: Callable[[Progress], None] | None, placement: Placement
) -> Callable[[Progress], None]:
    """Passes progress on, with whether the simulator is still being compiled."""
    job = placement.job
    waiting = [] if placement.cluster else list(job.devices.values())

    def tell(now: Progress) -> None:
        waiting[:] = [trial for trial in waiting if trial.needs_compiling(job.verify != "none")]
        if progress:
            progress(replace(now, compiling=True) if waiting else now)

    return tell


@contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a flag, so that neither lands halfway through a write."""
    interrupt = threading.Event()
    on_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    handlers = {number: signal.signal(number, lambda *_: interrupt.set()) for number in signals}
    try:
        yield interrupt
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
