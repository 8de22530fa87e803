"""One device's roofline as a log-log chart with its table."""

from collections.abc import Callable, Sequence
from math import ceil, floor, log10
from typing import Any

from farm.base.text import counted
from farm.report.charts.page import COLOURS, Figure, Page, label
from farm.report.charts.point_names import short_names
from farm.report.charts.roofline_text import (
    HEADER,
    NUMERIC,
    figures,
    point_name,
    remarks,
    scaled,
    shown_compute,
    title,
)
from farm.report.charts.roofs import BYTES_MEANINGS, Chart, Point

MAX_POINTS = 1000
MAX_UNFOLDED = 8
MAX_LEGEND_ENTRIES = len(COLOURS)
MAX_NAMED_POINTS = 40
_ROOF_COLOUR = "#6b7785"
_SYMBOLS = {"hbm": "circle", "l2": "diamond", "minimum": "square", "declared": "square"}


def add_roofline(page: Page, chart: Chart) -> None:
    longest = sorted(range(len(chart.points)), key=lambda index: -chart.points[index].time_us)
    points = [chart.points[index] for index in sorted(longest[:MAX_POINTS])]
    if drawn := [point for point in points if point.flop_per_byte]:
        page.figure(title(chart), _figure(chart, drawn))
    else:
        page.text(title(chart))
    kinds = sorted({point.bytes_kind for point in drawn})
    marks = [f"A {_SYMBOLS[kind]} stands at its {kind} bytes." for kind in kinds if kinds[1:]]
    crowded = ["Where points crowd, not all are named: drag to zoom in."] * (len(drawn) > 12)
    page.text(" ".join([*remarks(chart), *marks, *crowded]))
    if len(points) < len(chart.points):
        page.text(
            f"These are the {len(points):,} longest of {len(chart.points):,} points. "
            "The JSON of farm roofline has them all."
        )
    rows = ([point_name(point), *figures(point)] for point in points)
    with page.folded(
        f"The figures of {counted(len(points), 'point')}", len(points) <= MAX_UNFOLDED
    ):
        page.table(["point", *HEADER], rows, NUMERIC)


def _figure(chart: Chart, points: Sequence[Point]) -> Figure:
    compute, memory = shown_compute(chart), chart.memory_bytes_per_s
    xs = [point.flop_per_byte or 0 for point in points]
    ys = [point.flop_per_s for point in points]
    ridges = [peak / rate for peak in compute.values() for rate in memory.values()]
    left, right = min(xs + ridges) / 6, max(xs + ridges) * 6
    bottom, top = min([*ys, *compute.values()]) / 3, max([*ys, *compute.values()]) * 2.5
    lines, names = [], []
    for name, peak in compute.items():
        lines.append(_line([peak / max(memory.values()), right], [peak, peak]))
        names.append(_name(f"{name}, {scaled(peak, 'FLOP/s')}", right, peak, "bottom"))
    peak = max(compute.values(), default=top)
    for place, name in enumerate(sorted(memory, key=memory.__getitem__)):
        rate = memory[name]
        lines.append(_line([left, peak / rate], [left * rate, peak]))
        # Each name is further up its line than the last, so that close roofs stay readable.
        low = max(bottom, left * rate)
        y = low * (peak / low) ** (0.45 + 0.45 * place / len(memory))
        names.append(_name(f"{name}, {scaled(rate, 'B/s')}", y / rate, y, "middle", "white"))
    methods: dict[str, list[Point]] = {}
    for point in points:
        known = point.method in methods or len(methods) < MAX_LEGEND_ENTRIES
        methods.setdefault(point.method if known else "others", []).append(point)
    colours = dict(zip(methods, (*COLOURS, _ROOF_COLOUR), strict=False))
    marks = [_marks(chart, method, own, colours[method]) for method, own in methods.items()]
    named = _by_importance(points)
    return {
        "data": lines + marks,
        "names": [
            {"text": label(name), "plain": name, "x": log10(point.flop_per_byte or 1)}
            | {"y": log10(point.flop_per_s), "colour": colours.get(point.method, _ROOF_COLOUR)}
            for point, name in named[:MAX_NAMED_POINTS]
        ],
        "layout": {
            "height": 540,
            "margin": {"l": 60, "r": 10, "t": 30, "b": 50},
            "xaxis": _axis("arithmetic intensity, FLOP per byte", left, right, "{:,g}".format),
            "yaxis": _axis(f"{chart.timing} FLOP/s", bottom, top, lambda y: scaled(y, "")),
            "annotations": names,
            "showlegend": True,
            "legend": {"orientation": "h", "yref": "container", "y": 0, "yanchor": "bottom"},
        },
    }


def _by_importance(points: Sequence[Point]) -> list[tuple[Point, str]]:
    """With their names: each problem's fastest kernel, the longest problem first, then the rest."""
    named = sorted(zip(points, short_names(points), strict=True), key=lambda pair: pair[0].time_us)
    fastest = {point.name: point for point, _ in reversed(named)}
    leaders = [pair for pair in reversed(named) if pair[0] is fastest[pair[0].name]]
    return leaders + [pair for pair in named if pair[0] is not fastest[pair[0].name]]


def _marks(chart: Chart, method: str, points: Sequence[Point], colour: str) -> dict[str, Any]:
    return {
        "name": label(method),
        "mode": "markers",
        "x": [point.flop_per_byte for point in points],
        "y": [point.flop_per_s for point in points],
        "marker": {
            "size": 10,
            "color": colour,
            "symbol": [_SYMBOLS[point.bytes_kind] for point in points],
            "line": {"color": "white", "width": 1},
        },
        "hoverinfo": "text",
        "hovertext": [_hover(chart, point) for point in points],
    }


def _hover(chart: Chart, point: Point) -> str:
    time_us, intensity, _, rate, roof, share = figures(point)
    return label(
        f"trial {point.trial_id}, {point.status}" if point.trial_id else "",
        point_name(point),
        point.configuration,
        f"{time_us} us {chart.timing}, {rate}, {intensity} FLOP/B",
        f"{share} of the {roof} roof" if point.roof else "",
        f"bytes: {BYTES_MEANINGS[point.bytes_kind]}",
    )


def _line(xs: list[float], ys: list[float]) -> dict[str, Any]:
    style = {"color": _ROOF_COLOUR, "width": 1.5}
    return {
        "x": xs,
        "y": ys,
        "mode": "lines",
        "line": style,
        "hoverinfo": "skip",
        "showlegend": False,
    }


def _name(text: str, x: float, y: float, anchor: str, ground: str | None = None) -> dict[str, Any]:
    return {
        "text": label(text),
        "x": log10(x),
        "y": log10(y),
        "xanchor": "center" if ground else "right",
        "yanchor": anchor,
        "bgcolor": ground,
        "showarrow": False,
        "font": {"color": "#47525e", "size": 11},
    }


def _axis(text: str, low: float, high: float, spell: Callable[[float], str]) -> dict[str, Any]:
    powers = range(floor(log10(low)), ceil(log10(high)) + 1)
    steps = (1,) if high / low > 1e4 else (1, 2, 5)
    ticks = [step * 10.0**power for power in powers for step in steps]
    return {
        "type": "log",
        "title": {"text": text, "standoff": 6},
        "automargin": True,
        "range": [log10(low), log10(high)],
        "tickvals": ticks,
        "ticktext": [*map(spell, ticks)],
        "gridcolor": "#e9edf1",
    }
