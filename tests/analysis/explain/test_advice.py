"""Advice is held to its promise: the change that it names is made, and timed again."""

import json
import re
from pathlib import Path

import pytest

import farm
from farm.analysis.explain.subject import Subject
from farm.ops import OPS
from farm.store.store import Store

pytestmark = pytest.mark.usefixtures("workspace")

DEEP = {"op": "matmul", "shape": [16, 8192, 256], "tile": [[16, 16], [64, 64], [128, 128]]}
ROWS = """\
import torch, triton, triton.language as tl

@triton.jit
def kernel(x_ptr, out_ptr, width, ROWS: tl.constexpr, BLOCK: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    at = rows * width + tl.arange(0, BLOCK)[None, :]
    tl.store(out_ptr + at, 2 * tl.load(x_ptr + at, mask=rows < 512), mask=rows < 512)

def doubled(x):
    out = torch.empty_like(x)
    kernel[lambda meta: (triton.cdiv(512, meta["ROWS"]),)](x, out, 256, ROWS=1, BLOCK=256)
    return out

import farm
op = farm.define_op(lambda x: 2 * x, shapes=lambda m, n: [(m, n)])
"""


def promise(advice):
    """The changes by name, and the time as it is written."""
    changes, time_us = re.match(r"Set (.*): that takes (\S+) us", advice).groups()
    pairs = (change.split(" to ") for change in re.split(", | and ", changes))
    return {
        name: json.loads(text) if text[0] in "[123456789" else text for name, text in pairs
    }, time_us


@pytest.mark.parametrize(
    ("asked", "wanted", "cause"),
    [
        (DEEP, "split_k", "cores, not 2"),
        (DEEP | {"params": {"target": "pypto"}}, "split_k", ""),
        ({"op": "attention", "shape": [1, 2, 1, 8192, 64], "tile": [1, 128]}, "kv_splits", "not 2"),
        ({"op": "softmax", "shape": [1024, 2048], "tile": [1, 64]}, "the tile", "fewer bytes"),
        (
            {"op": "add", "shape": [2048, 1024], "tile": [4, 1024], "params": {"cores": 2}},
            "cores",
            "",
        ),
    ],
)
def test_a_bad_start_is_advised_the_change_that_its_fault_calls_for(asked, wanted, cause):
    found = farm.explain(**asked)
    changes, promised_us = promise(found.advice)
    assert wanted in changes and cause in found.advice
    tile, order = changes.pop("the tile", found.tile), changes.pop("the loop order", None)
    assert not changes.keys() & OPS[found.op].problem_params.keys()
    params = asked.get("params", {}) | changes
    followed = farm.explain(**asked | {"tile": tile, "loop_order": order, "params": params})
    assert f"{followed.runtime_us:,.2f}" == promised_us
    assert followed.runtime_us < 0.7 * found.runtime_us
    assert "was clearly faster" in followed.advice


@pytest.mark.slow
def test_a_block_size_that_is_fast_because_it_is_wrong_is_not_advised(warm_starts):
    Path("k.py").write_text(ROWS)
    Path("job.yaml").write_text("sweeps: [{op: k.py:op, kernel: k.py:doubled, shapes: [512, 256]}]")
    farm.submit("job.yaml", local=True)
    found = farm.explain(farm.summary().problems["trial_id"][0].as_py())
    changes, promised_us = promise(found.advice)
    assert list(changes) == ["ROWS"] and float(promised_us) < found.runtime_us / 2
    assert "Its values are right" in found.advice


def test_blocks_that_should_grow_are_not_shrunk_and_the_tries_end_early(monkeypatch):
    tried, build = [], Subject.build_with
    monkeypatch.setattr(Subject, "build_with", lambda s, new: tried.append(new) or build(s, new))
    Path("k.py").write_text(ROWS.replace("512", "8192").replace("256", "8").replace("S=1", "S=16"))
    Path("job.yaml").write_text("sweeps: [{op: k.py:op, kernel: k.py:doubled, shapes: [8192, 8]}]")
    farm.submit("job.yaml", local=True)
    found = farm.explain(farm.summary().problems["trial_id"][0].as_py())
    sizes = [changes["ROWS"] for changes in tried if "ROWS" in changes and "BLOCK" not in changes]
    assert promise(found.advice)[0]["ROWS"] in sizes and min(sizes) > 16 and len(sizes) < 10


def test_a_compilers_refusal_is_mentioned_for_as_long_as_it_stands():
    Path("job.yaml").write_text("sweeps: [{op: add, shapes: [8, 64], tiles: [[8, 64]]}]")
    run_id = farm.submit("job.yaml", local=True).run_id
    [code] = farm.query("SELECT trial_id, source_digest, trace_digest FROM results").to_pylist()
    notes = []
    for verdict in ({"compiled": False, "reason": "no room"}, {"compiled": True, "reason": None}):
        Store().record_compilations(run_id, [code | verdict | {"compiler": "pypto 0.2.0"}])
        notes.append(farm.explain(code["trial_id"]).notes)
    assert notes == [("pypto 0.2.0 refuses it: no room. So it cannot win, whatever its time.",), ()]
