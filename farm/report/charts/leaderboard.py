"""The report's leaderboards of users' candidates."""

from collections.abc import Sequence

from farm.base.text import counted
from farm.report.charts.page import Bar, Page
from farm.report.leaderboard import (
    board_note,
    board_title,
    boards_of,
    candidate_name,
    outcome,
    ranked_columns,
    with_place,
)
from farm.report.text.setbacks import gist
from farm.runs.naming import Row, short_id
from farm.store.queries import Summary

MAX_BOARDS = 100
MAX_CANDIDATES = 500  # in each table
MAX_BARS = 8
_KINDS = ("passed", "unchecked")


def add_leaders(page: Page, found: Summary) -> None:
    """For the top of the page. Several leaderboards are told apart by their problems' winners."""
    rows = found.leaderboard.to_pylist()
    page.lead(outcome(rows))
    if len(boards_of(found)) > 1:
        return
    ranked = [row for row in rows if row["rank"]][:MAX_BARS]
    bars = [
        Bar(candidate_name(row), row["runtime_us"], f"{row['runtime_us']:,.2f} us", row["verdict"])
        for row in ranked
    ]
    if ranked and (built_in_us := ranked[0]["built_in_us"]):
        bars.append(Bar("the built-in kernel", built_in_us, f"{built_in_us:,.2f} us"))
    bars.sort(key=lambda bar: (bar.kind == "unchecked", bar.length))
    page.bars(f"The fastest candidates for {board_title(rows[0])}", bars, _KINDS, "Values:")


def add_leaderboards(page: Page, found: Summary) -> None:
    if not (boards := boards_of(found)):
        return
    page.section("Leaderboard")
    for board in boards[:MAX_BOARDS]:
        _add_board(page, board)
    if len(boards) > MAX_BOARDS or max(map(len, boards)) > MAX_CANDIDATES:
        page.text("These are not all; `farm summary --leaderboard --format csv` lists them.")


def _add_board(page: Page, board: Sequence[Row]) -> None:
    title = board_title(board[0])
    if ranked := [row for row in board if row["rank"]][:MAX_CANDIDATES]:
        columns = ranked_columns(ranked)
        right = [at for at, name in enumerate(columns) if name in ("rank", "time us", "speed")]
        page.table(list(columns), zip(*columns.values(), strict=True), right, caption=title)
        page.text(board_note(ranked[0]))
    if unranked := [row for row in board if not row["rank"]]:
        rows = (
            [
                with_place(row),
                row["verdict"],
                row["cause"],
                gist(row["reason"]),
                short_id(row["trial_id"]),
            ]
            for row in unranked[:MAX_CANDIDATES]
        )
        caption = f"{counted(len(unranked), 'candidate')} with no rank" + f": {title}" * (
            not ranked
        )
        page.table(["candidate", "verdict", "cause", "reason", "trial"], rows, caption=caption)
