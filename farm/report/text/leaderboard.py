"""The candidates of a run as text: those that have a rank, and the others by their cause."""

from collections.abc import Iterator, Sequence
from math import inf

from farm.base.text import and_more, counted, printable, wrapped
from farm.report.leaderboard import (
    board_note,
    board_title,
    boards_of,
    candidate_name,
    outcome,
    ranked_columns,
    speed_text,
    with_place,
)
from farm.report.text.layout import aligned, with_texts
from farm.report.text.setbacks import gist
from farm.runs.naming import (
    Row,
    short_id,
)
from farm.store.queries import Summary

_MOST_REASONS = 3  # that are spelled out for each cause, when every candidate is listed
_MOST_CAUSES = 6
_MOST_RANKS = 12  # on all the leaderboards together
_MOST_BOARDS = 3  # with more, only each one's leader is shown


def cause_lines(summary: Summary, width: int, everything: bool) -> Iterator[str]:
    """The candidates that have no rank, and what went wrong in other trials of those that have."""
    rows = summary.leaderboard.to_pylist()
    groups: dict[str, list[Row]] = {}
    for row in (row for row in rows if not row["rank"]):
        groups.setdefault(row["cause"], []).append(row)
    causes = sorted(groups.values(), key=len, reverse=True)
    others = [row for row in summary.causes.to_pylist() if row["cause"] not in groups]
    most = len(causes) + len(others) if everything else _MOST_CAUSES
    if causes:
        yield from ("", "Candidates with no rank")
    for group in causes[:most]:
        yield from _unranked(group, width, everything)
    yield from wrapped("; ".join(map(_counted_cause, causes[most:])), width, "  ")
    yield from _other_causes(others, max(0, most - len(causes)), width)


def leaderboard_lines(summary: Summary, width: int, everything: bool) -> Iterator[str]:
    if not (rows := summary.leaderboard.to_pylist()):
        return
    boards = boards_of(summary)
    if everything or len(boards) <= _MOST_BOARDS:
        for board in boards:
            ranked = [row for row in board if row["rank"]]
            most = len(ranked) if everything else _MOST_RANKS // len(boards)
            yield from ("", *wrapped(f"Leaderboard of {board_title(board[0])}", width))
            yield from _ranked(ranked[:most], len(ranked), width)
    else:
        yield from _leaders(boards, width)
    yield from ("", *wrapped(outcome(rows), width))


def leaderboard_hints(summary: Summary) -> list[str]:
    if not (rows := summary.leaderboard.to_pylist()):
        return []
    leader = next((row for row in rows if row["rank"] and row["timing"] == "simulated"), None)
    trial = short_id((leader or rows[0])["trial_id"])
    explain = [f"To see where a candidate's time goes: farm explain {trial}"] * bool(leader)
    return [*explain, f"To read a candidate: farm source {trial}"]


def _leaders(boards: Sequence[Sequence[Row]], width: int) -> Iterator[str]:
    """Those with no leader come first, and then the slowest."""
    table = [["ranked", "time us", "speed", "problem, and its leader"]]
    by_cost = sorted(
        boards, key=lambda board: -board[0]["runtime_us"] if board[0]["rank"] else -inf
    )
    for board in by_cost[:_MOST_RANKS]:
        first, ranked = board[0], sum(bool(row["rank"]) for row in board)
        figures, leader = ["-", "-"], "none"
        if ranked:
            figures = [f"{first['runtime_us']:,.2f}", speed_text(first["speedup"])]
            leader = f"{short_id(first['trial_id'])} {candidate_name(first)}"
        table.append([f"{ranked:,}/{len(board):,}", *figures, f"{board_title(first)}: {leader}"])
    yield from ("", "Leaders of the leaderboards")
    yield from with_texts(table, {0, 1, 2}, width)
    yield from and_more(len(boards), _MOST_RANKS, "... {}")


def _ranked(rows: Sequence[Row], total: int, width: int) -> Iterator[str]:
    if not rows:
        yield "No candidate has a rank."
        return
    columns = ranked_columns(rows)
    right = {0, 3, 4, 5}
    yield from with_texts([list(columns), *zip(*columns.values(), strict=True)], right, width)
    yield from and_more(total, len(rows), "... {}")
    yield from wrapped(board_note(rows[0]), width)


def _counted_cause(group: Sequence[Row]) -> str:
    return f"{printable(group[0]['cause'])}: {counted(len(group), 'candidate')}"


def _unranked(group: Sequence[Row], width: int, everything: bool) -> Iterator[str]:
    """The candidates of one cause."""
    shown = group if everything else group[:1]
    yield f"  {_counted_cause(group)}" + ", such as" * (len(shown) < len(group))
    cells = [[row["verdict"], short_id(row["trial_id"]), with_place(row)] for row in shown]
    for number, (row, line) in enumerate(zip(shown, aligned(cells), strict=True)):
        yield f"    {line}"
        if number < _MOST_REASONS:
            yield from wrapped(gist(row["reason"]), width, " " * 6)


def _other_causes(causes: Sequence[Row], most_reasons: int, width: int) -> Iterator[str]:
    if causes:
        yield from ("", "Causes in other trials of the candidates")
    for number, row in enumerate(causes):
        count = f"{counted(row['trials'], 'trial')} of {counted(row['candidates'], 'candidate')}"
        yield f"  {printable(row['cause'])}: {count}, such as {short_id(row['trial_id'])}"
        if number < most_reasons:
            yield from wrapped(gist(row["reason"]), width, " " * 4)
