"""Submitting a job: reuse what the store has, run the rest, and keep every finished row."""

import signal
import threading
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path

from farm.base.errors import FarmError
from farm.base.processes import rare_collections
from farm.jobs import Job, Trial
from farm.runs.checks import next_checks
from farm.store import RunWriter, Store
from farm.store.queries import Run, read_run
from farm.workers.placement import placed
from farm.workers.pool import Finished, Pool, Task

# Trials held at a time. Each chunk costs one lookup in the store, and one part if rows are reused.
CHUNK_TRIALS = 20_000


@dataclass(frozen=True, kw_only=True)
class Progress:
    """How far a run is. With `verify: N`, a "checking" stage follows the "running" one."""

    stage: str
    total: int  # while checking, it grows if checks fail
    done: int = 0  # reused ones included
    reused: int = 0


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
    opened = Store(store)
    with (
        placed(job, workers, local, address) as placement,
        _deferred_interrupts() as interrupt,
        rare_collections(),
        opened.start_run(
            placement.job.name,
            text=placement.job.text,
            planned=placement.job.count(),
            path=placement.job.path,
        ) as writer,
    ):
        loaded = placement.job
        submission = _Submission(loaded, writer, interrupt, progress or (lambda _: None))
        # Measuring comes first and alone: no other worker has been started yet.
        for device in loaded.devices.values():
            if device.is_measured:
                with submission.working_with(placement.pool([device])):
                    submission.run_all([device.name], force, verify=True)
        if simulated := [device for device in loaded.devices.values() if not device.is_measured]:
            with submission.working_with(placement.pool(simulated)):
                names = [device.name for device in simulated]
                submission.run_all(names, force, verify=loaded.verify == "all")
                if isinstance(loaded.verify, int):
                    submission.check_fastest(opened, loaded.verify)
        writer.finish()
    return read_run(opened, writer.run_id)


def cost_s(job: Job, trial: Trial, verify: bool) -> float:
    return trial.kernel_on(job.devices[trial.device]).cost_s(trial.case, verify)


class _Submission:
    def __init__(
        self,
        job: Job,
        writer: RunWriter,
        interrupt: threading.Event,
        on_progress: Callable[[Progress], None],
    ) -> None:
        self._job = job
        self._writer = writer
        self._interrupt = interrupt
        self._on_progress = on_progress
        self._progress = Progress(stage="running", total=job.count())

    def working_with(self, pool: Pool) -> Pool:
        self._pool = pool
        return pool

    def run_all(self, devices: Collection[str], force: bool, verify: bool) -> None:
        trials = self._job.trials_on(devices)
        following = list(islice(trials, CHUNK_TRIALS))
        while chunk := following:
            self._stop_if_interrupted()
            self._writer.flush_if_due()
            sweeps = {trial.fingerprint: trial.sweep for trial in chunk}
            reused = {} if force else self._writer.reuse(sweeps, verify=verify)
            self._advance(done=len(reused), reused=len(reused))
            following = []
            for trial in chunk:
                following += islice(trials, 1)  # all at once would leave the workers waiting
                if trial.fingerprint not in reused:
                    self._run(trial, verify)
        self._wait()

    def check_fastest(self, store: Store, wanted: int) -> None:
        """The store ranks the trials and the job yields them again, so none is held meanwhile."""
        self._progress = Progress(stage="checking", total=0)
        previous: set[str] = set()
        while trial_ids := next_checks(store, self._writer.run_id, wanted):
            if trial_ids == previous:
                raise FarmError(f"checking trial {min(trial_ids)} gave no verdict")
            self._advance(total=len(trial_ids))
            previous = set(trial_ids)
            for trial in self._job.trials(measured=False):
                self._stop_if_interrupted()
                if trial.trial_id in trial_ids:
                    self._run(trial, verify=True)
                    trial_ids.remove(trial.trial_id)
                    if not trial_ids:
                        break
            self._wait()

    def _run(self, trial: Trial, verify: bool) -> None:
        self._pool.add(Task(trial, verify, cost_s(self._job, trial, verify)))
        while self._pool.full:
            self._collect()

    def _wait(self) -> None:
        while self._pool.unfinished:
            self._collect()
        self._writer.flush()

    def _collect(self) -> None:
        self._stop_if_interrupted()
        self._store(self._pool.collect())

    def _store(self, finished: list[Finished]) -> None:
        for each in finished:
            self._writer.append(self._job.result_row(each.task.trial, each.outcome, each.worker))
        self._writer.flush_if_due()
        self._advance(done=len(finished))

    def _advance(self, done: int = 0, reused: int = 0, total: int = 0) -> None:
        now = self._progress
        self._progress = replace(
            now, done=now.done + done, reused=now.reused + reused, total=now.total + total
        )
        self._on_progress(self._progress)

    def _stop_if_interrupted(self) -> None:
        if self._interrupt.is_set():
            self._store(self._pool.drain())
            raise KeyboardInterrupt(f"run {self._writer.run_id} keeps its finished rows")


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
