"""What the farm costs beyond its trials. Run it on a quiet machine with two or more cores.

Each figure is a ratio of two times from this run. Exits 1 if a target is missed.
"""

import argparse
import os
import re
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

for library in ("OMP", "OPENBLAS", "MKL", "NUMBA"):
    os.environ[f"{library}_NUM_THREADS"] = "1"  # as in a worker

import farm  # noqa: E402
from farm.devices.simulated import built_in_device  # noqa: E402
from farm.devices.workbench import Workbench  # noqa: E402
from farm.jobs.job import load_job  # noqa: E402
from farm.workers.ray_process import loopback_environment  # noqa: E402

SHIPPED_SWEEP = Path(__file__).parents[1] / "configs" / "softmax_sweep.yaml"
FARM = [sys.executable, "-m", "farm"]

SWEEP = """
verify: all
sweeps:
  - op: softmax
    shapes: {{i: {{from: 1024, to: {last_rows}, step: 1}}, j: 1024}}
    tiles: {{i: [1, 2, 4, 8], j: [256, 512, 1024]}}
    loop_orders: [ij, ji]
    params: {{buffers: [1, 2]}}
"""

BARE_RAY = """
import ray

@ray.remote
class Actor:
    def load(self):
        import torch

ray.init(address="local", num_cpus=2, include_dashboard=False)
actors = [Actor.remote(), Actor.remote()]
ray.get([actor.load.remote() for actor in actors])
"""


def write_sweep(folder: Path, problems: int) -> Path:
    path = folder / "sweep.yaml"
    path.write_text(SWEEP.format(last_rows=1023 + problems))
    return path


def bare_loop_s(workbench: Workbench, path: Path) -> float:
    job = load_job(path)
    trials = list(job.trials())
    start = time.perf_counter()
    for trial in trials:
        outcome = workbench.run_trial(trial, job.devices[trial.device], verify=True)
        assert outcome.status == "passed", outcome
    return time.perf_counter() - start


def submit_s(path: Path, workers: int) -> tuple[float, float]:
    """The whole call; and the time from the first results on, scaled up to all the trials."""
    first: list[tuple[float, int]] = []

    def note(progress: farm.Progress) -> None:
        if progress.done and not first:
            first.append((time.perf_counter(), progress.done))

    with tempfile.TemporaryDirectory() as store:
        start = time.perf_counter()
        run = farm.submit(path, store=store, workers=workers, progress=note)
        end = time.perf_counter()
    assert run.counts["passed"] == run.planned, run
    [(first_s, done)] = first
    return end - start, (end - first_s) * run.planned / (run.planned - done)


def command_s(command: list[str], environment: dict[str, str] | None = None) -> float:
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def bare_ray_s() -> float:
    with tempfile.TemporaryDirectory(dir="/tmp") as home:
        environment = loopback_environment(os.environ, Path(home))
        return command_s([sys.executable, "-c", BARE_RAY], environment)


def shipped_sweep_s() -> float:
    with tempfile.TemporaryDirectory() as store:
        return command_s([*FARM, "submit", str(SHIPPED_SWEEP), "--workers=2", "--store", store])


def heavy_imports(*arguments: str) -> set[str]:
    command = [sys.executable, "-X", "importtime", *FARM[1:], *arguments]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    return set(re.findall(r"\| +(\w+)", log)) & {"ray", "torch", "numba"}


def report(what: str, figure: str, target: str = "", met: bool = True) -> bool:
    verdict = f"{target:<9}{'met' if met else 'MISSED'}" if target else ""
    print(f"{what:<38}{figure:<26}{verdict}".rstrip(), flush=True)
    return met


def ratio(over_s: float, under_s: float) -> str:
    return f"{over_s:.1f} s / {under_s:.1f} s = {over_s / under_s:.2f}"


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="length of the bare loop")
    parser.add_argument("--repeats", type=int, default=3, help="of the shipped sweep")
    options = parser.parse_args()

    workbench = Workbench()
    built_in_device("ascend910b3").warm_up(verify=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        problem_s = bare_loop_s(workbench, write_sweep(folder, 6)) / 6
        path = write_sweep(folder, max(8, round(options.seconds / problem_s)))
        print(f"{load_job(path).count():,} verified softmax trials")
        bare = bare_loop_s(workbench, path)
        (one, one_running), (two, two_running) = submit_s(path, 1), submit_s(path, 2)
        heavy = heavy_imports("--help") | heavy_imports("query", "FROM best", "--store", name)
    pairs = [(shipped_sweep_s(), bare_ray_s()) for _ in range(options.repeats)]
    sweep, ray = map(statistics.median, zip(*pairs, strict=True))

    overhead, scaling = one_running / bare, one_running / two_running
    met = [
        report("one worker / bare loop", ratio(one_running, bare), "<= 1.10", overhead <= 1.10),
        report("  with start-up", ratio(one, bare)),
        report("one worker / two", ratio(one_running, two_running), ">= 1.7", scaling >= 1.7),
        report("  with start-up", ratio(one, two)),
        report("shipped sweep / Ray and torch alone", ratio(sweep, ray), "<= 3", sweep <= 3 * ray),
        report("heavy imports of --help and query", ", ".join(heavy) or "none", "none", not heavy),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
