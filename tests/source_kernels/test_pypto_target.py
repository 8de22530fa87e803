"""`target: pypto` as sweeps, searches and explanations meet it."""

import json
import re
from dataclasses import replace
from pathlib import Path

import pytest

import farm
from farm.base.source import files_used_by
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of, tiled_of
from farm.kernels.simulation import SIMULATOR_MODULES
from farm.ops import OPS
from farm.source_kernels import kernel, kernel_for

DEVICE = built_in_device("ascend910b3")
CUBE = [[32, 32], [32, 64], [32, 32]]


def chosen(op, shape, tile=(), dtype="float32", kernel=None, **params):
    named = kernels_of(OPS[op])[kernel] if kernel else tiled_of(OPS[op])
    case = named.case(shape, dtype, tile, **{"target": "pypto"} | params)
    return kernel_for(named, case), case


@pytest.mark.parametrize(
    "op, shape, tile, params, rule, words",
    [
        ("softmax", [512, 1024], [64, 1024], {}, "ub_capacity", "sources/reductions.py:"),
        ("softmax", [512, 1024], [64, 1024], {}, "ub_capacity", "legal tile is ["),
        ("softmax", [512, 1024], [1024], {}, "tile_rank", "2 axes"),
        ("softmax", [512, 1024], [8, 1024], {"buffers": 3}, "target", "cannot set buffers=3"),
        ("softmax", [512, 1024], [8, 1024], {"kernel": "library"}, "target", "no PyPTO source"),
        ("matmul", [512] * 3, [[256, 256], [16, 16], [256, 256]], {}, "l0c_capacity", "262144"),
        (
            "quant_matmul",
            [64] * 3,
            CUBE,
            {"scheme": "w8a16", "b_format": "nz"},
            "nz_format",
            "cannot be widened",
        ),
        ("qr", [8, 8], [4, 16, 16], {"dtype": "float16"}, "kernel_dtype", "float32 only"),
        ("qr", [8, 0], [4, 16, 16], {}, "target", "no empty tensors"),
        ("qr", [8, 8], (), {"kernel": "aicpu"}, "target", "no PyPTO source"),
    ],
)
def test_what_pypto_cannot_run_is_invalid_with_its_reason(op, shape, tile, params, rule, words):
    outcome = Workbench().run(*chosen(op, shape, tile, **params), DEVICE, verify=False)
    assert (outcome.status, outcome.rule) == ("invalid", rule)
    assert words in outcome.reason


@pytest.mark.parametrize(
    "op, shape, params",
    [
        ("dynamic_quant", [3, 50_002], {}),
        ("transpose", [700, 900], {"layout": "ji"}),
        ("matmul", [300, 500, 700], {"bias": True}),
        ("attention", [1, 2, 40, 200, 128], {}),
    ],
)
def test_automatic_tiles_are_legal(op, shape, params):
    source, case = chosen(op, shape, dtype="bfloat16", **params)
    tiles = source.auto_tiles(case, DEVICE.chip)
    assert len(tiles) > 3
    assert not any(source.refusal(replace(case, tile=tile), DEVICE.chip) for tile in tiles)


def test_an_explanation_quotes_the_source_and_times_its_advice():
    asked = {"op": "softmax", "shape": [4096, 1024], "params": {"target": "pypto"}}
    found = farm.explain(**asked, tile=[2, 1024])
    costliest = found.lines[0]
    lines = (Path(farm.__file__).parents[1] / costliest["file"]).read_text().splitlines()
    assert lines[costliest["line"] - 1].strip() == costliest["text"]
    tile = re.search(r"the tile to (\S+):", found.advice)[1]
    advised_us = farm.explain(**asked, tile=tile).runtime_us
    assert f"that takes {advised_us:,.2f} us" in found.advice


def test_a_fingerprint_covers_the_front_end_and_only_the_ops_own_source(monkeypatch):
    monkeypatch.setattr(kernel, "source_digest", files_used_by)
    files = chosen("softmax", [8, 64])[0].digest
    sources = {file for file in files if "/sources/" in file}
    assert sources == {"source_kernels/pypto/sources/reductions.py"}
    assert {"source_kernels/pypto/calls.py", "frontends/pypto/tasks/lowering.py"} <= files
    default = files_used_by(*SIMULATOR_MODULES, tiled_of(OPS["softmax"]).module)
    assert not [file for file in default if file.startswith("frontends/pypto/")]


@pytest.mark.slow
@pytest.mark.usefixtures("workspace", "warm_starts")
def test_a_refused_problem_and_another_target_leave_a_winner_in_place():
    sweep = {"op": "quant_matmul", "shapes": [[64] * 3], "tiles": [CUBE]}
    params = {"target": ["pypto", "any"], "scheme": "w8a16", "b_format": ["nd", "nz"]}
    job = {"verify": "none", "sweeps": [sweep | {"params": params}]}
    Path("job.yaml").write_text(json.dumps(job))
    farm.submit("job.yaml", local=True)
    found = farm.query("SELECT params ->> 'target' AS target FROM best ORDER BY 1")
    assert found["target"].to_pylist() == ["any", "any", "pypto"]
