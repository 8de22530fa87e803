"""A run's standings with a board's times in the place of the simulated ones."""

from collections import defaultdict
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from statistics import median

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.errors import InputError
from farm.base.text import counted
from farm.board.exports.catlass import CatlassSettings
from farm.board.times import mstuner_csv, stored_csv
from farm.board.times.cases import Inexpressible
from farm.board.times.sheet import Row, Sheet, read_sheet
from farm.device_sim import load_profile
from farm.kernels.kernel import DEFAULT_DEVICE
from farm.ops import OPS
from farm.ops.case import Case
from farm.runs.naming import bare_problem
from farm.runs.stored_rows import select
from farm.runs.stored_trials import built_in_case
from farm.store.store import Store

_TRIALS, _MSTUNER = "times by trial", "msTuner's CSV"
# Two trials with one Program may differ on a board, so each stands for itself.
_RETIMED = """
SELECT rows.* REPLACE (board_us AS runtime_us, 'board' AS timing, trial_id AS program)
FROM rows JOIN times USING (trial_id)
"""


# The trials that a run's exports timed count as the run's own.
_RUN_WITH_MOST = f"""
SELECT coalesce(exported.run_id, history.run_id) AS run_id
FROM history JOIN stored.runs own ON own.run_id = history.run_id
LEFT JOIN stored.runs exported ON exported.run_id = own.export_of
WHERE left(trial_id, {stored_csv.LEAST_ID_LENGTH}) IN (SELECT unnest(?))
GROUP BY ALL ORDER BY count(DISTINCT trial_id) DESC, max(recorded_ns) DESC LIMIT 1
"""
_MERGED = "SELECT rows.* REPLACE (merged_id AS problem_id) FROM rows JOIN merged USING (problem_id)"
_PROBLEMS = (
    "SELECT DISTINCT ON (problem_id, contains(kernel, '.py:')) * FROM rows ORDER BY problem_id"
)


def read_times(path: Path) -> Sheet:
    return read_sheet(path, {_TRIALS: stored_csv.REQUIRED, _MSTUNER: mstuner_csv.REQUIRED})


def run_of(sheet: Sheet, store: Store) -> str:
    """The latest run that has most of the file's trials. Others may have been made meanwhile."""
    starts = stored_csv.id_starts(sheet.rows())
    return next(iter(store.query(_RUN_WITH_MOST, [starts or [""]])["run_id"].to_pylist()), "latest")


def with_board_times(
    rows: pa.Table, submitted: pa.Table, sheet: Sheet, run_id: str
) -> tuple[pa.Table, list[str]]:
    """Only the rows that the file has a time for, each at its median, and notes.

    Only the problems that were `submitted` are missed, and not those that a dispatch table added.
    """
    path = sheet.path
    if sheet.kind == _TRIALS:
        trial_of: Callable[[Row], str | None] = stored_csv.IdFinder(rows["trial_id"].to_pylist())
        column = "time_us"
    else:
        trial_of, column = _tuned_trials(rows), "task_duration(us)"
    times_us, unknown = defaultdict(list), 0
    for row in sheet.rows():
        if time_us := row.microseconds(column):
            unknown += not (trial_id := trial_of(row))
            if trial_id:
                times_us[trial_id].append(time_us)
    if not times_us:
        raise InputError(
            f"{path} has no time for any trial of run {run_id}; name the run that it is of"
        )
    times = pa.table({"trial_id": list(times_us), "board_us": list(map(median, times_us.values()))})
    timed = select(_RETIMED, rows=rows, times=times)
    if sheet.kind == _MSTUNER:
        timed = _as_one_toolchains(timed)
    notes = [f"ranked by the board's times, which {path} has for {counted(len(timed), 'trial')}"]
    if unknown:
        notes.append(f"run {run_id} has no trial for {counted(unknown, 'row')} of that file")
    if lacking := len(_bare_problems(submitted) - _bare_problems(timed)):
        notes.append(f"it has no time for {counted(lacking, 'problem')}: left out")
    return timed, notes


def _bare_problems(rows: pa.Table) -> set[Hashable]:
    return set(map(bare_problem, select(_PROBLEMS, rows=rows).to_pylist()))


def _as_one_toolchains(rows: pa.Table) -> pa.Table:
    """All of msTuner's times are CATLASS's, whichever target each trial was simulated under."""
    first_ids = dict[Hashable, str]()
    merged = {
        row["problem_id"]: first_ids.setdefault(bare_problem(row), row["problem_id"])
        for row in select(_PROBLEMS, rows=rows).to_pylist()
    }
    ids = pa.table({"problem_id": list(merged), "merged_id": list(merged.values())})
    return select(_MERGED, rows=rows, merged=ids)


def _tuned_trials(rows: pa.Table) -> Callable[[Row], str | None]:
    """msTuner's rows have no ids, so they are matched by their problem and configuration."""
    by_kernel, profile = dict[Hashable, str](), load_profile(DEFAULT_DEVICE)
    names = [op.name for op in OPS.values() if op.is_product]
    products = rows.filter(pc.field("op").isin(names) & (pc.field("kernel") == "tiled"))
    simulated = products.filter(pc.field("timing") == "simulated").to_pylist()
    for stored in sorted(simulated, key=lambda row: not CatlassSettings().surely_runs(row)):
        by_kernel.setdefault(_as_tuned(built_in_case(stored)), stored["trial_id"])

    def trial_of(row: Row) -> str | None:
        with suppress(Inexpressible):
            return by_kernel.get(_as_tuned(mstuner_csv.measurement(row, profile).case))
        return None

    return trial_of


def _as_tuned(case: Case) -> Hashable:
    unseen = ("target", "dispatch", "cache", "inputs", "cores")
    params = {name: value for name, value in case.params.items() if name not in unseen}
    params["buffers"] = "auto" if params["buffers"] == 2 else params["buffers"]
    return case.shape, case.dtype, case.tile, case.loop_order, str(params)
