"""The layout of settings to paste, which the formats `pypto`, `triton` and `catlass` share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter

from farm.base.text import PIPE_WIDTH, wrapped
from farm.board.exports.format import Shortlist
from farm.runs.naming import Row, problem_title, shape_text, short_id

# Settings are lines of code, and the choices that those lines cannot set. Only trials that are
# ranked by a board's times can have such choices.
Settings = tuple[list[str], list[str]]


def families(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Each family's title, and each of its configurations on the shape where it does worst."""
    for _, family in groupby(rows, itemgetter("family")):
        ranks = [list(group) for _, group in groupby(family, itemgetter("rank"))]
        first = ranks[0]
        shapes = None
        if len(first) > 1:
            ends = f"{shape_text(first[0])} to {shape_text(first[-1])}"
            shapes = f"at its worst of {len(first)} shapes, {ends},"
        sweeps = [*dict.fromkeys(name for row in first for name in row["sweeps"])]
        title = problem_title({**first[0], "sweeps": sweeps}, shapes)
        yield title, [_worst_case(ranked) for ranked in ranks]


def _worst_case(rows: Sequence[Row]) -> Row:
    """A configuration on its worst shape. Its status and warnings cover every shape."""
    worst = max(rows, key=itemgetter("slowdown"))
    return {
        **worst,
        "status": "passed" if all(row["status"] == "passed" for row in rows) else "unchecked",
        "where": [f"worst on {shape_text(worst)}"] * (len(rows) > 1),
        "warnings": dict.fromkeys(f"warning: {w}" for row in rows for w in row["warnings"] or ()),
    }


def standing(row: Row) -> str:
    """The rank, time and status of one of the configurations that `families` gives."""
    facts = (
        f"{row['rank']}. {short_id(row['trial_id'])}: {row['runtime_us']:,.2f} us "
        f"{row['timing']}, {row['slowdown']:.2f}x the fastest, {row['status']}"
    )
    return ", ".join([facts, *row["where"]])


def settings_text(
    shortlist: Shortlist, target: str, comment: str, settings: Callable[[Row], Settings]
) -> str:
    """Each configuration's settings, under remarks that start with `comment`."""
    rows, notes = shortlist.rows, shortlist.notes
    lines = [line for note in notes for line in (*wrapped(f"{note}.", PIPE_WIDTH, comment), "")]
    for title, worst_cases in families(rows):
        lines += [*wrapped(f"{title}:", PIPE_WIDTH, comment), ""]
        for row in worst_cases:
            code, unset = settings(row)
            lacks = [f"{target} cannot set {', '.join(unset)}."] * bool(unset)
            for remark in (standing(row), *lacks, *row["warnings"]):
                lines += wrapped(remark, PIPE_WIDTH, comment)
            lines += [*code, ""]
    return "\n".join(lines)
