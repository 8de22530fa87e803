"""The stored rows that comparisons and exports start from."""

import json
from collections.abc import Callable, Mapping
from typing import Any

import pyarrow as pa

from farm.report.summary import shape_text, unusual_params
from farm.report.text import printable
from farm.store import Store
from farm.store.sql import connect

Row = Mapping[str, Any]

USABLE = "('passed', 'unchecked')"

_COLUMNS = """
trial_id, problem_id, device, op, shape, dtype, kernel, tile, loop_order, params, status, reason,
runtime_us, timing, noise, seed, rtol, atol, problem_params, as_written,
if(timing = 'measured', trial_id, coalesce(program_hash, trial_id)) AS program
"""

# `eligible` is the rule of the `speedups` view.
_OF_RUN = f"""
WITH run AS MATERIALIZED (SELECT {_COLUMNS}, base_trial_id FROM history WHERE run_id = ?)
SELECT *, status IN {USABLE}
          AND base_trial_id NOT IN (SELECT base_trial_id FROM run WHERE status = 'failed') eligible
FROM run
"""
_OF_STORE = f"""
SELECT {_COLUMNS}, trial_id IN (SELECT trial_id FROM speedups) AS eligible FROM results
"""


def rows_of(store: Store, run_id: str | None) -> pa.Table:
    """A run's results, or with None the newest of the whole store."""
    return store.query(_OF_RUN, [run_id]) if run_id else store.query(_OF_STORE)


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
