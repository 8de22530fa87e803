"""A forecast may be rough, but what it rules out must really be out."""

import random

import numpy as np
import pytest

from farm.devices.workbench import Workbench
from farm.kernels import params_of, tiled_of
from farm.ops import OPS


def random_sweep(op, chance):
    sizes = [1, 16, 33, 128, 200, 512, 1000]
    params = {
        "cache": chance.choice(["cold", "warm"]),
        "dispatch": chance.choice(["static", "pypto"]),
    }
    shape, dtypes = chance.choices(sizes, k=2), OPS[op].dtypes
    if "axis" in params_of(OPS[op]):
        shape, params["axis"] = [3] * chance.randrange(2) + shape, chance.choice([-1, -2])
    if op in ("swiglu", "geglu", "swiglu_quant", "rope", "qk_norm_rope"):
        shape = [shape[0], chance.choice([1, 8]), 2 * chance.choice([7, 64, 200])]
    if "b_shape" in params_of(OPS[op]):
        shape = [3] * chance.randrange(2) + shape
        params["b_shape"] = "x".join(str(chance.choice([1, size])) for size in shape)
    if op.endswith("matmul"):
        shape = [2] * chance.randrange(2) + chance.choices(sizes, k=3)
        params |= {name: chance.random() < 0.3 for name in ("a_trans", "b_trans", "bias")}
        params["target"] = chance.choice(["any", "any", "catlass", "pypto"])
        params["dispatch"] = "static" if params["target"] == "catlass" else params["dispatch"]
        params["b_format"] = chance.choice(["nd", "nz"])
        params["scheme"] = chance.choice(["w8a8", "w8a16", "w4a16"])
        if op == "grouped_matmul":
            shape = [chance.choice([2, 40]), *shape[-3:]]
            params |= {"group_sizes": "skewed", "scheme": chance.choice([params["scheme"], "none"])}
            params["swiglu"] = shape[-1] % 2 == 0 and chance.random() < 0.7
        params = {name: value for name, value in params.items() if name in params_of(OPS[op])}
    elif op == "indexer":
        shape = [
            chance.choice([1, 5]),
            chance.choice([4, 64]),
            shape[0] % 40,
            40 * shape[1],
            64,
        ]
        params |= {"causal": chance.random() < 0.5, "top_k": chance.choice([20, 2048])}
    elif op == "attention":
        params["window"] = chance.choice([0, 40])
        shape = [1, chance.choice([2, 24]), *sorted(shape), chance.choice([64, 128])]
        params |= {"causal": chance.random() < 0.5, "kv_heads": chance.choice(["all", 1, 2])}
        params |= {"page_size": chance.choice([0, 16, 128]), "v_size": chance.choice(["same", 512])}
        if chance.random() < 0.3:
            params |= {"v_size": 48, "v_in_k": True}
    return {"op": op, "shapes": [shape], "dtypes": chance.choice(dtypes), "params": params}


@pytest.mark.parametrize(
    "op",
    [
        name
        for name, op in OPS.items()
        if name != "qr" and op.family not in ("recurrent", "communication")
    ],
)
def test_bounds_refusals_and_twins_agree_with_the_simulator(job, op):
    chance, bench, twins = random.Random(op), Workbench(), 0
    for seed in range(12 if op == "matmul" else 6 if op.endswith("matmul") else 2):
        loaded = job(random_sweep(op, chance), devices=chance.choice(["ascend910b3", "ascend950"]))
        [device], opened = loaded.devices.values(), loaded.searches[0].opened()
        points = opened.space.survey(np.random.default_rng(seed), 3000)
        least_us, likely_us, behaviours = opened.space.forecast(points)
        for at in chance.sample(range(len(points)), min(len(points), 12)):
            alike = np.flatnonzero((behaviours == behaviours[at]) & np.isfinite(likely_us))
            ours, twin = opened.trials(points[[at, chance.choice([*alike] or [at])]])
            if tiled_of(ours.definition).tile_count(ours.case) > 50_000:
                continue
            outcome = bench.run_trial(ours, device, verify=False)
            if likely_us[at] == np.inf:
                assert outcome.status == "invalid", ours.case
            elif outcome.status == "invalid":
                assert opened.space.preview(points[at]) is None, (ours.case, outcome.reason)
            else:
                assert least_us[at] <= outcome.runtime_us, ours.case
                twins += twin.trial_id != ours.trial_id
                twin_us = bench.run_trial(twin, device, verify=False).runtime_us
                assert twin_us == pytest.approx(outcome.runtime_us, rel=0.005), (
                    ours.case,
                    twin.case,
                )
    assert twins or op != "matmul"
