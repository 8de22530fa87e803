"""Turns left-out rows into the ranges that results are shown with, and tests those ranges.

The rows of one source share a board, a harness and a kernel, and so share much of their error. A
range must hold for a source that it has never seen, so it is wider than that of the rows.
"""

import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import combinations
from math import exp, hypot, log, prod, sqrt
from statistics import NormalDist, median

import numpy as np

from farm.board.agreement.scores import problem_key
from farm.board.measurement import Prediction
from farm.device_sim.dtypes import DTYPES
from farm.kernels import trust
from farm.kernels.likeness import Likeness, likeness_of
from published.launches import TritonLaunch
from published.probes import Probe

HELD = 0.8
TAILS = [(1 - HELD) / 2, 0.5, (1 + HELD) / 2]
LEAST_ROWS, LEAST_PAIRS = 3, 10  # behind a range, and behind the error in sweeps
FEW_ROWS = 5  # with this many, a kind or a source counts for half as much as one with very many
FAR_OFF = 2  # a row that is off by this factor lacks a mechanism, so it vouches for no problem
CLOSE_RATIO = 1.5
_NORMAL = NormalDist()


@dataclass(frozen=True)
class Point:
    """A left-out row, as far as a range depends on it."""

    kind: str
    source: str
    log_ratio: float  # of the board's time to the simulated one
    likeness: Likeness


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    traits: frozenset[str]
    places: dict[str, set]

    def holds(self, point: Point) -> bool:
        return self.low <= exp(point.log_ratio) <= self.high

    def covers(self, point: Point) -> bool:
        return point.likeness.traits <= self.traits and point.likeness.is_near(self.places)


def grouped(items: Iterable, key: Callable) -> dict:
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def error_in_sweeps(rows: list[Prediction]) -> float | None:
    """The median error of the ratio between two configurations of one problem.

    Only those that are close on the board count, since it is they that may be taken for a tie.
    """
    sweeps = defaultdict(list)
    for row in rows:
        if row.measurement.weight and row.measurement.case.tile:
            sweeps[problem_key(row.measurement)].append((row.measurement.time_us, row.time_us))
    pairs = (pair for times in sweeps.values() for pair in combinations(sorted(times), 2))
    errors = [abs(log(b[1] / a[1] * a[0] / b[0])) for a, b in pairs if b[0] < CLOSE_RATIO * a[0]]
    return round(exp(median(errors)) - 1, 2) if len(errors) >= LEAST_PAIRS else None


def point_of(row: Prediction) -> Point:
    measured, op, case = row.measurement, row.measurement.op, row.case
    if isinstance(op, TritonLaunch):
        dispatch = trust.TRITON_DISPATCH
        min_bytes = sum(map(prod, op.shapes.values())) * DTYPES[case.dtype].size_bytes
    else:
        dispatch, min_bytes = case.params["dispatch"], op.minimum_bytes(case)
    # A fit leaves PyPTO's series out one by one, but those of one repository share their errors.
    is_series = measured.source == measured.series
    return Point(
        trust.kind_of(measured.profile, op.name, dispatch),
        measured.series.split("-")[0] if is_series else measured.source,
        log(measured.time_us / row.time_us),
        likeness_of(op.name, case, min_bytes),
    )


def _by_kind(points: list[Point]) -> dict[str, list[Point]]:
    return grouped(points, lambda point: point.kind)


def _quantiles(points: list[Point]) -> np.ndarray:
    """The range's ends and its middle. A source with hundreds of rows is still only one source."""
    rows = Counter(point.source for point in points)
    weights = [1 / (rows[point.source] + FEW_ROWS) for point in points]
    ratios = [point.log_ratio for point in points]
    return np.quantile(ratios, TAILS, weights=weights, method="inverted_cdf")


def _spread_of_sources(points: list[Point]) -> float:
    """The standard deviation of a source's median error, from pairs of sources of one kind."""
    gaps = []
    for members in _by_kind(points).values():
        sources = grouped(members, lambda point: point.source).values()
        middles = [median(point.log_ratio for point in source) for source in sources]
        gaps += [abs(first - second) for first, second in combinations(middles, 2)]
    return median(gaps) / (sqrt(2) * _NORMAL.inv_cdf(0.75)) if gaps else 0.0


def ranges_of(points: list[Point]) -> dict[str, Range]:
    """Each side of a kind's range is that of its rows, and is widened for two reasons.

    A few rows may agree by luck, so the side is drawn towards that of all rows together. And n
    sources show only (n - 1) / n of the variance between sources, while a new one lies (n + 1) / n
    of it from their middle. The missing 2 / n is added.
    """
    overall, spread, ranges = np.diff(_quantiles(points)), _spread_of_sources(points), {}
    for kind, members in _by_kind(points).items():
        vouching = [each.likeness for each in members if abs(each.log_ratio) < log(FAR_OFF)]
        if len(members) < LEAST_ROWS or not vouching:
            continue
        ends, luck = _quantiles(members), FEW_ROWS / (FEW_ROWS + len(members))
        sides = np.diff(ends) + luck * np.maximum(0, overall - np.diff(ends))
        sources = len({point.source for point in members})
        unseen = _NORMAL.inv_cdf(TAILS[-1]) * spread * sqrt(2 / sources)
        below, above = (hypot(side, unseen) for side in sides)
        subfamilies = grouped(vouching, lambda likeness: likeness.subfamily)
        ranges[kind] = Range(
            round(exp(ends[1] - below), 2),
            round(exp(ends[1] + above), 2),
            frozenset().union(*(likeness.traits for likeness in vouching)),
            {name: {each.place for each in alike} for name, alike in subfamilies.items()},
        )
    return ranges


def print_coverage(points: list[Point]) -> None:
    """How often a range holds the rows of a source, if it is made without that source."""
    judged = []
    for source, own in grouped(points, lambda point: point.source).items():
        ranges = ranges_of([point for point in points if point.source != source])
        judged += [(point, ranges[point.kind]) for point in own if point.kind in ranges]
    like = [(point, known) for point, known in judged if known.covers(point)]
    groups = {"like another source's": like}
    groups["unlike them"] = [(point, known) for point, known in judged if not known.covers(point)]
    groups |= sorted(grouped(like, lambda pair: pair[0].kind).items())
    print("\n| Rows of an unseen source | Rows | Sources | In range | Mean over sources |")
    print("|---" * 5 + "|")
    for name, pairs in groups.items():
        sources = grouped(pairs, lambda pair: pair[0].source).values()
        held = [[known.holds(point) for point, known in source] for source in sources]
        if held:
            shares = sum(map(sum, held)) / len(pairs), np.mean([np.mean(each) for each in held])
            print(f"| {name} | {len(pairs)} | {len(held)} | {shares[0]:.0%} | {shares[1]:.0%} |")
    print(f"{len(points) - len(judged)} more rows are of kinds that no other source gives a range.")


def _entry(kind: str, known: Range, rows: list[Prediction], error: float) -> list[str]:
    figures = {"rows": len(rows), "sources": len({point_of(row).source for row in rows})}
    figures |= {"low": known.low, "high": known.high, "error": round(error, 2)}
    figures |= {"in_sweep": ties} if (ties := error_in_sweeps(rows)) else {}
    lines = [f"{kind}:", *(f"  {name}: {figure}" for name, figure in figures.items())]
    lines += [f"  traits: [{', '.join(sorted(known.traits))}]", "  places:"]
    for subfamily, places in sorted(known.places.items()):
        text = " ".join(",".join(map(str, place)) for place in sorted(places))
        lines += [f"    {subfamily}: >-", *(f"      {line}" for line in textwrap.wrap(text, 94))]
    return lines


def write_errors(left_out: list[Prediction]) -> None:
    """A probe is no op's kernel, so its rows are of no kind that a result can have."""
    rows = [row for row in left_out if row.measurement.weight]
    rows = [row for row in rows if not isinstance(row.measurement.op, Probe)]
    points, overall = list(map(point_of, rows)), median(abs(row.error) for row in rows)
    lines = [
        "# Written by benchmarks/silicon.py, from rows whose source was left out of the fit.",
        "# farm/kernels/trust.py explains the figures, and likeness.py the traits and the places.",
    ]
    for kind, known in sorted(ranges_of(points).items()):
        members = [row for row, point in zip(rows, points, strict=True) if point.kind == kind]
        errors = [abs(row.error) for row in members]
        # A few rows may agree by luck, so they cannot claim less than all rows together.
        error = median(errors) if len(members) >= FEW_ROWS else max(*errors, overall)
        lines += _entry(kind, known, members, error)
    trust.FILE.write_text("\n".join(lines) + "\n")
    print_coverage(points)
