"""How a matmul's output and its k are divided into tiles, and those into tasks for the cores."""

from __future__ import annotations

from dataclasses import dataclass
from math import gcd, prod
from typing import TypeVar

import numpy as np

from farm.device_sim import Builder, Profile, TileSpec, View, clipped, limits, minimum, rules
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.kernels.targets import target_of
from farm.kernels.vector.tiling import cores_for
from farm.ops.case import Case
from farm.ops.matmul_product import Product, accumulator_dtype

Size = TypeVar("Size", bound=Int)

MAX_ROW_TILES = 1 << 22  # of a grouped product, which lists them in a table


@dataclass(frozen=True)
class Span:
    """Some rows, or some columns, of the output."""

    start: Int
    extent: Int
    inside: Int = 0  # the start within its L1 tile
    group: tuple[Int, ...] = ()  # the group that these rows belong to, if there are groups


class Axis:
    """An axis of the product, with tile sizes that are clipped to it."""

    def __init__(self, total: int, l0: int, l1: int) -> None:
        self.total, self.l0 = total, min(l0, total)
        self.l1 = min(l1, round_up(total, self.l0))
        self.tiles: int = ceil_div(total, self.l1)

    def is_whole_in(self, size: int) -> bool:
        """Whether pieces of this size leave no ragged end."""
        return self.total % size == 0

    def span(self, tile: Int) -> Span:
        start = tile * self.l1
        return Span(start, clipped(start, self.l1, self.total))


class _GroupedRows(Axis):
    """The row tiles of all groups, numbered straight through. So cores get equally many whatever
    the groups' sizes, and a group with no rows has none."""

    def __init__(self, builder: Builder, product: Product, ends: View, l0: int, l1: int) -> None:
        super().__init__(product.tallest, l0, l1)
        self._builder, self._ends, self._divisor = builder, ends, gcd(*product.group_rows)
        rows = np.array(product.group_rows)
        counts = ceil_div(rows, self.l1)
        self.tiles = int(counts.sum())
        if self.tiles > MAX_ROW_TILES:
            raise limits.too_long(self.tiles, MAX_ROW_TILES, "tiles of rows")
        # The host lists each tile's group and first row, as it does for the vendor's kernels.
        groups = np.repeat(np.arange(len(rows)), counts)
        within = np.arange(self.tiles) - (counts.cumsum() - counts)[groups]
        table = np.column_stack([groups, (rows.cumsum() - rows)[groups] + within * self.l1])
        self._table = builder.tensor("row_tiles", table.shape, "int32", contents=table)

    def is_whole_in(self, size: int) -> bool:
        return self._divisor % size == 0

    def span(self, tile: Int) -> Span:
        read = self._builder.read
        group, start = read(self._table, (tile, 0)), read(self._table, (tile, 1))
        return Span(start, minimum(self.l1, read(self._ends, [group]) - start), group=(group,))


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


def _largest_divisor(number: int, limit: int) -> int:
    return next(d for d in range(max(1, min(number, limit)), 0, -1) if number % d == 0)


class Division:
    """`plans.py` repeats these decisions on arrays, for a search."""

    def __init__(
        self, builder: Builder, case: Case, product: Product, group_ends: View | None
    ) -> None:
        self.target = target_of(case)
        self.target.check_form(product, case.tile)
        self.product, self.swizzle = product, case.params["swizzle"]
        m_tile, k_tile, n_tile = case.tile
        self.m = (
            _GroupedRows(builder, product, group_ends, *m_tile)
            if group_ends
            else Axis(product.m, *m_tile)
        )
        self.n = Axis(product.n, *n_tile)
        self.k, k_of_b = (Axis(product.k, k_tile[0], depth) for depth in (k_tile[1], k_tile[-1]))
        builder.warnings += rules.tile_count_warnings(
            (prod(product.batches) * self.m.tiles, product.k, product.n),
            (1, self.k.l1, self.n.l1),
            2,
        )
        self._divide_k(case, k_of_b, builder.profile)
        self._divide_output(builder, case)
        # L0C holds as many of an L1 tile's accumulators as fit. Each such block walks k once.
        self.accumulator = TileSpec("c", (self.m.l0, self.n.l0), accumulator_dtype(product.dtype))
        self.accumulator_room = builder.profile.l0c_bytes // self.accumulator.slot_bytes("l0c")
        across = _largest_divisor(self.n.l1 // self.n.l0, self.accumulator_room)
        down = _largest_divisor(self.m.l1 // self.m.l0, self.accumulator_room // across)
        self.block = (down, across)
        self.block_shape = (down * self.m.l0, across * self.n.l0)

    def _divide_k(self, case: Case, k_of_b: Axis, chip: Profile) -> None:
        """A task sums over its `share` of k, and stores its sums after each `chunk` of that."""
        product, k, order = self.product, self.k, case.loop_order
        self.k_place, self.m_is_outer = order.index("k"), order.index("m") < order.index("n")
        output_tiles = prod(product.batches) * self.m.tiles * self.n.tiles
        asked = int(self.target.splits(case.params["split_k"], k.tiles, output_tiles, chip))
        self.share = k.l0 * ceil_div(ceil_div(k.total, k.l0), asked)
        self.splits = ceil_div(k.total, self.share)
        depths = (max(k.l1, k_of_b.l1), k.l1 if self.m_is_outer else k_of_b.l1, self.share)
        self.chunk = min(self.share, depths[self.k_place])

        def panels(across: Axis, along: Axis, k_is_last: bool) -> Panels:
            width, depth = (min(axis.l1, axis.total) for axis in (across, along))
            return Panels(width, depth, self.chunk <= along.l1, k_is_last)

        self.a = panels(self.m, k, not product.a_trans)
        self.b = panels(self.n, k_of_b, product.b_trans)
        # With k in the middle, a core keeps a panel and sweeps a strip of tiles past it. It cannot
        # keep one of B's if the strip may run on into another group.
        outer = self.a if self.m_is_outer else None if product.group_rows else self.b
        self.kept = outer if self.k_place == 1 else None

    def _divide_output(self, builder: Builder, case: Case) -> None:
        """A task is a patch of output tiles: one tile, unless a core is to keep a part of them."""
        grid, batches = case.params["core_grid"], self.product.batches
        outer, inner = self.axes = (self.m, self.n) if self.m_is_outer else (self.n, self.m)
        self.patch = (1, 1)
        if grid != "none":
            parts = [int(part) for part in grid.split("x")][:: 1 if self.m_is_outer else -1]
            self.patch = (ceil_div(outer.tiles, parts[0]), ceil_div(inner.tiles, parts[1]))
        elif self.k_place == 1:
            asked = cores_for(builder, case, "cube", builder.core_count("cube"))
            strips = max(1, asked // (prod(batches) * outer.tiles * self.splits))
            self.patch = (1, ceil_div(inner.tiles, strips))
        self.patches = (ceil_div(outer.tiles, self.patch[0]), ceil_div(inner.tiles, self.patch[1]))
        self.counts = (*batches, prod(self.patches), self.splits)
        self.cores = cores_for(builder, case, "cube", prod(self.counts))
