"""The kernel `library`: attention, done in the way that the vendor's timings show.

On a 910B, its cost for each task and for each key fit long steps, whose scores pass through UB a
band of rows at a time. It reads a cache with one head at HBM's full rate, and one with several a
fifth slower. That fits a cache with all heads of a key together, so that a head's rows lie apart.
"""

from collections.abc import Iterator
from itertools import product
from math import prod

from farm.device_sim import Builder, Profile, View
from farm.kernels.attention.kernel import fused_attention
from farm.kernels.attention.tiles import FUSED, AttentionKernel
from farm.kernels.vector.library import LIBRARY
from farm.ops.attention.dot_product import ATTENTION
from farm.ops.attention.sizes import Sizes
from farm.ops.case import Case
from farm.ops.tile_forms import Tile

_SCORES_AT_A_TIME = 8192
# The library's own tile comes first. Wide heads leave room only for a smaller one.
_ROWS, _KEYS, _KEYS_ON_950 = (128, 64, 32, 16), (512, 256, 128, 64, 32, 16), (128, 64, 32, 16)


def _emit(builder: Builder, case: Case, *tensors: View) -> None:
    sizes = Sizes.of(case)
    if sizes.kv_heads > 1:
        for cache in tensors[1 : 1 + len(sizes.cached_widths)]:
            builder.set_rows_apart(cache)
    most_scores = None if builder.profile.is_950 else _SCORES_AT_A_TIME
    fused_attention(builder, case, *tensors, most_scores=most_scores)


class _LibraryKernel(AttentionKernel):
    max_auto_tiles = 1

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        sizes = Sizes.of(case)
        tiles = product(_ROWS, _KEYS_ON_950 if profile.is_950 else _KEYS)
        for rows, keys in sorted(tiles, key=prod, reverse=True):
            yield sizes.clipped_tile(rows, keys)


KERNELS = (_LibraryKernel(ATTENTION, LIBRARY, _emit, like=FUSED),)
