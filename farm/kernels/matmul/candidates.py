"""A search's configurations of one product: their division, and which of them the chip accepts.

No Program is built, so this applies the builder's rules of alignment and capacity to arrays.
`tests/search/test_forecasts.py` holds the two together.
"""

import numpy as np

from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import DTYPES
from farm.kernels.handover import HALVES
from farm.kernels.matmul.division import ACCUMULATOR_BYTES, Division
from farm.kernels.sizes import Numbers, padded, parts
from farm.kernels.targets import Target
from farm.ops.case import Configurations
from farm.ops.products.matmul_product import Product
from farm.search.space import row_hashes


class Candidates(Division):
    def __init__(
        self, product: Product, out_dtype: str, chip: Profile, target: Target, each: Configurations
    ) -> None:
        m0, m1, k0, k1, k1b, n0, n1 = tile = list(each.tiles.T.astype(float))
        super().__init__(product, out_dtype, chip, target, tile, each.column)
        self.element_bytes = DTYPES[product.dtype].size_bytes
        # With k as the outer loop, the cores go through all their tasks once for each chunk.
        self.passes = np.where(self.k_place == 0, parts(self.share, self.chunk), 1)
        swizzle = np.minimum(each.column("swizzle"), self.outer_patches)
        self.band = np.where(self.inner_patches > 1, swizzle, 1)

        multiples = [*zip((m0, k0, n0), product.alignments, strict=True), (m1, m0), (n1, n0)]
        multiples += [(k1, k0), (k1b, k0)]
        self.is_legal = np.all([padded(size, unit) == size for size, unit in multiples], axis=0)
        self.is_legal |= target.has_own_tile_form  # the search applies a target's own limits
        self.is_legal &= (self.cores <= chip.cube_cores) & (self.accumulator_room >= 1)
        self.is_legal &= (not product.uses_vector_cores) | (
            HALVES * self.cores <= chip.vector_cores
        )
        self._place_buffers(chip)

    def _place_buffers(self, chip: Profile) -> None:
        product, m, k, n, fractal = self.product, self.m, self.k, self.n, isa.FRACTAL_ROWS
        unit = max(fractal, rules.block_elements(product.dtype))

        def slot_bytes(rows: Numbers, columns: Numbers) -> Numbers:
            return padded(rows, unit) * padded(columns, unit) * self.element_bytes

        def slots(size_bytes: Numbers, capacity_bytes: int, other_bytes: Numbers = 0) -> Numbers:
            count = np.where(self.slots > 0, self.slots, 1 + (2 * size_bytes <= capacity_bytes))
            self.is_legal &= count * size_bytes + other_bytes <= capacity_bytes
            return count

        self.l0a_slots = slots(slot_bytes(m.l0, k.l0), chip.l0a_bytes)
        self.l0b_slots = slots(slot_bytes(k.l0, n.l0), chip.l0b_bytes)
        rows, a_depth, b_depth, columns = (
            np.minimum(axis.l1, axis.total) for axis in (m, k, self.k_of_b, n)
        )
        a_bytes, b_bytes = slot_bytes(rows, a_depth), slot_bytes(b_depth, columns)
        bias_bytes = fractal * padded(n.l0, fractal) * product.cube_adds_bias
        bias_bytes *= ACCUMULATOR_BYTES if product.dtype == "int8" else self.element_bytes
        self.l1_slots = slots(a_bytes + b_bytes, chip.l1_bytes, bias_bytes)
        # A panel that is loaded once may give up its second slot to the other.
        keeps_a, keeps_b = self.a_is_resident, self.b_is_resident
        has_room = a_bytes + b_bytes + np.where(keeps_a, b_bytes, a_bytes) <= chip.l1_bytes
        streams = (self.slots == 0) & (keeps_a != keeps_b) & has_room & (not product.cube_adds_bias)
        self.l1_slots = np.where(streams, 2, self.l1_slots)

    def behaviours(self) -> np.ndarray:
        """A hash that is equal for configurations that would run alike."""
        m, k, n = self.m, self.k, self.n
        has_order = self.keeps_panel | ((m.tiles > 1) & (n.tiles > 1))
        return row_hashes(
            [
                *(m.l0, m.l1, k.l0, k.l1, self.k_of_b.l1, n.l0, n.l1),
                *(self.share, self.chunk, self.keeps_panel, self.m_is_outer & has_order),
                *(self.m_patch, self.n_patch, self.band, self.cores, self.accumulator_sets),
                *(self.l0a_slots, self.l0b_slots, self.l1_slots),
            ]
        )
