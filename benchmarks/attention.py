"""Attention as served models use it: what a guided search finds, and what that costs the host.

Run with `python benchmarks/attention.py`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from timeit import repeat

import numpy as np
from search import job, simulated

from farm.devices.trial import Trial
from farm.jobs.job import Job
from farm.kernels import tiled_of
from farm.ops.outcome import Outcome
from farm.runs.searching import problem_searches

MOST_OVER_BYTES = 1.5
LATENT = {"kv_heads": 1, "v_size": 512, "v_in_k": True}
DECODING = [
    ([1, 2, 8, 32768, 128], {}),
    ([1, 16, 1, 32768, 128], {"kv_heads": 2, "page_size": 128}),
    ([1, 16, 1, 32768, 128], {"kv_heads": 2, "page_size": 16}),
    ([7, 16, 4, 5000, 128], {"kv_heads": 2, "page_size": 128, "causal": True}),
    ([32, 16, 1, 1024, 128], {"kv_heads": 2, "page_size": 128}),
    ([32, 16, 1, 4096, 128], {"kv_heads": 2, "page_size": 128}),
    ([64, 16, 1, 8192, 128], {"kv_heads": 2, "page_size": 16}),
    ([3, 8, 1, 32768, 128], {"kv_heads": 1, "page_size": 128}),
    ([64, 8, 1, 1024, 128], {"kv_heads": 1, "page_size": 16}),
    ([1, 64, 1, 8192, 128], {"kv_heads": 8, "page_size": 128}),
    ([8, 64, 1, 1024, 128], {"kv_heads": 8, "page_size": 128}),
    ([64, 64, 1, 1024, 128], {"kv_heads": 8, "page_size": 128}),
    ([1, 32, 1, 2048, 128], {"page_size": 128}),
    ([2, 32, 1, 1024, 128], {"page_size": 16}),
    ([16, 32, 1, 4096, 128], {"page_size": 128}),
    ([1, 8, 1, 32768, 576], LATENT | {"page_size": 128}),
    ([32, 16, 1, 1024, 576], LATENT | {"page_size": 16}),
    ([32, 8, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([8, 8, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([32, 32, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([8, 64, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([32, 64, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([8, 128, 1, 4096, 576], LATENT | {"page_size": 128}),
    ([32, 128, 1, 4096, 576], LATENT | {"page_size": 128}),
]
PREFILL = [
    ([1, 16, 4096, 4096, 128], {"kv_heads": 2, "causal": True, "page_size": 128}),
    ([1, 8, 4096, 4096, 192], {"v_size": 128, "causal": True}),
]


def searched(loaded: Job) -> list[tuple[Trial, Outcome]]:
    [problem], found = problem_searches(loaded, loaded.devices).values(), []
    while problem.choose():
        for trial in list(problem.awaited.values()):
            found.append((trial, outcome := simulated(loaded, trial)))
            problem.record(trial, outcome.status, outcome.runtime_us, outcome.program_hash)
    return found


def main() -> int:
    square, missed = np.ones((1024, 1024), "float32"), 0
    product_s = min(repeat(lambda: square @ square, timer=time.process_time, number=1, repeat=15))
    for shape, params in DECODING + PREFILL:
        sweep = {"op": "attention", "shapes": [shape], "dtypes": "bfloat16", "params": params}
        loaded = job(sweep | {"search": "guided"})
        start_s = time.process_time()
        found = searched(loaded)
        products = (time.process_time() - start_s) / product_s
        trial, best = min(found, key=lambda pair: pair[1].runtime_us or np.inf)
        bytes_us = best.min_bytes / loaded.devices[trial.device].chip.hbm_gb_per_s / 1e3
        over_bytes = best.runtime_us / bytes_us
        is_missed = (shape, params) in DECODING and over_bytes > MOST_OVER_BYTES
        missed += is_missed
        choices = {name: trial.case.params[name] for name in tiled_of(trial.definition).choices}
        print(shape, params)
        print(
            f"  {best.min_bytes / 1e6:5.0f} MB in {best.runtime_us:6.1f} µs, {over_bytes:.2f}× "
            f"its bytes; {len(found)} trials cost {products:.0f} products; "
            f"{list(trial.case.tile)} {choices}",
            "MISSED" * is_missed,
        )
    return int(missed > 0)


if __name__ == "__main__":
    sys.exit(main())
