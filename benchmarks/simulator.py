"""The simulator's speed against NumPy and torch, on one thread with the engines warm.

Run with `python benchmarks/simulator.py`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import resource
import sys
import time
from collections.abc import Callable
from functools import partial

import numpy as np

from farm.device_sim import load_profile
from farm.devices.simulated import SimulatedDevice
from farm.devices.workbench import Workbench
from farm.kernels import tiled_of
from farm.ops import OPS

CHIP = load_profile("ascend910b3")
DEVICE = SimulatedDevice(CHIP)
ROUNDS = 15
# The vector ops of a 4096-token prefill, in the largest models that are served.
PREFILL_OPS = (
    ("add_rms_norm", [4096, 7168]),
    ("dynamic_quant", [4096, 7168]),
    ("swiglu", [4096, 12800]),
    ("swiglu", [32768, 256]),
    ("add_rms_norm_quant", [4096, 7168]),
    ("swiglu_quant", [4096, 12800]),
    ("rope", [4096, 18, 128]),
    ("rope", [4096, 9, 64]),
    ("sub", [4096, 7168]),
    ("div", [4096, 7168]),
    ("exp", [4096, 7168]),
)
# The products and attention of the same prefill, with the tiles that a search finds.
_WIDE, _INT8 = [[128, 128], [128, 512], [256, 256]], {"scheme": "w8a8", "b_format": "nz"}
PREFILL_PRODUCTS = (
    ("quant_matmul", [4096, 5120, 12800], _WIDE, _INT8),
    ("grouped_matmul", [256, 32768, 7168, 256], _WIDE, _INT8 | {"group_sizes": "random"}),
    ("grouped_matmul", [256, 32768, 128, 7168], _WIDE, _INT8 | {"group_sizes": "random"}),
    ("attention", [1, 16, 4096, 4096, 128], [128, 128], {"kv_heads": 2, "causal": True}),
)


def ratio(work: Callable[[], object], yardstick: Callable[[], object]) -> tuple[float, float]:
    """The least CPU time of `work` in ms, and over the yardstick's. They take turns."""
    best_s = [float("inf")] * 2
    for _ in range(ROUNDS):
        for side, call in enumerate((work, yardstick)):
            start = time.process_time()
            call()
            best_s[side] = min(best_s[side], time.process_time() - start)
    return 1e3 * best_s[0], best_s[0] / best_s[1]


def trial(
    bench: Workbench, name: str, shape: list, dtype: str, tile: list, verify: bool, **params
) -> None:
    op = OPS[name]
    outcome = bench.run(
        tiled_of(op), tiled_of(op).case(shape, dtype, tile, **params), DEVICE, verify=verify
    )
    assert outcome.status == ("passed" if verify else "unchecked"), outcome.reason


def report(what: str, figure: float, limit: float, unit: str) -> bool:
    print(
        f"{what:68}{figure:7.2f}{unit} (at most {limit}{unit})", "" if figure <= limit else "MISSED"
    )
    return figure <= limit


def main() -> int:
    bench, met = Workbench(), []
    gemm = partial(trial, bench, "matmul", [6144] * 3, "float16", verify=False)
    square = np.ones((1024, 1024), "float32")
    ms, times = ratio(partial(gemm, [[128, 128], [64, 256], [256, 256]]), lambda: square @ square)
    met.append(report(f"build and time a 6144³ GEMM, {ms:.1f} ms", times, 0.25, "×"))
    gemm([[32, 32]] * 3)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    met.append(report("peak memory after the same with 32³ tiles", peak_mb, 500, " MB"))
    for name, shape, tile, params in (
        *((*row, None, {}) for row in PREFILL_OPS),
        *PREFILL_PRODUCTS,
    ):
        tile = (
            tile
            or tiled_of(OPS[name]).auto_tiles(tiled_of(OPS[name]).case(shape, "bfloat16"), CHIP)[0]
        )
        timed = partial(trial, bench, name, shape, "bfloat16", tile, verify=False, **params)
        ms, times = ratio(timed, lambda: square @ square)
        met.append(report(f"build and time {name} {shape}, {ms:.1f} ms", times, 1, "×"))

    import torch  # only now: timing does without it, and it would count as memory

    rows, matrix = torch.randn(4096, 1024), torch.randn(1024, 1024)
    problems = {
        "softmax": ([4096, 1024], lambda: rows.softmax(-1)),
        "matmul": ([1024] * 3, lambda: matrix @ matrix),
    }
    for name, tile, limit in (
        ("softmax", [8, 1024], 2),
        ("softmax", [2, 256], 6),
        ("matmul", [[128, 128], [64, 128], [256, 256]], 4),
        ("matmul", [[32, 32], [16, 32], [64, 64]], 8),
    ):
        shape, yardstick = problems[name]
        for dtype in ("float32", "float16"):
            ms, times = ratio(partial(trial, bench, name, shape, dtype, tile, True), yardstick)
            met.append(report(f"verified {dtype} {name} {tile}, {ms:.0f} ms", times, limit, "×"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
