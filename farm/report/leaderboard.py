"""A leaderboard in words and cells, which the text summary and the HTML report both lay out."""

from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from farm.base.text import counted, printable
from farm.runs.naming import (
    Row,
    configuration_words,
    problem_title,
    shape_text,
    short_id,
    with_sweeps,
)
from farm.store.queries import Summary


def boards_of(summary: Summary) -> list[list[Row]]:
    rows = summary.leaderboard.to_pylist()
    return [list(group) for _, group in groupby(rows, itemgetter("batch"))]


def outcome(rows: Sequence[Row]) -> str:
    verdicts = [row["verdict"] for row in rows]
    counts = [f"{verdicts.count('passed'):,} passed"]
    if unchecked := verdicts.count("unchecked"):
        counts.append(f"{unchecked:,} timed but unchecked")
    if unranked := sum(not row["rank"] for row in rows):
        counts.append(f"{unranked:,} with no rank")
    boards = f" on {rows[-1]['batch']:,} leaderboards" * (rows[-1]["batch"] > 1)
    text = f"{counted(len(rows), 'place' if boards else 'candidate')}{boards}: {', '.join(counts)}."
    if rows[-1]["batch"] == 1 and (first := rows[0])["rank"]:
        text += f" First is {first['kernel']}, at {first['runtime_us']:,.2f} us {first['timing']}."
    return text


def board_title(row: Row) -> str:
    if row["problems"] == 1:
        # The candidates' languages may differ, and so may the params that these set.
        given = [name for name in row["problem_params"] if name not in ("dispatch", "target")]
        title = problem_title({**row, "problem_params": given})
        return f"{title} ({row['timing']} time)"
    title = with_sweeps(row, printable(f"{row['op']} on {row['device']}"))
    return f"{title} (geometric mean of {row['problems']:,} {row['timing']} times)"


def ranked_columns(rows: Sequence[Row]) -> dict[str, list[str]]:
    """The cells of some candidates that have a rank, by their column's header."""
    columns = {
        "rank": [f"{row['rank']:,}" for row in rows],
        "trial": [short_id(row["trial_id"]) for row in rows],
        "verdict": [row["verdict"] for row in rows],
        "time us": [f"{row['runtime_us']:,.2f}" for row in rows],
    }
    if rows[0]["built_in_us"]:
        columns["speed"] = [speed_text(row["speedup"]) for row in rows]
    if any(row["usable"] < row["trials"] for row in rows):
        columns["usable"] = [f"{row['usable']:,}/{row['trials']:,}" for row in rows]
    return columns | {"candidate": list(map(candidate_name, rows))}


def board_note(first: Row) -> str:
    notes = []
    if built_in_us := first["built_in_us"]:
        notes.append(f"Speed is against the built-in kernel's {built_in_us:,.2f} us.")
    if first["problems"] > 1:
        notes.append("The view `candidates` has each problem's time and configuration.")
    return " ".join(notes)


def speed_text(speedup: float | None) -> str:
    if speedup is None:
        return "-"
    return f"{speedup:,.2f}x" if speedup >= 0.1 else f"{speedup:.2g}x"


def candidate_name(row: Row) -> str:
    words = [printable(row["kernel"])]
    if row["problems"] == 1 and not row["as_written"]:
        words += configuration_words(row, with_kernel=False)
    return ", ".join(words)


def with_place(row: Row) -> str:
    """A candidate that is right on some problems is shown with one where it is not."""
    name = printable(row["kernel"])
    return f"{name} on {shape_text(row)} {row['dtype']}" if row["solved"] else name
