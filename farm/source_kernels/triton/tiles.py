"""The tiles that are proposed for each source, the likeliest first. They need not fit.

The reckonings only put the tiles in order, and are never reported as times.
"""

from collections.abc import Iterable
from itertools import product
from math import prod

from farm.device_sim import Profile, isa, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div, round_up
from farm.kernels import tiled_of
from farm.kernels.forecasting import cube_macs_per_cycle
from farm.kernels.only_in_triton import OnlyInTriton
from farm.ops.attention.sizes import Sizes
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.products.matmul_product import Product
from farm.ops.tile_forms import Tile
from farm.source_kernels.calls import stored, stored_axis

_FLOAT32_BYTES = 4
_STEP_ELEMENTS = 1024  # a vector kernel could work on about so many in the time that a step starts
_STEP_SCORES = 8192  # the same for a step of attention, in which the cores wait for each other


def candidate_tiles(op: Op, case: Case, chip: Profile) -> list[Tile]:
    if isinstance(tiled := tiled_of(op), OnlyInTriton):
        return list(tiled.candidate_tiles(case, chip))
    if op.is_product:
        costs = _product_costs(case, chip)
    elif op.family == "attention":
        costs = _attention_costs(case, chip)
    else:
        costs = _vector_costs(op, case, chip)
    return sorted(costs, key=lambda tile: (costs[tile], tile))


def _sizes(total: int, unit: int, parts: Iterable[int], most: int) -> list[int]:
    """Powers of two, sizes halfway between those, and sizes that cut the axis into equal parts."""
    steps = [unit * factor << power for power in range(most.bit_length()) for factor in (1, 3)]
    even = [round_up(ceil_div(total, count), unit) for count in parts]
    whole = round_up(total, unit)
    return sorted({size for each in steps + even if (size := min(each, whole)) <= max(most, unit)})


def _cores(case: Case, available: int) -> int:
    return available if case.params["cores"] == "all" else min(available, case.params["cores"])


def _vector_costs(op: Op, case: Case, chip: Profile) -> dict[Tile, float]:
    """A tile spans two of the stored axes, and has a size of 1 along any other."""
    shape, rank = op.outputs(case)[0].stored_shape, len(case.shape)
    reduced = None
    if op.family == "reducing":
        reduced = stored_axis(case) if "axis" in case.params else rank - 1
    outer_axis = rank - 2
    if op.name == "rope":
        height, width = shape[0] * shape[1], shape[2] // 2
    elif reduced is not None and prod(shape[reduced + 1 :]) > 1:
        outer_axis, height, width = reduced, shape[reduced], prod(shape[reduced + 1 :])
    else:
        height, width = prod(shape[:-1]), shape[-1]
    planes = prod(shape[:outer_axis]) if reduced == outer_axis else 1
    cores, most = _cores(case, chip.vector_cores), chip.ub_bytes // _FLOAT32_BYTES
    shares = [cores * turns for turns in (1, 2, 3, 4)]
    unit, line = rules.block_elements(case.dtype), chip.line_bytes // DTYPES[case.dtype].size_bytes
    widths = {min(size, width) for size in _sizes(width, unit, (1, 2, 3, 4, *shares), most)}
    costs: dict[Tile, float] = {}
    for rows, columns in product(_sizes(height, 1, (1, *shares), most), widths):
        if rows * round_up(columns, unit) > most:
            continue
        tile = [1] * rank
        tile[outer_axis], tile[-1] = rows, columns
        if op.name == "rope":  # the heads of a token share its angles
            tile[:2] = max(1, rows // shape[1]), min(rows, shape[1])
        down, across = ceil_div(height, prod(tile[:-1])), ceil_div(width, columns)
        pieces = 1 if reduced is None else down if reduced == outer_axis else across
        tasks, steps = planes * down * across // pieces, 2 * pieces if pieces > 1 else 1
        working = (ceil_div(tasks, cores) * steps + 1) * (prod(tile) + _STEP_ELEMENTS)
        # Each piece of a row wastes about a line of L2, whose bandwidth all cores share.
        wasted = (columns < width) * tasks * steps * prod(tile[:-1]) * line / cores
        costs[stored(case, tuple(tile))] = working + wasted
    return costs


def _product_costs(case: Case, chip: Profile) -> dict[Tile, float]:
    sizes, cores = Product.of(case), _cores(case, chip.cube_cores)
    element_bytes, unit = DTYPES[case.dtype].size_bytes, isa.FRACTAL_ROWS
    unit, line = max(unit, rules.block_elements(case.dtype)), chip.line_bytes // element_bytes
    most = chip.l0c_bytes // (_FLOAT32_BYTES * unit)
    heights, widths = (
        _sizes(total, unit, (1, 2, 3, 4, 5, cores // 2 or 1, cores, 2 * cores), most)
        for total in (sizes.m, sizes.n)
    )
    depths = {min(unit << power, round_up(sizes.k, unit)) for power in range(8)}

    def lines(rows: int, columns: int, is_transposed: bool) -> int:
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        return rows * (ceil_div(columns, line) + bool(columns % line and line % columns))

    costs: dict[Tile, float] = {}
    for m, n in product(heights, widths):
        if m * n * _FLOAT32_BYTES > chip.l0c_bytes:
            continue
        turns = ceil_div(prod(sizes.batches) * ceil_div(sizes.m, m) * ceil_div(sizes.n, n), cores)
        fitting = (k for k in depths if 2 * (m + n) * k * element_bytes <= chip.l1_bytes)
        for k in sorted(fitting)[-2:]:
            loaded = lines(min(m, sizes.m), k, sizes.a_trans) + lines(k, n, sizes.b_trans)
            load = loaded * chip.line_bytes / chip.auto_tile_bytes_per_cycle
            compute = m * n * k / cube_macs_per_cycle(chip, case.dtype)
            step = max(load, compute, chip.auto_tile_step_cycles)
            costs[(m, m), (k, k), (n, n)] = turns * step * ceil_div(sizes.k, k) + min(load, compute)
    return costs


def _attention_costs(case: Case, chip: Profile) -> dict[Tile, float]:
    sizes, cores, unit = Sizes.of(case), _cores(case, chip.cube_cores), isa.FRACTAL_ROWS
    most = chip.l0c_bytes // (_FLOAT32_BYTES * unit)
    run = min(sizes.page_size or sizes.keys, sizes.seen_keys)  # no step takes keys from two pages
    heights = _sizes(sizes.group * sizes.queries, unit, (1,), most)
    costs: dict[Tile, float] = {}
    for rows, keys in product(heights, _sizes(run, unit, (1,), most)):
        if rows * keys * _FLOAT32_BYTES <= chip.l0c_bytes:
            span = sizes.span(rows)
            steps = ceil_div(span, run) * ceil_div(min(run, span), keys)
            step = rows * (keys + sizes.v_size) + _STEP_SCORES
            costs[rows, keys] = ceil_div(sizes.row_tiles(rows), cores) * (steps + 1) * step
    return costs
