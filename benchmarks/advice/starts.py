"""How near the advice of `farm explain` comes to a guided search's winner, from bad starts.

Run with `python benchmarks/advice/starts.py [STORE]`. Exits 1 if a target is missed. With a store
of its own, a second run reuses the searches, which take most of the time.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import re
import sys
import tempfile
from pathlib import Path
from statistics import geometric_mean, median
from typing import NamedTuple

import farm

KERNELS = Path(__file__).with_name("kernels.py").resolve()
MOST_MEAN_RATIO, MOST_RATIO = 1.1, 1.5
_OF_A_USERS_SLOT = {
    "rows": {"i": {"from": 1, "to": 256, "times": 2}, "j": {"from": 64, "to": 4096, "times": 2}},
    "cube": {
        "m0": [32, 64, 128, 256],
        "k0": [64, 128],
        "k1": [128, 256, 512],
        "n0": [64, 128, 256],
    },
}


class Start(NamedTuple):
    fault: str
    problem: dict
    chosen: dict  # what a sweep adds to the problem to get this one trial
    searched: dict  # what it adds for a guided search


def cube(m: int, k: int, n: int) -> list[list[int]]:
    return [[m, m], [k, k], [n, n]]


def built_in(fault, op, shape, tile, given=None, order=None, dtype="float16", **params) -> Start:
    problem = {"op": op, "shapes": [shape], "dtypes": dtype, "params": given or {}}
    chosen = {"tiles": [tile], "params": problem["params"] | params}
    return Start(fault, problem, chosen | ({"loop_orders": order} if order else {}), {})


def _users(op: str, kernel: str, shape: list[int], dtype: str) -> dict:
    op = f"{KERNELS}:{op}" if op == "layer" else op
    return {"op": op, "kernel": f"{KERNELS}:{kernel}_{op.split(':')[-1]}"} | {
        "shapes": [shape],
        "dtypes": dtype,
    }


def in_pypto(fault, op, shape, dtype="float32", **slots) -> Start:
    chosen = {"slots": {name: [tile] for name, tile in slots.items()}}
    searched = {"slots": {name: _OF_A_USERS_SLOT[name] for name in slots}}
    return Start(fault, _users(op, "pypto", shape, dtype), chosen, searched)


def in_triton(fault, op, shape, tried, dtype="float32", **blocks) -> Start:
    searched = {"params": dict.fromkeys(blocks, tried)}
    return Start(fault, _users(op, "triton", shape, dtype), {"params": blocks}, searched)


_PYPTO, _TRITON, _CATLASS = ({"target": name} for name in ("pypto", "triton", "catlass"))
_POWERS, _SIDES = [2**power for power in range(16)], [16, 32, 64, 128, 256, 512]
_SQUARE, _DEEP = [1024, 1024, 1024], [16, 16384, 256]
STARTS = [
    built_in("few cores", "matmul", [256, 4096, 256], cube(128, 64, 256)),
    built_in("few cores", "add", [64, 4096], [4, 4096]),
    built_in("few cores", "softmax", [4096, 1024], [4, 1024], cores=4),
    built_in("no split_k", "matmul", _DEEP, cube(16, 64, 256)),
    built_in("no split_k", "matmul", [128, 32768, 128], cube(128, 64, 128), dtype="int8"),
    built_in("no kv_splits", "attention", [1, 2, 1, 32768, 128], [1, 128]),
    built_in("no kv_splits", "attention", [1, 16, 1, 8192, 128], [16, 128], {"kv_heads": 1}),
    built_in("k outermost", "matmul", _SQUARE, cube(128, 64, 128), order="kmn"),
    built_in("row outermost", "softmax", [1024, 4096], [4, 512], order="ji"),
    built_in("row outermost", "reduce_sum", [2048, 2048], [8, 256], order="ji"),
    built_in("short rows", "add", [4096, 1024], [256, 16]),
    built_in("short rows", "rms_norm", [2048, 4096], [64, 64]),
    built_in("short rows", "transpose", [2048, 2048], [256, 16]),
    built_in("unaligned", "softmax", [3333, 1001], [2, 48]),
    built_in("unaligned", "gelu", [5000, 77], [1, 77]),
    built_in("many tasks", "silu", [2048, 4096], [1, 256], {"dispatch": "pypto"}),
    built_in("many tasks", "matmul", _SQUARE, cube(32, 64, 32), {"dispatch": "blocks"}),
    built_in("one buffer", "matmul", [2048, 2048, 2048], cube(128, 64, 256), buffers=1),
    built_in("one buffer", "swiglu", [2048, 8192], [1, 1024], buffers=1),
    built_in("no swizzle", "matmul", [8192, 8192, 8192], cube(128, 64, 256)),
    built_in("tiny tile", "matmul", _SQUARE, cube(16, 16, 16)),
    built_in("tiny tile", "attention", [1, 8, 1024, 1024, 128], [16, 16], {"causal": True}),
    built_in("tiny tile", "layer_norm", [4096, 1024], [1, 32]),
    built_in("tiny tile", "grouped_matmul", [8, 512, 1024, 512], cube(16, 32, 32)),
    built_in("tiny tile", "softmax", [4096, 1024], [1, 64], _PYPTO, dtype="float32"),
    built_in("tiny tile", "matmul", _SQUARE, cube(32, 32, 32), _PYPTO),
    built_in("no split_k", "matmul", _DEEP, cube(16, 64, 256), _PYPTO, dtype="float32"),
    built_in("tiny tile", "rms_norm", [4096, 1024], [1, 128], _TRITON),
    built_in("tiny tile", "matmul", _SQUARE, cube(32, 32, 32), _TRITON),
    built_in("tiny tile", "matmul", _SQUARE, cube(32, 32, 32), _CATLASS),
    in_pypto("split rows", "softmax", [4096, 1024], rows=[8, 64]),
    in_pypto("many tasks", "add", [2048, 2048], rows=[1, 64]),
    in_pypto("short rows", "add", [2048, 2048], rows=[256, 8]),
    in_pypto("tiny tile", "matmul", _SQUARE, "float16", cube=cube(32, 32, 32)),
    in_pypto("few cores", "matmul", [256, 4096, 256], "float16", cube=cube(128, 64, 256)),
    in_pypto("two tiles", "layer", _SQUARE, "float16", cube=cube(32, 32, 32), rows=[1, 64]),
    in_triton("many tasks", "relu", [1024, 1024], _POWERS[7:], BLOCK=128),
    in_triton("few cores", "relu", [96, 1024], _POWERS[7:], BLOCK=8192),
    in_triton("many tasks", "softmax", [4096, 256], _POWERS[:8], ROWS=1),
    in_triton(
        "tiny tile",
        "matmul",
        [512, 1024, 1024],
        _SIDES,
        "float16",
        BLOCK_M=16,
        BLOCK_N=16,
        BLOCK_K=32,
    ),
]


def submitted(sweep: dict, store: Path) -> list[dict]:
    """The sweep's timed trials, the fastest first. A kernel as written is not among them."""
    job = store.with_name("job.yaml")
    job.write_text(json.dumps({"verify": "none", "sweeps": [sweep]}))
    run_id = farm.submit(job, store=store, local=True).run_id
    sql = """SELECT trial_id, runtime_us FROM history
             WHERE run_id = ? AND runtime_us > 0 AND as_written IS NOT TRUE ORDER BY runtime_us"""
    return farm.query(sql, [run_id], store=store).to_pylist()


def measured(start: Start, store: Path) -> tuple[float, float, float, float]:
    """The simulated times of the start, the advice and the winner, and explain's CPU seconds."""
    [trial] = submitted(start.problem | start.chosen, store)
    winner = submitted(start.problem | start.searched | {"search": "guided"}, store)[0]
    began_s = sum(os.times()[:4])
    found = farm.explain(trial["trial_id"], store=store)
    took_s = sum(os.times()[:4]) - began_s
    promise = re.search(r"that takes (\S+) us", found.advice or "")
    advised_us = float(promise[1].replace(",", "")) if promise else trial["runtime_us"]
    return trial["runtime_us"], advised_us, winner["runtime_us"], took_s


def main(store: Path) -> int:
    print(f"{'':52}{'start us':>10}{'advised':>10}{'searched':>10}{'ratio':>7}{'CPU s':>6}")
    ratios, seconds = [], []
    for start in STARTS:
        *times_us, took_s = measured(start, store)
        ratios.append(times_us[1] / times_us[2])
        seconds.append(took_s)
        problem = start.problem
        kernel = problem.get("kernel", problem["op"]).split(":")[-1]
        name = f"{kernel} {problem.get('params', {}).get('target', '')} {problem['shapes'][0]}"
        figures = "".join(f"{time_us:10,.1f}" for time_us in times_us)
        print(f"{start.fault:14}{name[:37]:38}{figures}{ratios[-1]:7.2f}{took_s:6.1f}", flush=True)
    mean, near = geometric_mean(ratios), sum(ratio <= 1.1 for ratio in ratios)
    print(f"Advice over the winner: geometric mean {mean:.2f}, worst {max(ratios):.2f}.")
    print(f"Within 10% on {near} of {len(ratios)}. Median CPU time: {median(seconds):.1f} s.")
    return int(mean > MOST_MEAN_RATIO or max(ratios) > MOST_RATIO)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        sys.exit(main(Path(sys.argv[1] if sys.argv[1:] else f"{folder}/store").resolve()))
