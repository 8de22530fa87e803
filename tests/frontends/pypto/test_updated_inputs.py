"""In a sweep, an output that only receives an updated input is that input."""

import json
from pathlib import Path

import pytest
import torch

import farm
from farm.frontends import pypto
from farm.frontends.kernel import Call


def moved(cache, row, out):
    cache[:1] = row
    out[:] = cache


def moved_in_each_turn(cache, row, out):
    for turn in pypto.loop(3):
        cache[turn : turn + 1] = row if turn == 0 else out[:1] + 1.0
        out[:] = cache


def never_updated(cache, row, out):
    out[:] = cache


def updated_afterwards(cache, row, out):
    moved(cache, row, out)
    cache[1:2] = row


def read_while_behind(cache, row, out):
    moved(cache, row, out)
    cache[:1] = row + 1.0
    cache[1:2] = out[:1]
    out[:] = cache


def changed_afterwards(cache, row, out):
    moved(cache, row, out)
    out[1:2] = row


def transposed(cache, row, out):
    cache[:1] = row
    out[:] = cache.transpose(0, 1)


SAME = [moved, moved_in_each_turn]
APART = [never_updated, updated_afterwards, read_while_behind, changed_afterwards, transposed]


@pytest.mark.parametrize("body", SAME + APART)
def test_an_output_gets_an_inputs_memory_only_if_that_changes_no_value(body, chip):
    pypto.set_vec_tile_shapes(8, 8)
    tensors = [torch.zeros(8, 8), torch.zeros(1, 8), torch.zeros(8, 8)]
    call = Call(profile=chip, tensors=tensors, outputs=1, outputs_may_be_inputs=True)
    groups = [memory.arguments for memory in pypto.jit(body).compile(call).memories]
    assert groups == ([[0, 2], [1]] if body in SAME else [[0], [1], [2]])


KERNELS = """\
import farm, pypto, torch

def inputs(pages):
    return *torch.randn(2, pages, 16, 1, 128), torch.tensor([[5]]), torch.randn(1, 1, 1, 128)

def reference(keys, values, index, row):
    stored = (cache.flatten(0, 2).index_copy(0, index[0], row[0, 0]) for cache in (keys, values))
    return row * 2, *(cache.view(keys.shape) for cache in stored)

op = farm.define_op(reference, inputs=inputs)

@pypto.jit
def store(keys, values, index, row, doubled, keys_out, values_out, factor=1.0):
    pypto.set_vec_tile_shapes(8, 1, 1, 128)
    doubled[:] = row * 2.0
    values_out.move(pypto.scatter_update(values, -2, index, row * factor))
    keys_out.move(pypto.scatter_update(keys, -2, index, row))
"""
JOB = """\
verify: all
sweeps: [{op: k.py:op, kernel: k.py:store, shapes: [[2], [256]], params: {factor: [1.0, 3.0]}}]
"""


@pytest.mark.slow
def test_a_sweep_times_one_row_and_checks_the_whole_cache(workspace, warm_starts, command):
    Path("k.py").write_text(KERNELS)
    Path("job.yaml").write_text(JOB)
    command("submit", "--local", "job.yaml", status=1)
    rows = farm.query("FROM results").to_pylist()
    verdicts = sorted((json.loads(row["params"]).get("factor", 1), row["status"]) for row in rows)
    assert verdicts == [(1, "passed")] * 2 + [(3, "failed")] * 2
    small, large = (row for row in rows if row["status"] == "passed")
    assert small["bytes"] == large["bytes"]
    assert small["runtime_us"] == pytest.approx(large["runtime_us"], rel=0.01)
    Path("board.py").write_text(command("export", "--format", "script").stdout)
    printed = command("run", "board.py", "times.csv", "--repeats", "1").stdout
    assert printed.count(f"{small['runtime_us']:.2f} us simulated") == 2


COUNTERS = """\
import farm, pypto, torch
import pypto_pro.language as pl

def inputs(width):
    return [torch.randn(1, width)] * 2

op = farm.define_op(lambda before, after: before + 8, inputs=inputs)

@pypto.jit
def count_up(before, after):
    pypto.set_vec_tile_shapes(1, 64)
    for _ in pypto.loop(8):
        after[:] = before + 1.0

@pl.jit
def pro_count_up(before, after):
    kind = pl.TileType(shape=[1, 64], dtype=pl.DT_FP32)
    row = pl.make_tile_group(type=kind, addrs=0, mutex_ids=[0]).next()
    for _ in pl.range(8):
        pl.load(row, before, [0, 0])
        pl.add(row, row, 1.0)
        pl.store(after, row, [0, 0])
"""


@pytest.mark.slow
def test_a_tensor_that_an_op_gives_twice_is_one_memory(workspace, warm_starts, command):
    Path("k.py").write_text(COUNTERS)
    sweep = "{op: k.py:op, kernel: [k.py:count_up, k.py:pro_count_up], shapes: [[64]]}"
    Path("job.yaml").write_text(f"verify: all\ndevices: [ascend950]\nsweeps: [{sweep}]")
    command("submit", "--local", "job.yaml")
    assert farm.query("FROM results")["status"].to_pylist() == ["passed"] * 2
    Path("board.py").write_text(command("export", "--format", "script").stdout)
    assert "times for 2 of 2" in command("run", "board.py", "times.csv", "--repeats", "1").stdout
