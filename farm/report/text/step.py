"""A step as a table of text."""

from collections.abc import Iterator

from farm.base.text import wrapped
from farm.report.step import COLUMNS, labels, problem_words, remarks, shown_rows, title
from farm.report.text.layout import aligned, fits, labelled
from farm.store.step import Step

MAX_ROWS = 100


def step_lines(step: Step, width: int) -> Iterator[str]:
    rows = shown_rows(step, MAX_ROWS)
    table = [
        ["sweep", *(column.header for column in COLUMNS)],
        *(
            [label, *(column.cell(row) for column in COLUMNS)]
            for row, label in zip(rows, labels(rows), strict=True)
        ),
        ["total", *(column.total(step) for column in COLUMNS)],
    ]
    right = {at for at, column in enumerate(COLUMNS, 1) if column.is_number}
    # Params can be very long, and the best trials below list them.
    problems = ["problem", *(" ".join(problem_words(row)[:2]) for row in rows), ""]
    wide = aligned([[*cells, its] for cells, its in zip(table, problems, strict=True)], right)
    yield from wrapped(title(step), width)
    yield from wide if fits(wide, width) else labelled(table, right, width)
    for remark in remarks(step, rows):
        yield from wrapped(remark, width, "", "  ")
