"""A validation or a calibration, as a page of text."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from farm.base.text import as_text, counted, wrapped
from farm.ops import OPS
from farm.report.text.layout import aligned, cell, fits

if TYPE_CHECKING:
    from farm.analysis.calibration.board_profile import Calibration
    from farm.analysis.calibration.validation import Validation

MAX_PROBLEMS = 10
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
    yield from (*wrapped(opening, width), "")
    scores = [(each["series"], each) for each in found.series]
    yield from _scores("series", scores + [("(all)", found.overall)] * (len(scores) > 1), width)
    if found.problems:
        yield from ("", "The board's best, in our order")
    problems = sorted(found.problems, key=lambda row: -row["regret_top1"])
    for row in problems[:MAX_PROBLEMS]:
        verdict = f"{row['rank']} of {row['configurations']}"
        if row["regret_top1"]:
            verdict += f"; our winner is {row['regret_top1']:.1%} slower on the board"
        yield from _row(verdict, row, width)
    if len(problems) > MAX_PROBLEMS:
        yield f"  ... and {len(problems) - MAX_PROBLEMS:,} more, with no more regret than these"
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
    yield from wrapped(verdict, width)
    moved = [
        [each["constant"], f"{each['before']:.4g}", f"{each['after']:.4g}"]
        for each in found.constants
        if abs(each["after"] - each["before"]) > NOTABLE_CHANGE * each["before"]
    ]
    if moved:
        header = [f"moved by over {NOTABLE_CHANGE:.0%}", "before", "after"]
        yield from ("", *aligned([header, *moved], right={1, 2}))
    yield from skipped_lines(found.skipped, width)


def skipped_lines(skipped: Sequence[Record], width: int) -> Iterator[str]:
    if skipped:
        yield from ("", f"Skipped {counted(sum(each['rows'] for each in skipped), 'row')}")
    for each in skipped[:MAX_REASONS]:
        text = f"{each['rows']:,}: {each['reason']} (first at {_line(each['first'])})"
        yield from wrapped(text, width, "  ", hanging="  ")
    if rest := skipped[MAX_REASONS:]:
        yield f"  {sum(each['rows'] for each in rest):,}: {counted(len(rest), 'other reason')}"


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
    lines = aligned([[n, *row] for n, row in zip(names, figures, strict=True)], right=range(1, 9))
    if fits(lines, width):
        yield from lines
        return
    # Long names go above their figures.
    for index, line in enumerate(aligned(figures, right=range(8))):
        if index >= len(_SCORE_HEADER):
            yield from wrapped(names[index], width)
        yield f"    {line}"


def _row(verdict: str, row: Record, width: int) -> Iterator[str]:
    yield from wrapped(f"{verdict} ({row['series']}, {_line(row['place'])})", width, "  ", "  ")
    known = OPS[row["op"]].params
    words = [
        f"{row['op']} {as_text(row['shape'])} {row['dtype']}",
        f"{'auto ' * row['auto_tile']}tile {as_text(row['tile'])}",
        f"order {row['loop_order']}",
        *(
            f"{n}={as_text(value)}"
            for n, value in row["params"].items()
            if value != known[n].default
        ),
    ]
    yield from wrapped(", ".join(words), width, "    ")


def _line(place: str) -> str:
    return f"line {place.rpartition(':')[2]}"
