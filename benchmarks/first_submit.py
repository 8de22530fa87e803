"""The first `farm submit` of the shipped sweep, which compiles the engines, against a later one.

Run it on a quiet machine with two or more cores. Exits 1 if the target is missed.
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SHIPPED_SWEEP = Path(__file__).parents[1] / "configs" / "softmax_sweep.yaml"
TARGET_RATIO = 2


def submit_s(cache: str) -> float:
    """Each submission has an empty store, so that it runs every trial."""
    with tempfile.TemporaryDirectory() as store:
        command = [sys.executable, "-m", "farm", "submit", str(SHIPPED_SWEEP), "--store", store]
        start_s = time.perf_counter()
        subprocess.run(
            command, env=os.environ | {"FARM_CACHE": cache}, stdout=subprocess.DEVNULL, check=True
        )
        return time.perf_counter() - start_s


def main() -> int:
    with tempfile.TemporaryDirectory() as cache:
        first_s, later_s = submit_s(cache), submit_s(cache)
    ratio = first_s / later_s
    print(
        f"first submit {first_s:.1f} s, a later one {later_s:.1f} s: {ratio:.2f}×",
        f"(at most {TARGET_RATIO}×)",
        "MISSED" * (ratio > TARGET_RATIO),
    )
    return int(ratio > TARGET_RATIO)


if __name__ == "__main__":
    sys.exit(main())
