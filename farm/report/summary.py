"""The summary of a run, as a page of text: failures, each problem's best trial, refusals."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from farm.ops import OPS
from farm.queries import FAULTS, Run, Summary
from farm.report.text import aligned, as_text, cell, counted, fits, wrapped

MAX_FAILURES = 10
MAX_PROBLEMS = 100

Row = Mapping[str, Any]


def headline(run: Run) -> str:
    results = sum(run.counts.values())
    counts = [f"{number:,} {status}" for status, number in run.counts.items() if number]
    size = counted(run.planned, "trial")
    if not run.finished:
        size = f"unfinished, {results:,} of {size}"
    if run.reused:
        size += f" ({run.reused:,} reused)"
    verdict = " No trial was legal." if run.counts["invalid"] == run.planned else ""
    return f"Run {run.run_id} of {run.job}: {', '.join([size, *counts])}.{verdict}"


def summary_lines(summary: Summary, width: int) -> Iterator[str]:
    yield from wrapped(headline(summary.run), width)
    yield from _failures(summary, width)
    yield from _problems(summary, width)
    if len(summary.refusals):
        yield from ("", "Refused by the device's rules")
    for refusal in summary.refusals.to_pylist():
        yield f"  {cell(refusal['rule'])}: {counted(refusal['trials'], 'trial')}, such as"
        yield from wrapped(cell(refusal["example"]), width, "    ")


def _failures(summary: Summary, width: int) -> Iterator[str]:
    if len(summary.failures):
        yield from ("", "Failures")
    for row in summary.failures.slice(0, MAX_FAILURES).to_pylist():
        words = [f"{row['status']} {row['trial_id']}:", row["op"], _shape(row), row["dtype"]]
        words += [*_params(row, of_problem=True), "on", row["device"] + ",", _configuration(row)]
        yield from wrapped(" ".join(words), width, "  ", hanging="  ")
        for line in (row["reason"] or "").splitlines():
            yield from wrapped(line, width, "    ")
    if (more := len(summary.failures) - MAX_FAILURES) > 0:
        yield f"  ... and {more:,} more. All of them:"
        yield '  farm query "SELECT trial_id, status, reason FROM history'
        yield f"    WHERE run_id = '{summary.run.run_id}' AND status IN {FAULTS}\""


def _problems(summary: Summary, width: int) -> Iterator[str]:
    groups: dict[tuple[str, str], list[Row]] = {}
    for row in summary.problems.slice(0, MAX_PROBLEMS).to_pylist():
        title = ", ".join([f"{row['op']} on {row['device']}", *_params(row, of_problem=True)])
        groups.setdefault((title, row["timing"]), []).append(row)
    for (title, timing), rows in groups.items():
        yield ""
        yield from wrapped(f"Best {title} ({timing} time)", width)
        yield from _best_table(rows, width)
    if (more := len(summary.problems) - MAX_PROBLEMS) > 0:
        yield f"... and {counted(more, 'more problem')}, which --format csv lists."


def _best_table(rows: Sequence[Row], width: int) -> list[str]:
    """A line per problem if that fits, else two: the figures, then the configuration."""
    header = ["shape", "dtype", "time us", "spread", "bound", "abs err"]
    figures = [[_shape(row), row["dtype"], *_figures(row)] for row in rows]
    one_line = [[*header, "tile, order"]] + [
        [*cells, " ".join([cell(row["tile"]), row["loop_order"] or "", *_chosen(row)])]
        for row, cells in zip(rows, figures, strict=True)
    ]
    if fits(lines := aligned(one_line, right={2, 3, 5}), width):
        return lines
    first, *rest = aligned([header, *figures], right={2, 3, 5})
    lines = [first]
    for row, line in zip(rows, rest, strict=True):
        lines += [line, *(wrapped(_configuration(row), width, "  ") if row["tile"] else [])]
    return lines


def _figures(row: Row) -> list[str]:
    if row["trial_id"] is None:
        return ["-", "-", "-", "refused" if row["invalid"] == row["trials"] else "failed"]
    error = "unchecked" if row["max_abs_err"] is None else f"{row['max_abs_err']:.1e}"
    return [f"{row['runtime_us']:,.2f}", f"{row['spread']:,.1f}x", cell(row["bound"]), error]


def _shape(row: Row) -> str:
    return "x".join(map(str, row["shape"]))


def _configuration(row: Row) -> str:
    return ", ".join([f"tile {row['tile']}", f"order {row['loop_order']}", *_chosen(row)])


def _chosen(row: Row) -> list[str]:
    """What was chosen besides the tile and the order, where it is not the default."""
    if row["trial_id"] is None:
        return []
    usual = row["op"] in OPS and row["kernel"] == next(iter(OPS[row["op"]].kernels))
    return ([] if usual else [f"kernel={cell(row['kernel'])}"]) + _params(row, of_problem=False)


def _params(row: Row, *, of_problem: bool) -> list[str]:
    """The problem's or the configuration's params, where they differ from their defaults."""
    known = OPS[row["op"]].params if row["op"] in OPS else {}  # a store may be another release's
    return [
        f"{name}={as_text(value)}"
        for name, value in json.loads(row["params"]).items()
        if (name in known and known[name].of_problem) == of_problem
        and (name not in known or value != known[name].default)
    ]
