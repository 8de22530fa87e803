"""Launchers and the built-in Triton sources in the exported script."""

import ast
import csv
from collections import Counter
from pathlib import Path

import pytest

import farm
from farm.board.script import runner
from farm.board.script.copied_code import copied_lines
from farm.ops import OPS

pytestmark = pytest.mark.slow

MODEL = """
import torch

class Model(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.randn(size, 1024))

    def forward(self, x):
        return x + self.shift

def get_inputs():
    return [torch.rand(8, 1024)]

def get_init_inputs():
    return [8]
"""
FOR_CUDA = """
import torch
from k import plain

class ModelNew(torch.nn.Module):
    def __init__(self, size):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(size, 1024))

    def forward(self, x):
        assert x.is_cuda
        out = torch.empty(x.shape, device="cuda")
        plain[(2,)](x, self.shift, out, x.numel(), BLOCK=1024)
        return out
"""
FICKLE = """
import os
from k import add

def fickle(x, y):
    return add(x, x if "ON_BOARD" in os.environ else y)
"""
OWN_OP = "import farm\nplus = farm.define_op(lambda x, y: x + y)\n"
PYPTO = """
import pypto, torch

@pypto.jit
def kernel(x, y, out):
    pypto.set_vec_tile_shapes(8, 1024)
    out[:] = x + y

def add(x, y):
    out = torch.empty_like(x)
    kernel(x, y, out)
    return out
"""
# Runs the script on a host that lacks the package named first.
WITHOUT = """
import os, runpy, sys
sys.modules[sys.argv.pop(1)], os.environ["ON_BOARD"] = None, "1"
runpy.run_path("board.py", run_name="__main__")
"""


def times_without(package, found, command):
    Path("board.py").write_text(found.script())
    Path("without.py").write_text(WITHOUT)
    done = command("run", "without.py", package, f"{package}.csv", "--repeats", "1")
    with open(f"{package}.csv") as file:
        return {row["trial_id"]: float(row["time_us"]) for row in csv.DictReader(file)}, done


def test_triton_trials_come_back_with_their_own_times_and_need_no_pypto(submit_launchers, command):
    files = {"model": MODEL, "answer": FOR_CUDA, "fickle": FICKLE, "own": OWN_OP}
    for name, text in files.items():
        Path(f"{name}.py").write_text(text)
    in_triton = {"target": "triton", "causal": True}
    submit_launchers(
        {"kernel": ["fickle.py:fickle", "k.py:twice"], "params": {"block": 16384}},
        {"kernel": "k.py:tuned", "params": {"cache": "warm", "num_stages": 3}},
        {"op": "own.py:plus", "kernel": "k.py:add", "shapes": [[8, 512]], "params": {"BLOCK": 64}},
        {"op": "model.py:Model", "kernel": "answer.py:ModelNew"},
        {
            "op": "attention",
            "shapes": [[1, 2, 32, 32, 16]],
            "tiles": [[16, 16]],
            "params": in_triton,
        },
    )
    found = farm.export().for_format("script")
    times, done = times_without("pypto", found, command)
    rows = [row for row in found.trials.to_pylist() if row["kernel"] != "fickle.py:fickle"]
    assert len({row["kernel"] for row in rows}) == 5
    assert times == pytest.approx({row["trial_id"]: row["runtime_us"] for row in rows}, abs=1e-3)
    assert done.stdout.count("failed: wrong values") == 1
    assert "single-buffered" not in done.stdout + done.stderr
    assert any("single-buffered" in text for row in rows for text in row["warnings"] or ())
    assert "torch_npu and Triton-Ascend" in found.script()

    validation = farm.validate("pypto.csv")
    assert validation.overall["p90_error"] < 1e-4 and validation.overall["rows"] == len(rows)
    assert "us board" in farm.export(times="pypto.csv").triton()


def test_a_launcher_of_pypto_kernels_needs_no_triton(submit_launchers, command):
    Path("tensor_level.py").write_text(PYPTO)
    submit_launchers({"kernel": "tensor_level.py:add"})
    found = farm.export()
    [row] = found.trials.to_pylist()
    times, _ = times_without("triton", found, command)
    assert times == pytest.approx({row["trial_id"]: row["runtime_us"]}, abs=1e-3)
    assert "The kernel as written" in found.pypto()
    with pytest.raises(farm.InputError, match="only a launcher of Triton kernels has configs"):
        found.triton()


@pytest.mark.parametrize("is_warm, clearings", [(False, 7), (True, 13)])
def test_the_device_is_kept_busy_while_the_host_queues_a_call(monkeypatch, is_warm, clearings):
    """The host takes 1,000 us over a call, and the device 320 us to clear L2."""
    calls, clock_s = [], iter([0, 1e-3])
    monkeypatch.setattr(runner, "events_us", lambda launch: 320)
    with monkeypatch.context() as patch:
        patch.setattr(runner.time, "perf_counter", lambda: next(clock_s))
        lead_in = runner.head_start(
            lambda: calls.append("launch"), lambda: calls.append("clear"), is_warm
        )
    calls.clear()
    lead_in()
    assert calls == ["clear"] * clearings + ["launch"] * is_warm


def test_no_two_of_the_copied_files_define_one_name():
    checks = [op.check_class().__module__ for op in OPS.values() if op.check_name]
    modules = ["farm.ops.checks.model", "farm.board.script.launchers", "farm.board.script.runner"]
    names = Counter()
    for node in ast.parse("\n".join(copied_lines([*checks, *modules]))).body:
        targets = [*getattr(node, "targets", ()), *filter(None, [getattr(node, "target", None)])]
        names.update(n.id for t in targets for n in ast.walk(t) if isinstance(n, ast.Name))
        names.update(filter(None, [getattr(node, "name", None)]))
        if isinstance(node, ast.ImportFrom):
            names.update(alias.asname or alias.name for alias in node.names)
    assert [name for name, count in names.items() if count > 1] == []
