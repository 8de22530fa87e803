"""The report's heat maps: tiles, loop orders and pipes. Each cell is one trial."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import log2
from typing import Any, TypeVar

from farm.report.charts.page import Figure, Page, label
from farm.report.charts.tile_axes import grid
from farm.report.charts.trials import (
    PIPES,
    place_name,
    problem_name,
    rows_by_id,
    trial_lines,
    whole_rows,
)
from farm.runs.naming import Row
from farm.store.standings import ORDER, fastest
from farm.store.store import Ask

MAX_TILE_MAPS = 24
MAX_ROWS = 60
WORST_SLOWDOWN = 4  # slower trials all get the last colour
_LEAST_WIDTH_PX = 900
TOOLBAR_PX = 32  # plotly's buttons get this much room above the cells

_SLOWDOWN_COLOURS = [[0, "#8fd6b4"], [0.15, "#e8f3c4"], [0.5, "#fbc981"], [1, "#e8705a"]]
_BUSY_COLOURS = [[0, "#f4f8fc"], [1, "#4f9bd9"]]

# A guided search leaves most of a map empty, so it has a chart of its own.
_SWEPT = "(FROM drawn ANTI JOIN searched USING (problem_id))"
# A user's kernel may have its sizes among its params, and as written it has none.
_WITH_CHOICES = f"""(
SELECT d.*, op, len(shape) AS rank, if(contains(d.kernel, '.py:'), params, '{{}}') AS choices
FROM {_SWEPT} d JOIN stored.results USING (recorded_ns) WHERE as_written IS NOT TRUE)"""
_TILES = f"""
SELECT any_value(op) AS op, any_value(rank) AS rank, list(tile ORDER BY {ORDER}) AS tiles,
       list(choices ORDER BY {ORDER}) AS choices, list(trial_id ORDER BY {ORDER}) AS ids,
       count(*) OVER () AS maps
FROM {fastest(_WITH_CHOICES, per="problem_id, kernel, tile, choices")}
GROUP BY problem_id, kernel HAVING count(*) > 1
ORDER BY count(*) DESC, min(min(runtime_us)) OVER (PARTITION BY problem_id) DESC, problem_id,
         min(runtime_us), kernel LIMIT {MAX_TILE_MAPS}
"""

_WITH_ORDERS = f"""(FROM drawn SEMI JOIN (
    SELECT problem_id, kernel FROM {_SWEPT} GROUP BY ALL HAVING count(DISTINCT loop_order) > 1
    ORDER BY min(runtime_us) DESC, problem_id, kernel LIMIT {MAX_ROWS}
) USING (problem_id, kernel))"""

Cell = tuple[float, str, str]  # its colour from 0 to 1, its text, and its hover label
Key = TypeVar("Key", bound=Hashable)


def add_tile_maps(page: Page, ask: Ask) -> None:
    if not (found := ask(_TILES).to_pylist()):
        return
    page.section("Tiles")
    page.text(
        "Each cell is the fastest trial with those two sizes, and its time over the map's fastest. "
        "An empty cell was not tried, was refused, or is known to be wrong."
    )
    if found[0]["maps"] > len(found):
        page.text(f"These are the {len(found)} of {found[0]['maps']:,} maps with the most tiles.")
    grids = [*map(grid, found)]
    trials = rows_by_id(ask, [trial for _, _, places in grids for trial in places.values()])
    ranks = {trial: rank for rank, trial in enumerate(trials)}
    for down, across, places in sorted(grids, key=lambda g: ranks[next(iter(g[2].values()))]):
        best = trials[next(iter(places.values()))]
        cells = {place: _slowdown(trials[trial], best) for place, trial in places.items()}
        figure = _heat_map(cells, down[1], across[1], _SLOWDOWN_COLOURS, (down[0], across[0]))
        caption = f"{problem_name(best)}, {best['kernel']}, {place_name(best)}"
        if len(across[1]) <= 8:
            page.figure(caption, figure, small=True)
        else:
            _add_wide(page, caption, figure)


def add_order_maps(page: Page, ask: Ask) -> None:
    rows = whole_rows(ask, fastest(_WITH_ORDERS, per="problem_id, kernel, loop_order"))
    if not rows:
        return
    page.section("Loop orders")
    page.text("Each order's fastest trial, and its time over that of the row's fastest order.")
    if len({(row["problem_id"], row["kernel"]) for row in rows}) == MAX_ROWS:
        page.text(f"Only the {MAX_ROWS} longest problems are drawn.")
    for caption, group in _grouped(rows, lambda row: f"{row['op']} on {place_name(row)}").items():
        orders = sorted({row["loop_order"] for row in group})
        cells, names = dict[tuple[int, int], Cell](), []
        for y, same in enumerate(
            _grouped(group, lambda r: (r["problem_id"], r["kernel"])).values()
        ):
            best = min(same, key=lambda row: row["runtime_us"])
            names.append(f"{problem_name(best)}, {best['kernel']}")
            cells |= {(y, orders.index(row["loop_order"])): _slowdown(row, best) for row in same}
        _add_wide(page, caption, _heat_map(cells, names, orders, _SLOWDOWN_COLOURS))


def add_pipe_maps(page: Page, ask: Ask, winners: Sequence[Row]) -> None:
    simulated = [row for row in winners if row["trial_id"] and row["timing"] == "simulated"]
    longest = sorted(simulated, key=lambda row: -row["runtime_us"])[:MAX_ROWS]
    rows = list(rows_by_id(ask, [row["trial_id"] for row in longest]).values())
    if not (rows := [row for row in rows if any(row[pipe] for pipe in PIPES)]):
        return
    page.section("Pipes")
    page.text(
        "How busy each pipe is in each winner, once its core has started: "
        "aic on the cube cores, aiv on the vector ones."
    )
    if len(simulated) > MAX_ROWS:
        page.text(f"Only the {MAX_ROWS} longest problems are drawn.")
    for caption, group in _grouped(rows, place_name).items():
        pipes = [pipe for pipe in PIPES if any(row[pipe] for row in group)]
        cells = {
            (y, x): (row[pipe], f"{row[pipe]:.0%}", label(*trial_lines(row)))
            for y, row in enumerate(group)
            for x, pipe in enumerate(pipes)
            if row[pipe] is not None
        }
        columns = [pipe.removesuffix("_ratio") for pipe in pipes]
        names = [*map(problem_name, group)]
        _add_wide(page, caption, _heat_map(cells, names, columns, _BUSY_COLOURS))


def _add_wide(page: Page, caption: str, figure: Figure) -> None:
    """It has long names or many columns, so a narrow window scrolls."""
    page.figure(caption, figure, least_px=_LEAST_WIDTH_PX)


def _slowdown(row: Row, best: Row) -> Cell:
    ratio = row["runtime_us"] / best["runtime_us"]
    text = f"{ratio:.2f}×" if ratio < 10 else f"{ratio:,.0f}×"
    return min(1.0, log2(ratio) / log2(WORST_SLOWDOWN)), text, label(*trial_lines(row))


def _grouped(rows: Iterable[Row], key: Callable[[Row], Key]) -> dict[Key, list[Row]]:
    groups: dict[Key, list[Row]] = {}
    for row in rows:
        groups.setdefault(key(row), []).append(row)
    return groups


def _heat_map(
    cells: Mapping[tuple[int, int], Cell],
    rows: Sequence[str],
    columns: Sequence[str],
    colours: Sequence[Any],
    titles: tuple[str, str] = ("", ""),
) -> Figure:
    def plane(part: int, empty: Any) -> list[list[Any]]:
        return [
            [cells[y, x][part] if (y, x) in cells else empty for x in range(len(columns))]
            for y in range(len(rows))
        ]

    def axis(ticks: Sequence[str], text: str) -> dict[str, Any]:
        return {
            "tickvals": list(range(len(ticks))),
            "ticktext": [*map(label, ticks)],
            "title": {"text": label(text), "standoff": 6},
            "ticks": "",
            "automargin": True,
            "fixedrange": True,
            "showgrid": False,
            "zeroline": False,
        }

    trace = {
        "type": "heatmap",
        "z": plane(0, None),
        "text": plane(1, ""),
        "hovertext": plane(2, ""),
        "texttemplate": "%{text}",
        "textfont": {"size": 11, "color": "#1f2933"},
        "hoverinfo": "text",
        "hoverongaps": False,
        "colorscale": colours,
        "zmin": 0,
        "zmax": 1,
        "showscale": False,
        "xgap": 2,
        "ygap": 2,
    }
    wide = 1 if titles[1] else min(1, 0.14 * len(columns))
    bottom_px = 50 if titles[1] else 30
    layout = {
        "height": max(24 * len(rows), 100 if titles[0] else 40) + bottom_px + TOOLBAR_PX,
        "margin": {"l": 50, "r": 5, "t": TOOLBAR_PX, "b": bottom_px},
        "xaxis": axis(columns, titles[1]) | {"domain": [0, wide]},
        "yaxis": axis(rows, titles[0]) | {"autorange": "reversed"},
    }
    return {"data": [trace], "layout": layout}
