"""Guided search where nothing forecasts a time, against Optuna and random sampling.

Run with `python benchmarks/search_slots.py`, after `pip install optuna`. Every configuration of
each sweep is timed once. Each method then looks times up in that table, for as many trials as the
guided search chose to take. Exits 1 if a target is missed.
"""

import json
import random
import sys
from collections.abc import Iterator
from math import inf
from pathlib import Path

import numpy as np
import optuna
from search import guided

from farm.base.yaml_file import parse_yaml
from farm.devices.workbench import Workbench
from farm.jobs.job import Job, job_of
from farm.ops.outcome import Outcome

SEEDS = 8
FFN = {"op": "ffn_op.py:ffn", "kernel": "ffn.py:ffn", "dtypes": "float16"}


def ffn_sweep(shape: list[int], count: int, seed: int) -> dict:
    """`count` random tiles for each of three slots. The device refuses some."""
    chance = random.Random(seed)
    cubes = [
        [[m, m], [64, k], [n, n]]
        for m in (32, 64, 128)
        for k in (64, 128, 256, 512)
        for n in (32, 64, 128, 256)
    ]
    vectors = [[rows, columns] for rows in (1, 2, 4, 8, 16) for columns in (128, 256, 512, 1024)]
    slots = {"widen": cubes, "activate": vectors, "narrow": cubes}
    return FFN | {
        "shapes": [shape],
        "slots": {n: chance.sample(v, count) for n, v in slots.items()},
    }


SWEEPS = {
    "ffn, 5 tiles a slot": (ffn_sweep([256, 512, 1024], 5, 1), "ascend910b3"),
    "ffn, 6 tiles a slot": (ffn_sweep([128, 1024, 2048], 6, 2), "ascend910b3"),
    "ffn, 7 tiles a slot": (ffn_sweep([128, 512, 1536], 7, 3), "ascend910b3"),
    "measured transpose": (
        {
            "op": "transpose",
            "shapes": [[1024, 1024]],
            "tiles": {axis: {"from": 4, "to": 512, "times": 2} for axis in "ij"},
            "loop_orders": ["ij", "ji"],
            "params": {"cores": 1, "repeats": 15, "cache": "warm"},
        },
        "cpu",
    ),
}


def job(sweep: dict, device: str, search: str) -> Job:
    text = json.dumps({"verify": "none", "search": search, "devices": device, "sweeps": [sweep]})
    return job_of(parse_yaml(Path(__file__).parents[1] / "examples" / "job.yaml", text))


def timed(loaded: Job) -> dict[str, Outcome]:
    bench, [device] = Workbench(), loaded.devices.values()
    return {t.trial_id: bench.run_trial(t, device, device.is_measured) for t in loaded.trials()}


def by_optuna(space, time_us, trials: int, seed: int) -> float:
    """TPE, with each axis as a category. A point that it repeats costs it nothing."""
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed, multivariate=True))
    seen = {}
    while len(seen) < trials and len(study.trials) < 10 * trials:
        asked = study.ask()
        choices = (range(len(axis)) for axis in space.axes)
        point = tuple(asked.suggest_categorical(str(n), [*axis]) for n, axis in enumerate(choices))
        seen[point] = time_us(point)
        study.tell(asked, seen[point])
    return min(seen.values())


def slowdowns(loaded: Job, table: dict[str, Outcome]) -> Iterator[tuple[int, float, float, float]]:
    """For each seed: the trials, then the winner of each method over the table's."""
    [search] = loaded.searches
    best_us = min(found.runtime_us or inf for found in table.values())
    for seed in range(SEEDS):
        # A list in another order is another start for the search.
        for values in search.block.guidance.listed.values():
            if isinstance(values, list):
                random.Random(seed).shuffle(values)
        opened = search.opened()

        def time_us(point, opened=opened) -> float:
            return table[opened.trials(np.array([point]))[0].trial_id].runtime_us or inf

        ours = [found.runtime_us or inf for found in guided(loaded, lambda _, t: table[t.trial_id])]
        points = opened.space.survey(np.random.default_rng(), opened.space.size).tolist()
        sampled_us = min(map(time_us, random.Random(seed).sample(points, len(ours))))
        optuna_us = by_optuna(opened.space, time_us, len(ours), seed)
        yield len(ours), min(ours) / best_us, optuna_us / best_us, sampled_us / best_us


def main(tables=timed) -> int:
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    print(f"{'mean and worst winner':22}{'trials':>12}{'guided':>14}{'Optuna':>14}{'random':>14}")
    met = True
    for name, (sweep, device) in SWEEPS.items():
        table, loaded = tables(job(sweep, device, "product")), job(sweep, device, "guided")
        listed = loaded.searches[0].block.guidance.listed
        listed.update({n: list(axis) for n, axis in listed.items() if isinstance(axis, tuple)})
        trials, *methods = np.array(list(slowdowns(loaded, table))).T
        figures = "".join(f"{ratios.mean():8.3f}{ratios.max():6.2f}" for ratios in methods)
        print(f"{name:22}{trials.max():5.0f} of {len(table):3}{figures}", flush=True)
        met &= device == "cpu" or (methods[0].max() <= 1.02 and trials.max() <= len(table) / 5)
    return int(not met)


if __name__ == "__main__":
    sys.exit(main())
