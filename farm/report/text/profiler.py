"""The profiler table of one measured problem: a row for each configuration, the fastest first."""

from collections.abc import Callable, Iterator, Sequence

from farm.base.text import counted, wrapped
from farm.report.text.layout import aligned, fits
from farm.runs.naming import Row

_TIMES = ("min_us", "mean_us", "max_us", "runtime_us")


def profiler_lines(
    rows: Sequence[Row], name: Callable[[Row], str], width: int, fastest: int
) -> Iterator[str]:
    """`rows` are the trials of one problem, from `Summary.measurements`."""
    kernels = [row["kernel"] for row in rows]
    places = sorted({*range(min(fastest, len(rows))), *map(kernels.index, kernels)})
    shown = [rows[place] for place in places]
    is_slow = shown[0]["runtime_us"] >= 1e3 or shown[-1]["runtime_us"] >= 1e6
    unit, unit_us = ("ms", 1e3) if is_slow else ("us", 1)
    header = ["", "%", "total s", "count", f"min {unit}", "avg", "max", "median", "noise"]
    figures = aligned([header, *(_figures(row, unit_us) for row in shown)], right=range(1, 9))
    names = ["kernel", *map(name, shown)]
    beside = [f"{numbers}  {text}" for numbers, text in zip(figures, names, strict=True)]
    if fits(beside, width):
        yield from beside
    else:
        yield figures[0]
        for numbers, text in zip(figures[1:], names[1:], strict=True):
            yield numbers
            yield from wrapped(text, width, " " * 5, "  ")
    total = f"Total {sum(row['total_us'] for row in rows) / 1e6:,.3f} s"
    hidden = len(rows) - len(shown)
    yield f"{total} in {counted(len(rows), 'trial')}" + f", {hidden:,} not shown" * (hidden > 0)


def _figures(row: Row, unit_us: float) -> list[str]:
    return [
        "*" if row["trial_id"] == row["best_trial_id"] else "~" if row["tied"] else "",
        f"{100 * row['share']:.1f}",
        f"{row['total_us'] / 1e6:,.3f}",
        f"{row['repeats']:,}",
        *(_time(row[column] / unit_us) for column in _TIMES),
        "-" if row["noise"] is None else f"{row['noise']:.1%}",
    ]


def _time(value: float) -> str:
    return f"{value:,.0f}" if value >= 1000 else f"{value:.2f}" if value >= 1 else f"{value:.3f}"
