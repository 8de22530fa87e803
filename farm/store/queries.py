"""Reading a store: any SQL, and the summary of one run."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pyarrow as pa

from farm.base.display import displayed
from farm.base.errors import InputError
from farm.base.text import counted
from farm.ops.outcome import IGNORED_OPTIONS
from farm.store.leaderboard import CAUSES, leaderboard
from farm.store.schema import STATUSES
from farm.store.standings import ORDER, WINNING_US, of_runs, winners
from farm.store.step import Step, read_steps
from farm.store.store import Ask, Store
from farm.store.totals import SWEEP_NAMES

FAULTS = ("failed", "error", "timeout")

_COUNTS = ", ".join(
    f"sum(if(stored_status = '{name}', trials, 0))::BIGINT AS \"{name}\"" for name in STATUSES
)

# The run is scanned twice. The first scan counts, and the second keeps the few trials that matter:
# those that may win or tie, the baselines, and the disproved ones that are faster than the winner.
_TABLES = f"""
CREATE TABLE problems AS
SELECT problem_id, sum(trials)::BIGINT AS trials, {_COUNTS}, sum(copies)::BIGINT AS reused,
       {WINNING_US} AS best_us, max(slowest_us) AS slowest_us, min(first_ns) AS first_ns,
       1 + greatest(0, max(doubt)) AS widest
FROM (SELECT problem_id, stored_status, status, count(*) AS trials, count_if(reused) AS copies,
             if(eligible, min(runtime_us), NULL) AS runtime_us, min(recorded_ns) AS first_ns,
             if(eligible, max(standings.runtime_us), NULL) AS slowest_us,
             greatest(max(time_error), max(noise)) AS doubt
      FROM standings GROUP BY problem_id, stored_status, status, eligible)
GROUP BY problem_id;

CREATE TABLE near AS
SELECT problem_id, recorded_ns, trial_id, program, status, runtime_us, eligible, time_error, noise,
       if(as_written, kernel, NULL) AS baseline_of,
       failed_ns IS NOT NULL AND runtime_us < coalesce(best_us, 'inf') AS wrong_and_faster
FROM standings JOIN (SELECT problem_id, best_us, widest FROM problems) USING (problem_id)
WHERE as_written OR if(eligible,
    greatest(runtime_us, best_us) <= least(runtime_us, best_us) * widest, wrong_and_faster);

CREATE TABLE winners AS
SELECT problem_id, recorded_ns AS best_ns, trial_id AS best_id, runtime_us AS best_us,
       program AS best_program, greatest(time_error, noise) AS doubt
FROM {winners("near")};

-- A problem with no winner is described by its first row.
CREATE TABLE described AS
SELECT coalesce(best_ns, first_ns) recorded_ns FROM problems LEFT JOIN winners USING (problem_id);

-- A rival is another Program within the model's error of the winner, or within the larger noise.
CREATE VIEW rivals AS
SELECT *, runtime_us / best_us AS slowdown FROM near JOIN winners USING (problem_id)
WHERE eligible AND program <> best_program
  AND greatest(runtime_us, best_us) <= least(runtime_us, best_us) * (1 + greatest(doubt, noise));

CREATE TABLE baselines AS
SELECT problem_id, baseline_of AS kernel, min(runtime_us) FILTER (eligible) AS own_us
FROM near WHERE baseline_of IS NOT NULL GROUP BY ALL;

-- A param is idle if the winner's kernel has ignored options, and all its values that were tried
-- gave the winner's Program.
CREATE TABLE idle_params AS
WITH ignoring AS (
    SELECT problem_id, best_program FROM stored.results JOIN winners USING (problem_id)
    WHERE recorded_ns = best_ns AND contains(array_to_string(warnings, ''), '{IGNORED_OPTIONS}')
), tried AS (
    SELECT problem_id, key, count(DISTINCT value) AS settings,
           count(DISTINCT value) FILTER (program = best_program) AS alike,
           bool_and(program = best_program) AS is_one_program
    FROM (SELECT * FROM standings JOIN ignoring USING (problem_id) WHERE eligible),
         json_each(params)
    WHERE value <> 'null' GROUP BY ALL)
SELECT problem_id, list(key ORDER BY key) AS idle_params, bool_and(is_one_program) AS is_one_program
FROM tried WHERE settings > 1 AND alike = settings GROUP BY problem_id;

CREATE TABLE left_out AS
SELECT problem_id, count(*) AS left_out,
       first(COLUMNS(['failed_trial_id', 'failed_run_id']) ORDER BY {ORDER})
FROM near JOIN disproved USING (recorded_ns) WHERE wrong_and_faster GROUP BY problem_id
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
       if(doubt IS NULL, NULL, coalesce(ties, 0)) AS ties,
       if(best_id IS NULL, NULL, if(baselines.kernel IS NULL, any_us, own_us)) AS baseline_us,
       baseline_us / runtime_us AS gain, problem_params,
       if(best_id IS NULL, NULL, as_written) AS as_written,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['repeats', 'min_us', 'mean_us', 'max_us', 'noise']) END,
       if(best_id IS NULL, NULL, warnings) AS warnings, coalesce(left_out, 0) AS left_out,
       l.failed_trial_id, l.failed_run_id,
       CASE WHEN best_id IS NOT NULL THEN COLUMNS(
           ['flops', 'bytes', 'min_bytes', 'hbm_bytes', 'aic_mac_ratio', 'profile_digest']) END,
       sweep, coalesce(sweeps, [sweep]) AS sweeps, idle_params,
       coalesce(is_one_program, false) AS is_one_program, board_error, board_low, board_high
FROM {of_runs("(FROM stored.results SEMI JOIN described USING (recorded_ns))")}
JOIN (SELECT * EXCLUDE (reused) FROM problems) USING (problem_id)
LEFT JOIN winners USING (problem_id)
LEFT JOIN (SELECT best_id, count(DISTINCT program) AS ties FROM rivals GROUP BY ALL) USING (best_id)
LEFT JOIN baselines USING (problem_id, kernel)
LEFT JOIN (SELECT problem_id, min(own_us) AS any_us FROM baselines GROUP BY ALL) USING (problem_id)
LEFT JOIN left_out l USING (problem_id)
LEFT JOIN idle_params USING (problem_id)
LEFT JOIN {SWEEP_NAMES} USING (problem_id)
ORDER BY op, device, list_product(shape), shape, dtype, params, problem_id
"""

# Trials with one Program count as one tie.
_TIED = """
CREATE TABLE tied AS
SELECT best_id, program, min(slowdown) AS slowdown, min(status) AS tied_status,
       arg_min(recorded_ns, (status <> 'passed', trial_id)) AS recorded_ns
FROM rivals WHERE $ids IS NULL OR best_id IN (SELECT unnest($ids::TEXT[])) GROUP BY best_id, program
QUALIFY row_number() OVER (PARTITION BY best_id ORDER BY min(rivals.slowdown), program) <= $most
"""

_TIES = """
SELECT best_id AS best_trial_id, trial_id, op, kernel, tile, loop_order, params,
       tied_status AS status, runtime_us, slowdown, problem_params, as_written
FROM stored.results JOIN tied USING (recorded_ns) ORDER BY best_id, slowdown, program
"""

_MEASUREMENTS = f"""
SELECT best_id AS best_trial_id, trial_id, device, op, kernel, tile, loop_order, params,
       repeats * mean_us AS total_us, total_us / sum(total_us) OVER (PARTITION BY best_id) AS share,
       repeats, min_us, mean_us, max_us, runtime_us, noise,
       trial_id IN (SELECT trial_id FROM rivals) AS tied, problem_params, as_written
FROM standings JOIN winners USING (problem_id)
WHERE timing = 'measured' AND eligible
ORDER BY best_id, {ORDER}
"""

_FAILURES = f"""
SELECT trial_id, status, device, op, kernel, shape, dtype, tile, loop_order, params, reason,
       problem_params, as_written, sweep, is_candidate
FROM history WHERE status IN {FAULTS}
ORDER BY status <> 'failed', op, device, shape, dtype, trial_id
"""

_REFUSALS = """
SELECT rule, count(*) AS trials, arg_min(reason, trial_id) AS example,
       count(*) FILTER (is_candidate) AS of_candidates, arg_min(device, trial_id) AS example_device
FROM history WHERE status = 'invalid' GROUP BY rule ORDER BY trials DESC, rule
"""

_NOT_BUILT = """
SELECT stored_status, count(*) AS trials FROM standings WHERE refused_by IS NOT NULL GROUP BY ALL
"""

_REFUSED_BY_COMPILERS = """
SELECT count(*) AS trials, first(reason ORDER BY runtime_us) AS reason FROM standings
WHERE refused_by IS NOT NULL GROUP BY refused_by ORDER BY refused_by
"""


@displayed
@dataclass(frozen=True, kw_only=True)
class Run:
    """One submission of a job."""

    run_id: str
    job: str
    finished: bool
    planned: int  # the job's trials
    counts: Mapping[str, int]  # results by status; every status is a key
    reused: int
    is_running: bool = False
    _store: str | None = field(default=None, repr=False, compare=False)  # for a notebook's table

    @property
    def state(self) -> str:
        return "finished" if self.finished else "running" if self.is_running else "interrupted"

    @property
    def ok(self) -> bool:
        """It finished, some trial was legal, and none failed, crashed or timed out."""
        timed = self.counts["passed"] + self.counts["unchecked"]
        return self.finished and timed > 0 and not any(self.counts[name] for name in FAULTS)


@displayed
@dataclass(frozen=True, kw_only=True)
class Summary:
    run: Run
    problems: pa.Table  # per problem: the best trial, its spread to the slowest, counts by status
    failures: pa.Table  # each trial that failed, crashed or timed out
    refusals: pa.Table  # invalid trials counted by rule
    ties: pa.Table  # other configurations within the model's error, or the noise, of the best
    measurements: pa.Table  # each usable measured trial, with its share of its problem's time
    notes: tuple[str, ...] = ()  # its job's own, and what the job left untried
    job_path: str | None = None
    job_text: str | None = field(default=None, repr=False)
    steps: tuple[Step, ...] = ()  # one for each device, if its job has counts
    left_out: tuple[str, ...] = ()  # what the step does not include
    # The trials that the vendor's compiler refused, by the status under which `run` counts them.
    not_built: Mapping[str, int] = field(default_factory=dict)
    # Each candidate, as the view of that name has it, and their unusable trials counted by cause.
    leaderboard: pa.Table = field(default_factory=lambda: pa.table({}))
    causes: pa.Table = field(default_factory=lambda: pa.table({}))


def query(
    sql: str, params: Sequence[Any] | Mapping[str, Any] = (), *, store: str | Path | None = None
) -> pa.Table:
    """Run SQL over a store's views, with `params` for its `?` or `$name` placeholders."""
    return Store(store).query(sql, params)


def summary(run: str = "latest", *, store: str | Path | None = None) -> Summary:
    """Summarise the run named by an id, a unique prefix, `latest` or `latest~N`."""
    return summarise(Store(store), run)


def summarise(store: Store, run: str, ties_shown: tuple[int, int] | None = None) -> Summary:
    return store.standings(store.resolve_run(run), lambda ask: read_summary(ask, ties_shown))


def read_summary(ask: Ask, ties_shown: tuple[int, int] | None = None) -> Summary:
    """Most trials may tie, so `ties_shown` gives how many problems list ties, and how many."""

    def rows(sql: str, *, exist: object) -> pa.Table:
        return ask(sql if exist else f"{sql} LIMIT 0")

    ask(_TABLES)
    totals, problems = ask(_TOTALS), ask(_PROBLEMS)
    record = _run(totals)
    first, most = ties_shown or (0, sum(record.counts.values()))
    ask(_TIED, {"ids": problems["trial_id"][:first].to_pylist() if first else None, "most": most})
    has_candidates = len(ask("SELECT 1 FROM stored.results WHERE is_candidate LIMIT 1"))
    has_refusals = len(ask("SELECT 1 FROM stored.compilations WHERE NOT compiled LIMIT 1"))
    not_built = rows(_NOT_BUILT, exist=has_refusals).to_pylist()
    refusal_notes = [
        f"{counted(row['trials'], 'trial')} left out. For the fastest, {row['reason']}"
        for row in rows(_REFUSED_BY_COMPILERS, exist=has_refusals).to_pylist()
    ]
    return Summary(
        leaderboard=rows(leaderboard(), exist=has_candidates),
        causes=rows(CAUSES, exist=has_candidates),
        run=record,
        problems=problems,
        failures=rows(_FAILURES, exist=any(record.counts[name] for name in FAULTS)),
        refusals=rows(_REFUSALS, exist=record.counts["invalid"]),
        ties=ask(_TIES),
        measurements=rows(_MEASUREMENTS, exist="measured" in problems["timing"].unique().tolist()),
        notes=(*(totals["notes"][0].as_py() or ()), *refusal_notes),
        not_built={row["stored_status"]: row["trials"] for row in not_built},
        job_path=totals["job_path"][0].as_py(),
        job_text=totals["job_text"][0].as_py(),
        steps=read_steps(ask),
        left_out=tuple(totals["left_out"][0].as_py() or ()),
    )


def read_run(store: Store, run_id: str) -> Run:
    found = _run(store.examine(run_id, lambda ask: ask("FROM runs")))
    return replace(found, _store=str(store.path))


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
        is_running=row["state"] == "running",
    )
