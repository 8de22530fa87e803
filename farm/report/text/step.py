"""A run's step as text: where its time goes, and then its total."""

from collections.abc import Iterator, Sequence
from math import inf

import pyarrow.compute as pc

from farm.base.text import counted, first_few, printable, wrapped
from farm.report import step as words
from farm.report.step import time_text
from farm.report.text.layout import aligned, fits, labelled
from farm.runs.naming import Row, is_communication, short_id
from farm.store.step import Step

_MOST_ROWS = 16
_MOST_ROWS_SIDE_BY_SIDE = 12
_LABEL_WIDTH = 22  # what the devices' columns leave to the sweeps' names


def totals_lines(steps: Sequence[Step], width: int) -> Iterator[str]:
    """The totals of several devices, the fastest first."""
    if len(steps) < 2:
        return
    talks = any(step.communication_us for step in steps)
    table = [["device", "total us", "slowdown", "board x", *["communication"] * talks, ""]]
    timings = dict.fromkeys(step.timing for step in steps)
    for step in _fastest_first(steps):
        slowdown = "-"
        if step.total_us and not step.missing:
            slowdown = f"{step.total_us / (_fastest(steps, step.timing).total_us or inf):.2f}x"
        marks = [step.timing] * (len(timings) > 1) + ["incomplete"] * (not step.complete)
        table.append(
            [
                *(printable(step.device), time_text(step.total_us), slowdown),
                words.total_on_board(step) or "-",
                *[words.share_text(step.communication_us, step)] * talks,
                ", ".join(marks),
            ]
        )
    yield ""
    yield f"{words.TOTAL_NAME} ({' and '.join(timings)} time)"
    yield from labelled(table, range(1, len(table[0]) - 1), width)


def _fastest_first(steps: Sequence[Step]) -> list[Step]:
    """A total that lacks a winner is too low, so it comes after those that lack none."""
    return sorted(steps, key=lambda step: (step.timing, step.missing > 0, step.total_us or inf))


def _fastest(steps: Sequence[Step], timing: str) -> Step:
    return next(step for step in _fastest_first(steps) if step.timing == timing)


def steps_lines(steps: Sequence[Step], width: int, everything: bool) -> Iterator[str]:
    """The costliest rows, what a reader must know to trust the total, and last that total."""
    if not steps:
        return
    if len(steps) == 1 or everything:
        for step in steps:
            yield from ("", *_step_lines(step, len(step.rows) if everything else _MOST_ROWS, width))
    else:
        yield from ("", *_side_by_side(_fastest_first(steps), width))
    yield ""
    yield from wrapped(_answer(steps), width, "", "  ")


def _answer(steps: Sequence[Step]) -> str:
    if len(steps) == 1:
        return words.saving_text(steps[0]) or words.total_text(steps[0])
    timing = "simulated" if any(step.timing == "simulated" for step in steps) else "measured"
    best = _fastest(steps, timing)
    if best.missing:
        return "No device has a winner for every problem, so every total is incomplete."
    text = f"Fastest device: {best.device}, with {time_text(best.total_us)} us {timing}"
    return text + ", incomplete" * (not best.complete) + _doubt(best, steps)


def _doubt(best: Step, steps: Sequence[Step]) -> str:
    """A lead rests on assumed links if the two devices' times on them differ, and could undo it."""
    for rival in _fastest_first(steps):
        if rival is best or rival.timing != best.timing or rival.missing:
            continue
        lead_us = (rival.total_us or 0) - (best.total_us or 0)
        less_us, more_us = sorted(map(words.assumed_us, (best, rival)))
        if best.total_us and less_us < more_us and 0 < lead_us <= more_us:
            lead = f"{lead_us / best.total_us:.1%}"
            return f". Its lead of {lead} over {rival.device} rests on assumed links."
    return ""


def _step_lines(step: Step, most: int, width: int) -> Iterator[str]:
    rows, columns = words.shown_rows(step, most), words.columns_of(step)
    table = [["sweep", *(column.header for column in columns), "problem"]] + [
        [label, *(column.cell(row) for column in columns), " ".join(words.problem_words(row)[:2])]
        for row, label in zip(rows, words.labels(rows), strict=True)
    ]
    table += [[*cells, ""] for cells in words.closing_rows(step, rows)]
    right = {at for at, column in enumerate(columns, 1) if column.is_number}
    wide = aligned(table, right)
    yield from wrapped(words.title(step), width)
    yield from wide if fits(wide, width) else labelled([row[:-1] for row in table], right, width)
    for remark in (*words.remarks(step), *_explain_hint(rows)):
        yield from wrapped(remark, width, "", "  ")


def _explain_hint(rows: Sequence[Row]) -> list[str]:
    simulated = (row for row in rows if row["trial_id"] and row["timing"] == "simulated")
    return [
        f"To see where {row['sweep']}'s time goes: farm explain {short_id(row['trial_id'])}"
        for row in simulated
        if not is_communication(row)
    ][:1]


def _side_by_side(steps: Sequence[Step], width: int) -> Iterator[str]:
    """Each row's total on as many devices as have room."""
    headers, used = list[str](), _LABEL_WIDTH
    for step in steps:
        used += 2 + max(len(step.device), len(time_text(step.total_us)), len("incomplete"))
        if used > width and headers:
            break
        headers.append(printable(step.device))
    shown = steps[: len(headers)]
    costliest: dict[object, Row] = {}
    for step in shown:
        for row in words.shown_rows(step, _MOST_ROWS_SIDE_BY_SIDE):
            costliest.setdefault(_key(row), row)
    rows = list(costliest.values())[:_MOST_ROWS_SIDE_BY_SIDE]
    names = ["sweep", *words.labels(rows), "other rows", "total", "  communication", ""]
    columns = [[name, *_column(step, rows)] for name, step in zip(headers, shown, strict=True)]
    table = [cells for cells in zip(names, *columns, strict=True) if any(cells[1:])]
    which = f", on {len(shown)} of {counted(len(steps), 'device')}" * (len(shown) < len(steps))
    yield f"Where the time goes (total us{which})"
    yield from labelled(table, range(1, len(shown) + 1), width)
    for remark in _remarks(steps):
        yield from wrapped(remark, width, "", "  ")


def _key(row: Row) -> object:
    """Equal for the rows that differ only in their device."""
    return row["sweep_index"], row["dtype"], tuple(row["shape"]), row["params"]


def _column(step: Step, rows: Sequence[Row]) -> list[str]:
    sweeps = pc.field("sweep_index").isin([row["sweep_index"] for row in rows])
    by_key = {_key(row): row for row in step.rows.filter(sweeps).to_pylist()}
    own = [by_key.get(_key(row)) for row in rows]
    listed = [row for row in own if row]
    return [
        *((row["no_winner"] or time_text(row["total_us"])) if row else "-" for row in own),
        time_text(words.others_us(step, listed)) * (len(listed) < len(step.rows)),
        time_text(step.total_us),
        time_text(step.communication_us) * bool(step.communication_us),
        "incomplete" * (not step.complete),
    ]


def _remarks(steps: Sequence[Step]) -> list[str]:
    """Each remark once. One that does not hold for every device names those for which it does."""
    devices: dict[str, list[str]] = {}
    for step in steps:
        for remark in words.remarks(step, with_range=False):
            devices.setdefault(remark, []).append(step.device)
    if len({(len(step.rows), *step.rows["sweep_index"].unique()) for step in steps}) > 1:
        devices["The job's `where` gives the devices different rows."] = [s.device for s in steps]
    return [
        text if len(names) == len(steps) else f"On {first_few(names, 3)}: {text}"
        for text, names in devices.items()
    ]
