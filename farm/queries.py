"""Reading a store: any SQL, and the summary of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from farm.store import STATUSES, Store

FAULTS = ("failed", "error", "timeout")

_COUNTS = ", ".join(f"count(*) FILTER (status = '{name}') AS \"{name}\"" for name in STATUSES)

# The rule of the `best` view, within one run. A problem with no usable trial keeps its row.
_PROBLEMS = f"""
WITH run AS MATERIALIZED (
    SELECT problem_id, trial_id, base_trial_id, status, runtime_us, program_hash
    FROM history WHERE run_id = $run
), usable AS (
    SELECT problem_id, max(runtime_us) AS slowest_us,
           arg_min(trial_id, (status <> 'passed', runtime_us, program_hash, trial_id)) AS best_id
    FROM run ANTI JOIN (SELECT base_trial_id FROM run WHERE status = 'failed') USING (base_trial_id)
    WHERE status IN ('passed', 'unchecked') GROUP BY problem_id
), problems AS (
    SELECT coalesce(best_id, min(trial_id)) AS trial_id, best_id, slowest_us, count(*) AS trials,
           {_COUNTS}
    FROM run LEFT JOIN usable USING (problem_id) GROUP BY problem_id, best_id, slowest_us
)
SELECT run_id, device, op, shape, dtype, params, best_id AS trial_id,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['kernel', 'tile', 'loop_order', 'status', 'runtime_us', 'bound', 'max_abs_err']) END,
       timing, slowest_us / h.runtime_us AS spread, p.* EXCLUDE (trial_id, best_id, slowest_us)
FROM problems p JOIN (SELECT * FROM history WHERE run_id = $run) h USING (trial_id)
ORDER BY op, device, list_product(shape), shape, dtype, params
"""

_FAILURES = f"""
SELECT trial_id, status, device, op, kernel, shape, dtype, tile, loop_order, params, reason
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
    problems, failures, refusals = (
        opened.query(sql, {"run": run_id}) for sql in (_PROBLEMS, _FAILURES, _REFUSALS)
    )
    return Summary(run=record, problems=problems, failures=failures, refusals=refusals)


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
