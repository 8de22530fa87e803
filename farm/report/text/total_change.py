"""The change between the totals of two steps, as text."""

from collections.abc import Iterator, Sequence

from farm.analysis.ranking.total_change import TotalChange
from farm.base.text import counted, first_few, printable, wrapped
from farm.report.step import TOTAL_NAME, lacking_text, time_text
from farm.report.text.layout import labelled
from farm.runs.naming import Row
from farm.store.step import Step

_MOST_SWEEPS = 12  # for all devices together
_FEWEST_SWEEPS = 3  # for each
_MOST_NAMES = 3


def totals_lines(changes: Sequence[TotalChange], width: int) -> Iterator[str]:
    table = [["device", "A total us", "B total us", "change", ""]]
    for change in changes:
        a, b = change.a, change.b
        figures = _figures(a.total_us, b.total_us)
        table.append([_devices(change), *figures, "incomplete" * (not change.complete)])
        if a.communication_us or b.communication_us:
            table.append(["  communication", *_figures(a.communication_us, b.communication_us), ""])
    timings = " and ".join(dict.fromkeys(change.a.timing for change in changes))
    yield from wrapped(f"{TOTAL_NAME} ({timings} time)", width)
    yield from labelled(table, {1, 2, 3}, width)


def change_lines(changes: Sequence[TotalChange], width: int) -> Iterator[str]:
    """What each total lacks, and then the changes in words."""
    lacking = (
        f"{side}'s total is incomplete. {lacking_text(step)}"
        for change in changes
        for side, step in (("A", change.a), ("B", change.b))
        if not step.complete
    )
    for text in (*dict.fromkeys(lacking), *map(_change_text, changes)):
        yield from wrapped(text, width, "", "  ")


def _figures(a_us: float | None, b_us: float | None) -> list[str]:
    return [time_text(a_us), time_text(b_us), f"{b_us / a_us - 1:+.1%}" if a_us and b_us else "-"]


def moved_lines(changes: Sequence[TotalChange], width: int) -> Iterator[str]:
    """The sweeps whose time moved the most."""
    most = max(_FEWEST_SWEEPS, _MOST_SWEEPS // len(changes)) if changes else 0
    for change in changes:
        unsolved = change.a.unsolved + change.b.unsolved
        rows = [row for row in change.sweeps.to_pylist() if _moved_us(row)]
        rows.sort(key=lambda row: -abs(_moved_us(row)))
        if not rows:
            continue
        table = [["sweep", "A total us", "B total us", "change", "moved us"]]
        for row in rows[:most]:
            a, b, size = _figures(row["a_us"], row["b_us"])
            times = [_or_why(a, row, change.a), _or_why(b, row, change.b)]
            moved = "?" if row["sweep"] in unsolved else f"{_moved_us(row):+,.2f}"
            table.append([printable(row["sweep"]), *times, size, moved])
        if rest := rows[most:]:
            a_us, b_us = (sum(row[side] or 0 for row in rest) for side in ("a_us", "b_us"))
            name = counted(len(rest), "other sweep")
            table.append([name, *_figures(a_us, b_us), f"{b_us - a_us:+,.2f}"])
        yield ""
        yield from wrapped(f"Where the time moved on {_devices(change)}", width)
        yield from labelled(table, {1, 2, 3, 4}, width)


def _moved_us(row: Row) -> float:
    return (row["b_us"] or 0) - (row["a_us"] or 0)


def _or_why(time: str, row: Row, step: Step) -> str:
    return "no winner" if row["sweep"] in step.unsolved else time


def _change_text(change: TotalChange) -> str:
    a, b = (
        ("no time" if step.total_us is None else f"{time_text(step.total_us)} us")
        + " (incomplete)" * (not step.complete)
        for step in (change.a, change.b)
    )
    size = "" if change.ratio is None else f", {change.ratio - 1:+.1%}"
    return f"{TOTAL_NAME} on {_devices(change)}: {a} -> {b} {change.a.timing}{size}"


def verdict_text(change: TotalChange, with_devices: bool) -> str:
    total = "B's total" + f" on {_devices(change)}" * with_devices
    match change.verdict:
        case "failing":
            return f"{total} counts {counted(change.b.disproved, 'winner')} known to be wrong"
        case "missing":
            return f"{total} lacks a winner of {first_few(change.newly_unsolved, _MOST_NAMES)}"
        case "inconclusive":
            return f"{total} cannot be judged, since the two are incomplete in different ways"
    assert change.timed_ratio
    size = f"{abs(change.timed_ratio - 1):.1%} {'lower' if change.timed_ratio < 1 else 'higher'}"
    text = f"{total} is {'the same' if change.timed_ratio == 1 else size}"
    return text if change.complete else f"{text}, but incomplete: only what is timed is compared"


def _devices(change: TotalChange) -> str:
    return printable(" -> ".join(dict.fromkeys((change.a.device, change.b.device))))
