"""A Triton launch on the farm, against upstream's interpreter and against NumPy products.

Run with `python benchmarks/triton_speed.py`, where upstream's `triton` is installed. Exits 1 if a
target is missed. Each of our launches is a first one, so it is also parsed, planned and lowered.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from statistics import median

import numpy as np
import torch

LEAST_SPEEDUPS = {"softmax": 50, "matmul": 10, "attention": 10}
MOST_SOFTMAX_PRODUCTS, MOST_CONFIG_PRODUCTS, MOST_GROWTH = 8, 1, 12
REPEATS = 7


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def launch_s(problem: tuple, repeats: int) -> float:
    """The median time of a launch by a kernel that remembers nothing. Its result is checked."""
    import triton

    kernel, grid, arguments, out, reference = problem
    times = [seconds(lambda: triton.jit(kernel.fn)[grid](*arguments)) for _ in range(repeats)]
    torch.testing.assert_close(out.cpu().float(), reference(), atol=2e-3, rtol=2e-3)
    return median(times)


def config_s(problem: tuple) -> float:
    """The time that autotuning takes for each config."""
    import triton

    from farm.frontends.launching import rehearsal

    kernel, grid, arguments, *_ = problem
    with rehearsal():
        return median(
            seconds(lambda: triton.jit(kernel.fn)[grid](*arguments)) for _ in range(REPEATS)
        )


def extra_memory_share(problem: tuple) -> float:
    """The most that a launch allocates, as a share of its tensors."""
    kernel, grid, arguments, *_ = problem
    tracemalloc.start()
    kernel[grid](*arguments)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / sum(x.nbytes for x in arguments if isinstance(x, torch.Tensor))


def interpret() -> None:
    import triton_kernels

    times = {name: launch_s(getattr(triton_kernels, name)("cpu"), 1) for name in LEAST_SPEEDUPS}
    print(json.dumps(times))


def main() -> int:
    command, environment = [sys.executable, __file__], os.environ | {"TRITON_INTERPRET": "1"}
    theirs = json.loads(subprocess.check_output(command, env=environment))

    import farm

    farm.enable()
    import triton_kernels

    square = np.ones((1024, 1024), "float32")
    product_s = median(seconds(lambda: square @ square) for _ in range(REPEATS))
    print(f"A NumPy product takes {1e3 * product_s:.1f} ms")
    misses = []

    def show(what: str, figure: float, unit: str, least: float = 0, most: float = np.inf) -> None:
        misses.append(not least <= figure <= most)
        target = f"at least {least}" if least else f"at most {most}"
        print(f"{what}: {figure:.2f}{unit} ({target}){' MISSED' * misses[-1]}")

    for name, least in LEAST_SPEEDUPS.items():
        problem = getattr(triton_kernels, name)("npu")
        ours_s = launch_s(problem, REPEATS)
        what = f"{name}, {1e3 * ours_s:.1f} ms against the interpreter's {1e3 * theirs[name]:.0f}"
        show(what, theirs[name] / ours_s, "x", least=least)
        if name == "softmax":
            show("  the same", ours_s / product_s, " products", most=MOST_SOFTMAX_PRODUCTS)
            large = triton_kernels.softmax("npu", 40_960)
            show("  ten times the programs", launch_s(large, 3) / ours_s, "x", most=MOST_GROWTH)
            show("  their further memory", extra_memory_share(large), " of the tensors'", most=1)
        show(
            "  timing a config",
            config_s(problem) / product_s,
            " products",
            most=MOST_CONFIG_PRODUCTS,
        )
    return any(misses)


if __name__ == "__main__":
    sys.exit(interpret() if os.environ.get("TRITON_INTERPRET") else main())
