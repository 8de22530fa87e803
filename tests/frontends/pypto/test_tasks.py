"""Tasks wait only for what they need. The `run` fixture audits every order for races."""

import random

import pytest
import torch

from farm.device_sim import isa
from farm.device_sim.timing import time_program
from farm.frontends import pypto

FP32 = pypto.DT_FP32


def tasks(compiled):
    return compiled.anatomy.tasks


def test_vector_work_starts_on_a_products_first_rows(agrees, chip):
    x, w = torch.randn(2048, 1024) / 32, torch.randn(1024, 32)
    compiled = agrees(
        lambda x, w: pypto.matmul(x, w, FP32).exp(), (x @ w).exp(), x, w, tile=(32, 32)
    )
    timing = time_program(compiled.program, chip, max_events=100_000)
    events = timing.events
    first_vector = events["start"][events["pipe"] == isa.VEC].min()
    assert first_vector < events["start"][events["pipe"] == isa.MAC].max()
    assert not compiled.program.uses(isa.BARRIER)


@pytest.mark.parametrize("seed", range(12))
def test_bands_cover_what_shifted_and_transposed_readers_need(agrees, seed):
    choose = random.Random(seed).choice
    top, side, rows = choose([0, 7, 40]), choose([0, 8, 40]), choose([1, 5, 64])
    flips, merged = (choose([False, True]), choose([False, True])), choose([1, 3])
    x, w = torch.randn(2, 136, 136) / 8

    def formula(x, w):
        settings = (
            "vec_nbuffer_setting",
            choose(["cube_nbuffer_setting", "cube_l1_reuse_setting"]),
        )
        pypto.set_pass_options(**{name: {-1: merged} for name in settings})
        a, b = ((matrix * 2)[top : top + 96, side : side + 96] for matrix in (x, w))
        product = pypto.matmul(a, b, FP32, a_trans=flips[0], b_trans=flips[1])
        return product[side:, :] + product.transpose(0, 1)[: 96 - side, :]

    a, b = ((matrix * 2)[top : top + 96, side : side + 96] for matrix in (x, w))
    product = (a.T if flips[0] else a) @ (b.T if flips[1] else b)
    agrees(formula, product[side:] + product.T[: 96 - side], x, w, tile=(rows, 32))


@pytest.mark.parametrize("readers", [3, 40])
def test_a_write_waits_for_every_earlier_reader(run, readers):
    def body(state, out):
        for row in pypto.loop(readers):
            out[row : row + 1, :] = state * (row + 1)
        state[:] = state * 0 + 5

    state, out = torch.ones(1, 32), torch.empty(readers, 32)
    compiled = run(body, state, out)
    assert out[:, 0].tolist() == list(range(1, readers + 1)) and state[0, 0] == 5
    assert compiled.program.uses(isa.BARRIER) == (readers > 32)


def test_merged_vector_tiles_make_fewer_tasks_and_take_less_time(agrees, chip):
    def doubled(setting):
        def formula(x):
            pypto.set_pass_options(vec_nbuffer_setting={-1: 2})  # the next replaces it
            pypto.set_pass_options(vec_nbuffer_setting=setting)
            return x * 2

        return agrees(formula, 2 * x, x, tile=(1, 64))

    x = torch.randn(1001, 64)
    plain, merged = doubled({0: 8}), doubled({-2: 1, -1: 8, 2: 4})
    assert (tasks(plain), tasks(merged)) == (1001, 126)
    assert time_program(merged.program, chip).cycles < time_program(plain.program, chip).cycles / 3


def test_l1_reuse_loads_a_once_for_neighbouring_tiles(agrees, chip):
    def formula(a, b):
        with pypto.options(pass_options={"cube_l1_reuse_setting": {-1: 4}}):
            return pypto.matmul(a, b, FP32)

    a, b = torch.randn(64, 256), torch.randn(256, 256)
    compiled = agrees(formula, a @ b, a, b)
    assert tasks(compiled) == 2 * 2
    assert time_program(compiled.program, chip).loaded_bytes == 2 * a.nbytes + 2 * b.nbytes


def test_a_result_takes_the_buffer_of_an_input(agrees):
    a, b = torch.randn(2, 256, 384).half()
    agrees(lambda a, b: a + b, a + b, a, b, tile=(128, 384))


@pytest.mark.parametrize("buffers", ["auto", 2, 3])
def test_tiles_of_other_sizes_and_dtypes_take_each_others_room_in_order(agrees, buffers):
    def formula(x, y):
        pypto.set_pass_options(vec_nbuffer_setting={-1: 3})
        shifted = x - x.amax(-1, True)
        return pypto.where(shifted > -1.0, shifted, pypto.cast(y, FP32)) * x.amin(-1, True)

    x, y = torch.randn(203, 21), torch.randn(203, 21).half()
    shifted = x - x.amax(-1, True)
    expected = torch.where(shifted > -1, shifted, y.float()) * x.amin(-1, True)
    agrees(formula, expected, x, y, tile=(4, 21), params={"buffers": buffers, "cores": 2})


def test_turns_of_a_loop_that_differ_only_in_a_number_or_an_operand_keep_their_own(run):
    def body(x, y, out):
        for row, (a, b, number) in enumerate([(x, x, 1.0), (x, x, 1.0), (y, x, 1.0), (x, x, 2.0)]):
            out[row : row + 1, :] = a[0:1, :] * number - b[row % 2 : row % 2 + 1, :]

    x, y, out = torch.randn(2, 32), torch.randn(2, 32), torch.empty(4, 32)
    run(body, x, y, out)
    assert torch.equal(out, torch.stack([x[0] - x[0], x[0] - x[1], y[0] - x[0], 2 * x[0] - x[1]]))


@pytest.mark.parametrize("name", ["sinh", "log2", "signbit"])
def test_a_function_of_several_passes_keeps_to_its_own_slot(agrees, name):
    def formula(x):
        pypto.set_pass_options(vec_nbuffer_setting={-2: 1, -1: 3})
        return getattr(pypto, name)(x)

    x = torch.rand(12, 32) + 0.5
    agrees(formula, getattr(torch, name)(x), x, tile=(2, 32))
