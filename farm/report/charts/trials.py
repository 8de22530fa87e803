"""A run's trials, reduced in SQL to the few that a chart shows, and how they are named."""

from collections.abc import Sequence

from farm.runs.naming import Row, configuration, shape_text, unusual_params, with_sweeps
from farm.store.schema import HAS_VALUES, RESULT_SCHEMA
from farm.store.standings import of_runs
from farm.store.store import Ask
from farm.store.totals import SWEEP_NAMES

PIPES = [name for name in RESULT_SCHEMA.names if name.startswith(("aic_", "aiv_"))]

# The charts read these columns many times. A logarithmic scale has no place for a time of zero,
# and communication has neither a roof nor tiles.
DEFINE_DRAWN = f"""
CREATE TABLE drawn AS
SELECT trial_id, recorded_ns, problem_id, kernel, tile, loop_order, status, runtime_us, program,
       eligible FROM standings WHERE eligible AND runtime_us > 0 AND {HAS_VALUES}
"""


def whole_rows(ask: Ask, chosen: str, **params: object) -> list[Row]:
    """The standings of the rows of `drawn` that the subquery `chosen` selects."""
    sql = f"""
        FROM {of_runs(f"(FROM stored.results SEMI JOIN {chosen} USING (recorded_ns))")}
        LEFT JOIN {SWEEP_NAMES} USING (problem_id)
        ORDER BY device, op, list_product(shape), shape, dtype, problem_id,
                 runtime_us DESC, trial_id
    """
    return ask(sql, params).to_pylist()


def rows_by_id(ask: Ask, ids: Sequence[str]) -> dict[str, Row]:
    """Those of these trials that are drawn, in the order of their problems."""
    chosen = "(FROM drawn WHERE trial_id IN (SELECT unnest($ids::VARCHAR[])))"
    return {row["trial_id"]: row for row in whole_rows(ask, chosen, ids=ids)}


def place_name(row: Row) -> str:
    return f"{row['device']} ({row['timing']})"


def winning_configuration(row: Row) -> str:
    return "any configuration" if row.get("is_one_program") else configuration(row)


def problem_name(row: Row) -> str:
    what = row["kernel"] if row["op"] == "script" else row["op"]
    words = [what, shape_text(row), row["dtype"], *unusual_params(row, of_problem=True)]
    return with_sweeps(row, " ".join(words))


def trial_lines(row: Row) -> list[str]:
    bound = f", bound by {row['bound']}" if row["bound"] else ""
    return [
        f"trial {row['trial_id']}, {row['status']}",
        f"{problem_name(row)} on {row['device']}",
        configuration(row),
        f"{row['runtime_us']:,.2f} us {row['timing']}{bound}",
    ]
