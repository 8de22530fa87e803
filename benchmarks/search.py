"""Guided search against trying everything, on random matmuls.

Run with `python benchmarks/search.py [SEED [PROBLEMS]]`. Exits 1 if a target is missed. The search
was tuned on seeds 1 and 2, so the default is another. Trying everything takes most of its ten
minutes, which is why the problems are not larger.
"""

import os

os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import random
import sys
from collections.abc import Callable
from math import inf
from pathlib import Path

import numpy as np

from farm.base.yaml_file import parse_yaml
from farm.devices.trial import Trial
from farm.devices.workbench import Workbench
from farm.jobs.job import Job, job_of
from farm.ops.outcome import Outcome
from farm.runs.searching import problem_searches

AXES = {
    "loop_orders": ["mnk", "nmk", "mkn", "nkm", "kmn", "knm"],
    "params": {"swizzle": [1, 2, 3, 4, 8], "split_k": [1, 2, 4, 8]},
}
PINNED = {"cores": "all", "buffers": "auto", "core_grid": "none"}
BENCH = Workbench()


def job(sweep: dict, seed: int = 0, devices: str = "ascend910b3") -> Job:
    text = json.dumps({"verify": "none", "seed": seed, "devices": devices, "sweeps": [sweep]})
    return job_of(parse_yaml(Path(__file__).with_name("job.yaml"), text))


def simulated(loaded: Job, trial: Trial) -> Outcome:
    return BENCH.run_trial(trial, loaded.devices[trial.device], verify=False)


def guided(loaded: Job, run: Callable[[Job, Trial], Outcome] = simulated) -> list[Outcome]:
    """The outcomes of a job's one search, as `farm submit` would get them."""
    [problem], outcomes = problem_searches(loaded, loaded.devices).values(), []
    while problem.choose():
        for trial in list(problem.awaited.values()):
            outcomes.append(its := run(loaded, trial))
            problem.record(trial, its.status, its.runtime_us, its.program_hash)
    return outcomes


def top_ten_us(outcomes: list[Outcome]) -> list[float]:
    return sorted({o.program_hash: o.runtime_us for o in outcomes if o.runtime_us}.values())[:10]


def exhaustive(sweep: dict, device: str, run: Callable) -> tuple[list[float], int]:
    """The ten best times of a sweep, and its number of trials.

    It skips only trials whose lower bound is past the tenth, and times equal ones once.
    """
    loaded = job(sweep | {"search": "guided"}, devices=device)
    opened = loaded.searches[0].opened()
    points = opened.space.survey(np.random.default_rng(), opened.space.size)
    least_us, likely_us, behaviours = opened.space.forecast(points)
    seen, outcomes, tenth_us = {}, [], inf
    for at in np.argsort(likely_us)[: np.isfinite(likely_us).sum()]:
        if least_us[at] <= tenth_us and seen.get(behaviours[at], 0) <= tenth_us:
            outcomes.append(run(loaded, *opened.trials(points[at : at + 1])))
            seen[behaviours[at]] = outcomes[-1].runtime_us or inf
            if seen[behaviours[at]] < tenth_us and len(top := top_ten_us(outcomes)) == 10:
                tenth_us = top[-1]
    return top_ten_us(outcomes), len(points)


def random_problem(chance: random.Random) -> tuple[dict, str]:
    """Layers of models, squares, skinny and ragged shapes, of 0.1 to 4 G multiplications."""
    round_sizes = [128, 256, 512, 768, 1024, 1536, 2048, 3072, 4096, 5120, 7168, 11008]
    while True:
        shape = [chance.choice([1, 8, 16, 48, 64, *round_sizes])]
        shape += chance.choices(round_sizes, k=2)
        if chance.random() < 0.25:
            shape = [chance.randint(size // 2 + 1, size) for size in shape]
        shape = [chance.choice([2, 8, 24])] * (chance.random() < 0.15) + shape
        if 1e8 < np.prod(shape, dtype=float) * max(1, 16 / shape[-3]) < 4e9:
            break
    odds = {"b_trans": (True, 0.5), "a_trans": (True, 0.1), "bias": (True, 0.1)}
    odds |= {"cache": ("warm", 0.15), "dispatch": ("pypto", 0.15), "b_format": ("nz", 0.1)}
    params = {name: value for name, (value, odd) in odds.items() if chance.random() < odd}
    dtype = chance.choice(["float16", "bfloat16", "int8", "float32"])
    device = chance.choices(
        ["ascend910b3", "ascend910b1", "ascend910b4", "ascend950"], [3, 1, 1, 1]
    )
    return {"op": "matmul", "shapes": [shape], "dtypes": dtype, "params": params}, *device


def compared(problem: dict, device: str, run: Callable = simulated) -> list[tuple[float, int, int]]:
    """For a free search and for one within the sweep's own axes: its winner over the sweep's, how
    many of its ten are within 3% of the sweep's tenth, and its trials. Then the sweep's trials."""
    tiles = [trial.case.tile for trial in job(problem, devices=device).trials()]
    params = problem["params"] | AXES["params"] | PINNED
    listed = problem | AXES | {"tiles": tiles, "params": params}
    best_us, size = exhaustive(listed, device, run)
    found = []
    for sweep in (problem, listed):
        outcomes = guided(job(sweep | {"search": "guided"}, devices=device), run)
        ours_us = top_ten_us(outcomes)
        close = sum(time_us <= 1.03 * best_us[-1] for time_us in ours_us)
        found.append((ours_us[0] / best_us[0], close, len(outcomes)))
    return [*found, size]


def main(seed: int = 3, count: int = 30, run: Callable = simulated) -> int:
    chance, rows = random.Random(seed), []
    print(f"{'':58}{'all axes free':>20}{'same axes':>20}  sweep")
    for _ in range(count):
        problem, device = random_problem(chance)
        rows.append(row := compared(problem, device, run))
        name = (
            f"{device[6:]} {problem['shapes'][0]} {problem['dtypes']} {' '.join(problem['params'])}"
        )
        figures = "".join(f"{ratio:10.3f}x{close:4}{trials:5}" for ratio, close, trials in row[:2])
        print(f"{name[:57]:58}{figures}{row[2]:7}", flush=True)
    met = True
    for side, name in enumerate(("all axes free", "same axes")):
        winners = sum(row[side][0] <= 1.01 for row in rows)
        shortlists = sum(row[side][1] >= 8 for row in rows)
        share = max(row[side][2] / row[2] for row in rows)
        trials = np.mean([row[side][2] for row in rows])
        print(
            f"{name}: winner within 1% on {winners} of {count}; 8 of ten within 3% on {shortlists}"
        )
        print(f"  {trials:.0f} trials on average, and at most {share:.1%} of the sweep's")
        met &= winners == shortlists == count and share <= 0.1
    return int(not met)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
