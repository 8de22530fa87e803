"""The views, as SQL over `stored.results` and `stored.runs`.

Each picks its rows by (trial_id, recorded_ns) from a few narrow columns and only then fetches the
rest: sorting whole rows is several times slower, and needs them all in memory.
"""

from farm.store.schema import STATUSES

# The trials that have several rows in one run, and which of those stands. Numbers group faster
# than text, so hashes find them first.
REPEATED = """(
    SELECT run_id, trial_id, coalesce(max(if(status <> 'unchecked', recorded_ns, NULL)),
                                      max(recorded_ns)) AS standing_ns
    FROM stored.results WHERE hash(run_id, trial_id) IN (
        SELECT hash(run_id, trial_id) FROM stored.results GROUP BY ALL HAVING count(*) > 1)
    GROUP BY run_id, trial_id HAVING count(*) > 1
)"""

_HISTORY = f"""
SELECT r.* FROM stored.results r ANTI JOIN {REPEATED} s
    ON r.run_id = s.run_id AND r.trial_id = s.trial_id AND r.recorded_ns <> s.standing_ns
"""

# Over a group of rows: when the one that stands was recorded. That is the newest, unless the
# newest is unchecked and the group has a verdict.
STANDING_NS = """
CASE WHEN max(recorded_ns) = max(recorded_ns) FILTER (status = 'unchecked')
     THEN coalesce(max(recorded_ns) FILTER (status IN ('passed', 'failed')), max(recorded_ns))
     ELSE max(recorded_ns) END
"""

# A verdict speaks only for the source and profile that earned it. Few trials have one behind a
# newer timing, so only those are grouped by version.
_STANDING = f"""(
    WITH newest AS MATERIALIZED (
        SELECT hash(trial_id) AS trial_hash, max(recorded_ns) AS recorded_ns,
               coalesce(max(if(status IN ('passed', 'failed'), recorded_ns, NULL))
                        < max(recorded_ns), false) AS after_verdict
        FROM stored.results GROUP BY trial_hash
    )
    SELECT trial_hash, recorded_ns FROM newest WHERE NOT after_verdict
    UNION ALL
    SELECT hash(trial_id), arg_max(standing_ns, newest_ns)
    FROM (SELECT trial_id, {STANDING_NS} AS standing_ns, max(recorded_ns) AS newest_ns
          FROM stored.results
          SEMI JOIN (FROM newest WHERE after_verdict) ON hash(trial_id) = trial_hash
          GROUP BY trial_id, source_digest, profile_digest, unshipped_digest)
    GROUP BY trial_id
)"""

# Within a run no two rows have the same recorded_ns. The hash tells simultaneous runs' rows apart.
_SAME_ROW = "r.recorded_ns = s.recorded_ns AND hash(r.trial_id) = s.trial_hash"

_RESULTS = f"SELECT r.* FROM stored.results r SEMI JOIN {_STANDING} s ON {_SAME_ROW}"


def _same(other: str, columns: tuple[str, ...]) -> str:
    return " AND ".join(f"r.{name} IS NOT DISTINCT FROM {other}.{name}" for name in columns)


def _has_newest(digest: str, *scope: str) -> str:
    """A join that keeps the rows whose `digest` is the last one stored in their scope."""
    return f"""SEMI JOIN (
        SELECT {", ".join(scope)}, arg_max_null({digest}, newest_ns) AS {digest}
        FROM versions GROUP BY ALL
    ) {digest}s ON {_same(f"{digest}s", (*scope, digest))}"""


_VERSION = (
    "timing",
    "op",
    "kernel",
    "device",
    "simulator_digest",
    "source_digest",
    "profile_digest",
)

_ELIGIBLE = f"""
WITH versions AS MATERIALIZED (
    SELECT {", ".join(_VERSION)}, max(recorded_ns) AS newest_ns
    FROM stored.results GROUP BY ALL
), current AS (
    SELECT hash({", ".join(_VERSION)}) AS version FROM versions r
    {_has_newest("simulator_digest", "timing")}
    {_has_newest("source_digest", "timing", "op", "kernel")}
    {_has_newest("profile_digest", "device")}
), fresh AS MATERIALIZED (
    SELECT hash(trial_id) AS trial_hash, recorded_ns, problem_id, base_trial_id, runtime_us,
           status = 'passed' AS passed, status = 'failed' AS failed,
           trial_id, coalesce(program_hash, trial_id) AS program
    FROM results SEMI JOIN current ON hash({", ".join(_VERSION)}) = version
    WHERE status IN ('passed', 'unchecked', 'failed')
), eligible AS NOT MATERIALIZED (
    -- As an anti join, DuckDB would hash the many rows and not the few.
    SELECT * FROM fresh WHERE NOT failed
        AND (base_trial_id IN (SELECT base_trial_id FROM fresh WHERE failed)) IS NOT TRUE
)
"""

_RANKS = """
SELECT *, dense_rank() OVER by_time AS rank,
       runtime_us / first_value(runtime_us) OVER by_time AS slowdown,
       count(*) OVER (by_time RANGE CURRENT ROW) AS equivalents
FROM {rows}
WINDOW by_time AS (PARTITION BY problem_id ORDER BY runtime_us, program)
"""

_SPEEDUPS = f"""{_ELIGIBLE}
SELECT r.*, rank, slowdown, equivalents
FROM stored.results r JOIN ({_RANKS.format(rows="eligible")}) s ON {_SAME_ROW}
"""

# Slower trials cannot change the winner's rank, so they are never sorted.
_BEST = f"""{_ELIGIBLE}, contenders AS (
    SELECT * FROM eligible JOIN (
        SELECT problem_id, coalesce(min(if(passed, runtime_us, NULL)), min(runtime_us)) AS winner_us
        FROM eligible GROUP BY problem_id
    ) USING (problem_id)
    WHERE runtime_us <= winner_us
), programs AS (
    SELECT problem_id, runtime_us, program, count(*) AS trials, bool_or(passed) AS passed,
           coalesce(min(if(contenders.passed, trial_id, NULL)), min(trial_id)) AS trial_id
    FROM contenders GROUP BY problem_id, runtime_us, program
), winners AS (
    SELECT hash(trial_id) AS trial_hash, rank, slowdown, trials AS equivalents
    FROM ({_RANKS.format(rows="programs")})
    QUALIFY row_number() OVER (PARTITION BY problem_id ORDER BY NOT passed, rank) = 1
)
SELECT r.*, rank, slowdown, equivalents
FROM stored.results r JOIN (FROM fresh JOIN winners USING (trial_hash)) s ON {_SAME_ROW}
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
       farm_version, versions, job_path, job_text
FROM stored.runs LEFT JOIN (
    SELECT run_id, count(*) AS trials, {_COUNTS}, count(*) FILTER (reused) AS reused
    FROM history GROUP BY run_id
) USING (run_id)
ORDER BY started_at
"""

# A view comes after those that it reads.
DEFINITIONS = {
    "history": _HISTORY,
    "results": _RESULTS,
    "speedups": _SPEEDUPS,
    "best": _BEST,
    "matmuls": _MATMULS,
    "correctness": _CORRECTNESS,
    "runs": _RUNS,
}

VIEWS = tuple(DEFINITIONS)
