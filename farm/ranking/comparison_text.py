"""A comparison as a person reads it."""

from collections.abc import Iterator

import pyarrow.compute as pc

from farm.ranking.comparison import REGRESSIONS, Comparison
from farm.ranking.rows import Row, problem_title
from farm.report.summary import SHORT_ID_LENGTH, configuration
from farm.report.text import aligned, cell, counted, wrapped

MAX_LISTED = 10

_HEADINGS = {
    "failing": "Newly failing",
    "missing": "Missing from B",
    "slower": "Slower",
    "inconclusive": "Inconclusive",
    "faster": "Faster",
}


def comparison_lines(found: Comparison, width: int) -> Iterator[str]:
    if found.by:
        yield from _axis_lines(found, found.by, width)
        return
    yield from wrapped(f"A: {found.a}", width)
    yield from wrapped(f"B: {found.b}", width)
    for verdict, heading in _HEADINGS.items():
        if count := found.counts[verdict]:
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
    counts = ", ".join(f"{count:,} {name}" for name, count in found.counts.items() if count)
    yield from wrapped(f"{counted(len(found.trials), noun)}: {counts}", width)
    for mean in found.means.to_pylist():
        yield (
            f"Geometric mean of B / A: {mean['geometric_mean']:.3f} "
            f"({mean['timing']} time, {counted(mean['compared'], noun)})"
        )
    lost = (pc.field("a_status") == "passed") & (pc.field("b_status") == "unchecked")
    if unchecked := len(found.trials.filter(lost)):
        yield f"B did not check the values of {counted(unchecked, noun)} that passed in A."
    regressions = counted(sum(found.counts[name] for name in REGRESSIONS), "regression")
    yield f"{'ok' if found.ok else 'FAILED'}: {regressions} at a threshold of {found.threshold:g}%"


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
        change = f"{row['ratio'] - 1:+.1%}: {change} {row['timing']}{noise}"
    elif row["reason"]:
        change += f": {row['reason']}"
    yield from wrapped(f"{trial_id[:SHORT_ID_LENGTH]} {problem_title(row)}", width, "  ", "  ")
    for text in (configuration({**row, "trial_id": trial_id}), change):
        yield from wrapped(text, width, "    ", "  ")


def _axis_lines(found: Comparison, axis: str, width: int) -> Iterator[str]:
    what = f"each {axis}'s winner per problem" if found.best else f"trials equal but for {axis}"
    yield from wrapped(f"In {found.a}, {what}, as time over the fastest of them", width)
    means = found.means.to_pylist()
    for op, timing in dict.fromkeys((row["op"], row["timing"]) for row in means):
        yield ""
        yield from wrapped(f"{op} ({timing} time)", width)
        counts = ["compared", "slower", *["inconclusive"] * (timing == "measured")]
        rows = [
            [cell(row[axis]), f"{row['geometric_mean']:.3f}", f"{row['max_ratio']:.3f}"]
            + [f"{row[name]:,}" for name in counts]
            for row in means
            if (row["op"], row["timing"]) == (op, timing)
        ]
        yield from aligned([[axis, "geometric mean", "worst", *counts], *rows], range(1, 6))
