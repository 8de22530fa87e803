"""The driver's side of a run: it reuses stored rows, feeds a pool, and stores what comes back."""

import threading
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import islice
from typing import TypeVar

import pyarrow as pa

from farm.base.errors import FarmError
from farm.devices.trial import Trial
from farm.jobs.job import Job
from farm.ops.outcome import Outcome
from farm.runs.checks import next_checks
from farm.runs.progress import Progress
from farm.runs.stored_sources import source_files
from farm.runs.witnesses import shows_change, witnesses
from farm.store.reuse import NOTHING
from farm.store.rows import row_outcome, trial_row
from farm.store.store import Store
from farm.store.writer import RunWriter
from farm.workers.backlog import Task
from farm.workers.pool import Finished, Pool

T = TypeVar("T")

# Trials held at a time. Each chunk costs one lookup in the store, and one part if rows are reused.
CHUNK_TRIALS = 20_000


def cost_s(job: Job, trial: Trial, verify: bool) -> float:
    return trial.kernel_on(job.devices[trial.device]).cost_s(trial.case, verify)


class Submission:
    def __init__(
        self,
        job: Job,
        writer: RunWriter,
        interrupt: threading.Event,
        on_progress: Callable[[Progress], None],
        force: bool,
    ) -> None:
        self._job = job
        self.writer = writer
        self._interrupt = interrupt
        self._on_progress = on_progress
        self._force = force
        self.progress = Progress(stage="running", total=job.count())
        # The ids of the trials that searches have run. A plain sweep neither runs nor checks them.
        self.searched: set[str] = set()
        self._to_bear_out: dict[str, Outcome] = {}  # by fingerprint, until the trial starts
        self._borne_out: set[str] = set()  # the fingerprints of users' trials that were reused

    def working_with(self, pool: Pool) -> Pool:
        self.pool = pool
        return pool

    def record_plan(self) -> None:
        plan = self._job.plan
        self.writer.write_sources(source_files(self._job))
        self.writer.write_plan(self._until_interrupted(plan.rows()))
        for sweep_index, trial_id in self._until_interrupted(plan.members()):
            self.writer.add_member(sweep_index, trial_id)
        self.writer.flush()

    def record_choice(self, sweep_index: int, trials: Sequence[Trial]) -> None:
        """Record that this sweep's search has asked for these trials."""
        for trial in trials:
            if trial.problem_id in self._job.plan.shared_problems:
                self.writer.add_member(sweep_index, trial.trial_id)

    def run_all(self, devices: Collection[str], verify: bool) -> None:
        trials = self._job.trials_on(devices)
        while listed := list(islice(trials, CHUNK_TRIALS)):
            chunk = [trial for trial in listed if trial.trial_id not in self.searched]
            reused = set(self.reuse(chunk, verify)["fingerprint"].to_pylist())
            self.advance(done=len(reused), reused=len(reused), total=len(chunk) - len(listed))
            for trial in chunk:
                if trial.fingerprint not in reused:
                    self._run(trial, verify or self._is_sure_to_be_checked(trial))
        self._wait()
        self._trace_witnesses(devices)

    def _is_sure_to_be_checked(self, trial: Trial) -> bool:
        """Checking a candidate's baseline at once saves loading its file a second time."""
        is_candidate = bool(trial.user and trial.user.is_candidate)
        return is_candidate and trial.as_written and self._job.verify != "none"

    def _trace_witnesses(self, devices: Collection[str]) -> None:
        for witness in witnesses(self._job, devices, self.writer):
            if witness.fingerprint not in self._borne_out:
                self.start(witness, verify=False)
        while self.pool.unfinished:
            if self._interrupt.is_set():
                raise self._interruption()
            for each in self.pool.collect():
                if shows_change(witness := each.task.trial, each.outcome):
                    assert witness.user
                    self.writer.note_change(witness.op, witness.kernel, witness.user.digest)

    def check_fastest(self, store: Store, wanted: int) -> None:
        """The store ranks the trials and the job yields them again, so none is held meanwhile."""
        self.progress = Progress(stage="checking", total=0)
        previous: set[str] = set()
        while trial_ids := next_checks(store, self.writer.run_id, wanted) - self.searched:
            if trial_ids == previous:
                raise FarmError(f"checking trial {min(trial_ids)} gave no verdict")
            self.advance(total=len(trial_ids))
            previous = set(trial_ids)
            for trial in self._job.trials(measured=False):
                self._stop_if_interrupted()
                if trial.trial_id in trial_ids:
                    self._run(trial, verify=True)
                    trial_ids.remove(trial.trial_id)
                    if not trial_ids:
                        break
            self._wait()

    def reuse(self, trials: Sequence[Trial], verify: bool) -> pa.Table:
        """Copy the stored rows of built-in kernels' trials into the run, and return them.

        A trial of a user's kernel must still be started, and takes its stored result along.
        """
        self._stop_if_interrupted()
        self.writer.flush_if_due()
        if self._force:
            return NOTHING
        if users := [trial.fingerprint for trial in trials if trial.user]:
            rows = self.writer.traced_rows(users, verify=verify)
            self._to_bear_out |= {row["fingerprint"]: row_outcome(row) for row in rows}
        sweeps = {trial.fingerprint: trial.sweep for trial in trials if not trial.user}
        return self.writer.reuse_rows(sweeps, verify=verify) if sweeps else NOTHING

    def start(self, trial: Trial, verify: bool) -> None:
        if stored := self._to_bear_out.pop(trial.fingerprint, None):
            trial = replace(trial, stored=stored)
        self.pool.add(Task(trial, verify, cost_s(self._job, trial, verify)))

    def collect(self) -> list[Finished]:
        """Store and return what finishes within about half a second."""
        self._stop_if_interrupted()
        self._store(finished := self.pool.collect(self.progress.total - self.progress.done))
        return finished

    def advance(self, done: int = 0, reused: int = 0, total: int = 0) -> None:
        now = self.progress
        self.progress = replace(
            now, done=now.done + done, reused=now.reused + reused, total=now.total + total
        )
        self._on_progress(self.progress)

    def _run(self, trial: Trial, verify: bool) -> None:
        self.start(trial, verify)
        while self.pool.full:
            self._count(self.collect())

    def _count(self, finished: list[Finished]) -> None:
        self.advance(done=len(finished), reused=sum(each.outcome.reused for each in finished))

    def _wait(self) -> None:
        while self.pool.unfinished:
            self._count(self.collect())
        self.writer.flush()

    def _store(self, finished: list[Finished]) -> None:
        for task, outcome, worker in finished:
            device = self._job.devices[task.trial.device]
            self.writer.append(trial_row(task.trial, device, outcome, worker))
            if outcome.reused:
                self._borne_out.add(task.trial.fingerprint)
        self.writer.flush_if_due()

    def _stop_if_interrupted(self) -> None:
        if self._interrupt.is_set():
            self._store(finished := self.pool.drain())
            self.writer.flush()  # before the workers are ended, which a silent head could hold up
            self._count(finished)
            raise self._interruption()

    def _until_interrupted(self, items: Iterable[T]) -> Iterator[T]:
        """For long work before there is a pool to drain."""
        for number, item in enumerate(items, 1):
            if number % CHUNK_TRIALS == 0 and self._interrupt.is_set():
                raise self._interruption()
            yield item

    def _interruption(self) -> KeyboardInterrupt:
        return KeyboardInterrupt(f"run {self.writer.run_id} keeps its finished rows")
