"""Which of a run's trials each format of export can take."""

import json
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.board_script.built_in import why_not_in_pypto
from farm.analysis.naming import Row, is_users
from farm.analysis.ranking.mstuner import why_not_in_mstuner
from farm.analysis.ranking.settings import has_settings
from farm.analysis.stored_trials import built_in_case
from farm.base.errors import InputError, unknown_word
from farm.base.text import counted
from farm.device_sim import Profile, RuleViolation
from farm.ops import OPS
from farm.ops.targets import CATLASS, PYPTO, Target
from farm.ops.targets.target import PRODUCTS

_COLUMNS = (
    *("trial_id", "problem_id", "device", "timing", "op", "kernel", "shape", "dtype"),
    *("tile", "loop_order", "params", "runtime_us"),
)


def _is_built_in(row: Row) -> bool:
    return row["timing"] != "measured" and row["op"] in OPS and not is_users(row)


def _lacks_in_mstuner(row: Row) -> str | None:
    if not _is_built_in(row) or row["op"] != "matmul":
        return "msTuner is given only the built-in simulated matmul"
    return why_not_in_mstuner(built_in_case(row))


def _lacks_in_script(row: Row) -> str | None:
    if row["timing"] == "measured" or row["op"] == "script":
        return "only a job's simulated trials can be run on a board"
    if is_users(row):
        return "the script has no check for qr" if row["op"] == "qr" else None
    return why_not_in_pypto(row["op"], built_in_case(row))


def _set_in_pypto(row: Row) -> str:
    return f"{row['tile']} {_param(row['params'], 'split_k') > 1}"


def _set_in_catlass(row: Row) -> str:
    numbers = [_param(row["params"], name) for name in ("swizzle", "split_k")]
    return f"{row['tile']} {row['loop_order']} {numbers}"


@dataclass(frozen=True)
class Form:
    target: Target
    setting: Callable[[Row], str]  # all that it writes of a built-in trial's configuration
    lacks: Callable[[Row], str | None] = lambda row: None  # why the format has no place for a row


FORMS = {
    "catlass": Form(CATLASS, _set_in_catlass),
    "mstuner": Form(CATLASS, _set_in_catlass, _lacks_in_mstuner),
    "pypto": Form(PYPTO, _set_in_pypto),
    "script": Form(PYPTO, _set_in_pypto, _lacks_in_script),
}


def buildable(
    rows: pa.Table, form_name: str, chip_of: Callable[[str], Profile]
) -> tuple[pa.Table, list[str]]:
    """The rows, of which those that the format cannot take are no longer eligible, and notes."""
    if form_name not in FORMS:
        raise InputError(unknown_word("format", form_name, FORMS))
    form, refused, lacking = FORMS[form_name], {}, {}
    reasons: dict[tuple[str, str, int], str | None] = {}
    settings: dict[str, str] = {}
    usable = pc.sum(rows["eligible"]).as_py()
    for row in _eligible(rows):
        if _is_built_in(row) and has_settings(form.target, row["op"]):
            settings[row["trial_id"]] = form.setting(row)
        if _is_built_in(row) and row["op"] in PRODUCTS:
            if reason := form.target.why_no_kernel(row["op"], _params(row["params"])):
                lacking[row["trial_id"]] = reason
                continue
            key = (row["problem_id"], row["tile"], _param(row["params"], "split_k"))
            if key not in reasons:
                reasons[key] = _refusal(form.target, row, chip_of(row["device"]))
            if reasons[key]:
                refused[row["trial_id"]] = reasons[key]
                continue
        if reason := form.lacks(row):
            lacking[row["trial_id"]] = reason
    notes = []
    if refused:
        title, name = form.target.title, form.target.name
        notes.append(
            f"{title} cannot build {len(refused):,} of {counted(usable, 'usable trial')}: left "
            f"out. For one, {next(iter(refused.values()))}. To search only what it can build, "
            f"put `target: {name}` in the sweep's params"
        )
    notes += [
        f"{counted(count, 'trial')} left out: {reason}"
        for reason, count in Counter(lacking.values()).most_common()
    ]
    rows = without(rows, [*refused, *lacking])
    if form_name == "script":
        return _one_for_each_kernel(rows), notes
    return _with_programs(rows, settings), notes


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


@cache
def _params(text: str) -> Mapping[str, Any]:
    return dict(json.loads(text))


def _param(text: str, name: str) -> int:
    """An op that lacks `split_k` or `swizzle` runs as if it were 1."""
    return int(_params(text).get(name, 1))


def _refusal(target: Target, row: Row, chip: Profile) -> str | None:
    case = built_in_case(row)
    # A dispatch says how a trial was simulated. The toolchain will use its own.
    case = replace(case, params={**case.params, "dispatch": target.dispatch or "static"})
    try:
        target.check(OPS[row["op"]], case, chip)
    except RuleViolation as violation:
        return str(violation)
    return None


def _one_for_each_kernel(rows: pa.Table) -> pa.Table:
    """Built-in trials that differ only in what PyPTO cannot set would be one kernel on a board.

    The one that sets least stands for them, as its simulated time is nearest to that kernel's.
    """
    kept: dict[Hashable, tuple[int, float, str]] = {}
    built_in = [row for row in _eligible(rows) if not is_users(row)]
    for row in built_in:
        key = (row["problem_id"], _set_in_pypto(row))
        its = (len(lost_in_pypto(row)), row["runtime_us"], row["trial_id"])
        kept[key] = min(its, kept.get(key, its))
    chosen = {trial_id for *_, trial_id in kept.values()}
    return without(rows, [row["trial_id"] for row in built_in if row["trial_id"] not in chosen])


def lost_in_pypto(row: Row) -> list[str]:
    """What a built-in trial was simulated with, and its kernel on a board will not have."""
    op, case = OPS[row["op"]], built_in_case(row)
    lost, dispatch = PYPTO.unsettable(op, case), case.params["dispatch"]
    lost += [f"kernel={row['kernel']}"] * (row["kernel"] != op.tiled.name)
    return lost + [f"dispatch={dispatch}"] * (dispatch != PYPTO.dispatch)


def script_notes(rows: Sequence[Row]) -> list[str]:
    """Says where the board will run something else than was simulated."""
    lost = [lost_in_pypto(row) for row in rows if not is_users(row)]
    if not (count := sum(map(bool, lost))):
        return []
    names = ", ".join(dict.fromkeys(text.partition("=")[0] for its in lost for text in its))
    return [
        f"PyPTO cannot set the {names} of {counted(count, 'trial')}, so the board's times will "
        "differ from the simulated ones. To rank what it runs, put `target: pypto` in the sweep's "
        "params"
    ]
