"""`farm validate` of a profiler's file, as a command, against NumPy products.

Run with `python benchmarks/profile_replay.py kernel_details.csv`. Exits 1 if a target is missed.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import subprocess
import sys
import time
import timeit

import numpy as np
from simulator import DEVICE, report


def main(file: str) -> int:
    DEVICE.warm_up(verify=False)
    square = np.ones((1024, 1024), "float32")
    product_s = min(timeit.repeat(lambda: square @ square, number=1, repeat=20))
    command = [sys.executable, "-m", "farm", "validate", file, "--format", "json"]
    start = time.perf_counter()
    series = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    seconds = time.perf_counter() - start
    skipped = 1 - sum(record["time_share"] for record in series)
    met = [
        report(f"replay it, in {seconds:.1f} s", seconds / product_s, 500, " products"),
        report("the compute time that is skipped", 100 * skipped, 50, "%"),
    ]
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
