"""The two axes of a tile map: the sizes that vary most, named by what they cut."""

import json
from functools import cache, lru_cache
from typing import Any

from farm.base.text import as_text
from farm.kernels import swept_of
from farm.ops import OPS
from farm.ops.tile_forms import CUBE_TILE, VECTOR_TILE, TileForm
from farm.runs.naming import Row

MAX_SIDE = 16  # more sizes than this along an axis are drawn as ranges

Axis = tuple[str, list[str]]  # its name, and its ticks
# Of a cube tile's sizes, these affect the time most.
_FOREMOST = [CUBE_TILE.titles(())[name] for name in ("m0", "n0", "k0")]


def grid(tried: Row) -> tuple[Axis, Axis, dict[tuple[int, int], str]]:
    """The axes down and across, and the first trial at each place.

    `tried` has a problem's `op` and `rank`, and lists of its trials' `ids`, `tiles` and `choices`.
    """
    sizes = [_sizes(tried, *pair) for pair in zip(tried["tiles"], tried["choices"], strict=True)]
    names = dict.fromkeys(name for each in sizes for name in each)
    values = {name: sorted({each.get(name) for each in sizes}, key=_order) for name in names}
    ranked = sorted(
        (name for name in names if len(values[name]) > 1),
        key=lambda name: (name not in _FOREMOST[:2], name not in _FOREMOST, -len(values[name])),
    )
    down, across = ["", "", *(name for name in names if name in ranked[:2])][-2:]
    axes, places = [], []
    for name in (down, across):
        along = values.get(name, [None])
        step = -(-len(along) // MAX_SIDE)
        ticks = ["-" * bool(name) if value is None else as_text(value) for value in along]
        ranges = [ticks[start : start + step] for start in range(0, len(along), step)]
        axes.append((name, [f"{r[0]}-{r[-1]}" if r[1:] else r[0] for r in ranges]))
        places.append({value: index // step for index, value in enumerate(along)})
    cells: dict[tuple[int, int], str] = {}
    for each, trial in zip(sizes, tried["ids"], strict=True):
        cells.setdefault((places[0][each.get(down)], places[1][each.get(across)]), trial)
    return axes[0], axes[1], cells


def _sizes(tried: Row, tile_text: str, choices: str) -> dict[str, Any]:
    """The tile's sizes by their titles, and then a user's own params and slots by their names."""
    tile = json.loads(tile_text)
    is_cube = bool(tile) and isinstance(tile[0], list)
    form, titles = _form(tried["op"], tried["rank"], is_cube, len(tile))
    sizes = {titles.get(name, name): size for name, size in form.sizes(tile).items()}
    if is_cube and not tile[1][2:]:
        del sizes[titles["k1b"]]  # it only repeats k1
    return sizes | _chosen(choices)


@cache
def _form(op_name: str, rank: int, is_cube: bool, length: int) -> tuple[TileForm, dict[str, str]]:
    """With the titles of its sizes. A user's kernel may have another kind of tile than its op."""
    form: TileForm = CUBE_TILE if is_cube else VECTOR_TILE
    if (op := OPS.get(op_name)) and (own := swept_of(op).tile_form).kind == form.kind:
        return own, own.titles(op.shape_axes(rank))
    return form, form.titles(VECTOR_TILE.axes(length))


@lru_cache(maxsize=1)  # a built-in kernel's are all the same
def _chosen(choices: str) -> dict[str, Any]:
    return {name: _frozen(value) for name, value in json.loads(choices).items()}


def _frozen(value: Any) -> Any:
    return tuple(map(_frozen, value)) if isinstance(value, list) else value


def _order(value: Any) -> tuple[int, Any]:
    """Numbers, then tiles by their sizes, then words."""
    if isinstance(value, int | float):
        return 0, value
    if isinstance(value, tuple):
        return 1, [_order(part) for part in value]
    return 2, str(value)
