"""Which trials count, and in what order. Everything that names a winner takes it from here.

The relation `standings` has the stored columns of a run's trials, or of a store's, and these:

    eligible       the trial has a time, and its configuration is not known to be wrong
    failed_*       trial_id, run_id, fingerprint, reason and ns of the failure that disproves it
    program        equal for trials with identical Programs
    stored_status  the row's own status, whereas `status` is `passed` if an earlier run passed it
    refused_by     the vendor's compiler, if it refused the trial. Then `status` is `invalid`, and
                   `value_status` is what it would otherwise be

`ranked`, `fastest` and `winners` put the eligible rows in order. They are not columns, because
sorting a million rows takes longer than all the rest of a summary.
"""

from farm.store.eras import ERA, ERAS, IS_CURRENT, KERNEL, NO_ERAS
from farm.store.schema import COMPILED_CODE

USABLE = "('passed', 'unchecked')"
IS_VERDICT = "status IN ('passed', 'failed')"

# A verdict holds only for the code and chip profile that earned it. A script's rows do not record
# their source, so each run of a script is a version of its own.
VERSION = "hash(coalesce(source_digest, run_id), profile_digest, unshipped_digest)"
# An earlier verdict stands for a newer timing only if these columns are equal.
SAME_CHECK = f"trial_id, {VERSION}, rtol, atol, trace_digest, check_digest"

# Equal times are ordered by ids, which are the same in every run and on every machine.
ORDER = "runtime_us, program, status <> 'passed', trial_id"

# An unchecked trial wins only if no eligible one has passed.
WINNING_US = "coalesce(min(if(status = 'passed', runtime_us, NULL)), min(runtime_us))"

# A user's kernel often gives one Program for several configurations. Rows are equal here if they
# have that Program, and the same problem but for its inputs and cache.
_SAME_WORK = """if(problem_params IS NULL OR program_hash IS NULL, NULL, hash(
    program_hash, op, shape, dtype,
    [params ->> given FOR given IN problem_params IF given NOT IN ('inputs', 'cache')]))"""


def _failures(rows: str = "checked.results", eras: str = ERAS) -> str:
    """A failure stands until the very same check passes: a pass with another seed does not do."""
    checked = f"(FROM {rows} WHERE {IS_VERDICT})"
    return f"""
SELECT trial_id AS failed_trial_id, problem_id, base_trial_id, {VERSION} AS version, seed,
       max({_SAME_WORK}) AS same_work, trace_digest AS failing_trace, era_starts, {ERA} AS era,
       count(check_digest) > 0 AS rests_on_users_check,
       hash(rtol, atol) AS tolerance, arg_max(status, recorded_ns) AS verdict,
       min(recorded_ns) FILTER (status = 'failed') AS failed_ns,
       arg_max(COLUMNS('^(run_id|fingerprint|reason)$'), recorded_ns) AS "failed_\\1",
       list(tolerance) FILTER (verdict = 'passed')
           OVER (PARTITION BY trial_id, version, failing_trace, era) AS met
FROM {checked} SEMI JOIN (FROM {checked} WHERE status = 'failed') USING (trial_id)
LEFT JOIN {eras} ON kernel_hash = {KERNEL}
GROUP BY trial_id, problem_id, base_trial_id, version, seed, tolerance, failing_trace,
         era_starts, era
QUALIFY verdict = 'failed'
"""


def _disproved(rows: str = "stored.results") -> str:
    """A failure disproves its configuration and its Program on all inputs. The only rows that it
    spares have other tolerances, which the failed trial has met, or met a user's files in another
    state. The trace shows that state, unless it or the check also depends on data."""
    return f"""
WITH known AS (
    SELECT * RENAME (problem_id AS wrong_problem_id, seed AS wrong_seed, base_trial_id AS base)
    FROM failures
), suspects AS (
    FROM {rows} JOIN known ON base_trial_id = base
    WHERE reads_data OR trace_digest IS NOT DISTINCT FROM failing_trace
    UNION ALL FROM (FROM {rows} WHERE problem_params IS NOT NULL)
    JOIN known ON {_SAME_WORK} = same_work
)
SELECT run_id, recorded_ns, COLUMNS('^failed_') FROM suspects
WHERE status IN {USABLE} AND {VERSION} = version
  AND (hash(rtol, atol) = tolerance OR list_contains(met, hash(rtol, atol)) IS NOT TRUE)
  AND ((reads_data OR rests_on_users_check)
       AND run_id <> failed_run_id AND {ERA} <> era) IS NOT TRUE
QUALIFY row_number() OVER (PARTITION BY run_id, recorded_ns ORDER BY
    wrong_problem_id <> problem_id, base <> base_trial_id, hash(rtol, atol) <> tolerance,
    wrong_seed <> seed, failed_ns) = 1
"""


# The `results` view lets an earlier pass stand for a newer timing, so a run must do the same.
_CHECK = f"hash({SAME_CHECK}) AS check_hash"
_PASSED_EARLIER = f"""
WITH passes AS MATERIALIZED (
    SELECT {_CHECK}, recorded_ns AS passed_ns, max_abs_err FROM checked.results
    WHERE status = 'passed' AND passed_ns < (SELECT epoch_ns(max(started_at)) FROM stored.runs)
      AND problem_id IN (SELECT DISTINCT problem_id FROM stored.results WHERE status = 'unchecked'))
SELECT run_id, recorded_ns, 'passed' AS earlier_status, arg_max(max_abs_err, passed_ns) earlier_err
FROM (SELECT run_id, recorded_ns, {_CHECK} FROM stored.results WHERE status = 'unchecked')
JOIN passes USING (check_hash) WHERE passed_ns < recorded_ns GROUP BY ALL
"""

_CODE = "timing, op, kernel, device, simulator_digest, source_digest, profile_digest"
# Each version of the code that a run used, and when that run last used it.
_VERSIONS = f"""
SELECT {_CODE}, unshipped_digest, run_id, max(recorded_ns) AS ns,
       -- Under these targets a built-in kernel has a source of its own.
       if(contains(kernel, '.py:'), '', regexp_extract(params, '"target":"(pypto|triton)"')) shipped
FROM stored.results GROUP BY ALL
"""

# In a store, times compare only if they are from the latest simulator, source and chip profile.
# A user's files must be as the kernel's last run found them.
_FRESH = f"""hash({_CODE}) IN (
SELECT hash({_CODE}) FROM versions
QUALIFY (simulator_digest, source_digest, profile_digest) IS NOT DISTINCT FROM (
    arg_max_null(simulator_digest, ns) OVER (PARTITION BY timing),
    arg_max_null(source_digest, ns) OVER (PARTITION BY timing, op, kernel, shipped),
    arg_max_null(profile_digest, ns) OVER (PARTITION BY device)))
AND (unshipped_digest IS NULL OR hash(op, kernel, unshipped_digest) IN (
    SELECT hash(op, kernel, unshipped_digest) FROM versions WHERE unshipped_digest IS NOT NULL
    QUALIFY run_id = arg_max(run_id, ns) OVER (PARTITION BY op, kernel)))
AND {IS_CURRENT}
"""


# A newer compiler may build what an earlier one refused, so only the newest verdict counts.
_CODE_COMPILED = f"hash({', '.join(COMPILED_CODE)})"
_REFUSED = f"""(
SELECT {_CODE_COMPILED} AS refused_code, arg_max(compiler, recorded_ns) AS refused_by,
       refused_by || ' refuses it: ' || arg_max(reason, recorded_ns) AS refusal
FROM stored.compilations GROUP BY refused_code HAVING NOT arg_max(compiled, recorded_ns))"""


def refusals_of(rows: str) -> str:
    """The `refusal` of each of these rows whose code a vendor's compiler has refused."""
    return f"SELECT refusal FROM {rows} JOIN {_REFUSED} ON refused_code = {_CODE_COMPILED}"


def _standings(rows: str, fresh: str = "true", refused: str = _REFUSED) -> str:
    return f"""(
    SELECT *, coalesce(program_hash, trial_id) AS program,
           status IN {USABLE} AND runtime_us IS NOT NULL AND failed_ns IS NULL AND {fresh} eligible
    FROM (
        SELECT * EXCLUDE (refused_code, refusal) REPLACE (
                   if(refused_code IS NULL, status, 'invalid') AS status,
                   if(refused_code IS NULL, rule, 'compiler') AS rule,
                   coalesce(refusal, reason) AS reason),
               status AS value_status
        FROM ({rows}) LEFT JOIN {refused}
        ON refused_code = if(status IN {USABLE}, {_CODE_COMPILED}, NULL)
    ) LEFT JOIN disproved USING (run_id, recorded_ns))"""


def of_runs(rows: str = "history") -> str:
    """The standings of these rows of `history`."""
    return _standings(f"""
    SELECT r.* REPLACE (coalesce(earlier_status, status) AS status,
                        coalesce(max_abs_err, earlier_err) AS max_abs_err), status AS stored_status
    FROM {rows} r LEFT JOIN passed_earlier USING (run_id, recorded_ns)""")


# The standings of the view `results`, which spans all runs.
OF_STORE = f"""
WITH failures AS MATERIALIZED ({_failures()}), disproved AS MATERIALIZED ({_disproved()}),
     versions AS MATERIALIZED ({_VERSIONS})
FROM {_standings("SELECT *, status AS stored_status FROM results", _FRESH)}
"""


def of_every_run(rows: str) -> str:
    """The standings of these rows of `history`, each as the summary of its own run has it."""
    return f"""(
WITH failures AS MATERIALIZED ({_failures()}), disproved AS MATERIALIZED ({_disproved()}),
     passed_earlier AS MATERIALIZED ({_PASSED_EARLIER})
FROM {of_runs(rows)})"""


def alone(history: str, rows: str) -> str:
    """The standings of the `history` of these stored `rows`, if each run had a store to itself."""
    # With a source of its own, a run is a version that no other run's verdict holds for.
    apart = f"(SELECT * REPLACE (source_digest || run_id AS source_digest) FROM {rows})"
    return f"""(
WITH failures AS MATERIALIZED ({_failures(apart, NO_ERAS)}),
     disproved AS MATERIALIZED ({_disproved(apart)})
FROM {_standings(f"FROM {history}", refused=f"(FROM {_REFUSED} WHERE false)")})"""


# A run's standings are read several times, so its small tables are computed only once.
DEFINE_FOR_RUN = f"""
CREATE TABLE failures AS {_failures()}; CREATE TABLE disproved AS {_disproved()};
CREATE TABLE passed_earlier AS {_PASSED_EARLIER}; CREATE VIEW standings AS FROM {of_runs()}
"""


def ranked(rows: str = "standings") -> str:
    """The eligible rows with `rank`, which identical Programs share, and `slowdown`."""
    return f"""(
    SELECT *, dense_rank() OVER by_time AS rank,
           runtime_us / first_value(runtime_us) OVER by_time AS slowdown,
           count(*) OVER (by_time RANGE CURRENT ROW) AS equivalents
    FROM {rows} WHERE eligible
    WINDOW by_time AS (PARTITION BY problem_id ORDER BY runtime_us, program))"""


def fastest(rows: str = "standings", per: str = "problem_id") -> str:
    """The first eligible row in ORDER, for each value of the columns `per`."""
    return _first(rows, per, "min(runtime_us)", ORDER)


def winners(rows: str = "standings", per: str = "problem_id") -> str:
    """The fastest passed row, or else the fastest unchecked one, for each value of `per`."""
    return _first(rows, per, WINNING_US, f"status <> 'passed', {ORDER}")


def _first(rows: str, per: str, time_us: str, order: str) -> str:
    """Finding the time first leaves few rows to sort."""
    return f"""(
    FROM {rows} SEMI JOIN (
        SELECT {per}, {time_us} AS runtime_us FROM {rows} WHERE eligible GROUP BY ALL
    ) USING ({per}, runtime_us)
    WHERE eligible QUALIFY row_number() OVER (PARTITION BY {per} ORDER BY {order}) = 1)"""
