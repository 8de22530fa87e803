"""The tiles of the built-in indexer."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from math import log2
from typing import Any

from farm.device_sim import Profile, isa
from farm.device_sim.scalars import ceil_div
from farm.kernels.attention.tiles import KV_SPLITS, split_counts
from farm.kernels.indexer.forecast import forecast
from farm.kernels.indexer.kernel import indexer
from farm.kernels.tiled import TiledKernel
from farm.ops.attention.indexer import INDEXER, scored_pairs
from farm.ops.case import Case, Configurations
from farm.ops.params import COMMON_CHOICES, by_name
from farm.ops.tile_forms import NamedTileForm, Tile
from farm.search.space import Forecast

_QUERIES, _KEYS = (1, 2, 4, 8), (256, 512, 768, 1024, 1536, 2048)
_LIKELIEST_ROWS, _LIKELIEST_KEYS = 128, 1024  # a row is one head of one query
_SCORES_PER_STEP = 8192  # so many take about as many instructions as a step of a matmul


class IndexerKernel(TiledKernel):
    tile_form = NamedTileForm(
        ("i", "j"),
        "queries (i), each with all of its heads, and keys (j) in a tile of scores: [2, 1024]",
        "not an indexer's tile: give [queries, keys]",
        cuts=("queries", "keys"),
    )
    max_auto_tiles = 8
    choices = by_name(*COMMON_CHOICES, KV_SPLITS)

    def loop_axes(self, rank: int) -> str:
        return "q"

    def tile_count(self, case: Case) -> int:
        per_step = min(_SCORES_PER_STEP, case.tile[0] * case.shape[1] * case.tile[1])
        return ceil_div(scored_pairs(case) * case.shape[1], per_step)

    def free_values(self, name: str, chip: Profile) -> Sequence[Any]:
        """The kernel fills UB itself and needs every core, so a search varies only the splits."""
        return split_counts(chip) if name == KV_SPLITS.name else (self.params[name].default,)

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast]:
        return partial(forecast, case, chip.in_core_cycles)

    def repairs(self, case: Case) -> Iterator[Tile]:
        unit = isa.FRACTAL_ROWS
        queries, keys = map(min, case.tile, case.shape[2:4])
        while True:
            keys = keys if keys == case.shape[3] else max(unit, keys // unit * unit)
            yield queries, keys
            if queries == 1 and keys <= unit:
                return
            if queries == 1 or keys > _LIKELIEST_KEYS:
                keys //= 2
            else:
                queries = ceil_div(queries, 2)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        _, heads, queries, keys, _ = case.shape
        tiles = {(min(i, queries), min(j, keys)) for i, j in product(_QUERIES, _KEYS)}

        def distance(tile: tuple[int, int]) -> tuple[float, tuple[int, int]]:
            rows = tile[0] * heads
            return 2 * abs(log2(rows / _LIKELIEST_ROWS)) + abs(
                log2(tile[1] / _LIKELIEST_KEYS)
            ), tile

        return iter(sorted(tiles, key=distance))


KERNELS = (IndexerKernel(INDEXER, "fused", indexer),)
