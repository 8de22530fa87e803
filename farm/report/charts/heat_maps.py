"""The report's heat maps: tiles, loop orders and pipes. Each cell is one trial."""

import json
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from math import log2
from typing import Any, TypeVar

from farm.ops.tile_forms import CUBE_TILE
from farm.report.charts.page import Figure, Page, label
from farm.report.charts.trials import problem_name, trial_lines, whole_rows
from farm.runs.naming import Row
from farm.store.schema import RESULT_SCHEMA
from farm.store.standings import ORDER, fastest
from farm.store.store import Ask

MAX_TILE_MAPS = 24
MAX_SIDE = 16  # more sizes than this along an axis are drawn as ranges
MAX_ROWS = 60
WORST_SLOWDOWN = 4  # slower trials all get the last colour
TOOLBAR_PX = 32  # plotly's buttons get this much room above the cells

_PIPES = [name for name in RESULT_SCHEMA.names if name.startswith(("aic_", "aiv_"))]
_SLOWDOWN_COLOURS = [[0, "#8fd6b4"], [0.15, "#e8f3c4"], [0.5, "#fbc981"], [1, "#e8705a"]]
_BUSY_COLOURS = [[0, "#f4f8fc"], [1, "#4f9bd9"]]

_TILES = f"""
SELECT list(tile ORDER BY {ORDER}) AS tiles, list(trial_id ORDER BY {ORDER}) AS ids,
       count(*) OVER () AS maps
FROM {fastest("drawn", per="problem_id, kernel, tile")} WHERE tile <> '[]'
GROUP BY problem_id, kernel HAVING count(*) > 1
ORDER BY count(*) DESC, min(runtime_us) DESC, problem_id, kernel LIMIT {MAX_TILE_MAPS}
"""

_WITH_ORDERS = f"""(FROM drawn SEMI JOIN (
    SELECT problem_id, kernel FROM drawn GROUP BY ALL HAVING count(DISTINCT loop_order) > 1
    ORDER BY min(runtime_us) DESC, problem_id, kernel LIMIT {MAX_ROWS}
) USING (problem_id, kernel))"""

_BY_ID = "(FROM drawn WHERE trial_id IN (SELECT unnest($ids::VARCHAR[])))"

Cell = tuple[float, str, str]  # its colour from 0 to 1, its text, and its hover label
Key = TypeVar("Key", bound=Hashable)


def add_tile_maps(page: Page, ask: Ask) -> None:
    page.section("Tiles")
    found = ask(_TILES).to_pylist()
    if not found:
        page.text("No problem was tried with more than one tile.")
        return
    page.text(
        "Each cell is the fastest trial with those two sizes, and its time over the map's fastest. "
        "An empty cell was not tried, was refused, or is known to be wrong."
    )
    if found[0]["maps"] > len(found):
        page.text(f"These are the {len(found)} of {found[0]['maps']:,} maps with the most tiles.")
    grids = [_grid(row["tiles"], row["ids"]) for row in found]
    ids = [trial for _, _, places in grids for trial in places.values()]
    rows = whole_rows(ask, _BY_ID, ids=ids)
    trials = {row["trial_id"]: row for row in rows}
    ranks = {trial: rank for rank, trial in enumerate(trials)}
    for down, across, places in sorted(grids, key=lambda g: ranks[next(iter(g[2].values()))]):
        best = trials[next(iter(places.values()))]
        cells = {place: _slowdown(trials[trial], best) for place, trial in places.items()}
        figure = _heat_map(cells, down[1], across[1], _SLOWDOWN_COLOURS, (down[0], across[0]))
        caption = f"{problem_name(best)}, {best['kernel']}, {_where(best)}"
        page.figure(caption, figure, small=len(across[1]) <= 8)


def add_order_maps(page: Page, ask: Ask) -> None:
    page.section("Loop orders")
    rows = whole_rows(ask, fastest(_WITH_ORDERS, per="problem_id, kernel, loop_order"))
    if not rows:
        page.text("No problem was tried with more than one loop order.")
        return
    page.text("Each order's fastest trial, and its time over that of the row's fastest order.")
    if len({(row["problem_id"], row["kernel"]) for row in rows}) == MAX_ROWS:
        page.text(f"Only the {MAX_ROWS} longest problems are drawn.")
    for caption, group in _grouped(rows, lambda row: f"{row['op']} on {_where(row)}").items():
        orders = sorted({row["loop_order"] for row in group})
        cells, names = dict[tuple[int, int], Cell](), []
        for y, same in enumerate(
            _grouped(group, lambda r: (r["problem_id"], r["kernel"])).values()
        ):
            best = min(same, key=lambda row: row["runtime_us"])
            names.append(f"{problem_name(best)}, {best['kernel']}")
            cells |= {(y, orders.index(row["loop_order"])): _slowdown(row, best) for row in same}
        page.figure(caption, _heat_map(cells, names, orders, _SLOWDOWN_COLOURS))


def add_pipe_maps(page: Page, ask: Ask, winners: Sequence[Row]) -> None:
    page.section("Pipes")
    simulated = [row for row in winners if row["trial_id"] and row["timing"] == "simulated"]
    longest = sorted(simulated, key=lambda row: -row["runtime_us"])[:MAX_ROWS]
    ids = [row["trial_id"] for row in longest]
    rows = whole_rows(ask, _BY_ID, ids=ids)
    rows = [row for row in rows if any(row[pipe] for pipe in _PIPES)]
    if not rows:
        page.text("No winner ran on simulated cube or vector cores, so none has pipes to show.")
        return
    page.text(
        "How busy each pipe is in each winner: aic on the cube cores, aiv on the vector ones."
    )
    if len(simulated) > MAX_ROWS:
        page.text(f"Only the {MAX_ROWS} longest problems are drawn.")
    for caption, group in _grouped(rows, _where).items():
        pipes = [pipe for pipe in _PIPES if any(row[pipe] for row in group)]
        cells = {
            (y, x): (row[pipe], f"{row[pipe]:.0%}", label(*trial_lines(row)))
            for y, row in enumerate(group)
            for x, pipe in enumerate(pipes)
            if row[pipe] is not None
        }
        columns = [pipe.removesuffix("_ratio") for pipe in pipes]
        page.figure(caption, _heat_map(cells, [*map(problem_name, group)], columns, _BUSY_COLOURS))


Axis = tuple[str, list[str]]  # its name, and its ticks


def _grid(tiles: Sequence[str], ids: Sequence[str]) -> tuple[Axis, Axis, dict[Any, str]]:
    """The two sizes that vary most, and the first of `ids` at each place."""
    sizes = [_sizes(json.loads(tile)) for tile in tiles]
    names = dict.fromkeys(name for tile in sizes for name in tile)
    values = {name: sorted({tile.get(name, 0) for tile in sizes}) for name in names}
    # Of a cube tile's sizes, m0 and n0 affect the time most.
    ranked = sorted(
        names, key=lambda n: (len(values[n]) < 2, n not in ("m0", "n0"), n != "k0", -len(values[n]))
    )
    down, across = ["", *(name for name in names if name in ranked[:2])][-2:]
    axes, places = [], []
    for name in (down, across):
        along = values.get(name, [0])
        step = -(-len(along) // MAX_SIDE)
        ranges = [along[start : start + step] for start in range(0, len(along), step)]
        axes.append((name, [f"{r[0]}-{r[-1]}" if r[1:] else str(r[0] or "") for r in ranges]))
        places.append({value: index // step for index, value in enumerate(along)})
    cells: dict[Any, str] = {}
    for tile_sizes, trial in zip(sizes, ids, strict=True):
        cells.setdefault(
            (places[0][tile_sizes.get(down, 0)], places[1][tile_sizes.get(across, 0)]), trial
        )
    return axes[0], axes[1], cells


def _sizes(tile: list[Any]) -> dict[str, int]:
    if isinstance(tile[0], list):
        return CUBE_TILE.sizes(tuple(tile))
    return {f"tile size {index + 1}": size for index, size in enumerate(tile)}


def _where(row: Row) -> str:
    return f"{row['device']} ({row['timing']})"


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
            "title": {"text": text, "standoff": 6},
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
        "height": max(24 * len(rows), 100 if titles[1] else 50) + bottom_px + TOOLBAR_PX,
        "margin": {"l": 50, "r": 5, "t": TOOLBAR_PX, "b": bottom_px},
        "xaxis": axis(columns, titles[1]) | {"domain": [0, wide]},
        "yaxis": axis(rows, titles[0]) | {"autorange": "reversed"},
    }
    return {"data": [trace], "layout": layout}
