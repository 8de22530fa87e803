"""A million trials: counting, running, reusing and querying them, and the driver's ceiling.

Run it on a quiet machine with two or more cores. Exits 1 if a target is missed.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from parts.scale_driver import Submitted, bookkeeping, submit

from farm.jobs.job import load_job

GRID = """
  - op: matmul
    shapes: [[4096, 4096, 4096]]
    tiles:
      m0: {{from: 16, to: {last_m0}, step: 16}}
      k0: {{from: 16, to: 1600, step: 16}}
      n0: {{from: 16, to: 1600, step: 16}}
    where: {where}
"""

# For each unit, a thousand trials. Every tile is legal, and is clipped to the small tensor.
FEW_PROBLEMS = """
  - op: relu
    shapes: {{i: {{from: 1, to: 10, step: 1}}, j: 64}}
    tiles: {{i: {{from: 1, to: {units}, step: 1}}, j: {{from: 8, to: 400, step: 8}}}}
    loop_orders: [ij, ji]
    params: {{cores: 1, buffers: 1}}
"""
MANY_PROBLEMS = """
  - op: add
    shapes: {{i: {{from: 1, to: {units}, step: 1}}, j: {{from: 8, to: 400, step: 8}}}}
    tiles: {{i: [1, 2, 3, 4, 5], j: [64, 128]}}
    loop_orders: [ij, ji]
"""

missed: list[str] = []


def report(what: str, figure: float, unit: str = "", limit: float | None = None) -> None:
    digits = 0 if figure >= 30 else 2 if figure >= 0.1 else 3
    line = f"  {what:<44}{figure:>8,.{digits}f} {unit:<3}"
    if limit is not None:
        line += f"  <= {limit:<6,g} {'met' if figure <= limit else 'MISSED'}"
        missed.extend([what] * (figure > limit))
    print(line.rstrip(), flush=True)


def job(sweeps: str, verify: str = "none") -> Path:
    path = Path("job.yaml").absolute()
    path.write_text(f"verify: {verify}\nsweeps:{sweeps}")
    return path


def command_s(store: Path, *arguments: str) -> float:
    command = [sys.executable, "-m", "farm", *arguments, "--store", str(store)]
    start = time.perf_counter()
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return time.perf_counter() - start


def count_s(sweeps: str) -> float:
    start = time.perf_counter()
    load_job(job(sweeps))
    return time.perf_counter() - start


def grids() -> None:
    print("Counting and filtering")

    def two(last_m0: int) -> str:
        return "".join(GRID.format(last_m0=last_m0, where=w) for w in ("m0 >= k0", "n0 >= 64"))

    one = GRID.format(last_m0=1600, where="m0 * n0 >= 8192")
    report("a million points", count_s(one), "s", 1)
    report("a million, in two overlapping sweeps", count_s(two(800)), "s", 1)
    report("two million, in two overlapping sweeps", count_s(two(1600)), "s")


def against_a_tenth(whole: Submitted, tenth: Submitted) -> None:
    report("per trial", 1e3 * whole.wall_s, "ms")
    report("against a tenth as many", whole.wall_s / tenth.wall_s, "x", 1.2)
    report("the same for the driver's CPU time", whole.driver_cpu_s / tenth.driver_cpu_s, "x")
    report("the driver's peak", whole.peak_mb, "MB", 1000)


def resubmit(path: Path, store: Path, workers: int) -> None:
    again = submit(path, store, workers, None)
    assert again.run.reused == again.run.planned, again.run
    report("submitted again, per trial", 1e3 * again.whole_s / again.run.planned, "ms", 0.05)
    report("the driver's peak", again.peak_mb, "MB", 1000)


def few_problems(units: int, store: Path, workers: int, pretend_s: float | None) -> None:
    how = "really run" if pretend_s is None else "answered at once"
    print(f"{1000 * units:,} trials of 10 problems, {how}")
    sweep = FEW_PROBLEMS.format(units=units)
    small = job(FEW_PROBLEMS.format(units=units // 10))
    tenth = submit(small, Path("few_tenth"), workers, pretend_s)
    against_a_tenth(submit(job(sweep), store, workers, pretend_s), tenth)
    resubmit(job(sweep), store, workers)
    for name in ("runs", "summary", "compare latest~1 latest", "export"):
        report(name, command_s(store, *name.split()), "s")
    report("best", command_s(store, "query", "FROM best", "--format=csv"), "s")


def many_problems(units: int, store: Path, workers: int) -> Submitted:
    print(f"{1000 * units:,} trials of {50 * units:,} problems, answered at once, in that store")
    sweep = MANY_PROBLEMS.format(units=units)
    small = job(MANY_PROBLEMS.format(units=units // 10))
    tenth = submit(small, Path("many_tenth"), workers, 1e-3)
    whole = submit(job(sweep), store, workers, 1e-3)
    against_a_tenth(whole, tenth)
    resubmit(job(sweep), store, workers)
    return whole


def checks(units: int, store: Path, workers: int, pretend_s: float | None) -> None:
    print("The first job again, with verify: 10")
    checked = submit(job(FEW_PROBLEMS.format(units=units), "10"), store, workers, pretend_s)
    assert checked.run.counts["passed"] == 100, checked.run
    report("reusing all, and checking 100", checked.whole_s, "s")
    report("the driver's peak", checked.peak_mb, "MB", 1000)


def ceiling(trial_s: float, found: Submitted, limit_us: float | None = None) -> None:
    print(f"The ceiling, with batches as for trials of {1e3 * trial_s:,g} ms")
    report("the driver's CPU time per result", 1e6 * found.driver_cpu_s, "us", limit_us)
    report("results per second here, workers included", 1 / found.wall_s)
    report("results per second, with a core for the driver", 1 / found.driver_cpu_s)


def ceilings_of_longer_trials(workers: int) -> None:
    """The target of 100 us a result is 10,000 results a second."""
    for trial_s, units, limit_us in ((0.025, 100, 100), (1.0, 4, None)):
        path, store = job(MANY_PROBLEMS.format(units=units)), Path(f"ceiling_{units}")
        ceiling(trial_s, submit(path, store, workers, trial_s), limit_us)


def mock_workers() -> None:
    print("The pool alone, with 512 mock workers against 8")
    path = job(MANY_PROBLEMS.format(units=1))
    for trial_s, results in ((1e-3, 200_000), (1.0, 40_000)):
        few, many = (bookkeeping(path, workers, trial_s, results) for workers in (8, 512))
        report(f"CPU time per result, trials of {1e3 * trial_s:,g} ms", many / few, "x", 1.5)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=1_000_000, help="at least 50,000")
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--instant", action="store_true", help="simulate no trial: much quicker")
    parser.add_argument("--ceiling", action="store_true", help="only that for 25 ms and 1 s trials")
    options = parser.parse_args()
    if options.trials < 50_000:
        parser.error("--trials must be at least 50,000")
    units, workers = options.trials // 1000, options.workers
    pretend_s = 1e-3 if options.instant else None

    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        if options.ceiling:
            ceilings_of_longer_trials(workers)
            return 1 if missed else 0
        store = Path("store")
        grids()
        few_problems(units, store, workers, pretend_s)
        quick = many_problems(units, store, workers)
        checks(units, store, workers, pretend_s)
        ceiling(1e-3, quick)
        ceilings_of_longer_trials(workers)
        mock_workers()
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
