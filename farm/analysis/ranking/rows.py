"""The stored rows that comparisons and exports start from."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from farm.report.text.layout import as_text, counted, printable
from farm.report.text.summary import shape_text, unusual_params
from farm.store import Store
from farm.store.sql import connect

Row = Mapping[str, Any]

USABLE = "('passed', 'unchecked')"

_COLUMNS = """
trial_id, problem_id, device, op, shape, dtype, kernel, tile, loop_order, params, status, reason,
runtime_us, timing, noise, rtol, atol, problem_params, as_written, profile_digest,
if(timing = 'measured', trial_id, coalesce(program_hash, trial_id)) AS program
"""

# As in the `results` view, an unchecked row hides no failure. `eligible` is the rule of `speedups`.
_OF_RUN = f"""
WITH failures AS (
    SELECT fingerprint, min(recorded_ns) AS failed_ns, arg_min(reason, recorded_ns) AS failure
    FROM stored.results WHERE status = 'failed' GROUP BY fingerprint
), known AS (
    SELECT *, status = 'unchecked' AND failed_ns IS NOT NULL
              AND ($hindsight OR failed_ns < recorded_ns) AS disproved
    FROM history LEFT JOIN failures USING (fingerprint) WHERE run_id = $run
), run AS MATERIALIZED (
    SELECT {_COLUMNS}, base_trial_id, disproved FROM (
        SELECT * REPLACE (if(disproved, 'failed', status) AS status,
                          if(disproved, failure, reason) AS reason) FROM known)
)
SELECT *, status IN {USABLE}
          AND base_trial_id NOT IN (SELECT base_trial_id FROM run WHERE status = 'failed') eligible,
       (SELECT min(planned) FROM stored.runs WHERE run_id = $run AND NOT finished) AS unfinished_of
FROM run
"""
_OF_STORE = f"""
SELECT {_COLUMNS}, trial_id IN (SELECT trial_id FROM speedups) AS eligible FROM results
"""

_VARIED = """
WITH own AS (SELECT DISTINCT op, kernel, params FROM rows WHERE contains(kernel, '.py:')),
names AS (
    SELECT op, kernel, key FROM own, json_each(params)
    GROUP BY ALL HAVING count(DISTINCT value) > 1
)
SELECT op, kernel, list(key ORDER BY key) AS varied FROM names GROUP BY ALL
"""


def rows_of(store: Store, run_id: str | None, *, hindsight: bool = False) -> pa.Table:
    """A run's results, or with None the newest of the whole store.

    With `hindsight`, an unchecked trial has also failed if a later run found that it does.
    """
    if run_id is None:
        return store.query(_OF_STORE)
    return store.query(_OF_RUN, {"run": run_id, "hindsight": hindsight})


def unfinished(run_id: str, rows: pa.Table) -> list[str]:
    """A note, if the run with these rows was interrupted or is still going."""
    if not len(rows):
        return [f"run {run_id} has no results"]
    if (planned := rows["unfinished_of"][0].as_py()) is None:
        return []
    return [f"run {run_id} is unfinished, with {len(rows):,} of {counted(planned, 'trial')}"]


def varied_params(rows: pa.Table) -> pa.Table:
    """For each op and user's kernel, the params that have several values."""
    return select(_VARIED, rows=rows)


def overridden(row: Row) -> list[str]:
    """As `name=value`, what is at the op's default but may not be at the user's kernel's own."""
    params = json.loads(row["params"])
    said = [text.partition("=")[0] for text in unusual_params(row, of_problem=False)]
    return [
        f"{name}={as_text(params[name])}"
        for name in row["varied"] or ()
        if name not in (*said, *row["problem_params"])
        and params.get(name) not in (None, "auto", "all")
    ]


def choices(row: Row) -> dict[str, str]:
    """The params that it takes to state an exported configuration, as `name=value` by name."""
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


def problem_title(row: Row, shape: str | None = None) -> str:
    problem = f"{row['op']} {shape or shape_text(row)} {row['dtype']} on {row['device']}"
    return printable(", ".join([problem, *unusual_params(row, of_problem=True)]))
