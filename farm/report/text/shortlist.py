"""Configurations as tables: those exported, those compiled, and those of a dispatch table."""

import re
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from farm.base.text import printable, wrapped
from farm.board.exports.settings import families
from farm.report.text.layout import aligned, fits
from farm.runs.naming import Row, problem_title, short_id
from farm.runs.stored_rows import full_configuration

RANGE_HEADER = ("low", "high", "slowdown", "between")


def shortlist_lines(rows: Sequence[Row], width: int) -> Iterator[str]:
    for number, (title, worst_cases) in enumerate(families(rows)):
        yield from [""] * bool(number)
        yield from wrapped(f"{title} ({worst_cases[0]['timing']} time)", width, "", "  ")
        figures = [
            [
                str(row["rank"]),
                short_id(row["trial_id"]),
                f"{row['runtime_us']:,.2f}",
                f"{row['slowdown']:.2f}x",
            ]
            for row in worst_cases
        ]
        header = ["rank", "trial", "time us", "slowdown"]
        yield from _with_configurations(aligned([header, *figures], {0, 2, 3}), worst_cases, width)


def compilation_lines(rows: Sequence[Row], width: int) -> Iterator[str]:
    for number, (_, family) in enumerate(groupby(rows, itemgetter("family"))):
        judged = [
            {
                **row,
                "warnings": [printable(row["reason"] or "")] * (not row["compiled"]),
            }
            for row in family
        ]
        yield from [""] * bool(number)
        title = f"{problem_title(judged[0])} ({judged[0]['timing']} time)"
        yield from wrapped(title, width, "", "  ")
        figures = [
            [
                str(row["rank"]),
                short_id(row["trial_id"]),
                f"{row['runtime_us']:,.2f}",
                "builds" if row["compiled"] else "refused",
            ]
            for row in judged
        ]
        header = ["rank", "trial", "time us", "verdict"]
        yield from _with_configurations(aligned([header, *figures], {0, 2}), judged, width)


def dispatch_lines(records: Sequence[Row], within: float, width: int) -> Iterator[str]:
    for _, family in groupby(records, itemgetter("family")):
        ranges = [
            {**row, "warnings": [f"warning: {text}" for text in row["warnings"]]} for row in family
        ]
        yield from wrapped(f"{ranges[0]['title']} ({ranges[0]['timing']} time)", width, "", "  ")
        lines = aligned([RANGE_HEADER, *map(range_figures, ranges)], range(4))
        yield from (*_with_configurations(lines, ranges, width), "")
    yield from wrapped(ranges_remark(within), width)


def range_figures(row: Row) -> list[str]:
    between = f"{row['worst_between']:.2f}x" if row["worst_between"] else "-"
    return [str(row["low"]), str(row["high"]), f"{row['worst_slowdown']:.2f}x", between]


def ranges_remark(within: float) -> str:
    return (
        "slowdown: the worst against the best usable time of each searched size, "
        f"within {within:g}%. between: the worst against a neighbour's configuration, "
        "at the other sizes where both were timed."
    )


def _with_configurations(figures: Sequence[str], rows: Sequence[Row], width: int) -> Iterator[str]:
    """`figures` has a header, and then a line for each row."""
    header, *lines = figures
    yield f"{header}  configuration"
    for row, line in zip(rows, lines, strict=True):
        text = full_configuration(row)
        first, *rest = _phrases(text, width, " " * (len(line) + 2))
        if fits([first, *rest], width):
            yield from (line + first[len(line) :], *rest)
        else:
            yield from (line, *_phrases(text, width, " " * 6))
        for warning in row["warnings"]:
            yield from wrapped(warning, width, " " * 6, "  ")


def _phrases(text: str, width: int, indent: str) -> list[str]:
    """Wrapped at commas alone."""
    glued = re.sub(r"(?<!,) ", "\N{NO-BREAK SPACE}", text)
    return [line.replace("\N{NO-BREAK SPACE}", " ") for line in wrapped(glued, width, indent)]
