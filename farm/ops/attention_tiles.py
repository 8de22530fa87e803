"""The tiles of the built-in attention kernel."""

from collections.abc import Iterator, Mapping
from itertools import product
from math import log2, prod
from typing import Any

from farm.base.errors import InputError
from farm.device_sim import Profile, isa
from farm.device_sim.scalars import ceil_div, round_up
from farm.ops.case import Case
from farm.ops.tile_forms import Tile, VectorTileForm
from farm.ops.tiled import TiledKernel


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
