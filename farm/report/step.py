"""A step in words and cells, which the text summary and the HTML report both lay out."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from math import prod

import pyarrow as pa
import pyarrow.compute as pc

from farm.base.text import and_more, counted, first_few, printable
from farm.runs.naming import Row, shape_text, short_id, unusual_params
from farm.store.queries import Summary
from farm.store.step import Step

TOTAL_NAME = "Sum of the kernels' times"
_MOST_NAMES = 3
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


def total_on_board(step: Step) -> str:
    """The sums of the rows' ends, as if their errors all had one sign."""
    if not step.total_us or step.timing == "measured":
        return ""
    timed = step.rows.filter(pc.field("total_us").is_valid())
    if timed["board_low"].null_count:
        return "?" if timed["board_error"].null_count else ""
    return _factors(*(_sum(step, "total_us", end) / step.total_us for end in _ENDS))


def share_text(part_us: float | None, step: Step) -> str:
    return f"{part_us / step.total_us:.1%}" if part_us is not None and step.total_us else "-"


def _range_remark(step: Step, with_range: bool) -> str:
    text = "Eight in ten board times of a row's kind lay within `board x` times the simulated time."
    timed = step.rows.filter(pc.field("total_us").is_valid())
    if timed["board_error"].null_count or not with_range:
        text += " ? means no board data on record."
    known = timed.filter(pc.field("board_low").is_valid())
    known_us = pc.sum(known["total_us"]).as_py()
    if step.has_board_times or not (with_range and known_us):
        return text
    low_us, high_us = (_sum(step, "total_us", end) for end in _ENDS)
    which = "The total"
    if len(known) < len(timed):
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
    Column("board x", _on_board, total_on_board),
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
    """The costliest first, and then those with no winner, for which a third of the room is kept.

    With a board's times, they come by what tuning could save, and then by their time there.
    """
    if step.has_board_times:
        rows: list[Row] = step.rows.to_pylist()
        rows.sort(
            key=lambda row: (-(row["saving_us"] or 0), -(row["board_us"] or 0) * row["count"])
        )
        return rows[:most]
    is_timed = pc.field("total_us").is_valid()
    timed = step.rows.filter(is_timed).sort_by([("total_us", "descending")])
    rows = timed.slice(0, most - min(step.missing, most // 3)).to_pylist()
    return rows + step.rows.filter(~is_timed).slice(0, most - len(rows)).to_pylist()


def others_us(step: Step, shown: Sequence[Row], column: str = "total_us") -> float | None:
    """The sum of a column over the rows that are not shown."""
    is_shown = pc.field("position").isin(pa.array([row["position"] for row in shown], pa.int64()))
    return pc.sum(step.rows.filter(~is_shown)[column]).as_py()


def closing_rows(step: Step, shown: Sequence[Row]) -> list[list[str]]:
    """The cells that end a step's table: the rows that are not shown, the total, and its parts."""
    columns = columns_of(step)

    def part(label: str, total_us: float | None, saving_us: float | None = None) -> list[str]:
        cells = {"total us": time_text(total_us), "share": share_text(total_us, step)}
        cells["could save us"] = time_text(saving_us)
        return [label, *(cells.get(column.header, "") for column in columns)]

    rows = [["total", *(column.total(step) for column in columns)]]
    if more := len(step.rows) - len(shown):
        sums = (others_us(step, shown, column) for column in ("total_us", "saving_us"))
        rows.insert(0, part(counted(more, "other row"), *sums))
    if step.communication_us and not step.has_board_times:
        rows.append(part("  communication", step.communication_us))
    return rows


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


def total_text(step: Step, with_reason: bool = False) -> str:
    text = f"{TOTAL_NAME} on {step.device}: "
    text += "no time" if step.total_us is None else f"{time_text(step.total_us)} us {step.timing}"
    return (
        text if step.complete else f"{text}, incomplete" + f". {lacking_text(step)}" * with_reason
    )


def saving_text(step: Step) -> str:
    """The answer of a job that knows its problems' times on a board, or else nothing."""
    if not step.has_board_times:
        return ""
    board_us = _sum(step, "board_us", "count")
    return (
        f"Tuning could save {_sum(step, 'saving_us') / board_us:.0%} of these kernels' "
        f"{time_text(board_us)} us on the board. Only what lies beyond the range is counted."
    )


def lacking_text(step: Step) -> str:
    """Why the total is incomplete."""
    texts = []
    if step.missing:
        texts.append(
            f"It lacks {step.missing:,} of {counted(len(step.rows), 'problem')}, for want of a "
            f"winner: {first_few(list(step.unsolved), _MOST_NAMES)}."
        )
    if step.untimed:
        texts.append(f"Not timed: {_listed(step.untimed)}.")
    return " ".join(texts)


def lacking_texts(steps: Sequence[Step]) -> list[str]:
    """Why totals are incomplete. Devices that lack the same share a text."""
    devices: dict[str, list[str]] = {}
    for step in steps:
        if not step.complete:
            devices.setdefault(lacking_text(step), []).append(step.device)
    return [
        f"The total on {first_few(names, _MOST_NAMES)} is incomplete. {text}"
        for text, names in devices.items()
    ]


def assumed_us(step: Step) -> float:
    """The part of the total that rests on assumed links."""
    unmeasured = step.communication.filter(pc.field("board_error").is_null())
    return pc.sum(unmeasured["total_us"]).as_py() or 0.0


def remarks(step: Step, with_range: bool = True) -> list[str]:
    """What a reader must know to trust the total. `with_range` adds its range on a board."""
    found = []
    if not step.has_board_times:
        found.append("The total is the sum of the kernels' times, not a server's latency.")
    if step.total_us and step.timing != "measured":
        found.append(_range_remark(step, with_range))
    talking = step.communication.filter(pc.field("total_us").is_valid())
    if assumed_us(step):
        found.append("Communication that has no board data rests on assumed links.")
    winners = step.rows.filter(pc.field("status") == "unchecked")["trial_id"].unique()
    if unchecked := len(winners) - len(talking["trial_id"].unique()):
        found.append(f"The values of {counted(unchecked, 'winner')} are unchecked.")
    if not step.complete:
        found.append(f"The total is incomplete. {lacking_text(step)}")
    wrong = step.rows.filter(pc.field("failed_run_id").is_valid()).slice(0, _MOST_NAMES).to_pylist()
    found += [
        f"warning: {label} counts trial {short_id(row['trial_id'])}, which run "
        f"{row['failed_run_id']} shows to be wrong; submit the job again for a new total"
        for row, label in zip(wrong, labels(wrong), strict=True)
    ]
    return found + and_more(step.disproved, _MOST_NAMES, "... {} of its winners are wrong.")


def job_remarks(summary: Summary) -> list[str]:
    """The job's `left_out` and `notes`."""
    return [f"Left out: {_listed(summary.left_out)}."] * bool(summary.left_out) + list(
        summary.notes
    )


def _listed(texts: Sequence[str]) -> str:
    return "; ".join(text.removesuffix(".") for text in texts)
