"""The whole command on configs/llm_layer.yaml, on two workers, against NumPy products.

Run with `python benchmarks/llm_layer.py`. `--winners` also runs the layer with automatic tiles, and
compares. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import contextlib
import subprocess
import sys
import tempfile
import time
import timeit
from pathlib import Path

import numpy as np
import psutil
from simulator import DEVICE, report

import farm

JOB = Path(__file__).parents[1] / "configs" / "llm_layer.yaml"


def worst_slowdown(store: str) -> float:
    """Against the same layer with automatic tiles, and a swizzle of 1 or 4."""
    text = JOB.read_text().replace("search: guided", "search: product")
    plain = Path(store, "plain.yaml")
    plain.write_text(text.replace("b_trans: true", "b_trans: true, swizzle: [1, 4]"))
    farm.submit(plain, store=store, workers=2)
    guided, automatic = (
        farm.summary(run, store=store).problems["runtime_us"].to_numpy()
        for run in ("latest~1", "latest")
    )
    return (guided / automatic).max()


def main() -> int:
    DEVICE.warm_up(verify=False)
    square = np.ones((1024, 1024), "float32")
    product_s = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "farm", "submit", JOB, "--workers", "2", "--store", store]
        start, peak_bytes = time.perf_counter(), 0
        process = psutil.Popen(command, stdout=subprocess.DEVNULL)
        while process.poll() is None:
            with contextlib.suppress(psutil.Error):
                sizes = [child.memory_info().rss for child in process.children(recursive=True)]
                peak_bytes = max(peak_bytes, *sizes, 0)
            time.sleep(0.25)
        seconds = time.perf_counter() - start
        assert process.returncode == 0
        slowdown = worst_slowdown(store) if "--winners" in sys.argv else None
    met = [
        report(f"the job, {seconds:.0f} s, in 1024³ products", seconds / product_s, 400, ""),
        report("the largest process of any worker", peak_bytes / 2**20, 2048, " MB"),
    ]
    if slowdown:
        met.append(report("its worst winner, against automatic tiles", 100 * slowdown, 100, "%"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
