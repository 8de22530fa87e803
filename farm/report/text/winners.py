"""The winners of many problems as one table, which has a row for each and the costliest first."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from math import inf

import pyarrow as pa

from farm.base.text import counted, printable, wrapped
from farm.report.rates import share_text
from farm.report.text.layout import aligned, cell, fits
from farm.runs.naming import (
    Row,
    configuration,
    is_users,
    shape_text,
    short_id,
    sweep_names,
    unusual_params,
)
from farm.store.queries import FAULTS

MOST_LINES = 28
_MOST_UNSOLVED = 5  # rows, which leaves room for the winners
_OF_PROBLEM = ("op", "shape", "dtype", "params", "problem_params")
NUMBERS = ("time us", "gain", "spread", "ties", "of roof", "abs err")
_DISPENSABLE = ("sweep", "abs err", "spread", "of roof")  # a narrow page drops them in this order

Columns = dict[str, list[str]]


def by_cost(problems: pa.Table) -> pa.Table:
    """Those with no winner, then the slowest. A problem's rows on all devices stay together."""
    times_us = [inf if us is None else us for us in problems["runtime_us"].to_pylist()]
    keys = _device_free_keys(problems)
    groups: dict[Hashable, list[int]] = {}
    for at in sorted(range(len(problems)), key=lambda at: -times_us[at]):
        groups.setdefault(keys[at], []).append(at)
    return problems.take(pa.array([at for group in groups.values() for at in group], pa.int64()))


def _device_free_keys(problems: pa.Table) -> Sequence[Hashable]:
    if len(problems["device"].unique()) == 1:
        return range(len(problems))
    return [
        (row["op"], shape_text(row), row["dtype"], *unusual_params(row, of_problem=True))
        for row in problems.select(_OF_PROBLEM).to_pylist()
    ]


def first_rows(problems: pa.Table) -> pa.Table:
    """As many as a table may show, of problems in the order of `by_cost`."""
    if len(problems) <= MOST_LINES:
        return problems
    is_unsolved = problems["trial_id"].is_null().to_pylist()
    unsolved = [at for at, flag in enumerate(is_unsolved) if flag][:_MOST_UNSOLVED]
    solved = [at for at, flag in enumerate(is_unsolved) if not flag][:MOST_LINES]
    return problems.take(sorted(unsolved + solved)[:MOST_LINES])


def figures(row: Row) -> dict[str, str]:
    if row["trial_id"] is None:
        has_failed = row["left_out"] or any(row[status] for status in FAULTS)
        blank = dict.fromkeys(("time us", "spread", "ties", "abs err"), "-")
        return blank | {"bound": "failed" if has_failed else "refused"}
    return {
        "time us": f"{row['runtime_us']:,.2f}",
        "spread": f"{row['spread']:,.1f}x",
        "ties": cell(row["ties"]),
        "bound": cell(row["bound"]),
        "abs err": "unchecked" if row["max_abs_err"] is None else f"{row['max_abs_err']:.1e}",
    }


def is_tuned(row: Row) -> bool:
    """Whether a user's kernel was timed as written, and in some other way too."""
    is_untuned = row["is_one_program"] or (row["as_candidate"] and row["as_written"])
    return row["baseline_us"] is not None and row["trials"] > 1 and not is_untuned


def winner_table(rows: Sequence[Row], problems: pa.Table) -> tuple[str, Columns]:
    """A title and all the columns, for a page of any width.

    `rows` are the first of `problems`, with their rates. All have one kind of timing.
    """
    shared = _shared(problems)
    return _title(shared, len(rows), problems), _columns(rows, shared) | {
        "trial": [short_id(row["trial_id"] or "-") for row in rows],
        "configuration": [_tersely(_choice(row, shared)) for row in rows],
    }


def winner_lines(rows: Sequence[Row], problems: pa.Table, width: int) -> Iterator[str]:
    """As much of `winner_table` as fits the width and a screen."""
    shared = _shared(problems)
    header, *lines = _narrowed(winner_table(rows, problems)[1], width)
    entries = [[line] for line in lines]
    if not fits([header, *lines], width):
        header, entries = _stacked(rows, shared, width)
    while sum(map(len, entries)) > MOST_LINES and len(entries) > 1:
        entries.pop()
    yield from wrapped(_title(shared, len(entries), problems), width)
    yield header
    yield from (line for entry in entries for line in entry)


def _shared(problems: pa.Table) -> Row:
    """What all rows have in common, which the title can say for them."""
    found = {}
    for name in ("op", "device", "kernel", "timing"):
        if len(values := problems[name].drop_null().unique()) == 1:
            found[name] = values[0].as_py()
    if "kernel" in found and not is_users(found):
        del found["kernel"]
    return found


def _title(shared: Row, shown: int, problems: pa.Table) -> str:
    title = f"Best {shared.get('op', 'trials')}"
    for word, name in (("of", "kernel"), ("on", "device")):
        title += f" {word} {shared[name]}" if name in shared else ""
    title += f" ({shared['timing']} time)"
    if shown < len(problems):
        title += f": {shown} of {len(problems):,} problems, by cost"
    return title


def _columns(rows: Sequence[Row], shared: Row) -> Columns:
    """A column is left out if the title says it, or if no row has anything in it."""

    def figure(name: str) -> Callable[[Row], str]:
        return lambda row: figures(row)[name]

    makers: dict[str, Callable[[Row], str]] = {
        "sweep": sweep_names,
        "op": lambda row: cell(row["op"]),
        "shape": shape_text,
        "dtype": lambda row: cell(row["dtype"]),
        "params": lambda row: printable(" ".join(unusual_params(row, of_problem=True))),
        "device": lambda row: cell(row["device"]),
        "time us": figure("time us"),
        "gain": lambda row: f"{row['gain']:,.2f}x" if is_tuned(row) else "",
        **{name: figure(name) for name in ("spread", "ties", "bound")},
        "of roof": lambda row: share_text(row["roof_share"]) if row["roof_share"] else "-",
        "abs err": figure("abs err"),
    }
    columns = {name: list(map(make, rows)) for name, make in makers.items() if name not in shared}
    return {name: cells for name, cells in columns.items() if set(cells) - {"", "-"}}


def _choice(row: Row, shared: Row) -> str:
    if row["trial_id"] is None:
        return ""
    if row["is_one_program"]:
        return "any"
    parts = configuration(row).split(", ")
    return ", ".join(part for part in parts if part != f"kernel={shared.get('kernel')}")


def _tersely(choice: str) -> str:
    """Under its heading, a tile and a loop order need no names."""
    return " ".join(
        part.removeprefix("tile ").removeprefix("order ") for part in choice.split(", ")
    )


def _narrowed(columns: Columns, width: int) -> list[str]:
    """The header and the rows, with as many of the dispensable columns as fit."""
    for dropped in range(len(_DISPENSABLE) + 1):
        kept = [name for name in columns if name not in _DISPENSABLE[:dropped]]
        right = {at for at, name in enumerate(kept) if name in NUMBERS}
        lines = aligned([kept, *zip(*(columns[name] for name in kept), strict=True)], right)
        if fits(lines, width):
            break
    return lines


def _stacked(rows: Sequence[Row], shared: Row, width: int) -> tuple[str, list[list[str]]]:
    """Each configuration has a line under its row, and so have params that leave no room."""
    columns = _columns(rows, shared)
    header, *lines = _narrowed(columns, width)
    params = [""] * len(rows)
    if not fits([header, *lines], width) and "params" in columns:
        params = columns["params"]
        header, *lines = _narrowed({k: v for k, v in columns.items() if k != "params"}, width)
    entries = []
    for row, line, given in zip(rows, lines, params, strict=True):
        below = [f"with {given}"] * bool(given)
        if row["trial_id"]:
            below.append(f"* {short_id(row['trial_id'])} {_choice(row, shared)}")
        entries.append([line])
        for text in below:
            entries[-1] += wrapped(text, width, "  ", "  ")
    return header, entries


def device_lines(problems: pa.Table, width: int) -> Iterator[str]:
    """The devices side by side, over the problems that have a winner on all of them."""
    devices = problems["device"].unique().to_pylist()
    if len(devices) < 2:
        return
    times_us: dict[Hashable, dict[str, float]] = {}
    rows = problems.select(["device", "runtime_us"]).to_pylist()
    for key, row in zip(_device_free_keys(problems), rows, strict=True):
        if row["runtime_us"]:
            times_us.setdefault(key, {})[row["device"]] = row["runtime_us"]
    if not (common := [times for times in times_us.values() if len(times) == len(devices)]):
        return
    sums = sorted((sum(times[device] for times in common), device) for device in devices)
    table = [[cell(device), f"{us:,.2f} us", f"{us / sums[0][0]:,.2f}x"] for us, device in sums]
    which = f"{counted(len(common), 'problem')} with a winner on every device"
    yield from ("", *wrapped(f"Sum of the best simulated times of {which}", width))
    yield from (f"  {line}" for line in aligned(table, right={1, 2}))
