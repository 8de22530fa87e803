"""Which of a run's trials each format of export can take."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import counted
from farm.board.exports.format import Format, is_built_in
from farm.device_sim import Profile, RuleViolation
from farm.kernels.targets import PYPTO, Target
from farm.ops import OPS
from farm.runs.naming import Row
from farm.runs.stored_trials import built_in_case

_COLUMNS = (
    *("trial_id", "problem_id", "device", "timing", "op", "kernel", "shape", "dtype"),
    *("tile", "loop_order", "params", "problem_params", "launches"),
)


def buildable(
    rows: pa.Table, form: Format, chip_of: Callable[[str], Profile]
) -> tuple[pa.Table, list[str]]:
    """The rows, of which those that the format cannot take are no longer eligible, and notes."""
    refused, lacking, settings = dict[str, str](), Counter[str](), dict[str, str]()
    left_out = []
    for row in _eligible(rows):
        if reason := form.why_left_out(row):
            lacking[reason] += 1
            left_out.append(row["trial_id"])
            continue
        form.consider(row)
        if is_built_in(row):
            settings[row["trial_id"]] = form.setting(row)
            # A board's time may be that of a trial which was never held to this toolchain's limits.
            if row["timing"] == "board" and (
                reason := _refusal(form.target_for(row), row, chip_of(row["device"]))
            ):
                refused[row["trial_id"]] = reason
    notes = [f"{counted(count, 'trial')} left out: {why}" for why, count in lacking.most_common()]
    if refused:
        notes.append(
            f"{form.title} cannot build {counted(len(refused), 'trial')}: left out. For one, "
            f"{next(iter(refused.values()))}"
        )
    return _with_programs(without(rows, [*refused, *left_out]), settings), notes


def _with_programs(rows: pa.Table, settings: Mapping[str, str]) -> pa.Table:
    """A shortlist counts equal Programs once. To a toolchain, equal settings are one Program."""
    places = pc.index_in(rows["trial_id"], pa.array(settings, pa.string()))
    programs = pc.coalesce(pa.array(settings.values(), pa.string()).take(places), rows["program"])
    return rows.set_column(rows.column_names.index("program"), "program", programs)


def _eligible(rows: pa.Table) -> Iterator[Row]:
    for batch in rows.filter(pc.field("eligible")).select(_COLUMNS).to_batches(10_000):
        yield from batch.to_pylist()


def without(rows: pa.Table, trial_ids: list[str]) -> pa.Table:
    """The rows stay, so that a problem which has lost all its trials is still named."""
    is_left_out = pc.is_in(rows["trial_id"], pa.array(trial_ids, pa.string()))
    eligible = pc.and_not(rows["eligible"], is_left_out)
    return rows.set_column(rows.column_names.index("eligible"), "eligible", eligible)


def _refusal(target: Target, row: Row, chip: Profile) -> str | None:
    case = built_in_case(row)
    # A dispatch says how a trial was simulated. The toolchain will use its own.
    case = replace(case, params={**case.params, "dispatch": target.dispatch or "static"})
    try:
        target.check(OPS[row["op"]], case, chip)
        if target is PYPTO:
            from farm.source_kernels.pypto.kernel import pypto_kernel  # it loads the front end

            pypto_kernel(OPS[row["op"]]).compiled(case, chip)
    except RuleViolation as violation:
        return str(violation)
    return None
