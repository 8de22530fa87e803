"""When something that a user's kernel or op reads has changed, as far as the stored rows show.

If one fingerprint has rows with different digests of its trace or its check, then a data file or
the like changed between them. The run that first saw a change starts a new *era* of that kernel.
So does a run that lists the kernel in `changed_kernels`, having traced an earlier run's trial.
"""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from duckdb import DuckDBPyConnection as Connection

from farm.store.schema import RESULT_SCHEMA
from farm.store.sql import scan

IS_TRACED = "trace_digest IS NOT NULL"
_TRACED = f"(FROM checked.results WHERE {IS_TRACED})"  # of every run
KERNEL = "hash(concat_ws('|', op, kernel, source_digest))"

# Several jobs may each find the same edit. A change therefore ends an era only if the row that it
# differs from is of that era.
ERAS = f"""(
WITH RECURSIVE digests AS (
    UNPIVOT (SELECT {KERNEL} AS kernel_hash, fingerprint, run_id, recorded_ns,
                    trace_digest, check_digest,
                    min(recorded_ns) OVER (PARTITION BY run_id) AS run_ns FROM {_TRACED})
    ON trace_digest, check_digest INTO NAME part VALUE digest
), changes AS MATERIALIZED (
    SELECT DISTINCT kernel_hash, run_ns, lag(run_ns) OVER trial AS earlier_run_ns FROM digests
    WINDOW trial AS (PARTITION BY fingerprint, part ORDER BY recorded_ns)
    QUALIFY digest <> lag(digest) OVER trial
    UNION
    SELECT kernel_hash, run_ns, run_ns - 1 FROM digests SEMI JOIN (
        SELECT run_id, hash(unnest(changed_kernels)) AS kernel_hash FROM checked.runs
    ) USING (run_id, kernel_hash)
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


def last_rows(
    connection: Connection, parts: Sequence[Path], source_digests: Collection[str]
) -> list[dict[str, Any]]:
    """From each kernel's last run, one row for each device and set of params' names.

    A row that also rests on the op's data comes first, then a timed one, then a small one.
    """
    order = "check_digest IS NULL, runtime_us IS NULL, list_product(shape), trial_id"
    query = f"""
        FROM (FROM {scan(parts, RESULT_SCHEMA)}
              WHERE source_digest IN (SELECT unnest(?::VARCHAR[])) AND {IS_TRACED}
              QUALIFY run_id = arg_max(run_id, recorded_ns) OVER (PARTITION BY {KERNEL}))
        QUALIFY row_number() OVER (
            PARTITION BY {KERNEL}, device, json_keys(params) ORDER BY {order}) = 1
        ORDER BY {order}
    """
    return connection.sql(query, params=[list(source_digests)]).to_arrow_table().to_pylist()
