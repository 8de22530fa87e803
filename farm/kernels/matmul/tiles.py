"""What the built-in matmul lets a sweep choose, and the tiles that it proposes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import product as combinations
from math import prod
from typing import Any

import numpy as np

from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div, round_up
from farm.kernels.matmul.forecast import forecast
from farm.kernels.targets import target_of
from farm.kernels.tiled import TiledKernel
from farm.ops.case import Case, Configurations
from farm.ops.params import COMMON_CHOICES, Param, by_name, pair_or_none, whole_number
from farm.ops.products.matmul_product import Product
from farm.ops.tile_forms import CUBE_TILE, Tile
from farm.search.space import Forecast, distinct_rows


def _sizes(total: int, unit: int, cores: int, usual: Iterable[int]) -> list[int]:
    """The usual sizes for a tile of an axis, and those that cut it evenly."""
    even = [ceil_div(total, parts) for parts in (1, 2, 3, 4, 5, cores // 2 or 1, cores)]
    return sorted({round_up(min(size, total), unit) for size in (*even, *usual)})


def _units(product: Product) -> tuple[int, int, int]:
    """The steps in which the sizes of proposed tiles grow, along m, k and n."""
    _, k_unit, n_unit = product.alignments
    return max(isa.FRACTAL_ROWS, rules.block_elements(product.dtype)), k_unit, n_unit


def _power_of_two_within(limits: np.ndarray) -> np.ndarray:
    return 1 << np.log2(np.maximum(limits, 1)).astype(np.int64)


class MatmulKernel(TiledKernel):
    tile_form = CUBE_TILE
    max_auto_tiles = 100
    choices = by_name(
        *COMMON_CHOICES,
        Param(
            "swizzle",
            1,
            whole_number(1, 1 << 20),
            "walk output tiles in snaking bands this many tiles wide; 1 is plain order",
        ),
        Param("split_k", 1, whole_number(1, 4096), "cores that share one output tile"),
        Param(
            "core_grid",
            "none",
            pair_or_none,
            "such as 4x6: cut the output into that many rectangles, along m and n, one to a core",
        ),
    )

    def loop_axes(self, rank: int) -> str:
        return "mnk"

    def tile_count(self, case: Case) -> int:
        product, (m0, k0, n0) = Product.of(case), (sizes[0] for sizes in case.tile)
        row_tiles = prod(product.batches) * product.row_parts(m0)
        return row_tiles * ceil_div(product.k, k0) * ceil_div(product.n, n0)

    def free_tiles(self, case: Case, chip: Profile) -> np.ndarray:
        """A search tries finer steps than `auto`, and L1 tiles that hold two L0 tiles."""
        product = Product.of(case)
        m, k, n = product.tallest, product.k, product.tiled_columns
        element_bytes = DTYPES[product.dtype].size_bytes
        m_unit, k_unit, n_unit = _units(product)
        slots = 2 if case.params["buffers"] == "auto" else case.params["buffers"]

        def sizes(total: int, unit: int) -> list[int]:
            steps = (unit * step for step in (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 32))
            return _sizes(total, unit, chip.cube_cores, steps)

        axes = (sizes(m, m_unit), sizes(n, n_unit), (1, 2, 3), range(4))
        m0, n0, doubled, halvings = (axis.ravel() for axis in np.meshgrid(*axes, indexing="ij"))
        m1, n1 = m0 * (1 + (doubled == 2)), n0 * (1 + (doubled == 3))
        room = np.minimum(chip.l0a_bytes // m0, chip.l0b_bytes // n0) // (slots * element_bytes)
        k0 = np.minimum(np.maximum(k_unit, _power_of_two_within(room)), round_up(k, k_unit))
        deepest = chip.l1_bytes // (slots * element_bytes * (m1 + n1))
        steps = np.minimum(_power_of_two_within(deepest // k0), 2 * _power_of_two_within(k // k0))
        k1 = np.minimum(k0 * np.maximum(1, steps >> halvings), ceil_div(k, k0) * k0)
        useful = (m1 * n1 * 4 <= chip.l0c_bytes) & (m1 - m0 < m) & (n1 - n0 < n)
        finer = np.column_stack([m0, m1, k0, k1, k1, n0, n1])[useful]
        tiles = [super().free_tiles(case, chip), finer]
        if target_of(case).has_own_tile_form:  # L1 can be filled with any whole number of blocks
            k1 = np.minimum(deepest // k_unit * k_unit, round_up(k, k_unit))
            tiles.append(np.column_stack([m0, m1, k0, k1, k1, n0, n1])[useful & (k1 >= k0)])
        return distinct_rows(tiles)

    def free_values(self, name: str, chip: Profile) -> Sequence[Any]:
        cores = chip.cube_cores
        if name == "swizzle":
            return (1, 2, 3, 4, 5, 6, 8, 12, 16)
        if name == "split_k":
            return sorted({1, 2, 3, 4, 5, 6, 8, 16, cores // 2 or 1, cores})
        if name == "core_grid":
            return ("none", *(f"{n}x{cores // n}" for n in range(1, cores + 1) if cores % n == 0))
        return super().free_values(name, chip)

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast]:
        return partial(forecast, self.op, case, chip.in_core_cycles)

    def preview(self, case: Case, chip: Profile, is_own_tile: bool = False) -> str:
        return repr(case)  # its forecast knows the rules, so nothing need be built

    def repairs(self, case: Case) -> Iterator[Tile]:
        product = Product.of(case)
        multiples = _units(product) if target_of(case).has_own_tile_form else product.alignments
        totals = (product.tallest, product.k, product.tiled_columns)
        l0, ratios = [], []
        for (size, *l1), multiple, total in zip(case.tile, multiples, totals, strict=True):
            l0.append(min(max(1, round(size / multiple)) * multiple, round_up(total, multiple)))
            ratios.append([max(1, min(round(s / l0[-1]), ceil_div(total, l0[-1]))) for s in l1])

        def tile(depths: list[list[int]]) -> Tile:
            return CUBE_TILE.parse(
                [[size, *(size * r for r in depth)] for size, depth in zip(l0, depths, strict=True)]
            )

        while True:
            for halvings in range(max(map(max, ratios)).bit_length()):
                yield tile([[max(1, r >> halvings) for r in axis] for axis in ratios])
            shrinkable = [a for a in range(3) if l0[a] > max(multiples[a], isa.FRACTAL_ROWS)]
            if not shrinkable:
                return
            axis = max(shrinkable, key=l0.__getitem__)
            halved = round_up(l0[axis] // 2, max(multiples[axis], isa.FRACTAL_ROWS))
            ratios[axis] = [max(1, r * l0[axis] // halved) for r in ratios[axis]]
            l0[axis] = halved

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Tiles that leave room for double buffering, by a count of waves and bytes loaded."""
        product = Product.of(case)
        m, k, n = product.tallest, product.k, product.tiled_columns
        element_bytes = DTYPES[product.dtype].size_bytes
        m_unit, k_unit, n_unit = _units(product)
        line = profile.line_bytes // element_bytes
        slots = 2 if case.params["buffers"] == "auto" else case.params["buffers"]
        cores = profile.cube_cores if case.params["cores"] == "all" else case.params["cores"]

        def sizes(total: int, unit: int) -> list[int]:
            return _sizes(total, unit, cores, (unit << power for power in range(6)))

        def lines(rows: int, columns: int) -> float:
            aligned = columns % line == 0 or line % columns == 0
            return rows * (ceil_div(columns, line) + (not aligned))

        ranked = []
        for m0, n0 in combinations(sizes(m, m_unit), sizes(n, n_unit)):
            if m0 * n0 * 4 > profile.l0c_bytes:
                continue
            room = min(profile.l0a_bytes // m0, profile.l0b_bytes // n0) // (slots * element_bytes)
            k0 = min(max(k_unit, 1 << max(0, room.bit_length() - 1)), round_up(k, k_unit))
            bias_bytes = product.cube_adds_bias * m_unit * n0 * 4
            deepest = (profile.l1_bytes - bias_bytes) // (slots * element_bytes * (m0 + n0))
            depths = {min(k0 << power, round_up(k, k0)) for power in range(8)}
            tiles = prod(product.batches) * product.row_parts(m0) * ceil_div(n, n0)
            for k1 in sorted(d for d in depths if d <= max(deepest, k0))[-3:]:
                rows, columns = min(m0, m), min(n0, n)
                a_lines = lines(k1, rows) if product.a_trans else lines(rows, k1)
                b_lines = lines(columns, k1) if product.b_trans else lines(k1, columns)
                if product.is_nz:
                    b_lines = k1 * columns / line
                load = (a_lines + b_lines) * profile.line_bytes / profile.auto_tile_bytes_per_cycle
                compute = m0 * n0 * k1 / profile.cube_half_macs_per_cycle
                step = max(load, compute, profile.auto_tile_step_cycles)
                cycles = ceil_div(tiles, cores) * step * ceil_div(k, k1) + min(load, compute)
                ranked.append((cycles, ((m0, m0), (k0, k1), (n0, n0))))
        return (tile for _, tile in sorted(ranked))
