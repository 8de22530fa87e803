"""When something that a user's kernel or op reads has changed, as far as the stored rows show.

If one fingerprint has rows with different digests of its trace or its check, then a data file or
the like changed between them. The run that first saw a change starts a new *era* of that kernel.
"""

IS_TRACED = "trace_digest IS NOT NULL"
_TRACED = f"(FROM checked.results WHERE {IS_TRACED})"  # of every run
KERNEL = "hash(op, kernel, source_digest)"

# Several jobs may each find the same edit. A change therefore ends an era only if the row that it
# differs from is of that era.
ERAS = f"""(
WITH RECURSIVE digests AS (
    UNPIVOT (SELECT {KERNEL} AS kernel_hash, fingerprint, recorded_ns, trace_digest, check_digest,
                    min(recorded_ns) OVER (PARTITION BY run_id) AS run_ns FROM {_TRACED})
    ON trace_digest, check_digest INTO NAME part VALUE digest
), changes AS MATERIALIZED (
    SELECT DISTINCT kernel_hash, run_ns, lag(run_ns) OVER trial AS earlier_run_ns FROM digests
    WINDOW trial AS (PARTITION BY fingerprint, part ORDER BY recorded_ns)
    QUALIFY digest <> lag(digest) OVER trial
), starts AS (
    SELECT DISTINCT kernel_hash, 0::BIGINT AS start_ns FROM changes
    UNION ALL
    SELECT kernel_hash, min(run_ns) FROM starts JOIN changes USING (kernel_hash)
    WHERE earlier_run_ns >= start_ns AND run_ns > start_ns GROUP BY kernel_hash
)
SELECT kernel_hash, list(start_ns) AS era_starts FROM starts GROUP BY kernel_hash)"""
NO_ERAS = "(SELECT 0::UBIGINT AS kernel_hash, []::BIGINT[] AS era_starts WHERE false)"

# The number of a row's era, given its kernel's `era_starts`. It is NULL if there was no change.
ERA = "len([start_ns FOR start_ns IN era_starts IF start_ns <= recorded_ns])"

# The row is from its kernel's last era, or stands in for an equal one that is.
_STATE = "hash(trial_id, trace_digest, check_digest)"
IS_CURRENT = f"""(trace_digest IS NULL OR {_STATE} IN (
    SELECT {_STATE} FROM {_TRACED} LEFT JOIN {ERAS} ON kernel_hash = {KERNEL}
    WHERE recorded_ns >= coalesce(list_max(era_starts), 0)))"""
