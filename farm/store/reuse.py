"""Find the stored rows that answer a trial without running it."""

from collections.abc import Collection, Sequence
from pathlib import Path

import pyarrow as pa

from farm.store.schema import RESULT_SCHEMA, RUN_SCHEMA
from farm.store.sql import connect, scan
from farm.store.views import STANDING_NS


def interrupted_runs(runs: Sequence[Path], job: str | None) -> list[str]:
    """The runs of this job since it last finished."""
    with connect() as connection:
        query = f"""
            SELECT run_id FROM {scan(runs, RUN_SCHEMA)} WHERE job = ?
            QUALIFY NOT bool_or(finished) OVER (ORDER BY started_at DESC)
        """
        return [run_id for (run_id,) in connection.execute(query, [job]).fetchall()]


def find(
    parts: Sequence[Path], fingerprints: Collection[str], resumed: list[str], *, verify: bool
) -> pa.Table:
    """Fingerprint, status, recorded_ns and filename of each reusable row.

    A machine's speed drifts, so measured rows come only from the runs that are `resumed`.
    """
    with connect() as connection:
        connection.register("wanted", pa.table({"fingerprint": pa.array(fingerprints, "string")}))
        query = f"""
            WITH candidates AS MATERIALIZED (
                SELECT fingerprint, status, recorded_ns, filename
                FROM {scan(parts, RESULT_SCHEMA, with_filename=True)}
                SEMI JOIN wanted USING (fingerprint)
                WHERE timing = 'simulated' OR list_contains(?::VARCHAR[], run_id)
            )
            SELECT * FROM candidates SEMI JOIN (
                SELECT fingerprint, {STANDING_NS} AS recorded_ns
                FROM candidates GROUP BY fingerprint
            ) USING (fingerprint, recorded_ns)
            WHERE status IN ('passed', 'failed', 'invalid') OR (status = 'unchecked' AND NOT ?)
        """
        return connection.sql(query, params=[resumed, verify]).to_arrow_table()


def statuses(found: pa.Table) -> dict[str, str]:
    return dict(zip(found["fingerprint"].to_pylist(), found["status"].to_pylist(), strict=True))


def copies(
    found: pa.Table, sweeps: Sequence[str], run_id: str, job: str, first_ns: int
) -> pa.Table:
    """The found rows, as results of another run. Reads only the parts that hold them."""
    parts = [Path(name) for name in found["filename"].unique().to_pylist()]
    wanted = found.select(["fingerprint", "recorded_ns"]).append_column("label", [sweeps])
    with connect() as connection:
        connection.register("wanted", wanted)
        query = f"""
            SELECT r.* REPLACE (
                $run_id AS run_id, $job AS job, label AS sweep, true AS reused,
                $first_ns + row_number() OVER (ORDER BY recorded_ns) AS recorded_ns)
            FROM {scan(parts, RESULT_SCHEMA)} r JOIN wanted USING (fingerprint, recorded_ns)
        """
        values = {"run_id": run_id, "job": job, "first_ns": first_ns}
        return connection.sql(query, params=values).to_arrow_table().cast(RESULT_SCHEMA)
