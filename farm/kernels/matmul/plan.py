"""One configuration's division, with the spans and panels that the kernel's loops go through."""

from dataclasses import dataclass
from math import gcd
from typing import TypeVar

import numpy as np

from farm.device_sim import Builder, View, clipped, limits, minimum, rules
from farm.device_sim.scalars import Int, ceil_div
from farm.kernels.matmul.division import Axis, Division
from farm.kernels.targets import target_of
from farm.ops.case import Case
from farm.ops.products.matmul_product import Product
from farm.ops.tile_forms import CUBE_TILE

Size = TypeVar("Size", bound=Int)

MAX_ROW_TILES = 1 << 22  # of a grouped product, which lists them in a table


@dataclass(frozen=True)
class Span:
    """Some rows, or some columns, of the output."""

    start: Int
    extent: Int
    inside: Int = 0  # the start within its L1 tile
    group: tuple[Int, ...] = ()  # the group that these rows belong to, if there are groups


@dataclass(frozen=True, eq=False)
class Panels:
    """The parts in which A or B passes through L1."""

    width: int  # along m or n
    depth: int
    is_resident: bool  # one panel covers all the k that is summed at a time
    k_is_last: bool  # in memory

    def oriented(self, across: Size, along_k: Size) -> tuple[Size, Size]:
        return (across, along_k) if self.k_is_last else (along_k, across)

    @property
    def shape(self) -> tuple[int, int]:
        return self.oriented(self.width, self.depth)


class Plan(Division):
    def __init__(
        self, builder: Builder, case: Case, product: Product, out_dtype: str, ends: View | None
    ) -> None:
        """`ends` is the input `group_ends`, if the product has groups."""
        tile, choices = CUBE_TILE.sizes(case.tile), {**case.params, "loop_order": case.loop_order}
        super().__init__(
            product,
            out_dtype,
            builder.profile,
            target_of(case),
            list(tile.values()),
            lambda name, as_number: as_number(choices[name]),
        )
        self._builder, self._ends, self.swizzle = builder, ends, case.params["swizzle"]
        if ends:
            self._row_tiles = self._row_table()
        if target_of(case).may_be_pypto:
            builder.warnings += rules.tile_count_warnings(
                (self.batches * self.m.tiles, product.k, product.n), (1, self.k.l1, self.n.l1), 2
            )
        self.a = self._panels(self.m, self.k, self.a_is_resident, not product.a_trans)
        self.b = self._panels(self.n, self.k_of_b, self.b_is_resident, product.b_trans)
        # A core cannot keep a panel of B if its strip may run on into another group.
        outer = self.a if self.m_is_outer else None if product.group_rows else self.b
        self.kept = outer if self.keeps_panel else None
        self.block_shape = (self.m_block * self.m.l0, self.n_block * self.n.l0)

    def _panels(self, across: Axis, along: Axis, is_resident: bool, k_is_last: bool) -> Panels:
        width, depth = (min(axis.l1, axis.total) for axis in (across, along))
        return Panels(width, depth, is_resident, k_is_last)

    def _row_table(self) -> View:
        """Each row tile's group and first row, which the host lists as for the vendor's kernels.

        The tiles of all groups are numbered straight through. So cores get equally many whatever
        the groups' sizes, and a group with no rows has none.
        """
        if self.m.tiles > MAX_ROW_TILES:
            raise limits.too_long(self.m.tiles, MAX_ROW_TILES, "tiles of rows")
        rows = np.array(self.product.group_rows)
        counts = ceil_div(rows, self.m.l1)
        groups = np.repeat(np.arange(len(rows)), counts)
        within = np.arange(self.m.tiles) - (counts.cumsum() - counts)[groups]
        table = np.column_stack([groups, (rows.cumsum() - rows)[groups] + within * self.m.l1])
        return self._builder.tensor("row_tiles", table.shape, "int32", contents=table)

    def is_whole_in(self, axis: Axis, size: int) -> bool:
        """Whether pieces of this size leave no ragged end along the axis, in any group."""
        totals = self.product.group_rows if axis is self.m else ()
        return gcd(axis.total, *totals) % size == 0

    def span(self, axis: Axis, tile: Int) -> Span:
        """The rows or the columns of one L1 tile."""
        if axis is self.m and self._ends:
            read = self._builder.read
            group, start = read(self._row_tiles, (tile, 0)), read(self._row_tiles, (tile, 1))
            return Span(start, minimum(axis.l1, read(self._ends, [group]) - start), group=(group,))
        start = tile * axis.l1
        return Span(start, clipped(start, axis.l1, axis.total))
