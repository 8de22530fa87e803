"""The tiles of the gated delta rule and of the convolution before it."""

from collections.abc import Iterator
from itertools import product
from math import prod

from farm.device_sim import Profile, isa
from farm.device_sim.scalars import ceil_div, round_up
from farm.kernels.only_in_triton import OnlyInTriton
from farm.ops.attention.causal_conv import CAUSAL_CONV
from farm.ops.attention.delta_rule import GATED_DELTA_RULE
from farm.ops.case import Case
from farm.ops.tile_forms import NamedTileForm, Tile

_UNIT = isa.FRACTAL_ROWS
_FLOAT32_BYTES = 4
_STATE_COPIES = 3  # token by token, UB holds the state, a product of it, and a sum's scratch
_FEWEST_CHUNKED_TOKENS, _MOST_RECURRENT_TOKENS = 4, 64  # between these, either form may win
_LONGEST_CHUNK, _MOST_CHUNK_ELEMENTS = 64, 64 * 128  # UB holds no more scores, nor more of k


def _halvings(size: int, count: int, least: int) -> list[int]:
    """`size` and the sizes that cut it in two, four and so on, in multiples of `least`."""
    return list(dict.fromkeys(round_up(ceil_div(size, 1 << n), least) for n in range(count)))


class DeltaRuleTiles(OnlyInTriton):
    tile_form = NamedTileForm(
        ("chunk", "columns"),
        "tokens at a time, then columns of the state: [64, 128]. A chunk of 1 uses no cube",
        "not a tile of the gated delta rule: give [chunk, columns]",
    )

    def core_kind_for(self, case: Case) -> str:
        return "vector" if case.tile[0] == 1 else "cube"

    def tile_count(self, case: Case) -> int:
        (batches, heads, tokens, _, value_size), (chunk, columns) = case.shape, case.tile
        per_step = 20 if chunk == 1 else 100  # a step costs as much to time as so many plain tiles
        return int(
            per_step * batches * heads * ceil_div(tokens, chunk) * ceil_div(value_size, columns)
        )

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Narrow blocks repeat work, so they are proposed only while they fill idle cores."""
        batches, heads, tokens, key_size, value_size = case.shape

        def widths(most_elements: int, cores: int) -> list[int]:
            every = _halvings(value_size, value_size.bit_length(), _UNIT)
            widest, *others = [x for x in every if x * key_size <= most_elements] or every[-1:]
            blocks = batches * heads * ceil_div(value_size, widest)
            return [widest, *others[: 2 if blocks < cores else 1]]

        elements = (profile.ub_bytes - 1) // _FLOAT32_BYTES
        if tokens <= _MOST_RECURRENT_TOKENS:
            yield from product([1], widths(elements // _STATE_COPIES, profile.vector_cores))
        if tokens >= _FEWEST_CHUNKED_TOKENS:
            longest = min(tokens, _LONGEST_CHUNK, _MOST_CHUNK_ELEMENTS // key_size or 1)
            chunks = _halvings(longest, 2, _UNIT)
            yield from product(chunks, widths(elements // 2, profile.cube_cores))


class CausalConvTiles(OnlyInTriton):
    tile_form = NamedTileForm(
        ("tokens", "channels"),
        "tokens, then channels: [8, 1024]",
        "not a tile of causal_conv: give [tokens, channels]",
    )
    core_kind = "vector"

    def tile_count(self, case: Case) -> int:
        blocks = case.shape[0] * prod(map(ceil_div, case.shape[1:], case.tile))
        return int(blocks * 4 * case.params["width"])

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Blocks from about as large as UB holds down to those that just fill the cores."""
        _, tokens, channels = case.shape
        most = profile.ub_bytes // (6 * _FLOAT32_BYTES)
        least = min(most, prod(case.shape) // profile.vector_cores) // 4
        heights = _halvings(min(tokens, 32), 6, 1)
        tiles = list(product(heights, _halvings(channels, channels.bit_length(), 16 * _UNIT)))
        fitting = [tile for tile in tiles if least < prod(tile) <= most] or tiles[-1:]
        return iter(sorted(fitting, key=lambda tile: (-prod(tile), tile[1]))[:8])


KERNELS = (DeltaRuleTiles(GATED_DELTA_RULE), CausalConvTiles(CAUSAL_CONV))
