"""Which of a run's trials each format of export can take."""

import json
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.errors import InputError, unknown_word
from farm.base.text import counted
from farm.board.exports.mstuner import why_not_in_mstuner
from farm.board.exports.settings import has_settings
from farm.board.script.built_in import why_not_in_pypto
from farm.device_sim import Profile, RuleViolation
from farm.kernels import tiled_of
from farm.kernels.targets import CATLASS, PYPTO, Target
from farm.ops import OPS
from farm.ops.params import COMMON_CHOICES
from farm.runs.naming import Row, is_users
from farm.runs.stored_trials import built_in_case

_COLUMNS = (
    *("trial_id", "problem_id", "device", "timing", "op", "kernel", "shape", "dtype"),
    *("tile", "loop_order", "params"),
)


def _is_built_in(row: Row) -> bool:
    return row["timing"] != "measured" and row["op"] in OPS and not is_users(row)


def _lacks_in_catlass(row: Row) -> str | None:
    if not _is_built_in(row) or not has_settings(CATLASS, row["op"]):
        return "CATLASS settings are for the built-in simulated matmul and its variants"
    return _lacks_built_in(CATLASS, row)


def _lacks_in_mstuner(row: Row) -> str | None:
    if not _is_built_in(row) or row["op"] != "matmul":
        return "msTuner is given only the built-in simulated matmul"
    return why_not_in_mstuner(built_in_case(row))


def _lacks_in_pypto(row: Row) -> str | None:
    if row["timing"] == "measured" or row["op"] == "script":
        return "only a job's simulated trials can be run on a board"
    if is_users(row):
        return None
    if not _is_built_in(row) or not has_settings(PYPTO, row["op"]):
        return f"no PyPTO kernel is on hand for the built-in {row['op']}"
    return _lacks_built_in(PYPTO, row)


def _lacks_in_script(row: Row) -> str | None:
    if reason := _lacks_in_pypto(row):
        return reason
    if is_users(row):
        return "the script has no check for qr" if row["op"] == "qr" else None
    return why_not_in_pypto(row["op"], built_in_case(row))


def _lacks_built_in(target: Target, row: Row) -> str | None:
    if row["kernel"] != tiled_of(OPS[row["op"]]).name:
        return f"{target.title} has no settings for the kernel {row['kernel']}"
    return target.why_no_kernel(row["op"], _params(row["params"]))


def _tile_and_split(row: Row) -> str:
    return f"{row['tile']} {_param(row['params'], 'split_k') > 1}"


def _tile_split_and_swizzle(row: Row) -> str:
    return f"{_tile_and_split(row)} {row['loop_order']} {_param(row['params'], 'swizzle')}"


@dataclass(frozen=True)
class Form:
    title: str
    target: Target
    setting: Callable[[Row], str]  # all that it writes of a built-in trial's configuration
    lacks: Callable[[Row], str | None]  # why the format has no place for a row
    pinned: Mapping[str, Any] = field(default_factory=dict)  # params that it takes one value of

    def lacks_problem(self, row: Row) -> bool:
        """Whether it would have no place for the row's kernel and problem in any configuration."""
        if _is_built_in(row):
            op = OPS[row["op"]]
            given = {n: v for n, v in _params(row["params"]).items() if n in op.problem_params}
            row = {**row, "params": json.dumps(given), "loop_order": None}
        return bool(self.lacks(row))

    def surely_runs(self, row: Row) -> bool:
        """Whether the row alone shows that the toolchain would run it as it was timed."""
        params = _params(row["params"])
        if is_users(row):  # the farm imposes these on a tensor-level kernel, unless it takes them
            are_defaults = (params.get(p.name, p.default) == p.default for p in COMMON_CHOICES)
            return params.get("dispatch") != PYPTO.dispatch or all(are_defaults)
        wanted = {"target": self.target.name, "cores": "all", **self.pinned}
        if any(params.get(name) != value for name, value in wanted.items()):
            return False
        return not self.target.unsettable(tiled_of(OPS[row["op"]]), built_in_case(row))


FORMS = {
    "catlass": Form("CATLASS", CATLASS, _tile_split_and_swizzle, _lacks_in_catlass),
    "mstuner": Form("msTuner", CATLASS, _tile_split_and_swizzle, _lacks_in_mstuner, {"split_k": 1}),
    "pypto": Form("PyPTO", PYPTO, _tile_and_split, _lacks_in_pypto),
    "script": Form("PyPTO", PYPTO, _tile_and_split, _lacks_in_script),
}


def form_named(name: str) -> Form:
    if name not in FORMS:
        raise InputError(unknown_word("format", name, FORMS))
    return FORMS[name]


def buildable(
    rows: pa.Table, form: Form, chip_of: Callable[[str], Profile]
) -> tuple[pa.Table, list[str]]:
    """The rows, of which those that the format cannot take are no longer eligible, and notes."""
    refused, lacking, settings = dict[str, str](), Counter[str](), dict[str, str]()
    left_out = []
    for row in _eligible(rows):
        if reason := form.lacks(row):
            lacking[reason] += 1
            left_out.append(row["trial_id"])
        elif _is_built_in(row):
            settings[row["trial_id"]] = form.setting(row)
            # A board's time may be that of a trial which was never held to this toolchain's limits.
            if row["timing"] == "board" and (
                reason := _refusal(form.target, row, chip_of(row["device"]))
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
