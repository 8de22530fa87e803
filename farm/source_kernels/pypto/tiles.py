"""The tiles that are proposed for each PyPTO source, the likeliest first. They need not fit.

Most are the tiled kernel's. Each turn of a source's loops is traced anew in every trial, so a
source with many turns gets few tiles.
"""

from collections import Counter
from collections.abc import Hashable
from dataclasses import replace
from itertools import compress
from math import inf, log2, prod

import numpy as np

from farm.device_sim import Profile
from farm.kernels import tiled_of
from farm.kernels.targets import ANY, PYPTO
from farm.ops.attention.sizes import Sizes
from farm.ops.base import Op
from farm.ops.case import Case, Configurations
from farm.ops.products.matmul_product import Product
from farm.ops.tile_forms import CUBE_TILE, Tile, size_rows
from farm.search.guided import SHORTLIST
from farm.source_kernels.pypto.calls import call_of

_TRACED_TURNS = 200  # in all the trials of a problem
_FEWEST_TILES = 4  # however many turns a trial has
_WIDENING_TURNS = 16  # widening weights costs the farm as much as so many plain products
_AREA_RANGE = 8  # from the largest tile of scores that is proposed to the smallest
_SCORE_BYTES = 4
_MOST_ROWS, _MOST_KEYS = 256, 512  # the source cuts a larger tile of scores down to this
_LEAST_ELEMENTS = 4096  # of a vector tile, if the problem has enough for all cores
_MOST_REDUCED_ELEMENTS = 16384  # PyPTO documents 64 KiB as the limit of a reduction's tile


def turns(op: Op, case: Case) -> int:
    """About how many times tracing goes through the body of the source's loops."""
    if op.name == "qr":
        return min(case.shape[-2:])
    if not op.is_product:
        return 1
    product = Product.of(case)
    return product.used_groups + _WIDENING_TURNS * product.widens_weights


def _most_tiles(op: Op, case: Case) -> int:
    return max(_FEWEST_TILES, _TRACED_TURNS // turns(op, case))


def automatic(op: Op, case: Case, chip: Profile) -> list[Tile]:
    if op.family == "attention":
        return _attention_tiles(op, case, chip)
    plain = replace(case, params={**case.params, "target": ANY.name})
    tiles = tiled_of(op).auto_tiles(plain, chip)[: _most_tiles(op, case)]
    if op.family != "reducing":
        return tiles
    return [tile for tile in tiles if prod(tile) <= _MOST_REDUCED_ELEMENTS] or tiles


def searched(op: Op, case: Case, chip: Profile) -> np.ndarray:
    """For any op but a vector op, as `size_rows` gives them."""
    tiled = tiled_of(op)
    if op.family == "attention" or op.name == "qr":
        return size_rows(tiled.tile_form, automatic(op, case, chip))
    rows = tiled.free_tiles(case, chip)
    # PyPTO makes a task of each L0 tile, whatever the L1 sizes of m and n are.
    sizes = dict(zip(CUBE_TILE.all_axes, rows.T, strict=True))
    rows = rows[(sizes["m0"] == sizes["m1"]) & (sizes["n0"] == sizes["n1"])]
    return rows if turns(op, case) == 1 else likeliest(op, case, chip, rows)


def vector_tiles(op: Op, case: Case, chip: Profile) -> list[Tile]:
    """The likeliest tile of each size, then the second likeliest of each, and so on.

    PyPTO merges small tiles and spills from large ones, so no one size is the likeliest.
    """
    elements = prod(op.outputs(case)[0].shape if "glu" in op.name else case.shape)
    least = min(_LEAST_ELEMENTS, elements // (2 * chip.vector_cores))
    most = _MOST_REDUCED_ELEMENTS if op.family == "reducing" else inf
    tiles = list(tiled_of(op).candidate_tiles(case, chip))
    may_fit = PYPTO.within_limits(op, case, chip, Configurations(np.array(tiles), {}))
    seen: Counter[int] = Counter()
    places = {}
    for tile in compress(tiles, may_fit):
        if least <= prod(tile) <= most:
            size = round(log2(prod(tile)))
            places[tile] = (seen[size], -size)
            seen[size] += 1
    return sorted(places, key=places.__getitem__)


def likeliest(op: Op, case: Case, chip: Profile, rows: np.ndarray) -> np.ndarray:
    """The tiles with the best forecasts, less any that would run as a better one does."""
    tiled, chosen = tiled_of(op), {**case.params, "loop_order": case.loop_order}
    firsts = np.zeros(len(rows), int)
    each = Configurations(rows, {name: ([value], firsts) for name, value in chosen.items()})
    forecaster = tiled.forecaster(case, chip)
    assert forecaster
    found = forecaster(each)
    likely_us = np.where(PYPTO.within_limits(op, case, chip, each), found.likely_us, np.inf)
    order = np.argsort(likely_us, kind="stable")
    distinct = np.sort(np.unique(found.behaviour[order], return_index=True)[1])
    return rows[order[distinct[: _most_tiles(op, case)]]]


def _attention_tiles(op: Op, case: Case, chip: Profile) -> list[Tile]:
    """Each tile of scores is a task, so the largest that L0C holds are the likeliest."""
    tiles = tiled_of(op).candidate_tiles(case, chip)
    fitting = (tile for tile in tiles if prod(tile) * _SCORE_BYTES <= chip.l0c_bytes)
    usable = [tile for tile in fitting if tile[0] <= _MOST_ROWS and tile[1] <= _MOST_KEYS]
    large = (tile for tile in usable if prod(tile) * _AREA_RANGE >= max(map(prod, usable)))
    return sorted(large, key=lambda tile: (-prod(tile), max(tile)))[:SHORTLIST]


def behaviour(op: Op, case: Case, chip: Profile) -> Hashable:
    """Equal for the configurations of a problem of which a search should try only one."""
    constants = dict(call_of(op.name, case).constants)
    if op.family == "attention":
        tasks = Sizes.of(case).row_tiles(case.tile[0])
    else:
        tasks = Product.of(case).used_groups if op.is_product else 0
    if tasks >= chip.cube_cores / 2:
        del constants["split_k"]  # the cores have work enough without it
    return repr(constants)
