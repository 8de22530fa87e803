"""Reading a store: any SQL, and the summary of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from farm.store import STATUSES, Store

FAULTS = ("failed", "error", "timeout")

_COUNTS = ", ".join(f"count(*) FILTER (status = '{name}') AS \"{name}\"" for name in STATUSES)

# The rule of the `best` view, within one run. Trials with one Program count as one tie, and those
# with the best's own Program as none. Measured trials tie within the larger of their two noises.
_RANKED = """
WITH run AS MATERIALIZED (
    SELECT problem_id, trial_id, base_trial_id, status, runtime_us, time_error, noise, kernel,
           as_written, if(timing = 'measured', trial_id, program_hash) AS program_hash
    FROM history WHERE run_id = $run
), eligible AS NOT MATERIALIZED (
    SELECT *
    FROM run ANTI JOIN (SELECT base_trial_id FROM run WHERE status = 'failed') USING (base_trial_id)
    WHERE status IN ('passed', 'unchecked')
), usable AS MATERIALIZED (
    SELECT problem_id, max(runtime_us) AS slowest_us,
           arg_min(trial_id, (status <> 'passed', runtime_us, program_hash, trial_id)) AS best_id
    FROM eligible GROUP BY problem_id
), tied AS (
    SELECT best_id, arg_min(e.trial_id, (e.status <> 'passed', e.trial_id)) AS trial_id,
           min(e.runtime_us / b.runtime_us) AS slowdown
    FROM eligible e JOIN usable USING (problem_id) JOIN run b ON b.trial_id = best_id
    WHERE e.program_hash <> b.program_hash AND greatest(e.runtime_us, b.runtime_us)
          <= least(e.runtime_us, b.runtime_us) * (1 + greatest(b.time_error, b.noise, e.noise))
    GROUP BY best_id, e.program_hash
)"""

_TIES = f"""{_RANKED}
SELECT best_id AS best_trial_id, trial_id, op, kernel, tile, loop_order, params, status,
       runtime_us, slowdown, problem_params, as_written
FROM tied JOIN (SELECT * FROM history WHERE run_id = $run) USING (trial_id)
ORDER BY best_id, slowdown, trial_id
"""

# A problem with no usable trial keeps its row.
_PROBLEMS = f"""{_RANKED}, problems AS (
    SELECT coalesce(best_id, min(trial_id)) AS trial_id, best_id, slowest_us, count(*) AS trials,
           {_COUNTS}
    FROM run LEFT JOIN usable USING (problem_id) GROUP BY problem_id, best_id, slowest_us
)
SELECT run_id, device, op, shape, dtype, params, best_id AS trial_id,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['kernel', 'tile', 'loop_order', 'status', 'runtime_us', 'bound', 'max_abs_err']) END,
       timing, slowest_us / h.runtime_us AS spread, p.* EXCLUDE (trial_id, best_id, slowest_us),
       time_error,
       CASE WHEN best_id IS NOT NULL AND coalesce(time_error, noise) IS NOT NULL
            THEN coalesce(ties, 0) END AS ties,
       baseline_us, baseline_us / h.runtime_us AS gain, problem_params,
       CASE WHEN best_id IS NOT NULL THEN as_written END AS as_written,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['repeats', 'min_us', 'mean_us', 'max_us', 'noise']) END
FROM problems p JOIN (SELECT * FROM history WHERE run_id = $run) h USING (trial_id)
LEFT JOIN (SELECT best_id, count(*) AS ties FROM tied GROUP BY best_id) USING (best_id)
LEFT JOIN (
    SELECT best_id, arg_min(e.runtime_us, (e.kernel <> b.kernel, e.runtime_us)) AS baseline_us
    FROM eligible e JOIN usable USING (problem_id) JOIN run b ON b.trial_id = best_id
    WHERE e.as_written GROUP BY best_id
) USING (best_id)
ORDER BY op, device, list_product(shape), shape, dtype, params
"""

_MEASUREMENTS = f"""{_RANKED}
SELECT best_id AS best_trial_id, trial_id, device, op, kernel, tile, loop_order, params,
       repeats * mean_us AS total_us, total_us / sum(total_us) OVER (PARTITION BY best_id) AS share,
       repeats, min_us, mean_us, max_us, runtime_us, noise,
       trial_id IN (SELECT trial_id FROM tied) AS tied, problem_params, as_written
FROM (SELECT * FROM history WHERE run_id = $run AND timing = 'measured')
SEMI JOIN eligible USING (trial_id) JOIN usable USING (problem_id)
ORDER BY best_id, runtime_us, trial_id
"""

_FAILURES = f"""
SELECT trial_id, status, device, op, kernel, shape, dtype, tile, loop_order, params, reason,
       problem_params, as_written
FROM history WHERE run_id = $run AND status IN {FAULTS}
ORDER BY status <> 'failed', op, device, shape, dtype, trial_id
"""

_REFUSALS = """
SELECT rule, count(*) AS trials, arg_min(reason, trial_id) AS example
FROM history WHERE run_id = $run AND status = 'invalid' GROUP BY rule ORDER BY trials DESC, rule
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
    opened = Store(store)
    run_id = opened.resolve_run(run)
    record = read_run(opened, run_id)
    problems, failures, refusals, ties = (
        opened.query(sql, {"run": run_id}) for sql in (_PROBLEMS, _FAILURES, _REFUSALS, _TIES)
    )
    # The ranking is costly in a large run, and most runs measure nothing.
    limit = "" if "measured" in problems["timing"].unique().to_pylist() else "LIMIT 0"
    return Summary(
        run=record,
        problems=problems,
        failures=failures,
        refusals=refusals,
        ties=ties,
        measurements=opened.query(_MEASUREMENTS + limit, {"run": run_id}),
    )


def read_run(store: Store, run_id: str) -> Run:
    [row] = store.query("SELECT * FROM runs WHERE run_id = ?", [run_id]).to_pylist()
    return Run(
        run_id=run_id,
        job=row["job"],
        finished=row["finished"],
        planned=row["planned"],
        counts={status: row[status] for status in STATUSES},
        reused=row["reused"],
    )
