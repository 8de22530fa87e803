"""The summary of a run, as a page of text: failures, each problem's best trial, refusals."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import counted, printable, wrapped
from farm.devices import REAL_DEVICES, real_device
from farm.kernels.trust import trust_text
from farm.report.rates import rate_text, with_rates
from farm.report.step import job_remarks
from farm.report.text.layout import aligned, cell
from farm.report.text.leaderboard import closing_lines, leaderboard_lines
from farm.report.text.profiler import profiler_lines
from farm.report.text.step import step_lines
from farm.runs.naming import (
    Row,
    configuration,
    problem_title,
    shape_text,
    short_id,
    sweep_names,
    unusual_params,
)
from farm.store.queries import FAULTS, Run, Summary

MAX_FAILURES = 10
MAX_PROBLEMS = 100
MAX_TIES = 2  # listed per problem


def headlines(run: Run) -> list[str]:
    results = sum(run.counts.values())
    counts = [f"{number:,} {status}" for status, number in run.counts.items() if number]
    size = counted(run.planned, "trial")
    if not run.finished:
        size = f"{run.state}, {results:,} of {size}"
    if run.reused:
        size += f" ({run.reused:,} reused)"
    verdict = ". No trial was legal." if run.counts["invalid"] == run.planned else ""
    return [f"Run {run.run_id} of {cell(run.job)}: {size}", ", ".join(counts) + verdict]


def remarks(problem: Row) -> list[str]:
    """The warnings of a problem's winner, and why no faster trial won."""
    found = [f"warning: {warning}" for warning in problem["warnings"] or ()]
    if (candidate := problem.get("as_candidate")) and not candidate["rank"]:
        place = f"{shape_text(candidate)} {candidate['dtype']}"
        found.append(f"warning: this candidate has no rank, for {candidate['cause']} on {place}")
    if idle := problem["idle_params"]:
        names = printable(", ".join(idle))
        found.append(f"no winner among the values of {names}: the model gives all the same time")
    if problem["left_out"]:
        count = counted(problem["left_out"], "faster trial" if problem["trial_id"] else "trial")
        failure = f"{short_id(problem['failed_trial_id'])} failed in run {problem['failed_run_id']}"
        found.append(f"left out as wrong: {count}; {failure}")
    return found


def summary_lines(summary: Summary, width: int, everything: bool = False) -> Iterator[str]:
    for line in headlines(summary.run):
        yield from wrapped(line, width)
    notes = [line for note in job_remarks(summary) for line in ("", *wrapped(note, width))]
    for step in summary.steps:
        yield from ("", *step_lines(step, width))
    yield from notes if summary.steps else ()
    yield from _failures(summary, width)
    yield from leaderboard_lines(summary, width)
    if everything or not summary.steps:
        yield from _problems(summary, width)
    yield from () if summary.steps else notes
    # The leaderboard has shown the candidates' own.
    refusals = [row for row in summary.refusals.to_pylist() if row["trials"] > row["of_candidates"]]
    if refusals:
        yield from ("", "Refused by the device's rules")
    for refusal in refusals:
        yield f"  {cell(refusal['rule'])}: {counted(refusal['trials'], 'trial')}, such as"
        yield from wrapped(cell(refusal["example"]), width, "    ")
    yield from closing_lines(summary, width)


def _failures(summary: Summary, width: int) -> Iterator[str]:
    failures = summary.failures.filter(pc.invert(summary.failures["is_candidate"].fill_null(False)))
    if len(failures):
        yield from ("", "Failures")
    for row in failures.slice(0, MAX_FAILURES).to_pylist():
        title = problem_title(row)
        what = f"{row['status']} {row['trial_id']}: {title}, {configuration(row)}"
        yield from wrapped(what, width, "  ", hanging="  ")
        for line in (row["reason"] or "").splitlines():
            yield from wrapped(line, width, "    ")
    if (more := len(failures) - MAX_FAILURES) > 0:
        yield f"  ... and {more:,} more. All of them:"
        yield '  farm query "SELECT trial_id, status, reason FROM history'
        yield f"    WHERE run_id = '{summary.run.run_id}' AND status IN {FAULTS}\""


def _trust(winners: list[Row]) -> str:
    """These rows are of one op and device, but only some may be like a board's."""
    known = [row for row in winners if row["board_error"] is not None]
    if len(winners) == 1 or not known:
        return f"Trust: {trust_text(winners[0], winners[0]['runtime_us'])}."
    names: dict[str, list[str]] = {}
    for row in known:
        names.setdefault(trust_text(row), []).append(f"{shape_text(row)} {row['dtype']}")
    if len(names) > 1:
        texts = [f"for {', '.join(problems)}, {text}" for text, problems in names.items()]
    else:
        texts = list(names)
    if unknown := [f"{shape_text(row)} {row['dtype']}" for row in winners if row not in known]:
        texts.append(f"no board data is on record for {', '.join(unknown)}")
    return f"Trust: {'; '.join(texts)}."


def _problems(summary: Summary, width: int) -> Iterator[str]:
    shown = with_rates(summary, MAX_PROBLEMS).to_pylist()
    places = {_candidate(row): row for row in summary.leaderboard.to_pylist()}
    shown = [row | {"as_candidate": places.get(_candidate(row))} for row in shown]
    groups: dict[tuple[str, str], list[Row]] = {}
    measured = [row for row in shown if row["timing"] == "measured" and row["trial_id"]]
    for row in (row for row in shown if row not in measured):
        title = ", ".join(
            [f"{row['op']} on {row['device']}", *unusual_params(row, of_problem=True)]
        )
        groups.setdefault((title, row["timing"]), []).append(row)
    for (title, timing), rows in groups.items():
        yield ""
        yield from wrapped(f"Best {title} ({timing} time)", width)
        yield from _best_table(rows, summary.ties, width)
        if timing != "measured" and (won := [row for row in rows if row["trial_id"]]):
            yield from wrapped(_trust(won), width)
    yield from _measured(measured, summary.measurements, width)
    if (more := len(summary.problems) - MAX_PROBLEMS) > 0:
        yield f"... and {counted(more, 'more problem')}, which --format csv lists."
    if winners := [row for row in shown if row["trial_id"] and row not in measured]:
        errors = sorted({row["time_error"] for row in winners if row["ties"]})
        if errors or not places:
            yield ""
        if errors:
            error = " or ".join(f"{100 * error:.3g}%" for error in errors)
            yield from wrapped(
                f"~ ties with the best within the model's error of {error}: "
                "on a board, either may win.",
                width,
            )
        command = f"farm explain {short_id(winners[0]['trial_id'])}"
        if winners[0]["op"] == "script":  # explain does not run a script again
            command = "farm run --explain SCRIPT"
        if not places:  # a leaderboard ends with a hint of its own
            yield f"To see where a trial's time goes: {command}"


def _candidate(row: Row) -> tuple[str, str, str]:
    return row["device"], row["op"], row["kernel"]


def _measured(problems: Sequence[Row], measurements: pa.Table, width: int) -> Iterator[str]:
    for row in problems:
        of_trial = measurements.filter(pc.field("best_trial_id") == row["trial_id"])
        yield ""
        title = problem_title(row)
        yield from wrapped(f"Profile of {title} (measured time)", width)
        yield from profiler_lines(of_trial.to_pylist(), _measured_configuration, width)
        if rate := rate_text(row):
            yield f"    The fastest reaches {rate}."
        yield from _remarks(row, width)
    if problems:
        yield ""
        yield "* has the lowest median. ~ ties with it within the noise: either may win."


def _measured_configuration(row: Row) -> str:
    kernels = real_device(row["device"]).specs if row["device"] in REAL_DEVICES else {}
    kernel = kernels.get(row["op"], {}).get(row["kernel"])
    tile = [] if row["tile"] == "[]" else [row["tile"]]
    order = [row["loop_order"]] if kernel is None or kernel.takes_order else []
    return " ".join([cell(row["kernel"]), *tile, *order, *unusual_params(row, of_problem=False)])


def _best_table(rows: Sequence[Row], ties: pa.Table, width: int) -> Iterator[str]:
    """Per problem: the figures, the best configuration, and the closest that tie with it."""
    header = ["shape", "dtype", "time us", "spread", "ties", "bound", "abs err"]
    figures = [[shape_text(row), row["dtype"], *_figures(row)] for row in rows]
    first, *rest = aligned([header, *figures], right={2, 3, 4, 6})
    yield first
    for row, line in zip(rows, rest, strict=True):
        yield line
        if names := sweep_names(row):
            yield from wrapped(f"for {names}", width, "  ", "  ")
        if row["trial_id"] and not row["is_one_program"]:
            yield from _marked("*", row, "", width)
        if rate := rate_text(row):
            yield f"    {rate}"
        is_untuned = row["is_one_program"] or (row["as_candidate"] and row["as_written"])
        if row["baseline_us"] is not None and row["trials"] > 1 and not is_untuned:
            written = f"{row['baseline_us']:,.2f} us"
            yield f"    {row['gain']:,.2f}x the speed of the kernel as written ({written})"
        yield from _remarks(row, width)
        if row["ties"]:
            trial_ties = ties.filter(pc.field("best_trial_id") == row["trial_id"])
            for tie in trial_ties.slice(0, MAX_TIES).to_pylist():
                yield from _marked("~", tie, f" ({tie['slowdown'] - 1:+.1%})", width)


def _marked(mark: str, row: Row, suffix: str, width: int) -> list[str]:
    text = f"{mark} {short_id(row['trial_id'])} {configuration(row)}{suffix}"
    return wrapped(text, width, "  ", "  ")


def _remarks(problem: Row, width: int) -> Iterator[str]:
    for remark in remarks(problem):
        yield from wrapped(remark, width, "    ", "  ")


def _figures(row: Row) -> list[str]:
    if row["trial_id"] is None:
        return ["-", "-", "-", "-", "refused" if row["invalid"] == row["trials"] else "failed"]
    error = "unchecked" if row["max_abs_err"] is None else f"{row['max_abs_err']:.1e}"
    times = [f"{row['runtime_us']:,.2f}", f"{row['spread']:,.1f}x"]
    return [*times, cell(row["ties"]), cell(row["bound"]), error]
