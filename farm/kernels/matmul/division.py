"""How a matmul's output and its k are divided into tiles, and those into tasks for the cores.

The kernel divides one configuration, and a search's forecast divides thousands at once. Both use
this code, so each size here is a number or an array with an entry for each configuration.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any

from farm.device_sim import Profile, isa
from farm.kernels.sizes import Numbers, either, larger, largest_divisor, padded, parts, smaller
from farm.kernels.targets import Target
from farm.ops.products.matmul_product import Product, accumulator_dtype

ACCUMULATOR_BYTES = 4

# Given the name of a choice and a function that turns its value into a number, it gives Numbers.
Chosen = Callable[[str, Callable[[Any], Any]], Numbers]


class Axis:
    """An axis of the product, with tile sizes that are clipped to it."""

    def __init__(self, total: int, l0: Numbers, l1: Numbers) -> None:
        self.total, self.l0 = total, smaller(l0, total)
        self.l1 = smaller(l1, padded(total, self.l0))
        self.tiles = parts(total, self.l1)


class Division:
    """`tile` has the sizes m0, m1, k0, k1, k1b, n0 and n1."""

    def __init__(
        self,
        product: Product,
        out_dtype: str,
        chip: Profile,
        target: Target,
        tile: Sequence[Numbers],
        chosen: Chosen,
    ) -> None:
        self.product, self.target, self.batches = product, target, prod(product.batches)
        m0, m1, k0, k1, k1b, n0, n1 = tile
        self.m, self.n = Axis(product.tallest, m0, m1), Axis(product.tiled_columns, n0, n1)
        self.m.tiles = product.row_parts(self.m.l1)  # no tile has rows of two groups
        self.k, self.k_of_b = Axis(product.k, k0, k1), Axis(product.k, k0, k1b)
        self.m_is_outer = chosen("loop_order", lambda order: order.index("m") < order.index("n"))
        self.k_place = chosen("loop_order", lambda order: order.index("k"))
        # With k as the middle loop, a core keeps a panel and sweeps a strip of tiles past it.
        self.keeps_panel = self.k_place == 1
        holds_sums = out_dtype == accumulator_dtype(product.dtype) and not product.is_gated
        self._divide_k(chip, chosen, holds_sums)
        self._divide_output(chip, chosen)
        self._divide_l0c(chip, chosen)

    def _divide_k(self, chip: Profile, chosen: Chosen, holds_sums: bool) -> None:
        """A task sums over its `share` of k, and stores its sums after each `chunk` of that."""
        k, a_depth, b_depth = self.k, self.k.l1, self.k_of_b.l1
        output_tiles = self.batches * self.m.tiles * self.n.tiles
        asked = self.target.splits(chosen("split_k", int), k.tiles, output_tiles, chip)
        self.share = k.l0 * parts(parts(k.total, k.l0), asked)
        self.splits = parts(k.total, self.share)
        kept_depth = either(self.m_is_outer, a_depth, b_depth)
        depth = either(self.keeps_panel, kept_depth, larger(a_depth, b_depth))
        self.chunk = either(self.k_place == 2, self.share, smaller(self.share, depth))
        # Partial sums go to a workspace, unless the output can add them up itself.
        self.is_staged = (self.splits > 1) | ((self.chunk < self.share) & (not holds_sums))
        self.is_staged |= self.product.is_gated and not self.product.pairs_halves
        # Paired halves take turns block by block, so no panel of B lasts for a whole tile.
        self.a_is_resident = self.chunk <= a_depth
        self.b_is_resident = (self.chunk <= b_depth) & (not self.product.pairs_halves)

    def _divide_output(self, chip: Profile, chosen: Chosen) -> None:
        """A task is a patch of `m_patch` by `n_patch` tiles. Most patches are a single tile."""
        self.asked_cores = chosen("cores", lambda n: chip.cube_cores if n == "all" else n)
        outer_tiles = either(self.m_is_outer, self.m.tiles, self.n.tiles)
        strips = larger(1, self.asked_cores // (self.batches * outer_tiles * self.splits))

        def patch(axis: Axis) -> Numbers:
            in_grid = chosen("core_grid", lambda grid: _grid_parts(grid)[axis is self.n])
            is_swept = self.keeps_panel & (self.m_is_outer == (axis is self.n))
            count = either(in_grid > 0, in_grid, either(is_swept, strips, axis.tiles))
            return parts(axis.tiles, count)

        self.m_patch, self.n_patch = patch(self.m), patch(self.n)
        self.m_patches = parts(self.m.tiles, self.m_patch)
        self.n_patches = parts(self.n.tiles, self.n_patch)
        self.outer_patches = either(self.m_is_outer, self.m_patches, self.n_patches)
        self.inner_patches = either(self.m_is_outer, self.n_patches, self.m_patches)
        self.tasks = self.batches * self.m_patches * self.n_patches * self.splits
        # More cores than the chip has are passed on, for the builder to refuse.
        is_too_many = self.asked_cores > chip.cube_cores
        self.cores = either(is_too_many, self.asked_cores, smaller(self.asked_cores, self.tasks))

    def _divide_l0c(self, chip: Profile, chosen: Chosen) -> None:
        """L0C holds a block of `m_block` by `n_block` accumulators. Each block walks k once."""
        m, n, fractal = self.m, self.n, isa.FRACTAL_ROWS
        size_bytes = padded(m.l0, fractal) * padded(n.l0, fractal) * ACCUMULATOR_BYTES
        self.accumulator_room = room = chip.l0c_bytes // size_bytes
        self.n_block = largest_divisor(parts(n.l1, n.l0), room)
        self.m_block = largest_divisor(parts(m.l1, m.l0), room // self.n_block)
        # Zero stands for `auto`.
        self.slots = self.target.slots or chosen("buffers", lambda n: 0 if n == "auto" else n)
        # Accumulators are not streamed: a second set is taken if it fits, and never demanded.
        has_room = (self.slots != 1) & (2 * self.m_block * self.n_block <= room)
        self.accumulator_sets = either(has_room, self.target.most_accumulator_sets, 1)


def _grid_parts(core_grid: str) -> list[int]:
    """The rectangles along m and n, or zeros if the configuration has no grid."""
    return [0, 0] if core_grid == "none" else list(map(int, core_grid.split("x")))
