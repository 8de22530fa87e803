"""What the model-sized examples cost on the host: one launch of each, and a long `topk`.

Run with `python benchmarks/model_kernels.py`. Exits 1 if a target is missed. Each launch is traced,
checked for hazards, timed and computed in a fresh process, whose peak memory includes its inputs.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import resource
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import torch

import farm

MOST_PRODUCTS, MOST_BYTES, MOST_TOPK_RATIO = 100, 2e9, 5
Launch = Callable[[], object]


def seconds(work: Launch) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def paged_decoding(small: bool) -> Launch:
    from paged_decoding import decode, make_inputs

    inputs = make_inputs(*((1, 4, 2, 128, 128) if small else (8, 32, 8, 2048, 128)))
    return partial(decode, *inputs, torch.empty_like(inputs[0]))


def expert_mlp(small: bool) -> Launch:
    from expert_mlp import experts, make_inputs

    inputs = make_inputs(*((8, 1, 128, 128) if small else (256, 16, 2048, 1408)))
    return partial(experts, *inputs, torch.empty_like(inputs[0]))


def pro_attention(small: bool) -> Launch:
    from pro_attention import make_attention

    return partial(make_attention(), *torch.randn(4, 1, 1 if small else 32, 512, 128).half())


def measure_launch(prepare: Callable[[bool], Launch]) -> bool:
    prepare(True)()  # loads the engines
    square, launch = np.ones((1024, 1024), "float32"), prepare(False)
    product_s = float(np.median([seconds(lambda: square @ square) for _ in range(7)]))
    products = seconds(launch) / product_s
    peak_bytes = 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    missed = products > MOST_PRODUCTS or peak_bytes > MOST_BYTES
    print(f"{prepare.__name__}: {products:.0f} NumPy products (at most {MOST_PRODUCTS})", end=", ")
    print(f"{peak_bytes / 1e9:.2f} GB (at most {MOST_BYTES / 1e9:.0f})", "MISSED" * missed)
    return missed


def measure_topk(rows: int, size: int = 131_072, k: int = 2048) -> bool:
    import pypto

    def best(x: pypto.Tensor(), values: pypto.Tensor(), indices: pypto.Tensor()) -> None:
        pypto.set_vec_tile_shapes(1, 8192)
        values[:], indices[:] = pypto.topk(x, k, -1)

    x, values = torch.randn(rows, size), torch.empty(rows, k)
    tensors = x, values, torch.empty(rows, k, dtype=torch.int32)
    ours_s = min(seconds(lambda: pypto.jit(best)(*tensors)) for _ in range(5))  # traced each time
    ratio = ours_s / min(seconds(lambda: torch.topk(x, k)) for _ in range(5))
    assert torch.equal(values, torch.topk(x, k).values)
    missed = ratio > MOST_TOPK_RATIO
    print(f"topk of {k:,} from {rows} × {size:,}: {ratio:.1f}× torch's", end=" ")
    print(f"(at most {MOST_TOPK_RATIO}×)", "MISSED" * missed)
    return missed


def main() -> int:
    examples = {each.__name__: each for each in (paged_decoding, expert_mlp, pro_attention)}
    farm.enable()
    if len(sys.argv) > 1:
        sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
        return measure_launch(examples[sys.argv[1]])
    missed = [subprocess.run([sys.executable, __file__, name]).returncode for name in examples]
    return any([*missed, measure_topk(rows=1), measure_topk(rows=16)])


if __name__ == "__main__":
    sys.exit(main())
