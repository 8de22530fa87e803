"""The driver's side of `scale.py`. Each submission has a driver of its own, and so its own peak."""

import pickle
import resource
import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial, partialmethod
from hashlib import blake2b
from pathlib import Path
from unittest.mock import patch

import farm
from farm.base.yaml_file import read_yaml
from farm.devices.trial import Trial
from farm.jobs.job import load_job
from farm.ops.outcome import PIPE_RATIO_COLUMNS, Outcome
from farm.report.text.summary import ties_shown
from farm.runs import submission
from farm.runs.driver import OnProgress, in_driver
from farm.runs.submit import drive
from farm.store.queries import summarise
from farm.store.store import Store
from farm.workers.backlog import Task
from farm.workers.messages import Batch, Report
from farm.workers.placement import Placement
from farm.workers.pool import Pool


@dataclass(frozen=True)
class Submitted:
    run: farm.Run
    whole_s: float
    peak_mb: float
    # Per result, from the first to the last, so that start-up flatters no ratio.
    wall_s: float = 0.0
    driver_cpu_s: float = 0.0


class InstantWorkbench:
    """Answers at once, with the columns of a timed trial. A case always gets the same time."""

    def ready_for(self, assignments: object) -> AbstractContextManager[None]:
        return nullcontext()

    def run_trial(self, trial: Trial, device: object, verify: bool) -> Outcome:
        case = trial.case
        program = blake2b(f"{case.shape}{case.tile}{case.loop_order}".encode(), digest_size=8)
        share = int(program.hexdigest(), 16) / 2**64
        return Outcome(
            status="passed" if verify else "unchecked",
            runtime_us=2 + share,
            cycles=int(4000 * share),
            flops=64,
            bytes=512,
            min_bytes=512,
            hbm_bytes=512,
            bound="launch",
            l2_hit_ratio=0.0,
            pipe_ratios={name: share for name in PIPE_RATIO_COLUMNS if name.startswith("aiv")},
            program_hash=program.hexdigest(),
        )


def submit(job: Path, store: Path, workers: int, pretend_s: float | None) -> Submitted:
    """As `farm submit`. With `pretend_s`, workers answer at once, batched for trials that long."""
    found = in_driver(partial(_submit_here, job, store, workers, pretend_s))
    assert isinstance(found, Submitted)
    return found


def _submit_here(
    job: Path, store: Path, workers: int, pretend_s: float | None, tell: OnProgress
) -> Submitted:
    if pretend_s is not None:
        instant = partialmethod(Placement.pool, workbench="parts.scale_driver:InstantWorkbench")
        patch.object(Placement, "pool", instant).start()
        patch.object(submission, "cost_s", lambda *_: pretend_s).start()
    marks: list[tuple[int, float, float]] = []

    def mark(now: farm.Progress) -> None:
        tell(now)
        ran = now.done - now.reused
        if now.stage == "running" and ran and (not marks or now.done == now.total):
            marks.append((ran, time.perf_counter(), time.process_time()))

    start = time.perf_counter()
    run_id = drive(read_yaml(job), store, Placement(workers, local=False), False, None, mark)
    whole_s = time.perf_counter() - start
    run = summarise(Store(store), run_id, ties_shown(everything=False)).run
    assert run.ok and sum(run.counts.values()) == run.planned, run
    if not marks:
        return Submitted(run, whole_s, _peak_mb())
    results, *spent = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return Submitted(run, whole_s, _peak_mb(), *(seconds / results for seconds in spent))


class _MockCrew:
    """Workers that exist only as names, and answer one batch each in turn."""

    def __init__(self, size: int) -> None:
        self.size = size
        self._held: dict[str, deque[Batch]] = {str(n): deque() for n in range(size)}
        self._asked = deque(self._held)
        self._answer = pickle.dumps(Outcome(status="unchecked")), 0.0

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        self._held[worker] += batches
        self._asked.append(worker)

    def receive(self, needed: int) -> list[Report]:
        held = self._held[worker := self._asked.popleft()]
        return [Report(worker, (self._answer,) * len(held.popleft().timeouts_s) if held else ())]

    def close(self) -> None:
        pass


def bookkeeping(job: Path, workers: int, trial_s: float, results: int) -> float:
    """The pool's CPU seconds per result with so many mock workers."""
    trial = next(load_job(job).trials())
    start = time.process_time()
    with Pool(partial(_MockCrew, workers)) as mocked:
        for number in range(results):
            own = replace(trial, problem_id=str(number // 100), case=replace(trial.case))
            mocked.add(Task(own, False, trial_s))
            while mocked.full:
                mocked.collect()
        while mocked.unfinished:
            mocked.collect()
    return (time.process_time() - start) / results


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
