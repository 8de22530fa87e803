"""The view `totals`: the winner of each sweep's problems, times the sweep's count.

A run's results cannot tell which problems it never reached, or which later sweeps also name a
trial. So a run also stores its *plan*, with a row for each sweep and problem, and for problems that
several sweeps name, each sweep's *members*: the ids of its trials.

Other runs come and go, and their verdicts with them. A run that had any to consult therefore
*settles* its totals as it ends: it stores them. Any other run is judged by its own rows alone.
"""

from collections.abc import Sequence
from pathlib import Path

from farm.store import standings
from farm.store.folder import Folder, span
from farm.store.schema import HAS_VALUES, MEMBER_SCHEMA, PLAN_SCHEMA, RESULT_SCHEMA, TOTAL_SCHEMA
from farm.store.sql import literal, scan
from farm.store.views import history_of

SCHEMAS = {"totals": TOTAL_SCHEMA, "plans": PLAN_SCHEMA, "members": MEMBER_SCHEMA}  # by folder

# Each problem's sweeps by name. It is empty for a run that has no plan.
SWEEP_NAMES = """(
SELECT problem_id, list(sweep ORDER BY position) AS sweeps
FROM (SELECT problem_id, sweep, min(position) AS position FROM step_plans GROUP BY ALL) GROUP BY ALL
)"""

# The trials of one `entry` compete for one row of the totals.
_PLANNED_ENTRY = "hash(run_id, problem_id, {})"
_IF_SHARED = "if(count(*) OVER (PARTITION BY run_id, problem_id) > 1, sweep_index, NULL)"
_ENTRY = f"""if(run_id IN (FROM planned_runs),
    {_PLANNED_ENTRY.format("sweep_index")}, hash(run_id, problem_id, sweep))"""

_PROBLEM_PARAMS = """'{' || array_to_string([
    to_json(name) || ':' || (params -> name) FOR name IN json_keys(params)
    IF name IN coalesce(problem_params, given.names, $common)], ',') || '}'"""


def of_standings(ranked: str, rows: str = "stored.results", runs: str = "stored.runs") -> str:
    """The totals of these `runs`, from the standings `ranked` of their stored `rows`.

    The rows of a script, or of a release that stored no plans, stand in for the plan.
    """
    given, common = _params_of_problems()
    return f"""
WITH planned_runs AS MATERIALIZED (SELECT DISTINCT run_id FROM step_plans),
entered AS NOT MATERIALIZED (
    SELECT {_ENTRY} AS entry, recorded_ns, trial_id, program, status, runtime_us, bound, eligible,
           {HAS_VALUES} AS is_tunable
    FROM {ranked} LEFT JOIN (SELECT DISTINCT * FROM step_members) USING (run_id, trial_id)
), tried AS MATERIALIZED (
    SELECT entry, min(recorded_ns) AS first_ns, bool_and(status = 'invalid') AS is_refused
    FROM entered GROUP BY entry
), unplanned AS (
    SELECT run_id, sweep, problem_id, device, op, dtype, shape, timing, entry,
           {_PROBLEM_PARAMS.replace("$common", common)} AS params, recorded_ns AS position,
           min(recorded_ns) OVER (PARTITION BY run_id, sweep) AS sweep_ns
    FROM {rows} JOIN tried ON recorded_ns = first_ns AND entry = hash(run_id, problem_id, sweep)
    LEFT JOIN {given} USING (op) WHERE run_id NOT IN (FROM planned_runs)
), entries AS (
    SELECT *, {_PLANNED_ENTRY.format(_IF_SHARED)} AS entry
    FROM step_plans
    UNION ALL BY NAME
    SELECT * EXCLUDE (sweep_ns, has_counts)
             REPLACE (row_number() OVER (PARTITION BY run_id ORDER BY sweep_ns, position) - 1
                      AS position),
           dense_rank() OVER (PARTITION BY run_id ORDER BY sweep_ns) - 1 AS sweep_index,
           if(has_counts, NULL, 1) AS count  -- Counts that were lost with a plan are not guessed.
    FROM unplanned JOIN (SELECT run_id, has_counts FROM {runs}) USING (run_id)
)
SELECT {", ".join(TOTAL_SCHEMA.names)} FROM (
    SELECT *, count * runtime_us AS total_us,
           total_us / nullif(sum(total_us) OVER (PARTITION BY run_id, device), 0) AS share,
           -- On a board, the winner may well take the top of its range. Earlier releases
           -- stored only an error, from which that top follows.
           CASE WHEN board_us + runtime_us + board_error IS NOT NULL THEN
               is_tunable::INT * count * greatest(0, board_us - runtime_us
                   * coalesce(board_high, 1 / greatest(1 - board_error, 1e-9)))
           END AS saving_us,
           CASE WHEN trial_id IS NOT NULL THEN NULL WHEN is_refused THEN 'refused'
                WHEN NOT is_refused THEN 'failed' ELSE 'not run' END AS no_winner
    FROM entries JOIN (SELECT run_id, job FROM {runs}) USING (run_id)
    LEFT JOIN tried USING (entry) LEFT JOIN {standings.winners("entered", "entry")} USING (entry)
    LEFT JOIN (SELECT recorded_ns, board_error, board_low, board_high FROM {rows})
    USING (recorded_ns))
"""


def query() -> str:
    """The totals, from the `sources`."""
    ranked = standings.alone(f"({history_of('step_unsettled')})", "step_unsettled")
    runs = "(FROM stored.runs ANTI JOIN step_totals USING (run_id))"
    return f"""
SELECT found.*, coalesce(untimed, []) AS untimed,
       len(coalesce(untimed, [])) = 0
       AND bool_and(total_us IS NOT NULL) OVER (PARTITION BY run_id, device) AS complete
FROM (
    FROM step_totals UNION ALL FROM ({of_standings(ranked, "step_unsettled", runs)})
) found JOIN stored.runs USING (run_id) ORDER BY started_at, position
"""


def view(folder: Folder, parts: Sequence[Path]) -> str:
    """The view's SQL. It defines its sources inside, so users do not see them among the views."""
    named = sources(folder, parts, None).items()
    held = ", ".join(f"{name} AS NOT MATERIALIZED (FROM {rows})" for name, rows in named)
    return f"WITH {held} {query()}"


def sources(folder: Folder, parts: Sequence[Path], run_id: str | None) -> dict[str, str]:
    """The relations `step_*`, for one run or for all. `parts` are those of `stored.results`."""
    files = {
        kind: [file for file in folder.files(kind) if run_id in (None, span(file).run_id)]
        for kind in SCHEMAS
    }
    settled = {span(file).run_id for file in files["totals"]}
    unsettled = scan([part for part in parts if span(part).run_id not in settled], RESULT_SCHEMA)
    only = "" if run_id is None else f"WHERE run_id = {literal(run_id)}"
    stored = {f"step_{kind}": scan(paths, SCHEMAS[kind]) for kind, paths in files.items()}
    return stored | {"step_unsettled": f"{unsettled} {only}"}


def _params_of_problems() -> tuple[str, str]:
    """In SQL: a table of each built-in op's problem params, and a list of the common ones."""
    from farm.ops import OPS  # no other view needs the ops, which are slow to load
    from farm.ops.params import COMMON

    rows = ", ".join(f"('{name}', {list(op.problem_params)})" for name, op in OPS.items())
    common = [param.name for param in COMMON if param.of_problem]
    return f"(VALUES {rows}) given(op, names)", str(common)
