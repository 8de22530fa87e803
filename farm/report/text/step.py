"""A step, or the change between two, as a table of text."""

from collections.abc import Iterator

from farm.analysis.ranking.total_change import TotalChange
from farm.base.text import printable, wrapped
from farm.report.step import (
    TOTAL_NAME,
    columns_of,
    labels,
    problem_words,
    remarks,
    shown_rows,
    time_text,
    title,
)
from farm.report.text.layout import aligned, fits, labelled
from farm.store.step import Step

MAX_ROWS = 100


def step_lines(step: Step, width: int) -> Iterator[str]:
    rows, columns = shown_rows(step, MAX_ROWS), columns_of(step)
    table = [
        ["sweep", *(column.header for column in columns)],
        *(
            [label, *(column.cell(row) for column in columns)]
            for row, label in zip(rows, labels(rows), strict=True)
        ),
        ["total", *(column.total(step) for column in columns)],
    ]
    right = {at for at, column in enumerate(columns, 1) if column.is_number}
    # Params can be very long, and the best trials below list them.
    problems = ["problem", *(" ".join(problem_words(row)[:2]) for row in rows), ""]
    wide = aligned(
        [[*cells, problem] for cells, problem in zip(table, problems, strict=True)], right
    )
    yield from wrapped(title(step), width)
    yield from wide if fits(wide, width) else labelled(table, right, width)
    for remark in remarks(step, rows):
        yield from wrapped(remark, width, "", "  ")


def change_lines(change: TotalChange, width: int) -> Iterator[str]:
    table = [["sweep", "A total us", "B total us", "change"]]
    for row in change.sweeps.slice(0, MAX_ROWS).to_pylist():
        a_us, b_us = row["a_us"], row["b_us"]
        size = f"{b_us / a_us - 1:+.1%}" if a_us and b_us else "-"
        table.append([printable(row["sweep"]), time_text(a_us), time_text(b_us), size])
    yield from wrapped(f"Step on {_devices(change)} ({change.a.timing} time)", width)
    yield from labelled(table, {1, 2, 3}, width)
    if len(change.sweeps) > MAX_ROWS:
        yield f"These are the first {MAX_ROWS} of {len(change.sweeps):,} sweeps."


def change_text(change: TotalChange) -> str:
    a, b = (
        ("no time" if step.total_us is None else f"{time_text(step.total_us)} us")
        + " (incomplete)" * (not step.complete)
        for step in (change.a, change.b)
    )
    size = "" if change.ratio is None else f", {change.ratio - 1:+.1%}"
    return f"{TOTAL_NAME} on {_devices(change)}: {a} -> {b} {change.a.timing}{size}"


def _devices(change: TotalChange) -> str:
    return printable(" -> ".join(dict.fromkeys((change.a.device, change.b.device))))
