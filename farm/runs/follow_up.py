"""Further trials of a stored run's job, asked for in rounds as the results of earlier ones come.

They are stored as a run whose `export_of` names that run. One set of workers serves all rounds, and
neither it nor the new run is started while earlier follow-ups have every answer.
"""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple, Self

from farm.devices.device import Device
from farm.devices.trial import Trial
from farm.jobs.job import Job
from farm.runs.driver import OnProgress
from farm.runs.stored_sources import source_files
from farm.runs.submission import Submission
from farm.runs.submit import submitting, working_on
from farm.store.store import Store
from farm.workers.placement import Placement

# It ends the stored text of the job, which tells a follow-up from a run of that whole job.
_MARK = "\n# This run has only the trials that a dispatch table or an export across sizes lacked.\n"
_EARLIER_RUNS = "SELECT run_id FROM stored.runs WHERE export_of = ? AND job_text = ?"
_EARLIER_ROWS = """
SELECT fingerprint, status, runtime_us, program_hash, reason, run_id FROM stored.results
WHERE run_id IN (SELECT unnest(?::VARCHAR[])) ORDER BY recorded_ns
"""


class Request(NamedTuple):
    trial: Trial
    verify: bool

    @property
    def key(self) -> tuple[str, bool]:
        return self.trial.fingerprint, self.verify


class Answer(NamedTuple):
    status: str
    runtime_us: float | None
    program_hash: str | None
    reason: str | None
    run_id: str  # of the run that holds its row

    @classmethod
    def of(cls, row: Mapping[str, Any]) -> "Answer":
        return cls(*(row.get(name) for name in cls._fields))  # type: ignore[arg-type]


class FollowUp:
    def __init__(
        self,
        job: Job,
        run_id: str,
        store: Store,
        new_rows_to: Store,
        placement: Placement,
        progress: OnProgress | None,
    ) -> None:
        self._job, self._run_id = replace(job, verify="all", text=job.text + _MARK), run_id
        self._store, self._placement, self._progress = new_rows_to, placement, progress
        self._run, self._workers = ExitStack(), ExitStack()
        self._submission: Submission | None = None
        self._devices: Sequence[Device] = ()  # those that the workers are for
        self._ran: set[str] = set()
        self.earlier_runs = store.query(_EARLIER_RUNS, [run_id, self._job.text])[0].to_pylist()
        self._answers: dict[tuple[str, bool], Answer] = {}
        for row in store.query(_EARLIER_ROWS, [self.earlier_runs]).to_pylist():
            self._keep(row["fingerprint"], Answer.of(row))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: Any) -> None:
        if self._submission and exception[0] is None:
            with self._run:
                now = self._submission.progress
                self._submission.advance(total=now.done - now.total)
                self._workers.close()
                self._store.settle(self._submission.writer)
                self._submission.writer.finish(len(self._ran))
        else:
            self._run.__exit__(*exception)

    def answers(
        self, requests: Sequence[Request], devices: Sequence[Device], expected_after: int
    ) -> list[Answer]:
        """One round on these devices. About `expected_after` trials are still to follow it."""
        if lacking := {each.key: each for each in requests if each.key not in self._answers}:
            due = len(lacking) + max(1, expected_after)
            submission = self._working_on(devices, due)
            submission.advance(total=submission.progress.done + due - submission.progress.total)
            self._run_round(submission, list(lacking.values()))
        return [self._answers[request.key] for request in requests]

    def _keep(self, fingerprint: str, answer: Answer) -> None:
        """The first answer stands, so that the same rounds are asked for when they are repeated."""
        self._answers.setdefault((fingerprint, False), answer)
        if answer.status != "unchecked":
            self._answers.setdefault((fingerprint, True), answer)

    def _working_on(self, devices: Sequence[Device], due: int) -> Submission:
        job, placement = self._job, self._placement
        if not self._submission:
            facts: dict[str, Any] = {"text": job.text, "path": job.path, "export_of": self._run_id}
            start_run = partial(self._store.start_run, f"{job.name}_sizes", planned=due, **facts)
            run = submitting(job, self._store, start_run, placement, self._progress)
            self._submission = self._run.enter_context(run)
            self._run.enter_context(self._workers)
            self._submission.writer.write_sources(source_files(job))
        if devices != self._devices:
            self._workers.close()
            self._workers.enter_context(working_on(devices, self._submission, placement, True))
            self._devices = devices
        return self._submission

    def _run_round(self, submission: Submission, requests: Sequence[Request]) -> None:
        run_id = submission.writer.run_id
        self._ran.update(request.trial.fingerprint for request in requests)
        for verify in (False, True):
            if trials := [request.trial for request in requests if request.verify == verify]:
                reused = submission.reuse(trials, verify).to_pylist()
                for row in reused:
                    self._keep(row["fingerprint"], Answer.of({**row, "run_id": run_id}))
                submission.advance(done=len(reused), reused=len(reused))
        for request in requests:
            if request.key not in self._answers:
                submission.start(*request)
        while submission.pool.unfinished:
            finished = submission.collect()
            for task, outcome, _ in finished:
                self._keep(task.trial.fingerprint, Answer.of({**vars(outcome), "run_id": run_id}))
            reused_count = sum(each.outcome.reused for each in finished)
            submission.advance(done=len(finished), reused=reused_count)
