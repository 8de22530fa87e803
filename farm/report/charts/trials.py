"""A run's trials, reduced in SQL to the few that a chart shows, and how they are named."""

from typing import Any

from farm.report.charts.roofs import Row
from farm.report.text.summary import configuration, shape_text, unusual_params
from farm.store import Store

# As in the `best` view: a configuration that failed with other inputs is no contender.
USABLE = """
WITH run AS MATERIALIZED (
    SELECT trial_id, recorded_ns, base_trial_id, problem_id, kernel, tile, loop_order, status,
           runtime_us, program_hash
    FROM history WHERE run_id = $run
), usable AS MATERIALIZED (
    SELECT * FROM run
    ANTI JOIN (SELECT base_trial_id FROM run WHERE status = 'failed') USING (base_trial_id)
    WHERE status IN ('passed', 'unchecked') AND runtime_us > 0
)"""
WINNER = "arg_min(trial_id, (status <> 'passed', runtime_us, program_hash, trial_id))"
FASTEST = "arg_min(trial_id, (runtime_us, status <> 'passed', trial_id))"


def chosen_trials(store: Store, run_id: str, ids_sql: str, **params: Any) -> list[Row]:
    """Whole rows for the `trial_id`s that `ids_sql` selects from `usable`."""
    sql = f"""{USABLE}
        SELECT * FROM stored.results SEMI JOIN (
            SELECT trial_id, recorded_ns FROM usable SEMI JOIN ({ids_sql}) USING (trial_id)
        ) USING (trial_id, recorded_ns)
        WHERE run_id = $run
        ORDER BY device, op, list_product(shape), shape, dtype, problem_id,
                 runtime_us DESC, trial_id
    """
    return store.query(sql, {"run": run_id, **params}).to_pylist()


def problem_name(row: Row) -> str:
    what = row["kernel"] if row["op"] == "script" else row["op"]
    return " ".join([what, shape_text(row), row["dtype"], *unusual_params(row, of_problem=True)])


def trial_lines(row: Row) -> list[str]:
    bound = f", bound by {row['bound']}" if row["bound"] else ""
    return [
        f"trial {row['trial_id']}, {row['status']}",
        f"{problem_name(row)} on {row['device']}",
        configuration(row),
        f"{row['runtime_us']:,.2f} us {row['timing']}{bound}",
    ]
