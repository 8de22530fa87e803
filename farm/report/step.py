"""A step in words and cells, which the text summary and the HTML report both lay out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import pyarrow.compute as pc

from farm.base.text import counted, printable
from farm.runs.naming import Row, is_communication, shape_text, short_id, unusual_params
from farm.store.queries import Summary
from farm.store.step import Step

TOTAL_NAME = "Sum of the kernels' times"
_ENDS = ("board_low", "board_high")


@dataclass(frozen=True)
class Column:
    header: str
    cell: Callable[[Row], str]
    total: Callable[[Step], str] = lambda step: ""
    is_number: bool = True


def time_text(time_us: float | None) -> str:
    return "-" if time_us is None else f"{time_us:,.2f}"


def _bound(row: Row) -> str:
    return row["no_winner"] or row["bound"] or "-"


def _on_board(row: Row) -> str:
    if row["runtime_us"] is None or row["timing"] == "measured":
        return "-"
    if row["board_low"] is None:  # an earlier release stored only the median error
        return "?" if row["board_error"] is None else f"{row['board_error']:.0%} off"
    return _factors(row["board_low"], row["board_high"])


def _factors(low: float, high: float) -> str:
    return f"{low:.1f}-{high:.1f}"


def _total_on_board(step: Step) -> str:
    """The sums of the rows' ends, as if their errors all had one sign."""
    if not step.total_us or step.timing == "measured":
        return ""
    timed = step.rows.filter(pc.field("total_us").is_valid())
    if timed["board_low"].null_count:
        return "?" if timed["board_error"].null_count else ""
    return _factors(*(_sum(step, "total_us", end) / step.total_us for end in _ENDS))


def _range_remark(step: Step, shown: Sequence[Row]) -> str:
    text = "Eight in ten board times of a row's kind lay within `board x` times the simulated time."
    text += " ? means no board data on record." * any(_on_board(row) == "?" for row in shown)
    known = step.rows.filter(pc.field("board_low").is_valid())
    if step.has_board_times or not (known_us := pc.sum(known["total_us"]).as_py()):
        return text
    low_us, high_us = (_sum(step, "total_us", end) for end in _ENDS)
    which = "The total"
    if len(known) < pc.count(step.rows["total_us"]).as_py():
        which = f"The {known_us / step.total_us:.0%} of the total that has board data"
    return f"{text} {which} comes to between {low_us:,.1f} and {high_us:,.1f} us on a board."


# The figures of each row. A column that is added here appears on every page.
COLUMNS = (
    Column("time us", lambda row: time_text(row["runtime_us"])),
    Column("count", lambda row: "-" if row["count"] is None else f"{row['count']:,}"),
    Column(
        "total us", lambda row: time_text(row["total_us"]), lambda step: time_text(step.total_us)
    ),
    Column("share", lambda row: "-" if row["share"] is None else f"{row['share']:.1%}"),
    Column("board x", _on_board, _total_on_board),
    Column("bound", _bound, lambda step: "incomplete" * (not step.complete), is_number=False),
)


def _saving(row: Row) -> str:
    if row["saving_us"] is None:
        return "?" if row["board_us"] and row["runtime_us"] else "-"
    return time_text(row["saving_us"]) if row["saving_us"] else "none"


def _sum(step: Step, *factors: str) -> float:
    return sum(
        prod(row[name] or 0 for name in factors) for row in step.rows.select(factors).to_pylist()
    )


_TIME, _COUNT, *_, _ON_BOARD, _BOUND = COLUMNS
# The columns of a job that knows its problems' times on a board.
_HEADROOM_COLUMNS = (
    Column("board us", lambda row: time_text(row["board_us"])),
    replace(_TIME, header="tuned us"),
    _COUNT,
    replace(_ON_BOARD, total=lambda step: ""),
    Column("could save us", _saving, lambda step: time_text(_sum(step, "saving_us"))),
    _BOUND,
)


def columns_of(step: Step) -> Sequence[Column]:
    return _HEADROOM_COLUMNS if step.has_board_times else COLUMNS


def title(step: Step) -> str:
    if step.has_board_times:
        return f"Headroom on {step.device} (the board's time against the tuned {step.timing} time)"
    return f"Step on {step.device} ({step.timing} time)"


def shown_rows(step: Step, most: int) -> list[Row]:
    """In the job's order. Of too many rows, those with no winner and the longest are kept.

    With a board's times, they come by what tuning could save, and then by their time there.
    """
    if step.has_board_times:
        rows: list[Row] = step.rows.to_pylist()
        rows.sort(
            key=lambda row: (-(row["saving_us"] or 0), -(row["board_us"] or 0) * row["count"])
        )
        return rows[:most]
    ranks = pc.sort_indices(step.rows["total_us"].fill_null(float("inf")), [("", "descending")])
    return step.rows.take(sorted(ranks[:most].to_pylist())).to_pylist()


def problem_words(row: Row) -> list[str]:
    given = unusual_params({**row, "problem_params": [*json.loads(row["params"])]}, of_problem=True)
    return [printable(word) for word in (row["op"], shape_text(row), row["dtype"], *given)]


def labels(rows: Sequence[Row]) -> list[str]:
    """Each row's sweep, and where rows share a name, what tells their problems apart."""
    words = list(map(problem_words, rows))
    common: dict[str, set[str]] = {}
    for row, row_words in zip(rows, words, strict=True):
        common.setdefault(row["sweep"], set(row_words)).intersection_update(row_words)
    return [
        " ".join(
            [printable(row["sweep"]), *(w for w in row_words if w not in common[row["sweep"]])]
        )
        for row, row_words in zip(rows, words, strict=True)
    ]


def total_text(step: Step) -> str:
    text = f"{TOTAL_NAME} on {step.device}: "
    text += "no time" if step.total_us is None else f"{time_text(step.total_us)} us {step.timing}"
    return text + ", incomplete" * (not step.complete)


def remarks(step: Step, shown: Sequence[Row]) -> list[str]:
    """What a reader must know to trust the total."""
    found = []
    if not step.has_board_times:
        found.append("The total is the sum of the kernels' times, not a server's latency.")
    if more := len(step.rows) - len(shown):
        found.append(f"The total includes {counted(more, 'more row')}, which `totals` lists.")
    if step.missing:
        found.append(
            f"The total is incomplete: it lacks {step.missing:,} of "
            f"{counted(len(step.rows), 'problem')}, for want of a winner."
        )
    if step.untimed:
        found.append(f"The total is incomplete. Not timed: {listed(step.untimed)}.")
    if step.total_us and step.timing != "measured":
        found.append(_range_remark(step, shown))
    if step.has_board_times:
        board_us = _sum(step, "board_us", "count")
        found.append(
            f"Tuning could save {_sum(step, 'saving_us') / board_us:.0%} of these kernels' "
            f"{time_text(board_us)} us on the board. Only what lies beyond the range is counted."
        )
    rows = step.rows.filter(pc.field("status") == "unchecked").select(["op"]).to_pylist()
    if unchecked := sum(not is_communication(row) for row in rows):
        found.append(f"The values of {counted(unchecked, 'winner')} are unchecked.")
    return found + [
        f"warning: {label} counts trial {short_id(row['trial_id'])}, which run "
        f"{row['failed_run_id']} shows to be wrong; submit the job again for a new total"
        for row, label in zip(shown, labels(shown), strict=True)
        if row["failed_run_id"]
    ]


def job_remarks(summary: Summary) -> list[str]:
    """The job's `left_out` and `notes`."""
    return [f"Left out: {listed(summary.left_out)}."] * bool(summary.left_out) + list(summary.notes)


def listed(texts: Sequence[str]) -> str:
    return "; ".join(text.removesuffix(".") for text in texts)
