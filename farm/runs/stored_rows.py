"""The stored rows that comparisons and exports start from."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from farm.base.text import as_text, counted
from farm.runs.naming import Row, configuration, unusual_params
from farm.store.sql import connect
from farm.store.store import Store
from farm.store.totals import SWEEP_NAMES

_ROWS = """
SELECT trial_id, problem_id, device, op, shape, dtype, kernel, tile, loop_order, params, status,
       reason, warnings, flops, runtime_us, timing, noise, rtol, atol, problem_params, as_written,
       profile_digest, recorded_ns, eligible, program, stored_status, failed_reason, failed_ns,
       launches, fingerprint = failed_fingerprint AS same_check_failed,
       (SELECT min(planned) FROM stored.runs WHERE NOT finished) AS unfinished_of, sweep,
       run_id, coalesce(sweeps, [sweep]) AS sweeps, base_trial_id, fingerprint, seed, failed_run_id,
       source_digest, trace_digest, refused_by, value_status
FROM standings LEFT JOIN {names} USING (problem_id)
"""
# An export adds trials to a store that no job of the user's has, and a comparison must not miss.
_SUBMITTED = """
WHERE trial_id NOT IN (
    WITH by_exports AS (SELECT run_id FROM stored.runs WHERE export_of IS NOT NULL)
    SELECT trial_id FROM stored.results
    WHERE trial_id IN (SELECT trial_id FROM stored.results SEMI JOIN by_exports USING (run_id))
    GROUP BY trial_id HAVING bool_and(run_id IN (FROM by_exports)))
"""
_EXPORTS = "SELECT run_id FROM stored.runs WHERE export_of = ?"
# For each user's kernel among `rows`, the params that have several values. `choices` needs them.
VARIED = """(
SELECT op, kernel, list(key ORDER BY key) AS varied FROM (
    SELECT op, kernel, key FROM (
        SELECT DISTINCT op, kernel, params FROM rows WHERE contains(kernel, '.py:')
    ), json_each(params) GROUP BY ALL HAVING count(DISTINCT value) > 1
) GROUP BY ALL)"""
_NO_NAMES = "(SELECT '' AS problem_id, [''] AS sweeps)"


def rows_of(store: Store, run_id: str | None) -> pa.Table:
    """The standings of a run, or of the whole store if `run_id` is None."""
    sql = _ROWS.format(names=SWEEP_NAMES) if run_id else _ROWS.format(names=_NO_NAMES) + _SUBMITTED
    return store.standings(run_id, lambda ask: ask(sql))


def with_exported(store: Store, run_id: str, rows: pa.Table) -> pa.Table:
    """The run's rows, and those that its exports have timed under their toolchains."""
    exports = store.query(_EXPORTS, [run_id])["run_id"].to_pylist()
    rows = pa.concat_tables([rows, *(rows_of(store, export) for export in exports)])
    newest = "SELECT DISTINCT ON (trial_id) * FROM rows ORDER BY recorded_ns DESC"
    return select(newest, rows=rows) if exports else rows


def unfinished(run_id: str, rows: pa.Table) -> list[str]:
    """A note, if the run with these rows was interrupted or is still going."""
    if not len(rows):
        return [f"run {run_id} has no results"]
    if (planned := rows["unfinished_of"][0].as_py()) is None:
        return []
    return [f"run {run_id} is unfinished, with {len(rows):,} of {counted(planned, 'trial')}"]


def overridden(row: Row) -> list[str]:
    """The varied params that are at the op's default, which a user's kernel may not share."""
    params = json.loads(row["params"])
    said = [text.partition("=")[0] for text in unusual_params(row, of_problem=False)]
    return [
        f"{name}={as_text(params[name])}"
        for name in row["varied"] or ()
        if name not in (*said, *(row["problem_params"] or ()))
        and params.get(name) not in (None, "auto", "all")
    ]


def full_configuration(row: Row) -> str:
    """With the `overridden` params, the sizes that it is for if those are given, and any doubt."""
    unchecked = ["unchecked"] * (row["status"] == "unchecked")
    return ", ".join([configuration(row), *overridden(row), *row.get("where", ()), *unchecked])


def choices(row: Row) -> dict[str, str]:
    """The params that an exported configuration must state. Each name maps to `name=value`."""
    texts = [*unusual_params(row, of_problem=False), *overridden(row)]
    return {text.partition("=")[0]: text for text in texts}


def select(sql: str, params: Mapping[str, Any] | None = None, **tables: pa.Table) -> pa.Table:
    with connect() as connection:
        for name, table in tables.items():
            connection.register(name, table)
        return connection.sql(sql, params=params).to_arrow_table()


def with_family(rows: pa.Table, place: Callable[[Row], object]) -> pa.Table:
    """Adds `family`, which is equal for problems with one op, dtype, params and `place`."""
    problems = select("SELECT DISTINCT ON (problem_id) * FROM rows", rows=rows)
    names = [
        json.dumps([row["op"], row["dtype"], unusual_params(row, of_problem=True), place(row)])
        for row in problems.to_pylist()
    ]
    families = pa.table({"problem_id": problems["problem_id"], "family": pa.array(names, "string")})
    return select("FROM rows JOIN families USING (problem_id)", rows=rows, families=families)
