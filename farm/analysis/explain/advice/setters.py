"""Tries other tiles at a PyPTO kernel's setters, the costliest first.

They are those that the built-in kernels propose for the op that the setter cuts. So they suit its
shape, however far the kernel's own tile is from them.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain, zip_longest
from typing import Any

import numpy as np

from farm.analysis.explain.advice.trying import MOST_TRIES, Changes, Tries
from farm.analysis.explain.by_source import Record
from farm.base.errors import FarmError
from farm.device_sim import Profile
from farm.jobs.grids import tile_of
from farm.kernels import tiled_of
from farm.kernels.anatomy import Anatomy, Tiled, Tiling
from farm.ops import OPS
from farm.ops.tile_forms import CUBE_TILE, TILE_FORMS, VECTOR_AXES, Tile, size_rows
from farm.search.space import Axis, Space
from farm.source_kernels.pypto import tiles

_MOST_SETTERS = 4
_LEAST_SHARE = 0.05  # of the time, for a setter to be worth its tries
_MOST_TRIES_OF_ONE = 16


def try_setters(tries: Tries, setters: Sequence[Record], anatomy: Anatomy, chip: Profile) -> None:
    costly = [setters[0], *(s for s in setters[1:_MOST_SETTERS] if s["share"] >= _LEAST_SHARE)]
    budget = min(_MOST_TRIES_OF_ONE, MOST_TRIES // len(costly))
    for setter in costly:
        tiling = Tiling((setter["file"], setter["line"]), setter["kind"], setter["tile"])
        proposed: list[Tile] = []
        with suppress(FarmError):  # no built-in kernel takes such a shape or dtype
            propose = _cube_tiles if tiling.kind == "cube" else _vector_tiles
            proposed = propose(tiling.tile, anatomy.tiled[tiling], chip)
        # A tile that is already good has its rivals nearby, so every fourth try is a neighbour.
        in_turn = zip_longest(proposed[::3], proposed[1::3], proposed[2::3], _neighbours(tiling))
        found = dict.fromkeys(tile for tile in chain(*in_turn) if tile and tile != tiling.tile)
        if likeliest := list(found)[: budget * 3 // 2]:
            axis = Axis.of_tiles(size_rows(TILE_FORMS[tiling.kind], likeliest), is_ranked=True)
            space = Space([axis], preview=tuple)
            tries.search(space, partial(_changes, tiling.line[1], likeliest), budget)


def _changes(line: int, proposed: Sequence[Tile], point: np.ndarray) -> Changes:
    return {line: proposed[point[0]]}


def _cube_tiles(own: Tile, tiled: Tiled, chip: Profile) -> list[Tile]:
    op = OPS["matmul"]
    shape = (*[tiled.count] * (tiled.count > 1), *tiled.shape)
    params: dict[str, Any] = {**tiled.params, "target": "pypto", "split_k": 1 + tiled.splits_k}
    if tiled.splits_k and tiled.dtype != "int8":
        params["out_dtype"] = "float32"
    case = tiled_of(op).case(shape, tiled.dtype, **params)
    rows = tiles.likeliest(op, case, chip, tiles.searched(op, case, chip)).tolist()
    return _each_size_first([tile_of(CUBE_TILE, tuple(row)) for row in rows])


def _each_size_first(ranked: Sequence[Tile]) -> list[Tile]:
    """The forecast is of a product alone, so each pair of sides is tried before its variants."""
    firsts = {(tile[0][0], tile[2][0]): tile for tile in reversed(ranked)}
    return sorted(ranked, key=lambda tile: tile not in firsts.values())


def _vector_tiles(own: Tile, tiled: Tiled, chip: Profile) -> list[Tile]:
    """The turns of a loop share the cores, so they stand as more rows of one tensor."""
    op, shape = OPS["softmax" if tiled.reduces_rows else "add"], tiled.shape[-len(VECTOR_AXES) :]
    dtype = tiled.dtype if tiled.dtype in op.dtypes else "float32"
    case = tiled_of(op).case(shape, dtype, target="pypto")
    case = replace(case, shape=(shape[0] * tiled.count, *shape[1:]))
    leading, unused = (1,) * (len(tiled.shape) - len(shape)), own[len(tiled.shape) :]
    return [
        (*leading, min(tile[0], shape[0]) if tile[1:] else tile[0], *tile[1:], *unused)
        for tile in tiles.vector_tiles(op, case, chip)
    ]


def _neighbours(tiling: Tiling) -> Iterator[Tile]:
    """Each axis doubled, then halved. A cube tile keeps its L0 depth, as L1's matters more."""
    tile = tiling.tile
    for factor in (2, 0.5):
        for axis, sizes in enumerate(tile):
            if tiling.kind == "vector":
                changed = int(sizes * factor)
            else:
                kept = sizes[:1] * (axis == 1 and min(sizes[1:]) * factor >= sizes[0])
                changed = (*kept, *(int(size * factor) for size in sizes[len(kept) :]))  # type: ignore[assignment]
            if changed and changed != (0, 0):
                yield (*tile[:axis], changed, *tile[axis + 1 :])
