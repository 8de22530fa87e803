"""A validation or a calibration, as a page of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from farm.base.text import and_more, as_text, counted, wrapped
from farm.kernels import params_of
from farm.ops import OPS
from farm.ops.params import COMMON, by_name
from farm.report.text.layout import aligned, cell, labelled
from farm.runs.naming import short_id

if TYPE_CHECKING:
    from farm.board.agreement.board_profile import Calibration
    from farm.board.agreement.validation import Validation

MAX_PROBLEMS = 100
MAX_MISSES = 5
MAX_REASONS = 15
NOTABLE_CHANGE = 0.01

Record = Mapping[str, Any]

_SCORE_HEADER = (
    ("", "error", "error", "", "pairs", "regret", "regret", "regret"),
    ("rows", "median", "90%", "Spearman", "right", "top 1", "top 3", "top 10"),
)


def validation_lines(found: Validation, width: int) -> Iterator[str]:
    devices = ", ".join(dict.fromkeys(row["device"] for row in found.rows))
    opening = f"{counted(len(found.rows), 'board time')} against simulated {devices}."
    if automatic := sum(row["auto_tile"] for row in found.rows):
        opening += f" The best automatic tile stands in for {automatic:,} with no tile."
    if (share := found.overall.get("time_share")) is not None:
        opening += f" They cover {share:.0%} of the profiler file's compute time."
    yield from (*wrapped(opening, width), *note_lines(found.notes, width), "")
    scores = [(each["series"], each) for each in found.series]
    yield from _scores("series", scores + [("(all)", found.overall)] * (len(scores) > 1), width)
    yield from _winners(found.problems, width)
    yield from ("", "Worst misses")
    for row in sorted(found.rows, key=lambda row: -abs(row["error"]))[:MAX_MISSES]:
        times = f"simulated {row['simulated_us']:.2f} us, board {row['time_us']:.2f} us"
        yield from _row(f"{row['error']:+.1%}: {times}", row, width)
    yield from skipped_lines(found.skipped, width)


def calibration_lines(found: Calibration, width: int) -> Iterator[str]:
    times = counted(found.before["rows"], "board time")
    yield from wrapped(f"Wrote {found.output}: {found.device}, fitted to {times}.", width)
    yield from ("", *_scores("", [("before", found.before), ("after", found.after)], width), "")
    verdict = "After the fit, each row is simulated with constants that were fitted without it."
    if found.after["median_error"] >= found.before["median_error"]:
        verdict += f" The median error is no lower, so {found.device} serves as well."
    yield from (*wrapped(verdict, width), *note_lines(found.notes, width))
    moved = [
        [each["constant"], f"{each['before']:.4g}", f"{each['after']:.4g}"]
        for each in found.constants
        if abs(each["after"] - each["before"]) > NOTABLE_CHANGE * each["before"]
    ]
    if moved:
        header = [f"moved by over {NOTABLE_CHANGE:.0%}", "before", "after"]
        yield from ("", *aligned([header, *moved], right={1, 2}))
    yield from _winners(found.problems, width)
    yield from skipped_lines(found.skipped, width)


def note_lines(notes: Sequence[str], width: int) -> Iterator[str]:
    for note in notes:
        yield from wrapped(note, width, "", "  ")


def _winners(problems: Sequence[Record], width: int) -> Iterator[str]:
    if problems:
        yield from ("", "The board's best, in our order")
    for row in sorted(problems, key=lambda row: -row["regret_top1"])[:MAX_PROBLEMS]:
        verdict = f"{row['time_us']:,.2f} us, {row['rank']} of {row['configurations']}"
        if row["regret_top1"]:
            verdict += f"; our winner is {row['regret_top1']:.1%} slower on the board"
        yield from _row(verdict, row, width)
    yield from and_more(len(problems), MAX_PROBLEMS, "  ... {}, with no more regret than these")


def _weight(skipped: Sequence[Record]) -> str:
    """How many rows these reasons have, and their share of a profiler file's compute time."""
    rows, share = (
        sum(entry["rows"] for entry in skipped),
        sum(entry["time_share"] or 0 for entry in skipped),
    )
    return f"{share:.1%} in {rows:,}" if share else f"{rows:,}"


def skipped_lines(skipped: Sequence[Record], width: int) -> Iterator[str]:
    if skipped:
        title = f"Skipped {counted(sum(each['rows'] for each in skipped), 'row')}"
        yield from ("", title + ", by share of the compute time" * bool(skipped[0]["time_share"]))
    for each in skipped[:MAX_REASONS]:
        text = f"{_weight([each])}: {each['reason']} (first at {_line(each['first'])})"
        yield from wrapped(text, width, "  ", hanging="  ")
    if rest := skipped[MAX_REASONS:]:
        yield f"  {_weight(rest)}: {counted(len(rest), 'other reason')}"


def _scores(title: str, scores: Sequence[tuple[str, Record]], width: int) -> Iterator[str]:
    def shown(record: Record, key: str, form: str = ".1%") -> str:
        return "-" if record[key] is None else format(record[key], form)

    names = ["", title, *(cell(name) for name, _ in scores)]
    figures: list[Sequence[str]] = [*_SCORE_HEADER]
    for _, each in scores:
        figures.append(
            [
                *(f"{each['rows']:,}", shown(each, "median_error"), shown(each, "p90_error")),
                *(shown(each, "spearman", ".2f"), shown(each, "pair_accuracy", ".0%")),
                *(shown(each, key) for key in each if key.startswith("regret")),
            ]
        )
    if not any(each["spearman"] is not None or each["pairs"] for _, each in scores):
        figures = [row[:3] for row in figures]  # nothing is ranked
    if scores[0][1].get("time_share") is not None:
        shares = ["share of", "the time", *(shown(each, "time_share") for _, each in scores)]
        figures = [[*row, share] for row, share in zip(figures, shares, strict=True)]
    table = [[name, *row] for name, row in zip(names, figures, strict=True)]
    yield from labelled(table, range(1, 10), width)


def _row(verdict: str, row: Record, width: int) -> Iterator[str]:
    trial = f"trial {short_id(row['trial_id'])}, " if row["trial_id"] else ""
    place = f"{trial}{row['series']}, {_line(row['place'])}"
    yield from wrapped(f"{verdict} ({place})", width, "  ", "  ")
    known = params_of(OPS[row["op"]]) if row["op"] in OPS else by_name(*COMMON)
    is_users = ".py:" in (row["kernel"] or "")
    words = [
        f"{row['op']} {as_text(row['shape'])} {row['dtype']}",
        *[f"kernel={row['kernel']}"] * bool(row["kernel"]),
        *[f"{'auto ' * row['auto_tile']}tile {as_text(row['tile'])}"] * bool(row["tile"]),
        *[f"order {row['loop_order']}"] * (not is_users),
        *(
            f"{name}={as_text(value)}"
            for name, value in row["params"].items()
            if value != (known[name].default if name in known else None)
        ),
    ]
    yield from wrapped(", ".join(words), width, "    ")


def _line(place: str) -> str:
    return f"line {place.rpartition(':')[2]}"
