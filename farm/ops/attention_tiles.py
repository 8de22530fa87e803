"""The tiles of the built-in attention kernel."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import product
from math import log2, prod
from typing import Any

import numpy as np

from farm.base.errors import InputError
from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div, round_up
from farm.ops.case import Case, Configurations
from farm.ops.forecasting import cores_asked, hbm_cycles, overlapped, parts, slots_asked
from farm.ops.tile_forms import Tile, VectorTileForm
from farm.ops.tiled import TiledKernel
from farm.search.space import Forecast, row_hashes

# For each score, the vector unit does about as much work as this many additions.
_STEPS_PER_SCORE = 10


class AttentionTileForm(VectorTileForm):
    description = "queries (i) and keys (j) in a tile of scores: [128, 256]"

    def axes(self, rank: int) -> tuple[str, ...]:
        return ("i", "j")

    def parse(self, value: Any) -> Tile:
        tile = super().parse(value)
        if len(tile) != 2:
            raise InputError(f"{list(tile)} is not an attention tile: give [queries, keys]")
        return tile

    def from_sizes(self, sizes: Mapping[str, int]) -> Tile:
        return self.parse(super().from_sizes(sizes))


class AttentionKernel(TiledKernel):
    tile_form = AttentionTileForm()
    max_auto_tiles = 24

    def loop_axes(self, rank: int) -> str:
        return "hq"  # heads, then tiles of queries

    def tile_count(self, case: Case) -> int:
        # A tile of scores takes about as many instructions as ten steps of a matmul.
        return 10 * prod(case.shape[:2]) * prod(map(ceil_div, case.shape[2:4], case.tile))

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast]:
        return partial(_forecast, case, chip)

    def repairs(self, case: Case) -> Iterator[Tile]:
        unit = isa.FRACTAL_ROWS
        queries, keys = map(min, case.tile, case.shape[2:4])
        while True:
            keys = keys if keys == case.shape[3] else max(unit, keys // unit * unit)
            yield queries, keys
            if queries == 1 and keys <= unit:
                return
            if keys > max(unit, queries):
                keys //= 2
            else:
                queries = ceil_div(queries, 2)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Large tiles first, unless they leave cores idle."""
        batches, heads, query_length, key_length, _ = case.shape
        powers = [isa.FRACTAL_ROWS << power for power in range(8)]
        sizes = [{min(size, total) for size in powers} for total in (query_length, key_length)]

        def cost(tile: tuple[int, ...]) -> tuple[float, tuple[int, ...]]:
            tasks = batches * heads * ceil_div(query_length, tile[0])
            idle = round_up(tasks, profile.cube_cores) / tasks
            return 2 * log2(idle) - log2(tile[0]) - 0.8 * log2(tile[1]), tile

        return iter(sorted(product(*sizes), key=cost))


def _forecast(case: Case, chip: Profile, each: Configurations) -> Forecast:
    """A quick reckoning in cycles, which tells a search where to look and is never reported."""
    batches, heads, query_length, key_length, head_size = case.shape
    queries, keys = np.minimum(each.tiles[:, :2], (query_length, key_length)).T
    query_tiles, asked = parts(query_length, queries), cores_asked(each, chip.cube_cores)
    cores = np.minimum(asked, batches * heads * query_tiles)
    waves = parts(batches * heads * query_tiles, cores)
    fewest_keys = key_length - case.params["causal"] * (query_length - 1)
    steps = parts((fewest_keys + key_length) / 2, keys)

    key_bytes = 2 * head_size * DTYPES[case.dtype].size_bytes  # of K and V
    load = keys * key_bytes / chip.line_bytes * chip.converted_miss_line_cycles / query_tiles
    load = np.maximum(load, keys * key_bytes / chip.l1_load_bytes_per_cycle)
    workspace_bytes = 4 * queries * (keys + head_size)
    vector = _STEPS_PER_SCORE * workspace_bytes / 2 / chip.repeat_bytes
    waiting = 2 * chip.cross_core_cycles + 2 * chip.hit_latency_cycles
    step = overlapped(load, workspace_bytes / chip.l0c_store_bytes_per_cycle, vector, waiting)
    is_cold = case.params["cache"] == "cold"
    from_hbm = is_cold * hbm_cycles(chip, batches * heads * key_length * key_bytes)
    cycles = overlapped(waves * (steps + 1) * step, from_hbm)

    # Each step waits for signals, of which at most two are on their way at a time.
    least = np.maximum(from_hbm, waves * np.floor(fewest_keys / keys / 2) * chip.cross_core_cycles)
    launch_us = chip.cube_launch_us + is_cold * chip.cube_cold_start_us
    order = each.column("loop_order", "hq".__eq__) & (query_tiles > 1)
    # These are only the largest buffers, so a tile that passes here may yet be refused.
    slots, element_bytes = np.maximum(1, slots_asked(each)), DTYPES[case.dtype].size_bytes
    ub_bytes = slots * keys * (4 + element_bytes) + head_size * (8 + element_bytes)
    l1_bytes = slots * keys * (key_bytes + queries * element_bytes)
    fits = (queries / 2 * ub_bytes <= chip.ub_bytes) & (l1_bytes <= chip.l1_bytes)
    return Forecast(
        launch_us + least / chip.clock_mhz,
        np.where(fits, launch_us + cycles / chip.clock_mhz, np.inf),
        row_hashes([queries, keys, asked > chip.cube_cores, cores, slots_asked(each), order]),
    )
