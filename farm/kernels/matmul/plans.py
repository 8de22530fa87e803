"""How `Division` would divide a product, for many configurations at once.

It repeats its decisions on arrays, with no Program built. A property test holds the two
together. Every size is an array with an entry for each configuration.
"""

from math import prod

import numpy as np

from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import DTYPES
from farm.kernels.forecasting import cores_asked, padded, parts, slots_asked
from farm.kernels.handover import HALVES
from farm.kernels.targets import ANY, Target
from farm.ops.case import Configurations
from farm.ops.matmul_product import Product, accumulator_dtype
from farm.search.space import row_hashes

ACCUMULATOR_BYTES = 4


def _largest_divisor(number: np.ndarray, limit: np.ndarray) -> np.ndarray:
    divisor = np.maximum(1, np.minimum(number, limit))
    while (uneven := padded(number, divisor) != number).any():
        divisor = divisor - uneven
    return divisor


class Plans:
    def __init__(
        self,
        product: Product,
        out_dtype: str,
        chip: Profile,
        each: Configurations,
        target: Target = ANY,
    ) -> None:
        self._target = target
        self.product, m, k, n = product, product.tallest, product.k, product.n
        self.batches, self.element_bytes = prod(product.batches), DTYPES[product.dtype].size_bytes
        m0, m1, k0, k1, k1b, n0, n1 = each.tiles.T.astype(float)
        divisions = [*zip((m0, k0, n0), product.alignments, strict=True), (m1, m0), (n1, n0)]
        divisions += [(k1, k0), (k1b, k0)]
        self.is_legal = np.all([padded(size, unit) == size for size, unit in divisions], axis=0)
        self.is_legal |= target.has_own_tile_form  # the search applies a target's own limits

        self.m0, self.k0, self.n0 = np.minimum(m0, m), np.minimum(k0, k), np.minimum(n0, n)
        self.m1, self.n1 = np.minimum(m1, padded(m, self.m0)), np.minimum(n1, padded(n, self.n0))
        self.a_depth, self.b_depth = (np.minimum(depth, padded(k, self.k0)) for depth in (k1, k1b))
        self.m_tiles, self.n_tiles = product.row_parts(self.m1), parts(n, self.n1)
        self._divide_k(k, chip, each, is_wide=out_dtype == accumulator_dtype(product.dtype))
        self._divide_output(chip, each)
        self._place_buffers(chip, each)

    def _divide_k(self, k: int, chip: Profile, each: Configurations, is_wide: bool) -> None:
        """A task sums over its `share` of k, and stores its sums after each `chunk` of that."""
        self.m_is_outer = each.column(
            "loop_order", lambda order: order.index("m") < order.index("n")
        )
        k_place = each.column("loop_order", lambda order: order.index("k"))
        self.keeps_panel = k_place == 1
        output_tiles = self.batches * self.m_tiles * self.n_tiles
        asked = self._target.splits(
            each.column("split_k"), parts(k, self.a_depth), output_tiles, chip
        )
        self.share = self.k0 * parts(parts(k, self.k0), asked)
        self.splits = parts(k, self.share)
        kept_depth = np.where(self.m_is_outer, self.a_depth, self.b_depth)
        depths = (np.maximum(self.a_depth, self.b_depth), kept_depth, self.share)
        self.chunk = np.minimum(self.share, np.choose(k_place, depths))
        self.passes = np.where(k_place == 0, parts(self.share, self.chunk), 1)  # over all tasks
        self.is_staged = (self.splits > 1) | ((self.chunk < self.share) & (not is_wide))

    def _divide_output(self, chip: Profile, each: Configurations) -> None:
        """A task is a patch of `m_patch` by `n_patch` tiles."""
        asked = cores_asked(each, chip.cube_cores)
        self.is_legal &= asked <= chip.cube_cores
        grid = each.column("core_grid", lambda text: (0, 0) if text == "none" else text.split("x"))
        m_parts, n_parts = grid.astype(float).T
        outer_tiles = np.where(self.m_is_outer, self.m_tiles, self.n_tiles)
        strips = np.maximum(1, np.floor(asked / (self.batches * outer_tiles * self.splits)))
        m_whole = np.where(self.keeps_panel & ~self.m_is_outer, strips, self.m_tiles)
        n_whole = np.where(self.keeps_panel & self.m_is_outer, strips, self.n_tiles)
        self.m_patch = parts(self.m_tiles, np.where(m_parts > 0, m_parts, m_whole))
        self.n_patch = parts(self.n_tiles, np.where(n_parts > 0, n_parts, n_whole))
        self.m_patches = parts(self.m_tiles, self.m_patch)
        self.n_patches = parts(self.n_tiles, self.n_patch)
        self.tasks = self.batches * self.m_patches * self.n_patches * self.splits
        self.cores = np.minimum(asked, self.tasks)
        self.is_legal &= (self.product.scheme == "none") | (
            HALVES * self.cores <= chip.vector_cores
        )
        self.outer = np.where(self.m_is_outer, self.m_patches, self.n_patches)
        self.inner = np.where(self.m_is_outer, self.n_patches, self.m_patches)
        self.band = np.where(self.inner > 1, np.minimum(each.column("swizzle"), self.outer), 1)

    def _place_buffers(self, chip: Profile, each: Configurations) -> None:
        product = self.product
        m, k, n = product.tallest, product.k, product.n
        asked = np.maximum(slots_asked(each), self._target.slots or 0)
        unit, in_bytes = (
            max(isa.FRACTAL_ROWS, rules.block_elements(product.dtype)),
            self.element_bytes,
        )

        def slot_bytes(rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
            return padded(rows, unit) * padded(columns, unit) * in_bytes

        def slots(size_bytes: np.ndarray, capacity_bytes: int, beside: np.ndarray) -> np.ndarray:
            count = np.where(asked > 0, asked, 1 + (2 * size_bytes <= capacity_bytes))
            self.is_legal &= count * size_bytes + beside <= capacity_bytes
            return count

        nothing = np.zeros(1)
        self.l0a_slots = slots(slot_bytes(self.m0, self.k0), chip.l0a_bytes, nothing)
        self.l0b_slots = slots(slot_bytes(self.k0, self.n0), chip.l0b_bytes, nothing)
        panel_bytes = slot_bytes(np.minimum(self.m1, m), np.minimum(self.a_depth, k))
        panel_bytes += slot_bytes(np.minimum(self.b_depth, k), np.minimum(self.n1, n))
        fractal = isa.FRACTAL_ROWS
        bias_bytes = fractal * padded(self.n0, fractal) * product.cube_adds_bias
        bias_bytes *= ACCUMULATOR_BYTES if product.dtype == "int8" else in_bytes
        self.l1_slots = slots(panel_bytes, chip.l1_bytes, bias_bytes)

        accumulator_bytes = padded(self.m0, fractal) * padded(self.n0, fractal) * ACCUMULATOR_BYTES
        room = np.floor(chip.l0c_bytes / accumulator_bytes)
        self.is_legal &= room >= 1
        self.n_group = _largest_divisor(parts(self.n1, self.n0), room)
        self.m_group = _largest_divisor(parts(self.m1, self.m0), np.floor(room / self.n_group))
        has_room = (asked != 1) & (2 * self.m_group * self.n_group <= room)
        self.accumulator_sets = np.where(has_room, self._target.most_accumulator_sets, 1)

    def behaviours(self) -> np.ndarray:
        """A hash that is equal for configurations that would run alike."""
        has_order = self.keeps_panel | ((self.m_tiles > 1) & (self.n_tiles > 1))
        return row_hashes(
            [
                *(self.m0, self.m1, self.k0, self.a_depth, self.b_depth, self.n0, self.n1),
                *(self.share, self.chunk, self.keeps_panel, self.m_is_outer & has_order),
                *(self.m_patch, self.n_patch, self.band, self.cores, self.accumulator_sets),
                *(self.l0a_slots, self.l0b_slots, self.l1_slots),
            ]
        )
