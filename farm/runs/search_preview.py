"""The dry run of a job's searches: each is replayed for as long as the store has its trials."""

from collections import Counter
from dataclasses import dataclass, field

from farm.jobs.job import Job
from farm.runs.reuse_preview import ReusePreview
from farm.runs.searching import ProblemSearch, by_check, problem_searches, record_stored
from farm.runs.submission import cost_s

MAX_REPLAYED = 200  # problems. A larger job's figures are scaled up from so many
_CHOOSING_S = 1e-3  # the driver's work for each trial


@dataclass
class SearchPreview:
    trials: int = 0
    reusable: int = 0
    unfinished: int = 0  # problems
    work_s: float = 0.0
    refusals: Counter[str] = field(default_factory=Counter)
    # The ids of each replayed problem's stored trials. A plain sweep may name them too.
    stored: dict[str, set[str]] = field(default_factory=dict)


def preview_searches(job: Job, reuse: ReusePreview, workers: int) -> SearchPreview:
    every = problem_searches(job, job.devices)
    step = -(-len(every) // MAX_REPLAYED) or 1
    problems = dict(list(every.items())[::step])
    going = list(problems.values())
    while going := [problem for problem in going if problem.choose()]:
        for trials, verify in by_check(going):
            record_stored(problems, trials, reuse.rows(trials, verify))
        going = [problem for problem in going if not problem.awaited]
    found = SearchPreview()
    for problem in problems.values():
        found.reusable += len(problem.results)
        found.trials += len(problem.results)
        if problem.awaited:
            _add_the_rest(found, job, problem, workers)
    scale = len(every) / (len(problems) or 1)
    total, reusable, unfinished = (
        round(count * scale) for count in (found.trials, found.reusable, found.unfinished)
    )
    refusals = Counter({rule: round(count * scale) for rule, count in found.refusals.items()})
    stored: dict[str, set[str]] = {}
    for problem in problems.values():
        stored.setdefault(problem.problem_id, set()).update(problem.results)
    return SearchPreview(total, reusable, unfinished, found.work_s * scale, refusals, stored)


def _add_the_rest(found: SearchPreview, job: Job, problem: ProblemSearch, workers: int) -> None:
    """The trials to come are taken to cost what those of its next round do."""
    trials = list(problem.awaited.values())
    first, device = trials[0], job.devices[trials[0].device]
    kernel = first.kernel_on(device)
    # A search of a built-in kernel names a refused trial only if it has found no other.
    if kernel.is_built_in and (refusal := kernel.refusal(first.case, device.chip)):
        found.trials += 1
        found.refusals[refusal.rule] += 1
        return
    asked = len(problem.results.keys() | problem.awaited)
    is_last = problem.is_checking and asked == len(problem.results)
    left = 0 if is_last else max(asked, problem.expected_trials) - len(problem.results)
    checks = min(job.verify, left or len(trials)) if isinstance(job.verify, int) else 0
    timing_s, checking_s = (
        sum(cost_s(job, trial, verify) for trial in trials) / len(trials)
        for verify in (job.verify == "all", True)
    )
    alone = workers if device.is_measured else 1  # it keeps the other workers out
    found.trials += left
    found.unfinished += 1
    found.work_s += alone * left * (timing_s + _CHOOSING_S) + checks * checking_s
