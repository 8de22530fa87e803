"""The time of a gather or a scatter follows the rows that it moves."""

from pathlib import Path

import pytest
import torch

import farm
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program, run_recording
from farm.frontends import pypto, session
from farm.frontends.kernel import Call

ROWS, WIDTH, ROW_BYTES = 1024, 256, 1024
ONE_ROW, EVERY_ROW = torch.full((1, ROWS), 7).int(), torch.arange(ROWS).flip(0)[None].int()


@pypto.jit
def gather(table, rows, pages, out):
    pypto.set_vec_tile_shapes(8, WIDTH)
    out[:] = pypto.experimental.gather_in_ub(table, rows, pages, ROWS, -2)


def recorded(kernel, table, rows, chip):
    """One core does all the work, so that PyPTO's scheduler does not hide the copies."""
    tensors = [table, rows, torch.zeros(1, 1).int(), torch.empty(ROWS, WIDTH)]
    program = kernel.compile(Call(profile=chip, tensors=tensors, params={"cores": 1})).program
    return run_recording(program, [tensor.numpy() for tensor in tensors]), tensors


def test_one_row_is_fetched_from_hbm_once(chip):
    table = torch.randn(ROWS, WIDTH)
    one, every = (
        time_program(recorded(gather, table, rows, chip)[0], chip) for rows in (ONE_ROW, EVERY_ROW)
    )
    assert every.hbm_bytes - one.hbm_bytes == (ROWS - 1) * ROW_BYTES
    assert every.loaded_bytes == one.loaded_bytes
    assert one.cycles < every.cycles


def test_a_run_on_other_inputs_leaves_the_record_alone(chip):
    program, (table, _, pages, out) = recorded(gather, torch.randn(ROWS, WIDTH), ONE_ROW, chip)
    before = time_program(program, chip).cycles
    run_program(program, [tensor.numpy() for tensor in (table, EVERY_ROW, pages, out)])
    assert torch.equal(out, table.flip(0))
    assert time_program(program, chip).cycles == before


def test_each_launch_of_one_trace_is_timed_by_its_own_rows(monkeypatch):
    monkeypatch.setattr(session, "listeners", [(launches := []).append])
    table, pages, out = torch.randn(ROWS, WIDTH), torch.zeros(1, 1).int(), torch.empty(ROWS, WIDTH)
    for rows in (ONE_ROW, EVERY_ROW, ONE_ROW):
        gather(table, rows, pages, out)
    one, every, again = (launch.outcome.runtime_us for launch in launches)
    assert again == one < every


KERNEL = """\
import farm, pypto, torch
from pathlib import Path

def inputs(count):
    rows = torch.arange(count).int() * int(Path("step.txt").read_text())
    return torch.randn(1024, 256), rows[None], torch.zeros(1, 1).int()

op = farm.define_op(lambda table, rows, pages: table[rows[0] % 1024], inputs=inputs)

@pypto.jit
def gather(table, rows, pages, out):
    pypto.set_vec_tile_shapes(8, 256)
    out[:] = pypto.experimental.gather_in_ub(table, rows, pages, 1024, -2)
"""


@pytest.mark.slow
def test_an_unchecked_sweep_follows_its_ops_indices(workspace, warm_starts, command):
    def submitted(step):
        Path("step.txt").write_text(str(step))
        command("submit", "--local", "job.yaml")
        return farm.query("FROM history ORDER BY recorded_ns").to_pylist()[-1]

    Path("k.py").write_text(KERNEL)
    sweep = "{op: k.py:op, kernel: k.py:gather, shapes: [[1024]]}"
    Path("job.yaml").write_text(f"verify: none\nsweeps: [{sweep}]")
    one, again, every, outside = map(submitted, (0, 0, 1, 2))
    assert again["reused"] and not every["reused"] and every["reads_data"]
    assert one["runtime_us"] < every["runtime_us"]
    assert one["program_hash"] == every["program_hash"]
    assert outside["status"] == "unchecked" and "spread evenly" in str(outside["warnings"])
