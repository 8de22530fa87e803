"""Results as a notebook shows them: pieces of HTML in the notebook's own style, cut to a screen."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from html import escape
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

import farm
from farm.base.text import and_more, counted, first_few, printable
from farm.report import step as steps
from farm.report.charts.page import Page
from farm.report.charts.roofline_text import roofline_lines
from farm.report.text import setbacks, winners
from farm.report.text import summary as text
from farm.report.text.comparison import comparison_lines
from farm.report.text.explanation import explanation_lines
from farm.report.text.layout import cell
from farm.report.text.leaderboard import cause_lines
from farm.report.text.step import totals_lines
from farm.report.text.tables import table_lines
from farm.runs.naming import Row, configuration, problem_title
from farm.store.queries import summarise
from farm.store.step import Step
from farm.store.store import Store

_MOST_ROWS = 25
_MOST_COLUMNS = 30
_MOST_CHARACTERS = 200  # of a cell
_MOST_LINES = 80
_WIDTH = 110
_STYLE = (
    "<style>.farm .table{overflow-x:auto} .farm td,.farm th{text-align:left!important;"
    "white-space:nowrap} .farm .number{text-align:right!important} "
    ".farm td.long{white-space:normal;min-width:24em}</style>"
)


class _Output(Page):
    """What a cell shows. Every method takes plain text."""

    def __init__(self) -> None:
        super().__init__("")

    def heading(self, title: str) -> None:
        self._body.append(f"<p><b>{escape(printable(title))}</b></p>")

    def lines(self, lines: Iterable[str]) -> None:
        first = list(islice(lines, _MOST_LINES + 1))
        first[_MOST_LINES:] = ["..."] * (len(first) > _MOST_LINES)
        if shown := "\n".join(first).strip("\n"):
            self._body.append(f"<pre>{escape(shown)}</pre>")

    def notes(self, notes: Sequence[str]) -> None:
        self.text(*map(printable, notes[:_MOST_ROWS]), *and_more(len(notes), _MOST_ROWS))

    def arrow(self, table: pa.Table, names: Sequence[str] | None = None) -> None:
        """Its first rows, in these columns or else in its first ones."""
        table = table.select(names) if names else table
        shown, remarks = _corner(table)
        self._cells(shown.column_names, [column.to_pylist() for column in shown.columns])
        self.text(*remarks)

    def trials(self, table: pa.Table, figures: Sequence[str]) -> None:
        rows = table.slice(0, _MOST_ROWS).to_pylist()
        self.records([_in_words(row, problem_title(row), figures) for row in rows])
        self.text(*and_more(len(table), _MOST_ROWS))

    def records(self, records: Sequence[Row]) -> None:
        if shown := records[:_MOST_ROWS]:
            self._cells(list(shown[0]), [[row[name] for row in shown] for name in shown[0]])
        self.text(*and_more(len(records), _MOST_ROWS))

    def _cells(self, names: Sequence[str], columns: Sequence[Sequence[Any]]) -> None:
        numbers = {
            at
            for at, column in enumerate(columns)
            if any(type(value) in (int, float) for value in column)
        }
        rows = ([_short(value) for value in row] for row in zip(*columns, strict=True))
        self.table(list(map(_short, names)), rows, numbers)

    def html(self) -> str:
        # Jupyter would set a user's text between dollar signs as a formula.
        classes = "farm tex2jax_ignore mathjax_ignore"
        return f"<div class='{classes}'>{_STYLE}{''.join(self._body)}</div>"


def _in_words(row: Row, problem: str, figures: Sequence[str]) -> Row:
    own = {name: row[name] for name in figures}
    return {"problem": problem, **own, "configuration": configuration(row)}


def _short(value: object, most: int = _MOST_CHARACTERS) -> str:
    whole = cell(value)
    return whole if len(whole) <= most else f"{whole[:most]}..."


def _corner(table: pa.Table) -> tuple[pa.Table, list[str]]:
    """The first rows and columns, with a remark unless they speak for themselves."""
    shown = table.slice(0, _MOST_ROWS).select(range(min(table.num_columns, _MOST_COLUMNS)))
    size = counted(len(table), "row")
    if len(shown) < len(table):
        size = f"The first {len(shown)} of {size}"
    if hidden := table.column_names[_MOST_COLUMNS:]:
        size += printable(f", without the columns {first_few(hidden, 5)}")
    return shown, [f"{size}."] * (shown.shape != table.shape or not len(table))


def text_of(table: pa.Table) -> str:
    """For an IPython that cannot show HTML."""
    shown, remarks = _corner(table)
    rows = list(zip(*(column.to_pylist() for column in shown.columns), strict=True))
    lines = table_lines(shown.column_names, rows, width=None)
    return "\n".join([*(_short(line, _WIDTH) for line in lines), *remarks])


def html_of(result: Any) -> str:
    out = _Output()
    # By name, so that showing one kind of result does not import all the others.
    _VIEWS[type(result).__name__](out, result)
    return out.html()


def _run(out: _Output, run: "farm.Run") -> None:
    """Its summary, unless it has since been removed from its store."""
    with suppress(farm.FarmError):
        return _summary(out, summarise(Store(run._store), run.run_id, text.ties_shown(False)))
    out.records([{"run_id": run.run_id, "job": run.job, "state": run.state, **run.counts}])


def _summary(out: _Output, summary: "farm.Summary") -> None:
    title, counts = text.headlines(summary)
    out.heading(title)
    out.text(counts)
    out.lines(totals_lines(summary.steps, _WIDTH))
    out.notes(steps.job_remarks(summary))
    problems = winners.by_cost(summary.problems)
    out.lines(
        [
            *setbacks.failure_lines(summary, _WIDTH, everything=False),
            *setbacks.warning_lines(summary, problems, _WIDTH),
            *setbacks.refusal_lines(summary, _WIDTH, everything=False),
            *cause_lines(summary, _WIDTH, everything=False),
        ]
    )
    listed = text.not_answered_elsewhere(summary, problems)
    for timing in listed["timing"].unique().to_pylist():
        part = listed.filter(pc.field("timing") == timing)
        title, columns = winners.winner_table(text.rows_of(summary, winners.first_rows(part)), part)
        out.heading(title)
        numbers = {at for at, name in enumerate(columns) if name in winners.NUMBERS}
        out.table(list(columns), zip(*columns.values(), strict=True), numbers)
        if timing != "measured":
            out.lines(winners.device_lines(part, _WIDTH))
            if len(won := part.filter(pc.field("trial_id").is_valid())):
                out.text(text.trust_line(won))
    if len(board := summary.leaderboard):
        out.heading("Leaderboard")
        which = ("batch", "op", "device") if len(board["batch"].unique()) > 1 else ()
        figures = ("runtime_us", "timing", "speedup", "cause", "trial_id")
        out.arrow(board, [*which, "rank", "kernel", "verdict", *figures])
    for step in summary.steps:
        _step(out, step)


def _step(out: _Output, step: Step) -> None:
    rows, columns = steps.shown_rows(step, _MOST_ROWS), steps.columns_of(step)
    table = [
        [label, *(column.cell(row) for column in columns)]
        for row, label in zip(rows, steps.labels(rows), strict=True)
    ]
    out.heading(steps.title(step))
    out.table(
        ["sweep", *(column.header for column in columns)],
        [*table, *steps.closing_rows(step, rows)],
        {at for at, column in enumerate(columns, 1) if column.is_number},
    )
    out.notes([*steps.remarks(step), steps.saving_text(step) or steps.total_text(step)])


def _comparison(out: _Output, found: "farm.Comparison") -> None:
    for change in found.totals:
        out.arrow(change.sweeps)
    if not found.totals:
        out.trials(found.trials, ("verdict", "a_us", "b_us", "ratio", "timing"))
    out.lines(comparison_lines(found, _WIDTH))


def _dispatch(out: _Output, found: "farm.Dispatch") -> None:
    out.heading(f"Dispatch table of run {found.run_id}, within {found.within:g}%")
    figures = ("low", "high", "worst_slowdown", "timing", "status")
    out.records([_in_words(row, row["title"], figures) for row in found._records])
    out.notes(found.notes)


def _export(out: _Output, found: "farm.Export") -> None:
    out.heading(f"Best trials of run {found.run_id}")
    out.trials(found._rows, ("rank", "runtime_us", "timing", "slowdown", "status", "trial_id"))
    out.notes(found.notes)


def _compilation(out: _Output, found: "farm.Compilation") -> None:
    out.arrow(found.trials)
    out.notes(found.notes)


def _validation(out: _Output, found: "farm.Validation") -> None:
    out.records(found.series)
    out.notes([*found.notes, *_skipped(found.skipped)])


def _calibration(out: _Output, found: "farm.Calibration") -> None:
    out.heading(f"{found.output}, fitted from {found.device}")
    out.records([{"": "before", **found.before}, {"": "after", **found.after}])
    out.records(found.constants)
    out.notes([*found.notes, *_skipped(found.skipped)])


def _skipped(rows: Sequence[object]) -> list[str]:
    return [f"`skipped` lists {counted(len(rows), 'row')} of the file."] * bool(rows)


def _workload(out: _Output, found: "farm.Workload") -> None:
    out.lines(found.text.splitlines())
    out.notes([f"warning: {note}" for note in found.notes])


_VIEWS: dict[str, Any] = {
    "Table": _Output.arrow,
    "Run": _run,
    "Summary": _summary,
    "Estimate": lambda out, found: out.records([vars(found)]),
    "Comparison": _comparison,
    "Dispatch": _dispatch,
    "Export": _export,
    "Compilation": _compilation,
    "Validation": _validation,
    "Calibration": _calibration,
    "Workload": _workload,
    "Explanation": lambda out, found: out.lines(explanation_lines(found, _WIDTH)),
    "Roofline": lambda out, found: out.lines(roofline_lines(found.charts, _WIDTH)),
}
