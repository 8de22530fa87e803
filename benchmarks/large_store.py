"""`best` and `summary` in a store of three runs, against a store of the latest run alone.

The rows are made up with Arrow, so it takes a minute or two. Exits 1 if a target is missed.
"""

import argparse
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa

from farm.ops.outcome import PIPE_RATIO_COLUMNS
from farm.store.schema import RESULT_SCHEMA
from farm.store.store import Store
from farm.store.writer import FLUSH_ROWS

SAME_FOR_ALL = {
    **{"job": "job", "sweep": "add", "device": "ascend910b3", "op": "add", "kernel": "tiled"},
    **{"dtype": "float32", "shape": [8, 64], "tile": "[8,64]", "loop_order": "ij", "params": "{}"},
    **{"status": "unchecked", "timing": "simulated", "time_error": 0.05, "bound": "launch"},
    **{"flops": 64, "bytes": 512, "min_bytes": 512, "hbm_bytes": 512, "seed": 0, "warnings": []},
    **{"simulator_digest": "1" * 16, "source_digest": "2" * 16, "profile_digest": "3" * 16},
    **{"reused": False, "worker": "ray-0"},
}
CHECKED_PROBLEMS = 10  # their fastest trials have a second row, which passed
SAME_WITHIN = 1.15  # two timings of one command differ by about this much


def hashes(chance: np.random.Generator, count: int, size_bytes: int = 8) -> pa.Array:
    offsets = pa.array(np.arange(count + 1, dtype=np.int32) * 2 * size_bytes).buffers()[1]
    text = pa.py_buffer(chance.bytes(count * size_bytes).hex().encode())
    return pa.StringArray.from_buffers(count, offsets, text)


def add_run(store: Path, rows: int, problems: int, seed: int) -> None:
    """Runs with one seed have the same trials and times."""
    chance, per_problem = np.random.default_rng(seed), rows // problems
    shares, trial_ids = chance.random(rows), hashes(chance, rows)
    varied = pa.table(
        {
            "trial_id": trial_ids,
            "base_trial_id": trial_ids,
            "problem_id": hashes(chance, problems).take(np.arange(rows) // per_problem),
            "fingerprint": hashes(chance, rows, 12),
            "program_hash": hashes(chance, rows),
            "runtime_us": 2 + shares,
            "cycles": (4000 * shares).astype(np.int64),
            **{name: shares for name in PIPE_RATIO_COLUMNS if name.startswith("aiv")},
        }
    )
    fastest = shares.reshape(problems, -1).argmin(1) + np.arange(problems) * per_problem
    parts = [varied.slice(first, FLUSH_ROWS) for first in range(0, rows, FLUSH_ROWS)]
    checks = varied.take(fastest[:CHECKED_PROBLEMS])
    with Store(store).start_run("job", text="sweeps: []", planned=rows) as run:
        for part in [*parts, checks]:
            same = SAME_FOR_ALL | {"run_id": run.run_id}
            same |= {"status": "passed"} if part is checks else {}
            own = dict(zip(part.column_names, part.columns, strict=True))
            own["recorded_ns"] = time.time_ns() + np.arange(len(part))
            columns = {
                its.name: own.get(
                    its.name, pa.repeat(pa.scalar(same.get(its.name), its.type), len(part))
                )
                for its in RESULT_SCHEMA
            }
            run._write_part(pa.table(columns, RESULT_SCHEMA))
        run.finish()


def command_s(store: Path, *arguments: str) -> tuple[float, float]:
    """The least wall time and the least CPU time of three tries."""
    command, tries = [sys.executable, "-m", "farm", *arguments, "--store", str(store)], []
    for _ in range(3):
        start = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        end = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        tries.append((end[0] - start[0], end[1] - start[1]))
    return min(wall_s for wall_s, _ in tries), min(cpu_s for _, cpu_s in tries)


def make_stores(folder: Path, rows: int) -> None:
    """`three` has a job of ten problems, run twice, and then the run that `one` has."""
    for _ in range(2):
        add_run(folder / "three", rows, problems=10, seed=1)
    add_run(folder / "one", rows, problems=rows // 20, seed=2)
    shutil.copytree(folder / "one", folder / "three", copy_function=link_new, dirs_exist_ok=True)


def link_new(source: str, target: str) -> None:
    if not os.path.exists(target):
        os.link(source, target)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="of each run")
    met = True
    with tempfile.TemporaryDirectory() as name:
        make_stores(folder := Path(name), parser.parse_args().rows)
        for what, *command in (["best", "query", "FROM best", "--format=csv"], ["summary"] * 2):
            three, one = (command_s(folder / store, *command) for store in ("three", "one"))
            met &= (its_met := three[0] <= SAME_WITHIN * one[0])
            print(
                f"{what:<8}{three[0]:.2f} s / {one[0]:.2f} s = {three[0] / one[0]:.2f}  "
                f"<= {SAME_WITHIN}  {'met' if its_met else 'MISSED'}  "
                f"(CPU time: {three[1]:.2f} s / {one[1]:.2f} s)"
            )
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
