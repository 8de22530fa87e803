"""What a PyPTO Pro launch costs on the host: tracing, hazard checks, timing and values.

Run with `python benchmarks/pro.py`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import sys
import time
from collections.abc import Callable

import numpy as np
import torch

from farm.frontends import pro as pl

INSTRUCTIONS = 100_000
ROWS, COLUMNS, BLOCKS, ROUNDS = 8, 64, 56, 3
LIMIT = 100
Matrix = pl.Tensor[[pl.DYNAMIC, COLUMNS], pl.DT_FP32]
PIECE = pl.TileType(shape=[ROWS, COLUMNS], dtype=pl.DT_FP32)
runs = 0


def add(x: Matrix, y: Matrix, out: Matrix) -> None:
    """Four instructions a tile. Three are copies to a new place, the dearest kind to trace."""
    global runs
    runs += 1
    xs = pl.make_tile_group(type=PIECE, addrs=0x0000, mutex_ids=[0, 1])
    ys = pl.make_tile_group(type=PIECE, addrs=0x1000, mutex_ids=[2, 3])
    with pl.section_vector():
        for top in pl.range(pl.get_block_idx() * ROWS, x.shape[0], pl.get_block_num() * ROWS):
            a, b = xs.next(), ys.next()
            pl.load(a, x, [top, 0])
            pl.load(b, y, [top, 0])
            pl.add(a, a, b)
            pl.store(out, a, [top, 0])


def seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def main() -> int:
    x, y, out = torch.randn(3, INSTRUCTIONS // 4 * ROWS, COLUMNS)
    square = np.ones((1024, 1024), "float32")
    pl.jit(add)(x[:ROWS], y[:ROWS], out[:ROWS])  # loads the engines
    first_s = repeat_s = product_s = float("inf")
    for _ in range(ROUNDS):
        kernel = pl.jit(add)[BLOCKS]
        product_s = min(product_s, *(seconds(lambda: square @ square) for _ in range(3)))
        first_s = min(first_s, seconds(lambda kernel=kernel: kernel(x, y, out)))
        traced = runs
        repeat_s = min(repeat_s, seconds(lambda kernel=kernel: kernel(x, y, out)))
        assert runs == traced, "a repeated launch was traced again"
    assert torch.equal(out, x + y)
    times = first_s / product_s
    print(f"first launch of {INSTRUCTIONS:,} instructions, {first_s:.2f} s", end=": ")
    print(f"{times:.0f}× a 1024³ NumPy product (under {LIMIT}×)", "MISSED" * (times >= LIMIT))
    print(f"repeated launch, not traced, {repeat_s:.2f} s: {repeat_s / product_s:.1f}×")
    return int(times >= LIMIT)


if __name__ == "__main__":
    sys.exit(main())
