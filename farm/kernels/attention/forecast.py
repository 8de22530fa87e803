"""A quick reckoning of attention, which tells a search where to look and is never reported."""

import numpy as np

from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import DTYPES
from farm.kernels.forecasting import (
    cores_asked,
    cube_macs_per_cycle,
    hbm_cycles,
    overlapped,
    slots_asked,
)
from farm.kernels.handover import HALVES
from farm.kernels.sizes import padded, parts
from farm.ops.attention.sizes import Sizes
from farm.ops.case import Case, Configurations
from farm.search.space import Forecast, row_hashes

# For each score, the vector unit does about as much work as this many additions.
_STEPS_PER_SCORE = 10
_VECTOR_INSTRUCTIONS = 24  # in a step
_BAND_INSTRUCTIONS = 4  # for each further band of a product


def forecast(case: Case, chip: Profile, each: Configurations) -> Forecast:
    sizes, element_bytes = Sizes.of(case), DTYPES[case.dtype].size_bytes
    queries = np.minimum(each.tiles[:, 0], sizes.queries)
    span = np.vectorize(sizes.span, otypes=[int])(queries)
    keys = np.minimum(each.tiles[:, 1], span)
    heads = np.minimum(each.tiles[:, 0] // queries, sizes.group)
    rows, query_tiles = heads * queries, parts(sizes.queries, queries)
    readers = parts(sizes.group, heads) * query_tiles  # of each key
    splits = np.minimum(each.column("kv_splits"), parts(span, keys))
    groups, asked = sizes.batches * sizes.kv_heads, cores_asked(each, chip.cube_cores)
    tasks = groups * readers * splits
    cores = np.minimum(asked, tasks)
    waves = parts(tasks, cores)
    fewest_keys = sizes.keys - sizes.is_causal * (sizes.queries - 1)
    seen_keys = sizes.scores_per_head / sizes.queries  # by a task, on average
    if sizes.window:  # a task takes the windows of all its queries, and no other keys
        fewest_keys = min(fewest_keys, sizes.window + 1)
        seen_keys = np.minimum(span, seen_keys + (queries - 1) * (1 + sizes.is_causal) / 2)
        readers = np.maximum(1, readers * seen_keys / sizes.seen_keys)
    steps = parts(parts(seen_keys, keys), splits)
    step_keys = keys * seen_keys / padded(seen_keys, keys)  # the last tile may be short

    # These are only the largest buffers, so a tile that passes here may yet be refused.
    widths = sizes.head_size + sizes.v_size
    key_bytes, height = widths * element_bytes, padded(rows, isa.FRACTAL_ROWS)
    share, slots = parts(rows, HALVES), slots_asked(each)
    band = np.minimum(share, each.column("product_rows", lambda n: np.inf if n == "all" else n))
    band_bytes = 4 * (1 + (band < share)) + element_bytes
    ub_room = chip.ub_bytes - sizes.v_size * (4 * share + band_bytes * band)
    ub_slots = ub_room // (share * keys * (4 + element_bytes))
    l1_room = chip.l1_bytes - height * sizes.head_size * element_bytes
    cached_bytes = sum(sizes.cached_widths.values()) * element_bytes  # of each key
    l1_room -= sizes.has_v_in_k * keys * cached_bytes
    l1_slots = l1_room // (keys * (cached_bytes + height * element_bytes))
    fits = np.minimum(ub_slots, l1_slots) >= np.maximum(1, slots)

    # What one step asks of each resource.
    is_cold = case.params["cache"] == "cold"
    cache_bytes = groups * sizes.seen_keys * cached_bytes
    misses = is_cold or cache_bytes > chip.l2_bytes * chip.l2_usable_share
    hit = step_keys * cached_bytes / chip.l1_load_bytes_per_cycle
    miss = step_keys * cached_bytes / chip.line_bytes * chip.converted_miss_line_cycles
    load = hit + misses * np.maximum(0, miss - hit) / readers
    load += rows * step_keys * element_bytes / chip.l1_load_bytes_per_cycle
    to_l0 = step_keys * key_bytes / chip.l0b_bytes_per_cycle
    to_l0 += height * (step_keys + sizes.head_size) * element_bytes / chip.l0a_bytes_per_cycle
    cube = height * step_keys * widths / cube_macs_per_cycle(chip, case.dtype)
    store = 4 * rows * (step_keys + sizes.v_size) / chip.l0c_store_bytes_per_cycle
    vector = 4 * share * (_STEPS_PER_SCORE * step_keys + 3 * sizes.v_size) / chip.repeat_bytes
    vector += _VECTOR_INSTRUCTIONS * chip.vector_start_cycles
    vector_load = 4 * share * (step_keys + sizes.v_size) / chip.ub_load_bytes_per_cycle
    vector += (parts(share, band) - 1) * _BAND_INSTRUCTIONS * chip.vector_start_cycles
    if chip.is_950:  # its steps are fused, and its cores mostly write into each other's buffers
        vector = (vector - _VECTOR_INSTRUCTIONS * chip.vector_start_cycles) * chip.fused_step_share
        vector_load = vector_load * ((ub_slots < 2) | (band < share) | (slots % 2 == 1))
    # With one slot, a tile cannot be filled while the last is in use.
    load += (np.where(slots, slots, l1_slots) < 2) * to_l0 / 8
    vector += (np.where(slots, slots, ub_slots) < 2) * vector_load / 2
    # Scores go to the vector cores and come back as weights. Two steps are on that trip at a time.
    signal = chip.cross_core_cycles + chip.hit_latency_cycles + chip.store_latency_cycles
    trip = 2 * signal + to_l0 / 2 + store + vector_load + vector
    step = overlapped(load, to_l0, cube, store, vector, vector_load, (trip + load / 2) / 2)

    from_hbm = is_cold * hbm_cycles(chip, cache_bytes)
    between_tasks = trip  # a task starts once the last has ended
    if chip.is_950 and case.params["dispatch"] == "static":
        between_tasks = (splits > 1) * np.maximum(0, trip - load)
    cycles = overlapped(
        waves * (steps * step + between_tasks), misses * hbm_cycles(chip, cache_bytes)
    )
    partial_bytes = 4 * splits * sizes.batches * sizes.heads * sizes.queries * sizes.v_size
    merge = 2 * signal + partial_bytes / (HALVES * cores * chip.ub_store_bytes_per_cycle)
    cycles += trip / 2 + (splits > 1) * merge

    # Each step waits for signals, of which at most two are on their way at a time.
    signals = np.floor(tasks / cores) * np.floor(fewest_keys / keys / splits / 2)
    least = np.maximum(from_hbm, signals * chip.cross_core_cycles)
    launch_us = chip.launch_us(True, True, case.params["dispatch"], is_cold)
    order = each.column("loop_order", "hq".__eq__) & (query_tiles > 1) & (tasks > query_tiles)
    return Forecast(
        launch_us + least / chip.clock_mhz,
        np.where(fits, launch_us + cycles / chip.clock_mhz, np.inf),
        row_hashes([rows, keys, splits, band, asked > chip.cube_cores, cores, slots, order]),
    )
