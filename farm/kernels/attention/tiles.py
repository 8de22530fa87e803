"""The tiles of the built-in attention kernel."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from math import log2, prod
from typing import Any

import numpy as np

from farm.device_sim import Profile, isa
from farm.device_sim.scalars import ceil_div, round_up
from farm.kernels.attention.forecast import forecast
from farm.kernels.attention.kernel import fused_attention
from farm.kernels.tiled import TiledKernel
from farm.ops.attention.dot_product import ATTENTION
from farm.ops.attention.sizes import Sizes
from farm.ops.case import Case, Configurations
from farm.ops.params import COMMON_CHOICES, Param, by_name, whole_number
from farm.ops.tile_forms import NamedTileForm, Tile, size_rows
from farm.search.space import Forecast

_POWERS = [isa.FRACTAL_ROWS << power for power in range(8)]
# K and V often fill L1 between two powers, so a search also tries these counts of keys.
_FINER_KEYS = (48, 80, 96, 112, 160, 192, 224, 320, 384, 448, 640, 768)
KV_SPLITS = Param("kv_splits", 1, whole_number(1, 4096), "cores that share one query's keys")


def split_counts(chip: Profile) -> list[int]:
    """What a search tries. A divisor of the cores gives each the same number of tasks."""
    cores = chip.cube_cores
    return sorted({*range(1, 9), *(n for n in range(1, cores + 1) if cores % n == 0)})


class AttentionKernel(TiledKernel):
    tile_form = NamedTileForm(
        ("i", "j"),
        "queries (i), counting each head of a group, and keys (j) in a tile of scores: [128, 256]",
        "not an attention tile: give [queries, keys]",
        cuts=("queries", "keys"),
    )
    max_auto_tiles = 24
    choices = by_name(
        *COMMON_CHOICES,
        KV_SPLITS,
        Param(
            "product_rows",
            "all",
            whole_number(1, 4096, "all"),
            "rows of weights @ v that UB holds at a time; fewer leave room for a taller tile",
        ),
    )

    def loop_axes(self, rank: int) -> str:
        return "hq"  # heads, then tiles of queries

    def tile_count(self, case: Case) -> int:
        # A tile of scores takes about as many instructions as ten steps of a matmul.
        sizes = Sizes.of(case)
        span = sizes.span(case.tile[0])
        pages = ceil_div(span, sizes.page_size) if sizes.page_size else 0
        return sizes.row_tiles(case.tile[0]) * (10 * ceil_div(span, case.tile[1]) + pages)

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        sizes = Sizes.of(case)
        finer = product(_row_counts(sizes), _FINER_KEYS)
        tiles = list(self.candidate_tiles(case, chip))
        tiles += [(rows, keys) for rows, keys in finer if keys < sizes.span(rows)]
        return size_rows(self.tile_form, tiles)

    def free_values(self, name: str, chip: Profile) -> Sequence[Any]:
        if name == "kv_splits":
            return split_counts(chip)
        if name == "product_rows":
            return ("all", 2, 8)
        return super().free_values(name, chip)

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast]:
        return partial(forecast, case, chip.in_core_cycles)

    def repairs(self, case: Case) -> Iterator[Tile]:
        unit = isa.FRACTAL_ROWS
        sizes = Sizes.of(case)
        queries, keys = map(min, case.tile, (sizes.group * sizes.queries, sizes.seen_keys))
        while True:
            keys = keys if keys == sizes.seen_keys else max(unit, keys // unit * unit)
            yield queries, keys
            if queries == 1 and keys <= unit:
                return
            if keys > max(unit, queries):
                keys //= 2
            else:
                queries = ceil_div(queries, 2)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Large tiles first, unless they leave cores idle."""
        sizes = Sizes.of(case)
        tiles = {sizes.clipped_tile(rows, keys) for rows, keys in product(_POWERS, _POWERS)}

        def cost(tile: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
            tasks = sizes.row_tiles(tile[0]) * case.params["kv_splits"]
            idle = round_up(tasks, profile.cube_cores) / tasks
            return 2 * log2(idle) - log2(tile[0]) - 0.8 * log2(tile[1]), tile

        return iter(sorted(tiles, key=cost))


def _row_counts(sizes: Sizes) -> list[int]:
    return sorted({prod(sizes.heads_and_queries(rows)) for rows in _POWERS})


FUSED = AttentionKernel(ATTENTION, "fused", fused_attention)
KERNELS = (FUSED,)
