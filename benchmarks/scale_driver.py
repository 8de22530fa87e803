"""The driver's side of `scale.py`. Each function runs in a fresh process, for its peak memory."""

import os
import pickle
import resource
import time
from collections import deque
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from hashlib import blake2b
from pathlib import Path
from unittest.mock import patch

import psutil

import farm
from farm.devices.packing import packed_outcome
from farm.devices.trial import Trial
from farm.jobs.job import load_job
from farm.ops.outcome import PIPE_RATIO_COLUMNS, Outcome
from farm.report.text.summary import MAX_PROBLEMS, MAX_TIES
from farm.runs import submission
from farm.store.queries import summarise
from farm.store.store import Store
from farm.workers import placement, pool
from farm.workers.messages import Batch, Report


@dataclass(frozen=True)
class Submitted:
    run: farm.Run
    whole_s: float
    peak_mb: float
    # Per result, from the first to the last, so that start-up flatters no ratio.
    wall_s: float = 0.0
    driver_cpu_s: float = 0.0
    relay_cpu_s: float = 0.0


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


def submit(job: Path, store: Path, workers: int | None, pretend_s: float | None) -> Submitted:
    """As `farm submit`. With `pretend_s`, workers answer at once, batched for trials that long."""
    if pretend_s is not None:
        folders = [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
        instant = partial(pool.Pool, workbench="scale_driver:InstantWorkbench")
        patch.object(placement, "Pool", instant).start()
        patch.object(submission, "cost_s", lambda *_: pretend_s).start()
    marks: list[tuple[int, float, float, float]] = []

    def mark(now: farm.Progress) -> None:
        ran = now.done - now.reused
        if now.stage == "running" and ran and (not marks or now.done == now.total):
            [relay] = psutil.Process().children()
            marks.append(
                (ran, time.perf_counter(), time.process_time(), sum(relay.cpu_times()[:2]))
            )

    start = time.perf_counter()
    run = farm.submit(job, store=store, workers=workers, progress=mark)
    whole_s = time.perf_counter() - start
    summarise(Store(store), run.run_id, (MAX_PROBLEMS, MAX_TIES))
    assert run.ok and sum(run.counts.values()) == run.planned, run
    if not marks:
        return Submitted(run, whole_s, _peak_mb())
    results, *spent = (last - first for first, last in zip(marks[0], marks[-1], strict=True))
    return Submitted(run, whole_s, _peak_mb(), *(seconds / results for seconds in spent))


class _MockBackend:
    """Workers that exist only as names, and answer one batch each in turn."""

    def __init__(self, _: object, workers: int) -> None:
        self._held: dict[str, deque[Batch]] = {str(n): deque() for n in range(workers)}
        self._asked = deque(self._held)
        self._answer = pickle.dumps(packed_outcome(Outcome(status="unchecked")))

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        self._held[worker] += batches
        self._asked.append(worker)

    def receive(self) -> Report:
        held = self._held[worker := self._asked.popleft()]
        return Report(worker, (self._answer,) * len(held.popleft().timeouts_s) if held else ())

    def close(self) -> None:
        pass


def bookkeeping(job: Path, workers: int, trial_s: float, results: int) -> tuple[float, float]:
    """The pool's CPU seconds per result with so many mock workers, and the peak in MB."""
    loaded = load_job(job)
    trial = next(loaded.trials())
    patch.object(pool, "EmbeddedRayBackend", _MockBackend).start()
    start = time.process_time()
    with pool.Pool([*loaded.devices.values()], workers) as mocked:
        for number in range(results):
            own = replace(trial, problem_id=str(number // 100), case=replace(trial.case))
            mocked.add(pool.Task(own, False, trial_s))
            while mocked.full:
                mocked.collect()
        while mocked.unfinished:
            mocked.collect()
    return (time.process_time() - start) / results, _peak_mb()


def _peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
