"""The farm's count of tasks in fused kernels beside the real PyPTO's, and the speed of each.

Run with `python benchmarks/fused_tasks.py`, after `farm compilers install pypto`. With `--tuning`
it takes the kernels on which the rules were worked out. Exits 1 if a target is missed.
"""

import csv
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import farm
from farm.board.compilers import PYPTO
from farm.board.compilers.environments import find
from farm.device_sim import load_profile
from farm.frontends import session
from farm.frontends.session import Launch

CHIP = "ascend910b1"  # the one that the compiler models
MOST_ERROR, LEAST_SPEED_UP = 0.15, 100
CORE_TYPES = ("0", "1")  # vector and cube; other entries of the task graph only join dependencies


def launched(case: Callable, chip: str = CHIP) -> tuple[Launch, float]:
    """The farm's launch of a case, and its CPU seconds."""
    launches: list[Launch] = []
    session.listeners[:] = [launches.append]
    session.choose_profile(load_profile(chip))
    kernel, tensors = case()
    start = time.process_time()
    kernel(*tensors)
    return launches[0], time.process_time() - start


def start_real(case: Callable, folder: str) -> subprocess.Popen:
    python = (find(PYPTO) or sys.exit("run `farm compilers install pypto`")).python
    with Path(folder, "log").open("w") as log:
        return subprocess.Popen(
            [python, "-B", "-m", "fused_kernels.launch", case.__module__, case.__name__],
            cwd=folder,
            env=os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)},
            stdout=log,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )


def real_tasks(case: Callable) -> int:
    """The task graph is written before the cost model starts, so that is not waited for."""
    with tempfile.TemporaryDirectory() as folder:
        process = start_real(case, folder)
        try:
            while not any(Path(folder).glob("output/*/CostModelSimulationOutput")):
                if process.poll() is not None:
                    sys.exit(f"{case.__name__}: {Path(folder, 'log').read_text()[:2000]}")
                time.sleep(0.1)
        finally:
            if process.poll() is None:
                os.killpg(process.pid, signal.SIGKILL)
                process.wait()
        with next(Path(folder).glob("output/*/dyn_topo.txt")).open() as file:
            return sum(row["coreType"] in CORE_TYPES for row in csv.DictReader(file))


def real_seconds(case: Callable) -> float:
    with tempfile.TemporaryDirectory() as folder:
        start_real(case, folder).wait()
        return float(Path(folder, "log").read_text().split()[-1])


def main() -> int:
    farm.enable()
    from fused_kernels import held_out_attention, held_out_layers, tuning

    held_out = (*held_out_attention.CASES, *held_out_layers.CASES)
    errors = []
    print(f"{'kernel':24}{'farm':>6}{'PyPTO':>7}")
    for case in tuning.CASES if "--tuning" in sys.argv else held_out:
        ours, theirs = launched(case)[0].compiled.anatomy.tasks, real_tasks(case)
        errors.append(abs(ours / theirs - 1))
        print(f"{case.__name__:24}{ours:6}{theirs:7}{ours / theirs - 1:+7.0%}", flush=True)
    within = sum(error <= MOST_ERROR for error in errors)
    print(f"median error {median(errors):.0%} (at most {MOST_ERROR:.0%})", end="; ")
    print(f"{errors.count(0)} of {len(errors)} are exact, and {within} are within that")

    # Ours is traced afresh each time. PyPTO's cost model computes no values.
    real_s = real_seconds(tuning.feed_forward)
    print(f"PyPTO compiles and models a feed-forward block in {real_s:.1f} s. A launch of ours is")
    for what in ("with", "without"):
        session.computes_values = what == "with"
        speed_up = real_s / min(launched(tuning.feed_forward)[1] for _ in range(5))
        print(f"  {speed_up:.0f}× as fast {what} its values")
    print(f"The last is to be at least {LEAST_SPEED_UP}×.")
    return int(median(errors) > MOST_ERROR or speed_up < LEAST_SPEED_UP)


if __name__ == "__main__":
    sys.exit(main())
