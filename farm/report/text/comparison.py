"""A comparison as a person reads it."""

import math
from collections.abc import Iterator, Sequence

import pyarrow.compute as pc

from farm.analysis.ranking.comparison import REGRESSIONS, Comparison
from farm.base.text import counted, wrapped
from farm.report.text.layout import cell, labelled
from farm.report.text.total_change import change_lines, moved_lines, totals_lines, verdict_text
from farm.runs.naming import Row, configuration, problem_title, short_id, unusual_params
from farm.runs.stored_rows import select

MAX_LISTED = 10

_HEADINGS = {
    "failing": "Newly failing",
    "missing": "Missing from B",
    "slower": "Slower",
    "inconclusive": "Inconclusive",
    "faster": "Faster",
}

_BY_PROBLEM = """
SELECT {axis} AS value, problem_id, device, op, timing, any_value(params) AS params,
       any_value(problem_params) AS problem_params, sum(ln(ratio)) AS logs, max(ratio) AS worst,
       count(*) AS compared, count(*) FILTER (verdict = 'slower') AS slower,
       count(*) FILTER (verdict = 'inconclusive') AS inconclusive
FROM trials WHERE ratio > 0 GROUP BY ALL
"""


def comparison_lines(found: Comparison, width: int) -> Iterator[str]:
    if found.by:
        yield from _axis_lines(found, found.by, width)
        return
    jobs = [f"{step.job}, " for each in found.totals[:1] for step in (each.a, each.b)] or ["", ""]
    for side, job, title in zip("AB", jobs, (found.a, found.b), strict=True):
        yield from wrapped(f"{side}: {job}{title}", width, "", "   ")
    if found.totals:
        yield from ("", *totals_lines(found.totals, width), *moved_lines(found.totals, width))
    for verdict, heading in _HEADINGS.items():
        if (count := found.counts[verdict]) and (verdict == "failing" or not found.by_totals):
            yield ""
            shown = f", the first {MAX_LISTED}; CSV and JSON have all" * (count > MAX_LISTED)
            yield f"{heading} ({count:,}{shown})"
            rows = found.trials.filter(pc.field("verdict") == verdict).slice(0, MAX_LISTED)
            for row in rows.to_pylist():
                yield from _pair_lines(row, width)
    yield ""
    yield from conclusion_lines(found, width)


def conclusion_lines(found: Comparison, width: int) -> Iterator[str]:
    noun = "problem" if found.best else "trial"
    if found.by_totals:
        yield from _judged_by_totals(found, noun, width)
        return
    counts = ", ".join(f"{count:,} {name}" for name, count in found.counts.items() if count)
    yield from wrapped(f"{counted(len(found.trials), noun)}: {counts}", width)
    for mean in found.means.to_pylist():
        yield from wrapped(
            f"Geometric mean of B / A: {mean['geometric_mean']:.3f} "
            f"({mean['timing']} time, {counted(mean['compared'], noun)})",
            width,
        )
    yield from change_lines(found.totals, width)
    yield from note_lines(found, width)
    regressions = counted(sum(found.counts[name] for name in REGRESSIONS), "regression")
    yield f"{'ok' if found.ok else 'FAILED'}: {regressions} at a threshold of {found.threshold:g}%"


def _judged_by_totals(found: Comparison, noun: str, width: int) -> Iterator[str]:
    yield from note_lines(found, width)
    text = "The steps' problems differ, so their totals are judged, at a threshold of "
    yield from wrapped(f"{text}{found.threshold:g}%.", width)
    yield from change_lines(found.totals, width)
    verdicts = [verdict_text(change, len(found.totals) > 1) for change in found.totals]
    if failing := found.counts["failing"]:
        verdicts.insert(0, f"{counted(failing, noun)} newly failing")
    yield from wrapped(f"{'ok' if found.ok else 'FAILED'}: {'; '.join(verdicts)}", width, "", "  ")


def note_lines(found: Comparison, width: int) -> Iterator[str]:
    for note in found.notes:
        yield from wrapped(f"note: {note}", width, "", "  ")


def _pair_lines(row: Row, width: int) -> Iterator[str]:
    trial_id = row["b_trial_id"] or row["a_trial_id"]
    a, b = (
        (row[f"{side}_status"] or "absent") if time is None else f"{time:,.2f} us"
        for side in "ab"
        for time in [row[f"{side}_us"]]
    )
    change = f"{a} -> {b}"
    if row["ratio"] is not None:
        noise = "" if row["noise"] is None else f", noise {row['noise']:.1%}"
        # A gain is measured as the threshold is: A's time over B's.
        size = f"{row['ratio'] - 1:+.1%}"
        if row["verdict"] == "faster":
            size = f"{1 / row['ratio']:,.3f}x as fast"
        change = f"{size}: {change} {row['timing']}{noise}"
    elif row["reason"]:
        change += f": {row['reason']}"
    yield from wrapped(f"{short_id(trial_id)} {problem_title(row)}", width, "  ", "  ")
    for text in (configuration(row), change):
        yield from wrapped(text, width, "    ", "  ")
    if row["a_trial_id"] not in (None, trial_id):
        yield f"    A's winner was another trial, {short_id(row['a_trial_id'])}"


def _axis_lines(found: Comparison, axis: str, width: int) -> Iterator[str]:
    what = f"each {axis}'s winner per problem" if found.best else f"trials equal but for {axis}"
    yield from wrapped(f"In {found.a}, {what}, as time over the fastest of them", width)
    # Problems with another layout or device can have the opposite winner, so they are not pooled.
    groups: dict[tuple[str, str], dict[str, list[Row]]] = {}
    for row in select(_BY_PROBLEM.format(axis=axis), trials=found.trials).to_pylist():
        place = row["op"] + f" on {row['device']}" * (axis != "device")
        title = ", ".join([place, *unusual_params(row, of_problem=True)])
        groups.setdefault((title, row["timing"]), {}).setdefault(row["value"], []).append(row)
    for (title, timing), by_value in sorted(groups.items()):
        yield ""
        yield from wrapped(f"{title} ({timing} time)", width)
        yield from _axis_table(axis, by_value, timing == "measured", width)
    yield ""
    yield f"slower: by more than {found.threshold:g}%"
    yield from note_lines(found, width)


def _axis_table(axis: str, by_value: dict[str, list[Row]], measured: bool, width: int) -> list[str]:
    def mean(rows: Sequence[Row]) -> float:
        return math.exp(sum(row["logs"] for row in rows) / sum(row["compared"] for row in rows))

    counts = ["compared", "slower", *["inconclusive"] * measured]
    table = [[axis, "geometric mean", "worst", *counts]] + [
        [cell(value), f"{mean(rows):.3f}", f"{max(row['worst'] for row in rows):.3f}"]
        + [f"{sum(row[name] for row in rows):,}" for name in counts]
        for value, rows in sorted(by_value.items(), key=lambda item: (mean(item[1]), item[0]))
    ]
    return labelled(table, range(1, 6), width)
