"""A quick reckoning of the indexer, which tells a search where to look and is never reported."""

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
from farm.kernels.handover import HALVES, RING_SLOTS
from farm.kernels.indexer.plan import Plan
from farm.kernels.sizes import padded, parts
from farm.ops.attention.indexer import scored_pairs
from farm.ops.case import Case, Configurations
from farm.search.space import Forecast, row_hashes

_STEPS_PER_SCORE = 2  # the vector unit multiplies each head's score, and adds it


def forecast(case: Case, chip: Profile, each: Configurations) -> Forecast:
    (batches, heads, queries, keys, head_size), top_k = case.shape, case.params["top_k"]
    plan = Plan.of(case, chip, each.tiles[:, 0], each.tiles[:, 1], each.column("kv_splits"))
    asked, lists = cores_asked(each, chip.cube_cores), plan.splits * plan.runs
    cores, key_bytes = np.minimum(asked, plan.tasks), head_size * DTYPES[case.dtype].size_bytes

    def sort_cycles(count: np.ndarray) -> np.ndarray:
        passes = 1 + np.ceil(np.log2(parts(count, isa.SORTED_RUN)) / np.log2(isa.MERGED_RUNS))
        return passes * count * chip.vector_sort_cycles

    # What one task asks of each resource. Its runs are as long as the longest.
    seen = scored_pairs(case) / (batches * queries)
    run_keys = np.minimum(seen, padded(seen / lists, plan.keys))
    rows, cube_keys = plan.queries * heads, run_keys * plan.runs
    load = cube_keys * key_bytes / min(chip.l1_load_bytes_per_cycle, chip.l0b_bytes_per_cycle)
    products = cube_keys * padded(rows, isa.FRACTAL_ROWS) * head_size
    store = 4 * rows * cube_keys / chip.l0c_store_bytes_per_cycle
    cube = overlapped(load, products / cube_macs_per_cycle(chip, case.dtype), store)
    adding = plan.share * run_keys * heads * 4 * _STEPS_PER_SCORE / chip.repeat_bytes
    adding = np.maximum(adding, plan.share * run_keys * heads * 4 / chip.ub_load_bytes_per_cycle)
    sorts = parts(run_keys, plan.length - top_k)
    sorting = plan.share * sorts * sort_cycles(top_k + (run_keys - top_k) / sorts)
    # The cube works during a sort only until the ring is full.
    stalls = np.maximum(0, sorting - sorts * RING_SLOTS * plan.keys * cube / run_keys)
    task = overlapped(cube + stalls, adding + sorting)

    cache_bytes, is_cold = batches * keys * key_bytes, case.params["cache"] == "cold"
    from_hbm = is_cold * hbm_cycles(chip, cache_bytes)
    joined = np.minimum(lists, isa.MOST_SORTED // top_k)
    merges = parts(batches * queries * (lists - 1) / np.maximum(1, joined - 1), HALVES * cores)
    merges = np.maximum(merges, np.ceil(np.log(lists) / np.log(np.maximum(2, joined))))
    cycles = overlapped(parts(plan.tasks, cores) * task, from_hbm)
    cycles += cube * plan.keys / run_keys + merges * sort_cycles(joined * top_k)

    # No trial is faster than its cubes can hand over every head's scores.
    all_scores = 4 * scored_pairs(case) * heads / (cores * chip.l0c_store_bytes_per_cycle)
    launch_us = chip.launch_us(True, True, case.params["dispatch"], is_cold)
    fits = plan.length <= isa.MOST_SORTED
    behaviour = [plan.queries, plan.keys, plan.splits, cores, asked > chip.cube_cores]
    return Forecast(
        launch_us + np.maximum(from_hbm, all_scores) / chip.clock_mhz,
        np.where(fits, launch_us + cycles / chip.clock_mhz, np.inf),
        row_hashes([*behaviour, slots_asked(each)]),
    )
