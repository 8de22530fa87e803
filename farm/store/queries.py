"""Reading a store: any SQL, and the summary of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from farm.base.errors import InputError
from farm.store import STATUSES, Store
from farm.store.store import Ask
from farm.store.views import REPEATED

FAULTS = ("failed", "error", "timeout")

_COUNTS = ", ".join(
    f"sum(if(status = '{name}', trials, 0))::BIGINT AS \"{name}\"" for name in STATUSES
)

# The rule of the `best` view, within one run, where recorded_ns names a row. Each step reads few
# columns and keeps few rows. Trials with one Program count as one tie, and those with the best's
# own Program as none. Measured trials tie within the larger of their two noises.
_RANKING = f"""
CREATE TABLE superseded AS
SELECT recorded_ns FROM stored.results r SEMI JOIN {REPEATED} s
    ON r.trial_id = s.trial_id AND r.recorded_ns <> s.standing_ns;

CREATE VIEW standing AS FROM stored.results ANTI JOIN superseded USING (recorded_ns);

CREATE TABLE failed AS SELECT base_trial_id FROM standing WHERE status = 'failed';

CREATE TABLE barred AS SELECT recorded_ns FROM standing SEMI JOIN failed USING (base_trial_id);

CREATE VIEW run AS
SELECT *, status IN ('passed', 'unchecked') AND recorded_ns NOT IN (FROM barred) AS eligible
FROM standing;

CREATE TABLE problems AS
SELECT problem_id, sum(trials)::BIGINT AS trials, {_COUNTS}, sum(copies)::BIGINT AS reused,
       coalesce(min(fastest_us) FILTER (eligible AND status = 'passed'),
                min(fastest_us) FILTER (eligible)) AS best_us,
       max(slowest_us) FILTER (eligible) AS slowest_us, 1 + greatest(0, max(doubt)) AS widest
FROM (SELECT problem_id, status, eligible, count(*) AS trials, count_if(reused) AS copies,
             min(runtime_us) AS fastest_us, max(runtime_us) AS slowest_us,
             greatest(max(time_error), max(noise)) AS doubt
      FROM run GROUP BY problem_id, status, eligible)
GROUP BY problem_id;

CREATE TABLE near AS
SELECT problem_id, eligible, status, runtime_us, time_error, noise,
       if(timing = 'measured', trial_id, program_hash) AS program,
       min(trial_id) AS first_id, arg_min(recorded_ns, trial_id) AS recorded_ns
FROM run JOIN (SELECT problem_id, best_us, widest FROM problems) USING (problem_id)
WHERE best_us IS NULL
   OR eligible AND greatest(runtime_us, best_us) <= least(runtime_us, best_us) * widest
GROUP BY ALL;

-- A problem with no usable trial keeps a row.
CREATE TABLE chosen AS
SELECT problem_id, eligible, runtime_us, time_error, noise, program, recorded_ns,
       if(eligible, first_id, NULL) AS best_id
FROM near SEMI JOIN (
    SELECT arg_min(recorded_ns, (NOT eligible, eligible AND status <> 'passed',
                                 if(eligible, program, ''), first_id)) AS recorded_ns
    FROM near JOIN (SELECT problem_id, best_us FROM problems) USING (problem_id)
    WHERE best_us IS NULL OR runtime_us = best_us GROUP BY problem_id
) USING (recorded_ns);

CREATE VIEW rivals AS
SELECT e.*, best_id, e.runtime_us / b.runtime_us AS slowdown
FROM near e JOIN chosen b USING (problem_id)
WHERE e.eligible AND e.program <> b.program AND greatest(e.runtime_us, b.runtime_us)
      <= least(e.runtime_us, b.runtime_us) * (1 + greatest(b.time_error, b.noise, e.noise));
"""

_TOTALS = f"""
SELECT * FROM stored.runs,
    (SELECT coalesce(sum(COLUMNS({[*STATUSES, "reused"]})), 0)::BIGINT FROM problems)
"""

_PROBLEMS = f"""
SELECT run_id, device, op, shape, dtype, params, best_id AS trial_id,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['kernel', 'tile', 'loop_order', 'status', 'runtime_us', 'bound', 'max_abs_err']) END,
       timing, slowest_us / runtime_us AS spread, COLUMNS({["trials", *STATUSES]}), time_error,
       CASE WHEN best_id IS NOT NULL AND coalesce(time_error, noise) IS NOT NULL
            THEN coalesce(ties, 0) END AS ties,
       if(best_id IS NULL, NULL, coalesce(own_us, any_us)) AS baseline_us,
       baseline_us / runtime_us AS gain, problem_params,
       CASE WHEN best_id IS NOT NULL THEN as_written END AS as_written,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['repeats', 'min_us', 'mean_us', 'max_us', 'noise']) END
FROM stored.results JOIN (SELECT recorded_ns, best_id FROM chosen) USING (recorded_ns)
JOIN (SELECT * EXCLUDE (reused) FROM problems) USING (problem_id)
LEFT JOIN (SELECT best_id, count(DISTINCT program) AS ties FROM rivals GROUP BY ALL) USING (best_id)
LEFT JOIN baselines USING (problem_id, kernel)
LEFT JOIN (SELECT problem_id, min(own_us) AS any_us FROM baselines GROUP BY ALL) USING (problem_id)
ORDER BY op, device, list_product(shape), shape, dtype, params, problem_id
"""

_BASELINES = """
CREATE TABLE baselines AS
SELECT problem_id, kernel, min(runtime_us) AS own_us
FROM run WHERE as_written AND eligible GROUP BY ALL
"""

_TIED = """
CREATE TABLE tied AS
SELECT best_id, arg_min(recorded_ns, (status <> 'passed', first_id)) AS recorded_ns,
       min(slowdown) AS slowdown,
       coalesce(min(if(status = 'passed', first_id, NULL)), min(first_id)) AS tie_id
FROM rivals WHERE {among} GROUP BY best_id, program {closest}
"""
_CLOSEST = """
QUALIFY row_number() OVER (PARTITION BY best_id ORDER BY min(rivals.slowdown), tie_id) <= $ties
"""

_TIES = """
SELECT best_id AS best_trial_id, trial_id, op, kernel, tile, loop_order, params, status,
       runtime_us, slowdown, problem_params, as_written
FROM stored.results JOIN tied USING (recorded_ns)
ORDER BY best_id, slowdown, trial_id
"""

_MEASUREMENTS = """
SELECT best_id AS best_trial_id, trial_id, device, op, kernel, tile, loop_order, params,
       repeats * mean_us AS total_us, total_us / sum(total_us) OVER (PARTITION BY best_id) AS share,
       repeats, min_us, mean_us, max_us, runtime_us, noise,
       trial_id IN (SELECT first_id FROM rivals) AS tied, problem_params, as_written
FROM run JOIN (SELECT problem_id, best_id FROM chosen) USING (problem_id)
WHERE timing = 'measured' AND eligible
ORDER BY best_id, runtime_us, trial_id
"""

_FAILURES = f"""
SELECT trial_id, status, device, op, kernel, shape, dtype, tile, loop_order, params, reason,
       problem_params, as_written
FROM standing WHERE status IN {FAULTS}
ORDER BY status <> 'failed', op, device, shape, dtype, trial_id
"""

_REFUSALS = """
SELECT rule, count(*) AS trials, arg_min(reason, trial_id) AS example
FROM standing WHERE status = 'invalid' GROUP BY rule ORDER BY trials DESC, rule
"""


@dataclass(frozen=True, kw_only=True)
class Run:
    """One submission of a job."""

    run_id: str
    job: str
    finished: bool
    planned: int  # the job's trials
    counts: Mapping[str, int]  # results by status; every status is a key
    reused: int

    @property
    def ok(self) -> bool:
        """It finished, some trial was legal, and none failed, crashed or timed out."""
        timed = self.counts["passed"] + self.counts["unchecked"]
        return self.finished and timed > 0 and not any(self.counts[name] for name in FAULTS)


@dataclass(frozen=True, kw_only=True)
class Summary:
    run: Run
    problems: pa.Table  # per problem: the best trial, its spread to the slowest, counts by status
    failures: pa.Table  # each trial that failed, crashed or timed out
    refusals: pa.Table  # invalid trials counted by rule
    ties: pa.Table  # other configurations within the model's error, or the noise, of the best
    measurements: pa.Table  # each usable measured trial, with its share of its problem's time


def query(
    sql: str, params: Sequence[Any] | Mapping[str, Any] = (), *, store: str | Path | None = None
) -> pa.Table:
    """Run SQL over a store's views, with `params` for its `?` or `$name` placeholders."""
    return Store(store).query(sql, params)


def summary(run: str = "latest", *, store: str | Path | None = None) -> Summary:
    """Summarise the run named by an id, a unique prefix, `latest` or `latest~N`."""
    return summarise(Store(store), run)


def summarise(store: Store, run: str, ties_shown: tuple[int, int] | None = None) -> Summary:
    """`ties_shown` lists ties for only so many problems, and so many each: most trials may tie."""

    def read(ask: Ask) -> Summary:
        def rows(sql: str, *, exist: object) -> pa.Table:
            return ask(sql if exist else f"{sql} LIMIT 0")

        ask(_RANKING + _BASELINES)
        record, problems = _run(ask(_TOTALS)), ask(_PROBLEMS)
        if ties_shown is None:
            ask(_TIED.format(among="true", closest=""))
        else:
            first = problems["trial_id"].slice(0, ties_shown[0]).to_pylist()
            sql = _TIED.format(among="best_id IN (SELECT unnest($ids::TEXT[]))", closest=_CLOSEST)
            ask(sql, {"ids": first, "ties": ties_shown[1]})
        timings = problems["timing"].unique().to_pylist()
        return Summary(
            run=record,
            problems=problems,
            failures=rows(_FAILURES, exist=any(record.counts[name] for name in FAULTS)),
            refusals=rows(_REFUSALS, exist=record.counts["invalid"]),
            ties=ask(_TIES),
            measurements=rows(_MEASUREMENTS, exist="measured" in timings),
        )

    return store.examine(store.resolve_run(run), read)


def read_run(store: Store, run_id: str) -> Run:
    return _run(store.examine(run_id, lambda ask: ask("FROM runs")))


def _run(table: pa.Table) -> Run:
    if not len(table):
        raise InputError("the run has just been removed, or its file is damaged")
    [row] = table.to_pylist()
    return Run(
        run_id=row["run_id"],
        job=row["job"],
        finished=row["finished"],
        planned=row["planned"],
        counts={status: row[status] for status in STATUSES},
        reused=row["reused"],
    )
