"""A roofline in words and figures, for the terminal and for the page."""

from collections.abc import Iterator, Sequence

from farm.base.text import counted, printable, wrapped
from farm.report.charts.roofs import BYTES_MEANINGS, Chart, Point
from farm.report.text.layout import aligned, labelled

HEADER = ("time us", "FLOP/B", "bytes", "rate", "roof", "share")
NUMERIC = (1, 2, 4, 6)  # the columns of numbers, in a table that starts with the points' names


def scaled(value: float, unit: str) -> str:
    prefixes = ("", "k", "M", "G", "T", "P")
    power = sum(value >= 999.5 * 1000**step for step in range(len(prefixes) - 1))
    return f"{value / 1000**power:.3g} {prefixes[power]}{unit}"


def title(chart: Chart) -> str:
    return f"{chart.device} ({chart.timing} time)"


def point_name(point: Point) -> str:
    if point.trial_id is None:
        return point.name + (f" ({point.calls:,} calls)" if point.calls > 1 else "")
    kernel = point.method.partition(" ")[2]
    return point.name if point.method in point.name else f"{point.name}, {kernel}"


def figures(point: Point) -> list[str]:
    intensity = point.flop_per_byte
    rate = scaled(point.bytes_per_s, "B/s") if point.bytes else "-"
    return [
        f"{point.time_us:,.2f}",
        "-" if intensity is None else f"{intensity:,.0f}" if intensity > 99 else f"{intensity:.3g}",
        point.bytes_kind if point.bytes else "-",
        scaled(point.flop_per_s, "FLOP/s") if point.flops else rate,
        point.roof or "-",
        "-" if point.share is None else f"{point.share:.1%}",
    ]


def remarks(chart: Chart) -> list[str]:
    kinds = {point.bytes_kind for point in chart.points if point.bytes}
    found = [f"{kind} bytes: {text}." for kind, text in BYTES_MEANINGS.items() if kind in kinds]
    if hidden := sum(point.flop_per_byte is None for point in chart.points):
        found.append(
            f"Listed but not drawn, for want of flops or bytes: {counted(hidden, 'point')}."
        )
    if chart.timing == "measured" and any((point.share or 0) > 1 for point in chart.points):
        found.append("Above 100%: the work is overstated, or the roofs met a busy machine.")
    return [*found, *chart.notes]


def roofline_lines(charts: Sequence[Chart], width: int) -> Iterator[str]:
    for index, chart in enumerate(charts):
        yield from [""] * (index > 0)
        yield from wrapped(f"Roofline of {title(chart)}", width)
        roofs = [(n, scaled(rate, "FLOP/s")) for n, rate in shown_compute(chart).items()]
        roofs += [(n, scaled(rate, "B/s")) for n, rate in chart.memory_bytes_per_s.items()]
        yield from (f"  {line}" for line in aligned(roofs, right={1}))
        yield ""
        rows = [[printable(point_name(point)), *figures(point)] for point in chart.points]
        yield from labelled([["", *HEADER], *rows], NUMERIC, width)
        yield ""
        for remark in remarks(chart):
            yield from wrapped(remark, width)


def shown_compute(chart: Chart) -> dict[str, float]:
    """The compute roofs that some point stands under. A chip has many more."""
    used = {point.compute_roof for point in chart.points}
    return {name: rate for name, rate in chart.compute_flop_per_s.items() if name in used}
