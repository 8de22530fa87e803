"""Exported configurations as a table."""

import re
from collections.abc import Iterator, Sequence

from farm.base.text import wrapped
from farm.board.exports.settings import families
from farm.report.text.layout import aligned, fits
from farm.runs.naming import Row, configuration, short_id
from farm.runs.stored_rows import overridden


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
        header, *lines = aligned([["rank", "trial", "time us", "slowdown"], *figures], {0, 2, 3})
        yield f"{header}  configuration"
        for row, line in zip(worst_cases, lines, strict=True):
            unchecked = ["unchecked"] * (row["status"] == "unchecked")
            text = ", ".join([configuration(row), *overridden(row), *row["where"], *unchecked])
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
