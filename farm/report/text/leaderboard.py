"""The candidates of a run as text: those that have a rank, and the others by their cause."""

from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from farm.base.text import counted, printable, wrapped
from farm.report.text.layout import aligned, with_texts
from farm.runs.naming import (
    Row,
    configuration_words,
    problem_title,
    shape_text,
    short_id,
    with_sweeps,
)
from farm.store.queries import Summary

MAX_REASONS = 3  # that are spelled out, for each cause


def leaderboard_lines(summary: Summary, width: int) -> Iterator[str]:
    rows = summary.leaderboard.to_pylist()
    for _, group in groupby(rows, itemgetter("batch")):
        batch = list(group)
        yield from ("", *wrapped(f"Leaderboard of {_title(batch[0])}", width))
        yield from _ranked([row for row in batch if row["rank"]], width)
        yield from _unranked([row for row in batch if not row["rank"]], width)
    yield from _other_causes(summary, {row["cause"] for row in rows}, width)


def closing_lines(summary: Summary, width: int) -> Iterator[str]:
    """A long leaderboard scrolls out of sight, so the summary ends with its outcome."""
    if not (rows := summary.leaderboard.to_pylist()):
        return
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
    yield from ("", *wrapped(text, width))
    if leader := next((row for row in rows if row["rank"] and row["timing"] == "simulated"), None):
        yield f"To see where a candidate's time goes: farm explain {short_id(leader['trial_id'])}"
    yield f"To read a candidate: farm source {short_id((leader or rows[0])['trial_id'])}"
    yield "To list all with their reasons: farm summary --leaderboard --format csv"


def _title(row: Row) -> str:
    if row["problems"] == 1:
        # The candidates' languages may differ, and so may the params that these set.
        given = [name for name in row["problem_params"] if name not in ("dispatch", "target")]
        title = problem_title({**row, "problem_params": given})
        return f"{title} ({row['timing']} time)"
    title = with_sweeps(row, printable(f"{row['op']} on {row['device']}"))
    return f"{title} (geometric mean of {row['problems']:,} {row['timing']} times)"


def _ranked(rows: Sequence[Row], width: int) -> Iterator[str]:
    if not rows:
        yield "No candidate has a rank."
        return
    columns = {
        "rank": [f"{row['rank']:,}" for row in rows],
        "trial": [short_id(row["trial_id"]) for row in rows],
        "verdict": [row["verdict"] for row in rows],
        "time us": [f"{row['runtime_us']:,.2f}" for row in rows],
    }
    if built_in_us := rows[0]["built_in_us"]:
        columns["speed"] = [_speed(row["speedup"]) for row in rows]
    if any(row["usable"] < row["trials"] for row in rows):
        columns["usable"] = [f"{row['usable']:,}/{row['trials']:,}" for row in rows]
    columns["candidate"] = list(map(_candidate, rows))
    right = {0, 3, 4, 5}
    yield from with_texts([list(columns), *zip(*columns.values(), strict=True)], right, width)
    notes = (
        [f"Speed is against the built-in kernel's {built_in_us:,.2f} us."] if built_in_us else []
    )
    if rows[0]["problems"] > 1:
        notes.append("The view `candidates` has each problem's time and configuration.")
    yield from wrapped(" ".join(notes), width)


def _speed(speedup: float) -> str:
    return f"{speedup:,.2f}x" if speedup >= 0.1 else f"{speedup:.2g}x"


def _candidate(row: Row) -> str:
    words = [printable(row["kernel"])]
    if row["problems"] == 1 and not row["as_written"]:
        words += configuration_words(row, with_kernel=False)
    return ", ".join(words)


def _unranked(rows: Sequence[Row], width: int) -> Iterator[str]:
    groups = [list(group) for _, group in groupby(rows, itemgetter("cause"))]
    for group in sorted(groups, key=len, reverse=True):
        yield from ("", f"  {printable(group[0]['cause'])}: {counted(len(group), 'candidate')}")
        cells = [[row["verdict"], short_id(row["trial_id"]), _with_place(row)] for row in group]
        for number, (row, line) in enumerate(zip(group, aligned(cells), strict=True)):
            yield f"    {line}"
            if number < MAX_REASONS:
                yield from _reason(row, width, " " * 6)


def _with_place(row: Row) -> str:
    """A candidate that is right on some problems is shown with one where it is not."""
    name = printable(row["kernel"])
    return f"{name} on {shape_text(row)} {row['dtype']}" if row["solved"] else name


def _other_causes(summary: Summary, shown: set[str], width: int) -> Iterator[str]:
    if causes := [row for row in summary.causes.to_pylist() if row["cause"] not in shown]:
        yield from ("", "Causes in other trials of the candidates")
    for row in causes:
        count = f"{counted(row['trials'], 'trial')} of {counted(row['candidates'], 'candidate')}"
        yield f"  {printable(row['cause'])}: {count}, such as {short_id(row['trial_id'])}"
        yield from _reason(row, width, " " * 4)


def _reason(row: Row, width: int, indent: str) -> list[str]:
    """Its first line, and of an overflow not the list of buffers."""
    first_line = (row["reason"] or "").partition("\n")[0]
    return wrapped(first_line.partition(" Alive at this line:")[0], width, indent)
