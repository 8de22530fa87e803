"""The CPU's order effect and matmul ladder, as ratios within one run.

Kernels are timed in turns and judged by their best time, so other work on the machine costs each
a few tries. If OPENBLAS_CORETYPE is set, unset it and OPENBLAS_L2_SIZE, or BLAS is handicapped.
"""

import os
import sys
from dataclasses import replace
from itertools import pairwise

from farm.base.processes import measuring_environment
from farm.devices.exclusive import exclusive
from farm.kernels import tiled_of

os.environ.update(measuring_environment(os.environ))  # before NumPy reads it

import numpy as np
from threadpoolctl import threadpool_info

from farm.devices import real_device
from farm.ops import OPS

CPU = real_device("cpu")
LADDER = ("parallel", "transpose_b", "blocked", "simd", "blas")
ROUNDS = 12
SLOW_S = 2.0  # a call this long gets no second try
LEAST_ORDER_EFFECT = 3.0
LEAST_SHARE_OF_BLAS = 0.7


def best_times_s(op, trials):
    """By label, over its (label, kernel, case) trials, with cold caches."""
    random = np.random.default_rng(0)
    case = trials[0][2]
    inputs = [random.standard_normal(x.shape, np.float32) for x in op.inputs(case)]
    outputs = [np.ones(x.shape, x.dtype) for x in op.outputs(case)]
    for _, kernel, case in trials:
        CPU.compile(op, kernel, case)
    calls = [(label, CPU.prepare(op, *trial, inputs, outputs).call) for label, *trial in trials]
    best = {}
    for _ in range(ROUNDS):
        for label, call in calls:
            if best.get(label, 0) < SLOW_S:
                CPU.flush_caches()
                best[label] = min(CPU.time_s(call), best.get(label, float("inf")))
    return best


def judge(claim, holds):
    print(f"{'ok  ' if holds else 'MISS'} {claim}", flush=True)
    return holds


def order_effect():
    op = OPS["fill"]
    for layout, across in (("ij", "ji"), ("ji", "ij")):
        cases = {
            o: tiled_of(op).case([4096, 4096], "int32", (), o, layout=layout)
            for o in (layout, across)
        }
        best = best_times_s(op, [(order, "tiled", case) for order, case in cases.items()])
        ratio = best[across] / best[layout]
        claim = f"fill, layout {layout}: order {across} takes {ratio:.1f}× order {layout}'s"
        yield judge(f"{claim} {1e3 * best[layout]:.1f} ms", ratio >= LEAST_ORDER_EFFECT)


def ladder(size):
    op = OPS["matmul"]
    case = tiled_of(op).case([size] * 3)
    trials = []
    for name in LADDER:
        propose = CPU.specs["matmul"][name].auto_tiles
        tiles = propose(case) if propose else [()] * 3
        trials += [(name, name, replace(case, tile=tile)) for tile in tiles]
    best = best_times_s(op, trials)
    rates = ", ".join(f"{name} {op.flops(case) / best[name] / 1e9:.1f}" for name in LADDER)
    ours = [best[name] for name in LADDER[:-1]]
    yield judge(f"{size}: GFLOP/s {rates}", all(a > b for a, b in pairwise(ours)))
    share = best["blas"] / best["simd"]
    yield judge(f"{size}: simd reaches {share:.0%} of BLAS", share >= LEAST_SHARE_OF_BLAS)


def main():
    hardware = CPU.hardware()
    blas = [each.get("architecture") for each in threadpool_info() if each["user_api"] == "blas"]
    print(f"{hardware.description}, {hardware.cores} cores; BLAS kernels: {blas}")
    with exclusive():
        verdicts = [*order_effect(), *ladder(1024), *ladder(2048)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
