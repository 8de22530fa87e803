"""A dry run: what submitting a job would do, and for about how long."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import islice
from pathlib import Path

from farm.base.display import displayed
from farm.base.errors import FarmError
from farm.base.yaml_file import YamlFile
from farm.devices.trial import Trial
from farm.jobs.given import GivenJob, job_file
from farm.jobs.job import Job
from farm.runs.driver import in_driver
from farm.runs.reuse_preview import MAX_TRACED, ReusePreview, is_sampled
from farm.runs.search_preview import preview_searches
from farm.runs.submission import CHUNK_TRIALS, cost_s
from farm.store.store import Store
from farm.user_code.inspector import Inspector
from farm.workers.placement import Placement

# The rules need a trial's Program, at about a millisecond each, so a larger job is sampled.
MAX_EXAMINED = 10_000

_WORKER_START_S = 3.0
_RAY_START_S = 4.0
_REFUSAL_S = 1e-3


@displayed
@dataclass(frozen=True, kw_only=True)
class Estimate:
    job: str
    trials: int
    reusable: int  # the store has results that still hold
    refusals: Mapping[str, int]  # by rule, among all the trials
    sampled: bool  # refusals and time are scaled up from a sample
    workers: int
    estimated_s: float  # with the engines already compiled
    # Problems whose search has yet to finish. If there are any, `trials` is a guess.
    open_searches: int = 0


def dry_run(
    job: GivenJob,
    *,
    store: str | Path | None = None,
    workers: int | None = None,
    local: bool = False,
    force: bool = False,
    address: str | None = None,
) -> Estimate:
    """Say what `submit` would do with the same arguments. Runs no trial and writes nothing."""
    placement = Placement(workers, local, address)
    work = partial(_estimate, job_file(job), Store(store).path, placement, force)
    estimate = in_driver(work) if placement.address else work()
    assert isinstance(estimate, Estimate)
    return estimate


def _estimate(
    file: YamlFile, store: Path, placement: Placement, force: bool, *_: object
) -> Estimate:
    opened, loaded, count = Store(store), placement.load(file), placement.workers_now
    verify_all = loaded.verify == "all"
    share = min(1.0, (MAX_TRACED if loaded.has_user_code else MAX_EXAMINED) / (loaded.count() or 1))
    reusable = examined = 0
    refused: Counter[str] = Counter()
    work_s = 0.0
    checks = _Checks(loaded)
    unsearched = 0
    with Inspector(loaded.load_limit_s) as inspector:
        reuse = ReusePreview(loaded, None if force else opened, inspector)
        searches = preview_searches(loaded, reuse, count)
        remaining = (
            t for t in loaded.trials() if t.trial_id not in searches.stored.get(t.problem_id, ())
        )
        while chunk := list(islice(remaining, CHUNK_TRIALS)):
            stored = {row["fingerprint"]: row["status"] for row in reuse.rows(chunk, verify_all)}
            reusable += len(stored)
            unsearched += len(chunk)
            for trial in chunk:
                status = stored.get(trial.fingerprint)
                measured = loaded.devices[trial.device].is_measured
                if not measured and trial.problem_id not in searches.stored:
                    checks.note(trial, status)
                if not is_sampled(trial, share):
                    continue
                examined += 1
                if rule := _refusing_rule(loaded, trial, inspector):
                    refused[rule] += 1
                if not status:
                    alone = count if measured else 1  # it keeps the other workers out
                    work_s += _REFUSAL_S if rule else alone * cost_s(loaded, trial, verify_all)
    scale = unsearched / (examined or 1)
    work_s = work_s * scale + checks.cost_s() + searches.work_s + reuse.tracing_s
    refusals = Counter({rule: round(trials * scale) for rule, trials in refused.items()})
    start_s = _WORKER_START_S + (0 if placement.is_local else _RAY_START_S)
    return Estimate(
        job=loaded.name,
        trials=unsearched + searches.trials,
        reusable=reusable + searches.reusable,
        refusals=dict((refusals + searches.refusals).most_common()),
        sampled=share < 1,
        workers=count,
        estimated_s=start_s + work_s / count if work_s else 0.0,
        open_searches=searches.unfinished,
    )


def _refusing_rule(job: Job, trial: Trial, inspector: Inspector) -> str | None:
    device = job.devices[trial.device]
    kernel = trial.kernel_on(device)
    try:
        refusal = inspector.ask_kernel(kernel, kernel.refusal, trial.case, device.chip, trial.seed)
    except FarmError:  # it is legal as far as anyone knows; running it will show the error
        return None
    return refusal.rule if refusal else None


class _Checks:
    """The cost of `verify: N` if every check passes, taking any N trials for the fastest."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._wanted = job.verify if isinstance(job.verify, int) else 0
        self._passed: Counter[str] = Counter()
        self._costs_s: dict[str, list[float]] = {}

    def note(self, trial: Trial, status: str | None) -> None:
        if self._wanted and status == "passed":
            self._passed[trial.problem_id] += 1
        elif self._wanted and status in (None, "unchecked"):
            costs_s = self._costs_s.setdefault(trial.problem_id, [])
            if len(costs_s) < self._wanted:
                costs_s.append(cost_s(self._job, trial, verify=True))

    def cost_s(self) -> float:
        return sum(
            sum(costs_s[: max(0, self._wanted - self._passed[problem])])
            for problem, costs_s in self._costs_s.items()
        )
