"""The cost of `farm dispatch` and `export --across` against that of the search which they follow.

Each works on a copy of the search's store. Exits 1 if a target is missed.
"""

import argparse
import json
import shutil
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import farm

_TRIALS = "SELECT count(*) FROM history"


def cost(store: Path, work: Callable[..., object]) -> tuple[int, float]:
    """The trials that the work adds to the store, and its seconds."""
    before = farm.query(_TRIALS, store=store)[0][0].as_py() if store.exists() else 0
    start = time.perf_counter()
    work(store=store, local=True)
    seconds = time.perf_counter() - start
    return farm.query(_TRIALS, store=store)[0][0].as_py() - before, seconds


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=2048, help="k and n")
    parser.add_argument("--verify", default="10", help="as in a job")
    given = parser.parse_args()
    shapes = {"m": {"from": 1, "to": 8192, "times": 2}, "k": given.size, "n": given.size}
    sweep = {"op": "matmul", "shapes": shapes, "dtypes": "float16"}
    followers = {
        "dispatch, 10%": partial(farm.dispatch, over="m"),
        "dispatch, 5%": partial(farm.dispatch, over="m", within=5),
        "export --across": partial(farm.export, across="m"),
    }
    are_met = []
    with tempfile.TemporaryDirectory() as folder:
        job, searched = Path(folder, "job.yaml"), Path(folder, "searched")
        job.write_text(json.dumps({"search": "guided", "verify": given.verify, "sweeps": sweep}))
        search_trials, search_s = cost(searched, partial(farm.submit, job))
        print(f"{'search':16} {search_trials:5} trials        {search_s:6.1f} s")
        for name, work in followers.items():
            store = shutil.copytree(searched, Path(folder, name))
            (trials, seconds), (repeated, _) = cost(store, work), cost(store, work)
            are_met.append(trials <= search_trials and seconds <= search_s and not repeated)
            print(
                f"{name:16} {trials:5} trials {trials / search_trials:5.2f}x {seconds:6.1f} s "
                f"{seconds / search_s:5.2f}x  repeated: {repeated} trials  "
                f"{'met' if are_met[-1] else 'MISSED'}"
            )
    return 0 if all(are_met) else 1


if __name__ == "__main__":
    sys.exit(main())
