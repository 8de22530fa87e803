"""A quick reckoning of a vector kernel's time, which tells a search where to look.

It knows only the op's bytes and arithmetic, so one reckoning serves every op, and the search learns
the rest from its trials. None of it is ever reported as a time. Every figure is in cycles.
"""

from __future__ import annotations

from itertools import permutations
from math import prod
from typing import TYPE_CHECKING

import numpy as np

from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.rules import block_elements
from farm.device_sim.scalars import round_up
from farm.kernels.forecasting import (
    cores_asked,
    hbm_cycles,
    overlapped,
    scheduler_cycles,
    slots_asked,
)
from farm.kernels.sizes import parts
from farm.kernels.vector.packing import lanes, turning_cycles
from farm.ops.case import Case, Configurations
from farm.ops.tile_forms import VECTOR_AXES
from farm.search.space import Forecast, row_hashes

if TYPE_CHECKING:
    from farm.kernels.vector.tiling import VectorKernel

_FLOAT32_BYTES = 4


def forecast(kernel: VectorKernel, case: Case, chip: Profile, each: Configurations) -> Forecast:
    op, shape = kernel.op, np.array(kernel.tiled_shape(case))
    elements = prod(shape.tolist())
    given = each.tiles[:, : len(shape)]
    tiles = np.clip(given, 1, shape).astype(float)
    counts, tile_elements = parts(shape, tiles), tiles.prod(axis=1)
    asked = cores_asked(each, chip.vector_cores)
    cores = np.minimum(asked, counts.prod(axis=1))
    turns = parts(counts.prod(axis=1), cores)

    # The figures of one tile. An operand that is much smaller than the input hardly counts.
    loaded, stored = (
        sum(o.size_bytes for o in operands(case)) for operands in (op.inputs, op.outputs)
    )
    share = tile_elements / elements
    readings: np.ndarray = np.add(1, kernel.rereads_rows(case, list(tiles.T)))
    stored_axes = range(len(shape))[:: -1 if case.params.get("layout") == "ji" else 1]
    burst, is_whole = np.ones(len(tiles)), np.ones(len(tiles), bool)
    for axis in stored_axes[::-1][: kernel.joined_axes(case, chip)]:
        burst *= np.where(is_whole, tiles[:, axis], 1)
        is_whole &= counts[:, axis] == 1
    burst_bytes = burst * DTYPES[case.dtype].size_bytes
    lines_per_byte = parts(burst_bytes, chip.line_bytes) / burst_bytes
    is_short = burst_bytes < chip.l2_sector_bytes
    is_cold = case.params["cache"] == "cold"
    line_cycles = chip.miss_line_cycles if is_cold else chip.line_cycles
    load = loaded * share * readings
    load *= np.maximum(1 / chip.ub_load_bytes_per_cycle, lines_per_byte * line_cycles)
    store = np.maximum(1 / chip.ub_store_bytes_per_cycle, lines_per_byte * chip.line_cycles)
    store = np.maximum(store, is_short * cores * chip.short_store_cycles / burst_bytes)
    store *= stored * share
    steps = op.flops(case) / elements + 2 * (case.dtype != "float32")  # and two casts
    compute = steps * (
        tile_elements * _FLOAT32_BYTES / chip.repeat_bytes + chip.vector_start_cycles
    )
    compute += _row_cycles(kernel, case, chip, tiles[:, stored_axes[-1]], tile_elements)
    compute *= chip.fused_step_share if kernel.fuses_steps(case, chip) else 1
    latency = (chip.miss_latency_cycles if is_cold else chip.hit_latency_cycles) * readings

    slots = slots_asked(each)
    fits_twice = 2 * (loaded + stored) * share <= chip.ub_bytes
    in_flight = np.where(slots > 0, slots, 1 + fits_twice)
    step = overlapped(load, store, compute, (load + latency + compute) / in_flight)
    first = load + latency + compute + store + chip.store_latency_cycles
    if case.params["dispatch"] != "static":  # each task waits for the one before it to end
        step = first + (case.params["dispatch"] == "pypto") * chip.task_dispatch_cycles
    page_bytes = ~is_whole * np.maximum(0, 1 - burst_bytes / chip.dram_page_bytes)
    page_bytes *= chip.page_open_bytes / np.maximum(burst_bytes, chip.line_bytes)
    from_hbm = is_cold * hbm_cycles(chip, loaded)
    cycles = overlapped((turns - 1) * step + load, from_hbm * (1 + page_bytes)) + first - load
    if case.params["dispatch"] == "pypto":
        cycles = overlapped(cycles, scheduler_cycles(chip, counts.prod(axis=1)) + first)
    launch_us = chip.launch_us(False, True, case.params["dispatch"], is_cold)
    likely_us = launch_us + cores * chip.block_gap_us + cycles / chip.clock_mhz

    least = np.maximum(from_hbm, loaded / (asked * chip.ub_load_bytes_per_cycle))
    is_too_large = tile_elements * DTYPES[case.dtype].size_bytes > chip.ub_bytes
    is_refused = is_too_large | (given == 0).any(axis=1) | (asked > chip.vector_cores)
    return Forecast(
        launch_us + least / chip.clock_mhz,
        np.where(is_refused, np.inf, likely_us),
        row_hashes([*tiles.T, cores, slots, *_nestings(case, each, counts, readings > 1)]),
    )


def _row_cycles(
    kernel: VectorKernel, case: Case, chip: Profile, columns: np.ndarray, elements: np.ndarray
) -> np.ndarray:
    """What the vector unit spends on each of a tile's rows: to gather it, and to reduce it."""
    length, rows = kernel.row_length(case), elements / columns
    is_packed = (columns == length) & (rows > 1) & kernel.packs_rows(case, chip)
    gathering = turning_cycles(chip, length)
    cycles = is_packed * gathering * bool(length % block_elements("float32"))
    if not kernel.reduces_rows(case):
        return rows * cycles * kernel.gathers_packed_rows(case)
    is_across = is_packed & (rows >= lanes(chip)) & (gathering < chip.vector_reduce_cycles)
    across = gathering * length / round_up(length, block_elements("float32"))
    return rows * np.where(is_across, across, cycles + chip.vector_reduce_cycles)


def _nestings(
    case: Case, each: Configurations, counts: np.ndarray, is_reread: np.ndarray
) -> list[np.ndarray]:
    """What a loop order decides: which of two axes with several tiles is the outer loop, and
    whether the tiles of a reduced axis follow each other, so that a core can keep its rows."""
    places = each.column("loop_order", lambda order: [order.find(axis) for axis in VECTOR_AXES])
    rank, is_split = counts.shape[1], counts > 1
    reduced = case.params.get("axis", -1) % rank
    is_reduced = is_split[:, reduced] & (is_reread | ("axis" in case.params))
    return [is_reduced & (places[:, reduced] == rank - 1)] + [
        (places[:, outer] < places[:, inner]) & is_split[:, outer] & is_split[:, inner]
        for outer, inner in permutations(range(rank), 2)
    ]
