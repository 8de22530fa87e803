"""`target: triton` as sweeps, searches and explanations meet it."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import farm
from farm.base.source import files_used_by
from farm.device_sim import RuleViolation
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.jobs.job import load_job
from farm.kernels import kernels_of, tiled_of
from farm.kernels.simulation import SIMULATOR_MODULES
from farm.kernels.targets import TRITON
from farm.ops import OPS
from farm.source_kernels import kernel_for
from farm.source_kernels.triton import simulation
from farm.source_kernels.triton.calls import source_of

DEVICE = built_in_device("ascend910b3")
CHIP = DEVICE.chip
BLOCKS = [[128, 128], [64, 256], [256, 256]]
WITH_SOURCE = [name for name, op in OPS.items() if not TRITON.why_no_kernel(op, {})]


def chosen(op, shape, tile=(), dtype="float32", kernel=None, **params):
    named = kernels_of(OPS[op])[kernel] if kernel else tiled_of(OPS[op])
    case = named.case(shape, dtype, tile, **{"target": "triton"} | params)
    return kernel_for(named, case), case


def timed(*arguments, **params):
    return Workbench().run(*chosen(*arguments, **params), DEVICE, verify=False)


@pytest.mark.parametrize(
    "op, shape, tile, params, rule, words",
    [
        # 64 rows of 1,024 floats, half as many again for the maximum, and its 64 results.
        ("softmax", [512, 1024], [64, 1024], {}, "ub_capacity", "sources/softmax.py:"),
        ("softmax", [512, 1024], [64, 1024], {}, "ub_capacity", "it needs 393,472 B"),
        ("softmax", [1, 1024], [64, 1024], {}, "ub_capacity", "legal tile is [1,1024]"),
        ("softmax", [512, 1024], [24, 1024], {"buffers": 2}, "ub_capacity", "only single-buffered"),
        ("softmax", [512, 1024], [1024], {}, "tile_rank", "2 axes"),
        ("softmax", [512, 1024], [8, 1024], {"buffers": 3}, "target", "cannot set buffers=3"),
        ("softmax", [512, 1024], [8, 1024], {"cores": 41}, "core_count", "has 40"),
        ("softmax", [512, 1024], [8, 1024], {"kernel": "library"}, "target", "no Triton source"),
        ("add", [1 << 16, 1 << 15], [1, 1024], {}, "target", "2,147,483,648 elements"),
        ("matmul", [512] * 3, [[256, 256], [16, 16], [256, 256]], {}, "l0c_capacity", "262,144 B"),
        ("matmul", [512] * 3, [[16, 16], [16, 16, 32], [16, 16]], {}, "tile_form", "one k1"),
        ("matmul", [512] * 3, BLOCKS, {"split_k": 2}, "target", "cannot set split_k=2"),
        ("matmul", [512] * 3, BLOCKS, {"loop_order": "kmn"}, "target", "loop_order=kmn"),
        ("matmul", [512] * 3, BLOCKS, {"b_format": "nz"}, "target", "b_format must be nd"),
        ("attention", [1, 1, 1, 64, 64], [16, 64], {"kv_splits": 2}, "target", "kv_splits=2"),
        ("transpose", [64, 64], [16, 16], {}, "target", "transpose has no Triton source"),
        ("qr", [8, 8], (), {"kernel": "aicpu"}, "target", "no Triton source"),
    ],
)
def test_what_triton_cannot_run_is_invalid_with_its_reason(op, shape, tile, params, rule, words):
    outcome = timed(op, shape, tile, **params)
    assert (outcome.status, outcome.rule) == ("invalid", rule)
    assert words in outcome.reason
    assert "\n" not in outcome.reason


def test_buffers_is_the_option_multibuffer():
    def shipped(rows, buffers):
        kernel, case = chosen("softmax", [4096, 1024], [rows, 1024], buffers=buffers)
        found = kernel.shipped(case, CHIP)
        outcome = Workbench().run(kernel, case, DEVICE, verify=False)
        assert not outcome.warnings
        return found.multibuffer, found.fits_only_single_buffered, outcome.runtime_us

    doubled, single = shipped(8, "auto"), shipped(8, 1)
    assert (doubled[:2], single[:2]) == ((True, False), (False, False))
    assert doubled == shipped(8, 2)
    assert doubled[2] < 0.9 * single[2]
    assert shipped(24, "auto") == shipped(24, 1)
    assert shipped(24, "auto")[:2] == (False, True)


@pytest.mark.parametrize("op", WITH_SOURCE)
def test_automatic_tiles_are_legal(op):
    shapes = {"matmul": [300, 5000, 700], "attention": [1, 2, 1, 200, 128], "rope": [99, 7, 80]}
    shapes |= {"gated_delta_rule": [1, 2, 99, 32, 64], "causal_conv": [2, 99, 5000]}
    kernel, case = chosen(op, shapes.get(op, [3, 50_002]), dtype="bfloat16", buffers=2)
    tiles = kernel.auto_tiles(case, CHIP)
    assert len(tiles) > 3
    assert None not in [kernel.preview(replace(case, tile=tile), CHIP) for tile in tiles]


def test_the_block_table_is_followed_as_a_full_run_would_follow_it():
    params = {"page_size": 32, "kv_heads": 2, "causal": True}
    kernel, case = chosen("attention", [3, 4, 5, 100, 32], [16, 16], "float16", **params)
    problem = kernel.op.problem(case, seed=0)
    program, data = kernel.build(case, CHIP, problem).program, problem.data
    in_full = simulation._run(program, [*data.inputs, *data.outputs])
    assert set(program.steering.record.flat) >= set(data.inputs[-1].flat)
    np.testing.assert_array_equal(program.steering.record, in_full.steering.record)


def test_an_explanation_quotes_the_source_and_claims_no_board_data():
    asked = {"shape": [4096] * 3, "dtype": "float16", "tile": BLOCKS}
    found = farm.explain(op="matmul", params={"target": "triton"}, **asked)
    costliest = found.lines[0]
    lines = (Path(farm.__file__).parents[1] / costliest["file"]).read_text().splitlines()
    assert lines[costliest["line"] - 1].strip() == costliest["text"]
    assert any("tl.dot" in line["text"] for line in found.lines)
    assert found.board_error is None
    assert farm.explain(op="matmul", **asked).board_error > 0


def test_only_triton_trials_depend_on_the_front_end_and_on_their_own_source(tmp_path):
    default = files_used_by(*SIMULATOR_MODULES, tiled_of(OPS["softmax"]).module)
    assert not [file for file in default if file.startswith(("source_kernels/", "blocks/"))]
    job = "sweeps: [{op: OP, shapes: [[8, 64]], tiles: [[8, 64]], params: {target: [any, triton]}}]"
    digests = set()
    for op in ("softmax", "rms_norm"):
        (tmp_path / "job.yaml").write_text(job.replace("OP", op))
        digests |= {t.kernel_on(DEVICE).digest for t in load_job(tmp_path / "job.yaml").trials()}
    assert len(digests) == 4


SHIPPED_SCRIPT = """
import json, sys
import farm
from farm.device_sim import load_profile
from farm.kernels import tiled_of
from farm.ops import OPS
from farm.source_kernels.triton.kernel import triton_kernel

op, chip = OPS["matmul"], load_profile("ascend910b3")
tile = [[32, 32], [64, 64], [48, 48]]
case = tiled_of(op).case([200, 100, 300], "float16", tile, target="triton", bias=True, swizzle=2)
call = triton_kernel(op).call(case, chip)
timed_us = triton_kernel(op).build_alone(case, chip).timed().runtime_us
loaded = sorted({"torch", "triton"} & sys.modules.keys())

farm.enable()
import torch
from farm.frontends import session

open("copied.py", "w").write(call.source.text)
import copied

a, b, bias, out = (torch.randn(x.shape).half().npu() for x in op.inputs(case) + op.outputs(case))
getattr(copied, call.launcher)(a, b, bias, out, **call.keywords)
torch.testing.assert_close(out.cpu(), (a.cpu().float() @ b.cpu().float() + bias.cpu()).half())
print(json.dumps([loaded, timed_us, session.elapsed_us]))
"""


@pytest.mark.slow
def test_a_copy_of_the_source_takes_a_script_the_time_of_the_trial(tmp_path):
    command = [sys.executable, "-c", SHIPPED_SCRIPT]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    loaded_by_the_trial, trial_us, script_us = json.loads(done.stdout)
    assert loaded_by_the_trial == []
    assert trial_us == script_us


@pytest.mark.slow
def test_both_targets_of_a_guided_job_keep_their_winners_in_one_store(tmp_path):
    sweep = {"op": "softmax", "shapes": [[64, 512]], "params": {"target": ["any", "triton"]}}
    job = {"search": "guided", "verify": 1, "sweeps": [sweep | {"budget": 6}]}
    (tmp_path / "job.yaml").write_text(json.dumps(job))
    farm.submit(tmp_path / "job.yaml", store=tmp_path / "store", local=True)
    query = "SELECT params ->> 'target' AS target, status, board_error FROM best ORDER BY 1"
    default, triton = farm.query(query, store=tmp_path / "store").to_pylist()
    assert (default["target"], default["status"]) == ("any", "passed")
    assert triton == {"target": "triton", "status": "passed", "board_error": None}


def test_every_op_that_the_target_takes_has_a_source():
    assert all("@triton.jit" in source_of(name).text for name in WITH_SOURCE)
    with pytest.raises(RuleViolation, match="no Triton source"):
        tiled_of(OPS["add"]).program(chosen("add", [64], [64])[1], CHIP)
