"""`farm.dispatch`: each family's ranges as rows, with what the user should know of them."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from math import isfinite
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from farm.analysis.ranking.compiling import Compiling, refusal_notes, without_refused
from farm.analysis.ranking.dispatch.planning import Planned, Range, plan
from farm.analysis.ranking.dispatch.python_text import python_text
from farm.analysis.ranking.families import WHOLE_SHAPE, plain_name, size_names, with_families
from farm.analysis.ranking.filling import filled
from farm.analysis.ranking.job_text import job_text
from farm.analysis.ranking.ranked_run import RankedRun
from farm.analysis.ranking.running import Running
from farm.base.display import displayed
from farm.base.errors import FarmError, InputError
from farm.base.text import counted, first_few, printable
from farm.board.exports import format_named
from farm.runs.naming import Row, configuration, problem_title
from farm.runs.progress import Progress
from farm.runs.stored_rows import VARIED, full_configuration, select
from farm.store.folder import WriteError

USUAL_WITHIN = 10.0  # percent

_TEXT, _SIZES = pa.string(), pa.list_(pa.int64())
_COLUMNS = pa.schema(
    {
        **dict.fromkeys(["device", "op"], _TEXT),
        "shape": _SIZES,
        **dict.fromkeys(["dtype", "over"], _TEXT),
        **dict.fromkeys(["low", "high", "multiple_of"], pa.int64()),
        **dict.fromkeys(["kernel", "tile", "loop_order", "params"], _TEXT),
        **dict.fromkeys(["worst_slowdown", "worst_between"], pa.float64()),
        **dict.fromkeys(["timing", "status"], _TEXT),
        **dict.fromkeys(["searched", "checked"], _SIZES),
        "trial_id": _TEXT,
        **dict.fromkeys(["warnings", "sweeps"], pa.list_(_TEXT)),
    }
)
_FAMILIES = """
SELECT DISTINCT ON (family) *, shapes
FROM rows JOIN (SELECT family, list(DISTINCT shape) AS shapes FROM rows GROUP BY ALL) USING (family)
ORDER BY op, device, shape, dtype, family
"""
_NAMED = f"FROM rows SEMI JOIN named USING (fingerprint) LEFT JOIN {VARIED} USING (op, kernel)"
_CONFIGURATION = ("family", "kernel", "tile", "loop_order", "params")
_MOST_LISTED = 3


@displayed
@dataclass(frozen=True, kw_only=True)
class Dispatch:
    run_id: str
    within: float  # in percent
    ranges: pa.Table
    notes: tuple[str, ...]
    ok: bool  # every family has a table, and it spans all the searched sizes
    _records: Sequence[Row] = field(repr=False)  # the ranges, with all that a stored row has
    _trials: Sequence[Row] = field(repr=False)  # those that a board should repeat
    _asked: "_Question" = field(repr=False)
    _write: Callable[[], str] | None = field(default=None, repr=False)  # for a toolchain

    def python(self) -> str:
        """A module with one function, from the size to its configuration."""
        return python_text(self._records, self.run_id, self.within)

    def job(self) -> str:
        """A job that runs each configuration at the searched sizes and the ends of its range."""
        return job_text(self._trials, self._asked.run.store, self.run_id)

    def for_format(self, name: str) -> "Dispatch":
        """The table that the times under a toolchain give, for a format such as `pypto`."""
        return self._asked.answer(name)

    def text(self, name: str) -> str:
        """What `farm dispatch --format NAME` prints, for the format of any toolchain."""
        write = self.for_format(name)._write
        assert write
        return write()


def dispatch(
    run: str = "latest",
    *,
    over: str,
    within: float = USUAL_WITHIN,
    multiple_of: int = 1,
    store: str | Path | None = None,
    device: str | None = None,
    workers: int | None = None,
    local: bool = False,
    compile: bool = True,
    progress: Callable[[Progress], None] | None = None,
) -> Dispatch:
    """The fewest ranges of the size `over`, each with one configuration that is `within` so many
    percent of the best at every searched size. Only sizes that are a `multiple_of` are tried.

    `workers`, `local`, `compile` and `progress` are as in `export`.
    """
    opened = RankedRun.open(run, store, device, Running(workers, local, progress, compile))
    return table_for(opened, over, within, multiple_of, None)


def table_for(
    run: RankedRun, over: str, within: float, multiple_of: int, form_name: str | None
) -> Dispatch:
    """As `dispatch`, or as its `for_format` without first choosing by the run's own times."""
    if not (isinstance(within, int | float) and isfinite(within) and within >= 0):
        raise InputError(f"within is a percentage, 0 or more; got {within!r}")
    if not (isinstance(multiple_of, int) and multiple_of >= 1):
        raise InputError(f"multiple_of is a whole number, 1 or more; got {multiple_of!r}")
    if plain_name(over) == WHOLE_SHAPE or "," in over:
        raise InputError(f"a table is over one size, such as m or i; got {over!r}")
    if run.is_a_scripts:
        raise InputError(f"`farm run` made run {run.run_id}; name a job's, such as latest~1")
    return _Question(run, plain_name(over), float(within), multiple_of).answer(form_name)


@dataclass
class _Question:
    run: RankedRun
    over: str
    within: float
    multiple_of: int
    _answers: dict[str | None, Dispatch] = field(default_factory=dict)  # by format

    def answer(self, form_name: str | None) -> Dispatch:
        if form_name not in self._answers:
            with Compiling(self.run) as compiling:
                self._answers[form_name] = self._dispatch(form_name, compiling)
        return self._answers[form_name]

    def _dispatch(self, form_name: str | None, compiling: Compiling) -> Dispatch:
        run, form = self.run, format_named(form_name) if form_name else None
        rows, of_form, notes = run.rows_for(form_name, form, compiling)
        rows = with_families(run, rows, [self.over])
        families = self._families(rows, notes, skips_unusable=form is not None)
        axes = {family["family"]: family["axis"] for family in families}
        limit = (1 + self.within / 100) * (1 + 1e-12)  # a time at the very limit is within it
        rounds = partial(plan, axes, limit, self.multiple_of)
        rows = rows.filter(pc.field("family").isin(list(axes)))
        while True:
            of_trials: list[str] = []
            plans, completed = filled(run, rows, rounds, of_trials, replays_failures=True)
            remarks = [note for each in families for note in _notes(each, plans[each["family"]])]
            if not any(planned.ranges for planned in plans.values()):
                raise FarmError("; ".join(remarks or refusal_notes(rows)))
            records, trials = _ranges(families, plans, completed)
            judged = [{**row, "family": row["problems"]} for row in trials]
            if not run.compiles_for(form) or not (refused := compiling.refused_among(judged)):
                break
            if any(compiling.has_given_up(each.row["family"]) for each in refused):
                why = refusal_notes(without_refused(completed, refused, ["trial_id"]))
                raise FarmError(f"the compiler refuses one table after another: {'; '.join(why)}")
            rows = without_refused(rows, refused, _CONFIGURATION)
        of_form += run.compiled_notes(form, compiling, [row["trial_id"] for row in trials])
        notes += of_trials + compiling.local_notes
        write = run.writer(form, trials, of_form, notes) if form else None
        self._keep(form_name, records, [*of_form, *remarks])
        return Dispatch(
            run_id=run.run_id,
            within=self.within,
            ranges=pa.Table.from_pylist(records, _COLUMNS),
            notes=(*run.notes, *of_form, *remarks, *notes),
            ok=all(planned.ranges and not planned.unserved for planned in plans.values()),
            _records=records,
            _trials=trials,
            _asked=self,
            _write=write,
        )

    def _keep(self, form_name: str | None, records: Sequence[Row], notes: list[str]) -> None:
        """Store the table for the report, which runs no trial and so could not make it."""
        options = {"over": self.over, "device": self.run.device, "format": form_name}
        topic = " ".join(f"--{name} {value}" for name, value in options.items() if value)
        command = f"farm dispatch {self.run.run_id} {topic} --within {self.within:g}%"
        command += f" --multiple-of {self.multiple_of}" * (self.multiple_of > 1)
        ranges = [
            {**row, "command": command, "within": self.within, "notes": notes * (not at)}
            | {"title": f"{row['title']} ({row['timing']} time)"}
            | {"configuration": full_configuration(row)}
            for at, row in enumerate(records)
        ]
        with suppress(WriteError):  # a store that is read-only still gives its table
            self.run.store.record_dispatch(self.run.run_id, topic, ranges)

    def _families(self, rows: pa.Table, notes: list[str], skips_unusable: bool) -> list[Row]:
        """A row of each family that has the size, with the size's `axis` and all `size_names`."""
        families: list[Row] = []
        others = set[str]()
        usable = set(rows.filter(pc.field("eligible"))["family"].unique().to_pylist())
        for row in select(_FAMILIES, rows=rows).to_pylist():
            names = size_names(self.run, row)
            if self.over not in (plain_names := list(map(plain_name, names))):
                others.add(row["op"])
            elif row["family"] in usable or not skips_unusable:
                axis = plain_names.index(self.over)
                shape = [None if at == axis else size for at, size in enumerate(row["shape"])]
                sizes = {"shape": shape, "axis": axis, "over": names[axis], "size_names": names}
                families.append(row | sizes | {"multiple_of": self.multiple_of})
                if odd := [each[axis] for each in row["shapes"] if each[axis] % self.multiple_of]:
                    raise InputError(
                        f"run {self.run.run_id} has {self.over} = {min(odd)}, "
                        f"which is no multiple of {self.multiple_of}"
                    )
        if others:
            ops = printable(", ".join(sorted(others)))
            notes.append(f"problems of {ops} that have no size {self.over} are left out")
        if all(len(family["shapes"]) == 1 for family in families):
            raise InputError(
                f"no two problems of run {self.run.run_id} differ only in {self.over}; "
                f"submit a job whose `shapes` have several sizes of {self.over}"
            )
        return families


def family_title(row: Row) -> str:
    """Such as `matmul [m, 4096, 4096] float16 on ascend910b3`."""
    sizes = (row["over"] if size is None else str(size) for size in row["shape"])
    return problem_title(row, f"[{', '.join(sizes)}]")


def _ranges(
    families: Sequence[Row], plans: Mapping[str, Planned], rows: pa.Table
) -> tuple[list[Row], list[Row]]:
    """A record of each range, and the trials that a board should repeat."""
    stored, records, trials = _named_rows(rows, list(plans.values())), list[Row](), list[Row]()
    for family in families:
        for each in plans[family["family"]].ranges:
            records.append(_record(family, each, stored))
            trials += _trials(records[-1], each, stored)
    return records, trials


def _named_rows(rows: pa.Table, plans: Sequence[Planned]) -> dict[str, Row]:
    """The stored rows of the ranges' trials, by fingerprint."""
    ranges = (each for planned in plans for each in planned.ranges)
    named = pa.table(
        {"fingerprint": [c.fingerprint for each in ranges for c in each.cells.values()]}
    )
    return {row["fingerprint"]: row for row in select(_NAMED, rows=rows, named=named).to_pylist()}


def _record(family: Row, each: Range, stored: Mapping[str, Row]) -> dict[str, Any]:
    rows = {size: stored[cell.fingerprint] for size, cell in each.cells.items()}
    worst = max(each.slowdowns, key=each.slowdowns.__getitem__)
    checked = [size for size, cell in each.cells.items() if cell.status == "passed"]
    are_checked = all(cell.can_be_checked for cell in each.cells.values())
    # Of warnings that differ only in their figures, the largest size's stands for all.
    warnings = {re.sub(r"\d", "", w): w for row in rows.values() for w in row["warnings"] or ()}
    return {
        **rows[worst],
        **{name: family[name] for name in ("shape", "over", "multiple_of", "size_names")},
        "title": family_title(family),
        "low": each.low,
        "high": each.high,
        "worst_slowdown": each.slowdowns[worst],
        "worst_between": max(each.between.values(), default=None),
        "status": "passed" if checked and are_checked else "unchecked",
        "searched": list(each.slowdowns),
        "checked": checked,
        "warnings": list(warnings.values()),
        "sweeps": list(dict.fromkeys(name for row in rows.values() for name in row["sweeps"])),
    }


def _trials(record: Row, each: Range, stored: Mapping[str, Row]) -> Iterator[Row]:
    """To a format, each range is a family with one configuration."""
    slowdowns = {**each.between, **each.slowdowns}
    for size in sorted({*each.slowdowns, min(each.cells), max(each.cells)}):
        family = f"{record['family']} from {each.low}"
        ranking = {"family": family, "rank": 1, "slowdown": slowdowns.get(size, 1.0)}
        yield {**stored[each.cells[size].fingerprint], **ranking, "problems": record["family"]}


def _notes(family: Row, planned: Planned) -> Iterator[str]:
    title, over = family_title(family), family["over"]

    def listed(sizes: Sequence[int]) -> str:
        return f"{over} = {first_few(sizes, _MOST_LISTED)}"

    if not planned.ranges:
        where = listed(planned.unserved) if planned.unserved else "every size"
        yield f"{title} has no table, as no configuration was found to be usable at {where}"
    elif planned.unserved:
        yield f"{title}: the table leaves out {listed(planned.unserved)}, where nothing is usable"
    failed = [entry for entry in planned.barred if entry[2].status == "failed"]
    choosy = [entry for entry in planned.barred if entry[2].status != "failed"]
    advice = f". If only multiples of N occur as {over}, add --multiple-of N"
    for entries, fault in ((failed, "failed a check"), (choosy, "refused a size")):
        if entries:
            row, size, cell = entries[0]
            yield printable(
                f"{title}: left out {counted(len(entries), 'configuration')} that {fault}. For "
                f"one, {configuration(row)} at {listed([size])}: {cell.reason or cell.status}"
            ) + advice * (size not in planned.unserved and not planned.ranges)
    ranges = planned.ranges
    if large := [n for each in ranges for n, c in each.cells.items() if not c.can_be_checked]:
        yield (
            f"{title}: the values at {listed(large)} are unchecked, as a check would pass the "
            "limit on host memory or the job's timeout"
        )
    if planned.untried and len(ranges) > 1:
        yield (
            f"{title}: {counted(planned.untried, 'unlikely configuration')} might still save a "
            "range, but trying all would cost more than the run did"
        )
    for below, above in planned.open_cuts:
        yield f"{title}: the budget left no trials between {over} = {below} and {above}"
