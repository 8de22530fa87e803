"""A quick reckoning of the built-in matmul's time, which tells a search where to look.

It counts waves, bytes and products, where the simulator schedules them. None of it is ever
reported as a time. Every figure is in cycles, and is an array with an entry per configuration.
"""

from math import ceil
from typing import NamedTuple

import numpy as np

from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import DTYPES
from farm.kernels.forecasting import cube_macs_per_cycle, hbm_cycles, overlapped, scheduler_cycles
from farm.kernels.handover import HALVES, RING_SLOTS
from farm.kernels.matmul.candidates import Candidates
from farm.kernels.matmul.division import ACCUMULATOR_BYTES
from farm.kernels.sizes import either, padded, parts
from farm.kernels.targets import target_of
from farm.ops.base import Op
from farm.ops.case import Case, Configurations
from farm.ops.products.matmul_product import Product
from farm.search.space import Forecast


class _Traffic(NamedTuple):
    """The loads of A or of B."""

    size_bytes: np.ndarray  # into L1, over all cores
    cycles: np.ndarray  # on the cores' load pipes, summed
    copies: np.ndarray
    hbm_bytes: np.ndarray  # with the cost of opening pages, as if that were bytes
    requests: np.ndarray  # to L2, one for each line that a burst touches


def forecast(op: Op, case: Case, chip: Profile, each: Configurations) -> Forecast:
    out_dtype, product = op.outputs(case)[0].dtype, Product.of(case)
    plans = Candidates(product, out_dtype, chip, target_of(case), each)
    m, k, n = case.shape[-3:]
    is_cold = case.params["cache"] == "cold"
    a, b = (_traffic(case, chip, plans, is_a) for is_a in (True, False))
    macs_per_cycle = cube_macs_per_cycle(chip, product.dtype)
    launch_us = chip.launch_us(True, product.uses_vector_cores, case.params["dispatch"], is_cold)

    # The busiest core does at least the mean of the work, and HBM gives every input once.
    least = np.maximum(
        plans.batches * m * k * n / macs_per_cycle,
        (a.size_bytes + b.size_bytes) / chip.l1_load_bytes_per_cycle,
    )
    input_bytes = m * plans.element_bytes + product.used_groups * n * product.weight_bytes
    input_bytes *= plans.batches * k
    least = np.maximum(least / plans.cores, is_cold * hbm_cycles(chip, input_bytes))

    out_bytes = np.where(plans.is_staged, ACCUMULATOR_BYTES, DTYPES[out_dtype].size_bytes)
    stored_bytes = (
        plans.batches * m * n * out_bytes * plans.splits * parts(plans.share, plans.chunk)
    )
    spilled_bytes = input_bytes + plans.batches * m * n * out_bytes * plans.splits
    spilled_bytes = np.clip(spilled_bytes - _l2_room_bytes(chip), 0, stored_bytes)
    hbm_bytes = a.hbm_bytes + b.hbm_bytes + spilled_bytes * chip.hbm_write_cost
    loaded_bytes, vector = a.size_bytes + b.size_bytes, np.zeros(1)
    if product.widens_weights:
        vector = _widening(chip, plans, b)
        loaded_bytes = loaded_bytes + b.size_bytes * product.weight_bytes / plans.element_bytes
        b = b._replace(cycles=b.size_bytes / chip.l1_load_bytes_per_cycle)  # from the ring
    elif product.finishes_on_vector_cores:
        stored_bytes = stored_bytes * ACCUMULATOR_BYTES / out_bytes
        loaded_bytes, vector = loaded_bytes + stored_bytes, _scaling(chip, plans)
    steady, ends = _busiest_core(case, chip, plans, a, b, stored_bytes, macs_per_cycle, vector)
    l2_cycles = np.maximum(loaded_bytes, stored_bytes) / chip.l2_bytes_per_cycle
    l2_cycles = np.maximum(l2_cycles, (a.requests + b.requests) * chip.l2_request_cycles)
    likely = overlapped(steady, hbm_cycles(chip, hbm_bytes), l2_cycles)
    likely += ends + plans.is_staged * _adding_up(chip, plans.batches * m * n, plans.splits)
    is_pypto = case.params["dispatch"] == "pypto"
    if is_pypto:
        likely = overlapped(likely, scheduler_cycles(chip, plans.tasks * plans.passes))
        adding_tasks = min(chip.vector_cores, ceil(plans.batches * m * n / chip.line_bytes))
        likely += plans.is_staged * scheduler_cycles(chip, np.array(adding_tasks))
    likely_us = launch_us + plans.cores * chip.block_gap_us + likely / chip.clock_mhz
    is_cube_launch = not (product.uses_vector_cores or is_pypto)
    likely_us += plans.is_staged * is_cube_launch * chip.mixed_launch_us
    return Forecast(
        launch_us + least / chip.clock_mhz,
        np.where(plans.is_legal, likely_us, np.inf),
        plans.behaviours(),
    )


def _l2_room_bytes(chip: Profile) -> float:
    return chip.l2_bytes * chip.l2_usable_share


def _traffic(case: Case, chip: Profile, plans: Candidates, is_a: bool) -> _Traffic:
    """The loads of A or of B. Weights that are widened are loaded by the vector cores."""
    product, (m, k, n) = plans.product, case.shape[-3:]
    if is_a:
        across, width, depth = m, plans.m_block * plans.m.l0, plans.k.l1
        other_tiles, other_patches, is_outer = plans.n.tiles, plans.n_patches, plans.m_is_outer
        other_blocks = parts(n, plans.n_block * plans.n.l0)
        matrices, element_bytes = 1, float(plans.element_bytes)
    else:
        across, width, depth = n, plans.n_block * plans.n.l0, plans.k_of_b.l1
        other_tiles, other_patches, is_outer = plans.m.tiles, plans.m_patches, ~plans.m_is_outer
        other_blocks = product.row_parts(plans.m_block * plans.m.l0)
        matrices, element_bytes = product.used_groups, product.weight_bytes
    is_resident = plans.a_is_resident if is_a else plans.b_is_resident
    readings = either(is_resident, other_tiles, other_blocks)
    if is_a or not product.group_rows:
        readings = np.where(plans.keeps_panel & is_outer, other_patches, readings)
    readings = readings / matrices
    width, depth = np.minimum(width, across), np.minimum(np.minimum(depth, plans.chunk), k)
    own_bytes = plans.batches * matrices * across * k * element_bytes

    # A panel is read in bursts along the axis that is contiguous in memory.
    runs_along_k = not product.a_trans if is_a else product.b_trans
    burst, row = (depth, k) if runs_along_k else (width, across)
    burst_bytes, row_bytes = np.ceil(burst * element_bytes), ceil(row * element_bytes)
    is_fractal = not is_a and product.is_nz
    if is_fractal:
        burst_bytes = (width if runs_along_k else depth) * isa.BLOCK_BYTES
        row_bytes = (across if runs_along_k else k) * isa.BLOCK_BYTES
    # If B's halves are paired, its tiles start again in the middle of each row.
    is_halved = product.pairs_halves and not is_a and runs_along_k == is_fractal
    start_bytes = row_bytes // 2 if is_halved else row_bytes
    alignment = np.gcd(burst_bytes.astype(np.int64), np.gcd(start_bytes, chip.line_bytes))
    lines_per_burst = 1 + (burst_bytes - alignment) / chip.line_bytes
    lines_per_burst = np.where(
        burst_bytes >= row_bytes, burst_bytes / chip.line_bytes, lines_per_burst
    )
    bursts = own_bytes / row_bytes * parts(row_bytes, burst_bytes)
    lines = bursts * lines_per_burst

    # The cores of one wave work on a rectangle of patches, and those in one row share a panel.
    at_once = np.minimum(
        np.maximum(1, plans.cores / plans.splits), plans.outer_patches * plans.inner_patches
    )
    outer_span = np.minimum(np.maximum(plans.band, at_once / plans.inner_patches), at_once)
    readers = np.where(is_outer, at_once / outer_span, outer_span)
    if matrices > 1:  # only the tiles of one group share its weights
        readers = np.minimum(readers, readings)
    # The inner operand comes from HBM again for every band, unless it stays in L2 until then.
    matrix_bytes, other_side = across * k * element_bytes, m + n - across
    band_bytes = matrix_bytes * (1 + other_side / k * outer_span / plans.outer_patches)
    other_matrices = product.used_groups if is_a else 1
    band_bytes += (
        other_matrices * other_side * k * plans.element_bytes * outer_span / plans.outer_patches
    )
    evicted = ~is_outer & (band_bytes > _l2_room_bytes(chip))
    is_cold = case.params["cache"] == "cold" or own_bytes > _l2_room_bytes(chip)
    fetches = np.where(evicted, plans.outer_patches / outer_span, is_cold)
    slow_share = np.minimum(1, fetches * (1 + (readers - 1) * chip.in_flight_share) / readings)

    hit = np.maximum(own_bytes / chip.l1_load_bytes_per_cycle, lines * chip.line_cycles)
    converts = not is_fractal and (is_a or not product.widens_weights)
    full_lines = own_bytes / chip.line_bytes
    miss = full_lines + chip.fixed_miss_share * (lines - full_lines)
    miss *= chip.converted_miss_line_cycles if converts else chip.miss_line_cycles
    cycles = hit + slow_share * np.maximum(0, miss - hit)
    turns = readers * chip.out_of_step_share  # a core reads A and B in turn
    cycles = overlapped(cycles, lines * turns * chip.shared_line_cycles)
    cycles += (alignment < isa.BLOCK_BYTES) * bursts * chip.unaligned_burst_cycles
    if converts and row_bytes % isa.BLOCK_BYTES:
        cycles = np.maximum(cycles, own_bytes / chip.l1_unaligned_bytes_per_cycle)
    straddled = lines_per_burst * chip.line_bytes / np.maximum(burst_bytes, chip.line_bytes)
    overfetch = 1 + chip.refetch_share * np.maximum(0, straddled - 1)
    opened_pages = (burst_bytes < row_bytes) * np.maximum(0, 1 - burst_bytes / chip.dram_page_bytes)
    opened_pages *= own_bytes / np.maximum(burst_bytes, chip.line_bytes)
    return _Traffic(
        own_bytes * readings * plans.element_bytes / element_bytes,
        cycles * readings,
        plans.batches * matrices * parts(across, width) * parts(k, depth) * readings,
        fetches * (own_bytes * overfetch + opened_pages * chip.page_open_bytes),
        lines * readings,
    )


def _busiest_core(
    case: Case,
    chip: Profile,
    plans: Candidates,
    a: _Traffic,
    b: _Traffic,
    stored_bytes: np.ndarray,
    macs_per_cycle: float,
    vector: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """The busiest core's time while its pipes overlap, and the time to fill and to empty them.

    `vector` is the time of the vector cores that serve the cubes, summed over the cubes.
    """
    product, (m, k, n) = plans.product, case.shape[-3:]
    unit = isa.FRACTAL_ROWS
    rows, columns = product.row_parts(np.minimum(plans.m.l0, unit)) * unit, padded(n, unit)
    m_steps, n_steps = product.row_parts(plans.m.l0), parts(n, plans.n.l0)
    products = plans.batches * m_steps * n_steps * parts(k, plans.k.l0)
    cube = plans.batches * rows * columns * k / macs_per_cycle
    is_small = (
        padded(plans.m.l0, unit) * padded(plans.n.l0, unit) < chip.cube_overlap_fractals * unit**2
    )
    cube += products * chip.mmad_start_cycles * (is_small & (plans.m_block * plans.n_block == 1))
    left = rows * n_steps / plans.n_block / chip.l0a_bytes_per_cycle
    right = columns * m_steps / np.where(plans.n_block == 1, plans.m_block, 1)
    moves = plans.batches * k * plans.element_bytes * (left + right / chip.l0b_bytes_per_cycle)
    # A slot is held from the start of its copy to the end of its use, latencies included.
    held = cube + moves + products * (chip.mmad_start_cycles + chip.mte1_start_cycles)
    compute = np.maximum(
        np.maximum(cube, moves), held / np.minimum(plans.l0a_slots, plans.l0b_slots)
    )
    compute = np.maximum(compute, (3 * products + a.copies + b.copies) * chip.issue_cycles)

    store = stored_bytes / chip.l0c_store_bytes_per_cycle
    row_bytes = stored_bytes / (plans.batches * m * plans.splits * parts(plans.share, plans.chunk))
    width_bytes = row_bytes / n * plans.n.l0
    is_split = (np.rint(row_bytes) % chip.l2_sector_bytes > 0) | (
        np.rint(width_bytes) % chip.l2_sector_bytes > 0
    )
    store += is_split * stored_bytes / width_bytes * chip.split_sector_cycles
    load, panels = a.cycles + b.cycles, np.maximum(a.copies, b.copies)
    latency = (
        chip.miss_latency_cycles if case.params["cache"] == "cold" else chip.hit_latency_cycles
    )
    # A load holds its pipe for a part of its latency. With one slot, A and B share that.
    load = load + np.where(plans.l1_slots > 1, a.copies + b.copies, panels) * chip.l1_start_cycles
    latency = max(0, latency - chip.l1_start_cycles)
    stores = plans.batches * m_steps * n_steps * plans.splits * parts(plans.share, plans.chunk)
    waits = (store + stores * chip.store_latency_cycles) / (plans.m_block * plans.n_block)
    waits *= plans.accumulator_sets == 1
    total = overlapped(load + waits / 2, compute + waits, store, vector)
    # A lone slot is free once its last part is in L0, so the next load overlaps that product.
    last_products = (plans.l1_slots == 1) * cube * np.minimum(1, panels / products)
    in_turn = load + compute + panels * latency - last_products
    total = np.maximum(total, in_turn / plans.l1_slots + waits / 2)

    # With few waves the busiest core has whole tiles, and with many it has tiles of the mean size.
    waves = parts(plans.tasks, plans.cores)
    n = plans.n.total
    whole = np.minimum(plans.n_patch * plans.n.l1, n) * np.minimum(plans.share, k) / (n * k)
    # Each tile of a group loads all of its weights, however few rows it has.
    down = plans.m_patch / plans.m.tiles if product.group_rows else plans.m_patch * plans.m.l1 / m
    whole *= np.minimum(down, 1) * plans.tasks / plans.batches
    steady = total / plans.tasks * waves * (1 + (whole - 1) / np.sqrt(waves))
    filling = np.minimum(load, compute) / panels + latency
    ends = filling + store / stores * (waits == 0)
    if product.uses_vector_cores:  # one tile passes between the two kinds of core with no overlap
        ends += vector / (panels if product.widens_weights else stores) + chip.cross_core_cycles
    if case.params["dispatch"] != "static":  # each task waits for the one before it to end
        ends *= waves * plans.passes
    elif not product.group_rows:
        # Each task waits for the one before it to leave L1, as it does anyway with one slot.
        steady += (waves * plans.passes - 1) * filling * (plans.l1_slots > 1)
    if case.params["dispatch"] == "pypto":
        task_cycles = chip.task_dispatch_cycles + chip.task_resolve_cycles
        scheduled = a.copies / plans.tasks * waves * (plans.chunk > plans.k.l1)
        steady = np.maximum(steady, scheduled * task_cycles) + waves * plans.passes * task_cycles
    return steady, ends


def _widening(chip: Profile, plans: Candidates, b: _Traffic) -> np.ndarray:
    """The vector cores load integer weights, cast and scale them, and store them as floats."""
    product, weights = plans.product, b.size_bytes / plans.element_bytes
    # These are the bytes that the vector unit goes through for each weight, in all its steps.
    work_bytes = 6 if product.dtype == "float16" else 18
    work_bytes += product.is_nz * chip.repeat_bytes // product.weights_per_block
    busiest = overlapped(
        b.cycles,
        weights * work_bytes / chip.repeat_bytes,
        b.size_bytes / chip.ub_store_bytes_per_cycle,
    )
    return busiest / HALVES + b.copies * 2 * chip.cross_core_cycles / RING_SLOTS


def _scaling(chip: Profile, plans: Candidates) -> np.ndarray:
    """The vector cores load each sum, and take it through the scales, SwiGLU and the casts."""
    size_bytes = plans.batches * plans.product.m * plans.product.n * ACCUMULATOR_BYTES
    steps = 5 * (plans.product.scales_sums + plans.product.is_gated)
    per_byte = max(1 / chip.ub_load_bytes_per_cycle, steps / chip.repeat_bytes)
    return ~plans.is_staged * size_bytes * per_byte / HALVES


def _adding_up(chip: Profile, elements: int, splits: np.ndarray) -> np.ndarray:
    """The vector cores read the partial sums and write the output."""
    size_bytes = elements * ACCUMULATOR_BYTES
    rate = min(chip.l2_bytes_per_cycle, chip.vector_cores * chip.ub_load_bytes_per_cycle)
    per_split = max(size_bytes / rate, chip.hit_latency_cycles / 2)
    last = chip.cross_core_cycles + chip.hit_latency_cycles + chip.store_latency_cycles
    return splits * per_split + size_bytes / (2 * rate) + last
