"""Find the stored rows that answer a trial without running it."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from farm.store.schema import HAS_VALUES, RESULT_SCHEMA, RUN_SCHEMA
from farm.store.sql import connect, scan
from farm.store.views import DECISIVE_NS

NOTHING = pa.table({"fingerprint": [], "status": []})
_PART_BITS = 22
_PART_MASK = np.uint64(2**_PART_BITS - 1)
_HASH = f"(hash(fingerprint) >> {_PART_BITS} << {_PART_BITS})"
_DECISIVE = f"SELECT fingerprint, {DECISIVE_NS} AS recorded_ns FROM candidates GROUP BY fingerprint"
# The parameter says whether the trial's values are asked for.
_ANSWERS = f"""status IN ('passed', 'failed', 'invalid')
    OR (status = 'unchecked' AND NOT (? AND {HAS_VALUES}))"""


class PartIndex:
    """Which parts may hold a fingerprint, so that a job's chunks do not each scan the store.

    It takes 8 bytes a stored row: a hash in the high bits, and the part's number in the low ones.
    """

    def __init__(self) -> None:
        self._parts: list[Path] = []
        self._entries = np.empty(0, np.uint64)

    def narrow(
        self, connection: Connection, parts: Sequence[Path], fingerprints: Collection[str]
    ) -> list[Path]:
        """Those of `parts` that may hold any of these. The first call indexes its parts."""
        if not self._parts and parts:
            self._entries = _entries(connection, parts)
            self._parts = list(parts)
        connection.register("wanted", _wanted(fingerprints))
        hashes = connection.sql(f"SELECT {_HASH} AS h FROM wanted ORDER BY h").fetchnumpy()["h"]
        starts = np.searchsorted(self._entries, hashes)
        ends = np.searchsorted(self._entries, hashes | _PART_MASK, side="right")
        sizes = ends - starts
        hits = np.arange(sizes.sum()) + np.repeat(ends - sizes.cumsum(), sizes)
        holding = {self._parts[number] for number in np.unique(self._entries[hits] & _PART_MASK)}
        others = set(self._parts) - holding
        return [part for part in parts if part not in others]


def _entries(connection: Connection, parts: Sequence[Path]) -> np.ndarray:
    numbers = pa.array(range(len(parts)), pa.uint64())
    connection.register("parts", pa.table({"filename": list(map(str, parts)), "number": numbers}))
    rows = scan(parts, RESULT_SCHEMA, with_filename=True)
    query = f"SELECT {_HASH} | number AS entry FROM {rows} JOIN parts USING (filename)"
    return np.sort(connection.sql(query).fetchnumpy()["entry"])


def _wanted(fingerprints: Collection[str]) -> pa.Table:
    return pa.table({"fingerprint": pa.array(fingerprints, "string")})


def interrupted_runs(runs: Sequence[Path], job: str | None) -> list[str]:
    """The runs of this job since it last finished."""
    with connect() as connection:
        query = f"""
            SELECT run_id FROM {scan(runs, RUN_SCHEMA)} WHERE job = ?
            QUALIFY NOT bool_or(finished) OVER (ORDER BY started_at DESC)
        """
        return [run_id for (run_id,) in connection.execute(query, [job]).fetchall()]


def find(
    connection: Connection,
    index: PartIndex,
    parts: Sequence[Path],
    fingerprints: Collection[str],
    resumed: list[str],
    *,
    verify: bool,
) -> pa.Table:
    """Fingerprint, status, runtime_us, program_hash, recorded_ns and filename of reusable rows.

    A machine's speed drifts, so measured rows come only from the runs that are `resumed`.
    """
    if not (parts := index.narrow(connection, parts, fingerprints)):
        return NOTHING
    connection.register("wanted", _wanted(fingerprints))
    query = f"""
        WITH candidates AS MATERIALIZED (
            SELECT fingerprint, status, runtime_us, program_hash, recorded_ns, filename, kernel
            FROM {scan(parts, RESULT_SCHEMA, with_filename=True)}
            SEMI JOIN wanted USING (fingerprint)
            WHERE timing = 'simulated' OR list_contains(?::VARCHAR[], run_id)
        )
        SELECT * EXCLUDE (kernel)
        FROM candidates SEMI JOIN ({_DECISIVE}) USING (fingerprint, recorded_ns)
        WHERE {_ANSWERS}
    """
    return connection.sql(query, params=[resumed, verify]).to_arrow_table()


def find_traced(
    connection: Connection,
    index: PartIndex,
    parts: Sequence[Path],
    fingerprints: Collection[str],
    *,
    verify: bool,
) -> list[dict[str, Any]]:
    """The whole rows that trials of users' kernels may keep, if tracing again bears them out.

    Each is from the state in which its trial last found the user's files.
    """
    parts = index.narrow(connection, parts, fingerprints)
    connection.register("wanted", _wanted(fingerprints))
    query = f"""
        WITH candidates AS MATERIALIZED (
            FROM {scan(parts, RESULT_SCHEMA)} SEMI JOIN wanted USING (fingerprint)
            WINDOW trial AS (PARTITION BY fingerprint)
            QUALIFY trace_digest = arg_max_null(trace_digest, recorded_ns) OVER trial
                AND (check_digest = arg_max(check_digest, recorded_ns) OVER trial) IS NOT FALSE
        )
        FROM candidates SEMI JOIN ({_DECISIVE}) USING (fingerprint, recorded_ns) WHERE {_ANSWERS}
    """
    return connection.sql(query, params=[verify]).to_arrow_table().to_pylist()


def copies(
    connection: Connection,
    found: pa.Table,
    sweeps: Sequence[str],
    run_id: str,
    job: str,
    first_ns: int,
) -> pa.Table:
    """The found rows, as results of another run. Reads only the parts that hold them."""
    parts = [Path(name) for name in found["filename"].unique().to_pylist()]
    wanted = found.select(["fingerprint", "recorded_ns"]).append_column("label", [sweeps])
    wanted = wanted.sort_by("recorded_ns").append_column(
        "new_ns", [first_ns + np.arange(len(found))]
    )
    connection.register("wanted", wanted)
    query = f"""
        SELECT r.* REPLACE (
            $run_id AS run_id, $job AS job, label AS sweep, true AS reused,
            new_ns AS recorded_ns)
        FROM {scan(parts, RESULT_SCHEMA)} r JOIN wanted USING (fingerprint, recorded_ns)
    """
    values = {"run_id": run_id, "job": job}
    return connection.sql(query, params=values).to_arrow_table().cast(RESULT_SCHEMA)
