"""The views, as SQL over `stored.results` and `stored.runs`.

Each view picks its rows from a few narrow columns, and only then fetches the other columns.
Sorting whole rows is several times slower, and needs them all in memory.
"""

from farm.store import leaderboard
from farm.store.schema import STATUSES
from farm.store.standings import OF_STORE, SAME_CHECK, WINNING_US, ranked, winners


def superseded_in(rows: str) -> str:
    """The rows that a later check of the same trial replaced within their run.

    Hashes group in far less memory than text, so they pick out the few trials with several rows.
    """
    return f"""
SELECT run_id, recorded_ns FROM {rows} WHERE hash(run_id, trial_id) IN (
    SELECT hash(run_id, trial_id) FROM {rows} GROUP BY ALL HAVING count(*) > 1)
QUALIFY row_number() OVER (
    PARTITION BY run_id, trial_id ORDER BY status = 'unchecked', recorded_ns DESC) > 1
"""


def history_of(rows: str) -> str:
    return f"FROM {rows} ANTI JOIN ({superseded_in(rows)}) USING (run_id, recorded_ns)"


# The recorded_ns of the row that speaks for a group of rows. That is the newest row, unless it is
# unchecked and the group has a verdict.
DECISIVE_NS = """
CASE WHEN max(recorded_ns) = max(recorded_ns) FILTER (status = 'unchecked')
     THEN coalesce(max(recorded_ns) FILTER (status IN ('passed', 'failed')), max(recorded_ns))
     ELSE max(recorded_ns) END
"""

# Few trials have a verdict behind a newer row, so only those are grouped by version.
# Without `IS TRUE`, DuckDB would put the wide rows into its hash table instead of the keys.
_RESULTS = f"""
FROM stored.results WHERE (hash(hash(trial_id), recorded_ns) IN (
    WITH newest AS MATERIALIZED (
        SELECT hash(trial_id) AS trial_hash, max(recorded_ns) AS newest_ns,
               max(if(status IN ('passed', 'failed'), recorded_ns, 0)) AS verdict_ns
        FROM stored.results GROUP BY trial_hash
    )
    SELECT hash(trial_hash, newest_ns) FROM newest WHERE verdict_ns IN (0, newest_ns)
    UNION ALL
    SELECT hash(hash(trial_id), arg_max(decisive_ns, newest_ns))
    FROM (SELECT trial_id, {DECISIVE_NS} AS decisive_ns, max(recorded_ns) AS newest_ns
          FROM stored.results WHERE hash(trial_id) IN (
              SELECT trial_hash FROM newest WHERE verdict_ns NOT IN (0, newest_ns))
          GROUP BY {SAME_CHECK})
    GROUP BY trial_id
)) IS TRUE
"""

_ELIGIBLE = f"""
WITH standings AS MATERIALIZED (
    SELECT run_id, recorded_ns, problem_id, trial_id, program, status, runtime_us, eligible
    FROM ({OF_STORE}) WHERE eligible)
"""
_WHOLE_ROWS = "SELECT r.*, rank, slowdown, equivalents FROM stored.results r"

_SPEEDUPS = f"{_ELIGIBLE} {_WHOLE_ROWS} JOIN {ranked()} USING (run_id, recorded_ns)"

# Slower trials cannot change the winner's rank, so they are never sorted.
_BEST = f"""{_ELIGIBLE},
ahead AS MATERIALIZED (
    FROM standings
    LEFT JOIN (SELECT problem_id, {WINNING_US} AS best_us FROM standings GROUP BY ALL)
    USING (problem_id) WHERE runtime_us <= coalesce(best_us, 0)
), ranks AS MATERIALIZED {ranked("ahead")}
{_WHOLE_ROWS} JOIN {winners("ranks")} USING (run_id, recorded_ns)
"""

_MATMULS = """
SELECT * EXCLUDE (sizes),
       CASE WHEN len(shape) > 3 THEN shape[1] END AS batch,
       CASE WHEN len(shape) > 4 THEN shape[2] END AS batch2,
       shape[-3] AS m, shape[-2] AS k, shape[-1] AS n,
       sizes[1][1] AS m0, sizes[1][2] AS m1,
       sizes[2][1] AS k0, sizes[2][2] AS k1, sizes[2][-1] AS k1b,
       sizes[3][1] AS n0, sizes[3][2] AS n1,
       TRY_CAST(params ->> 'a_trans' AS BOOLEAN) AS a_trans,
       TRY_CAST(params ->> 'b_trans' AS BOOLEAN) AS b_trans,
       params ->> 'out_dtype' AS out_dtype,
       TRY_CAST(params ->> 'swizzle' AS BIGINT) AS swizzle,
       TRY_CAST(params ->> 'split_k' AS BIGINT) AS split_k,
       TRY_CAST(params ->> 'cores' AS BIGINT) AS cores,
       TRY_CAST(params ->> 'buffers' AS BIGINT) AS buffers,
       params ->> 'dispatch' AS dispatch,
       params ->> 'cache' AS cache,
       params ->> 'inputs' AS inputs
FROM (SELECT *, TRY_CAST(tile AS BIGINT[][]) AS sizes FROM results WHERE op = 'matmul')
"""

_COUNTS = ", ".join(
    f"""count(*) FILTER (status = '{status}') AS "{status}\"""" for status in STATUSES
)

_CORRECTNESS = f"""
SELECT op, kernel, device, dtype, count(*) AS trials, {_COUNTS},
       max(max_abs_err) AS max_abs_err, max(max_rel_err) AS max_rel_err
FROM results GROUP BY ALL ORDER BY op, kernel, device, dtype
"""


_TALLIES = ", ".join(f'coalesce("{n}", 0) AS "{n}"' for n in ("trials", *STATUSES, "reused"))

_RUNS = f"""
SELECT run_id, job, started_at, finished_at, finished, planned,
       {_TALLIES},
       farm_version, versions, job_path, job_text, export_of, state, stage, done, total, left_s
FROM stored.runs LEFT JOIN (
    SELECT run_id, count(*) AS trials, {_COUNTS}, count(*) FILTER (reused) AS reused
    FROM history GROUP BY run_id
) USING (run_id)
ORDER BY started_at
"""

# A view comes after those that it reads.
DEFINITIONS = {
    "history": history_of("stored.results"),
    "results": _RESULTS,
    "speedups": _SPEEDUPS,
    "best": _BEST,
    "matmuls": _MATMULS,
    "correctness": _CORRECTNESS,
    "runs": _RUNS,
    "compilations": "FROM stored.compilations ORDER BY recorded_ns",
    "leaderboard": leaderboard.VIEW,
    "candidates": leaderboard.BY_PROBLEM_VIEW,
}

VIEWS = (*DEFINITIONS, "totals", "sources")  # the last two have files and modules of their own
