"""Loops, views, ordering and fusion."""

import random

import pytest
import torch

from farm.device_sim import isa
from farm.device_sim.timing import time_program
from farm.frontends import pypto
from farm.kernels import tiled_of
from farm.ops import OPS

FP32 = pypto.DT_FP32


def count(compiled, opcode):
    return int((compiled.program.code[:, 0] == opcode).sum())


def composed_softmax(x):
    exponentials = pypto.exp(x - pypto.amax(x, -1, True))
    return exponentials / pypto.sum(exponentials, -1, True)


def test_a_composed_softmax_stays_in_ub_and_costs_what_the_built_in_does(agrees, chip):
    x = torch.randn(512, 256)
    compiled = agrees(composed_softmax, x.softmax(-1), x, tile=(8, 256))
    assert (count(compiled, isa.LOAD), count(compiled, isa.STORE)) == (1, 1)
    case = tiled_of(OPS["softmax"]).case([512, 256], tile=[8, 256], dispatch="pypto")
    built_in = time_program(tiled_of(OPS["softmax"]).program(case, chip), chip)
    assert time_program(compiled.program, chip).cycles == pytest.approx(built_in.cycles, rel=0.05)


def test_a_chain_too_large_for_ub_is_cut(agrees):
    def chain(x):
        parts = [x * n for n in range(1, 7)]
        return sum(parts[::-1])

    x = torch.randn(20, 2048)
    assert count(agrees(chain, 21 * x, x, tile=(8, 2048)), isa.STORE) > 1
    half = torch.randn(2, 49152).half()
    agrees(pypto.erfc, half.float().erfc().half(), half, tile=(1, 49152))


@pytest.mark.parametrize("explicit", [False, True])
def test_iterations_spread_over_cores_and_clip_their_tail(run, explicit):
    def body(x, out):
        for i in pypto.loop(0, x.shape[0], 8, name="rows", idx_name="i"):
            valid = [(x.shape[0] - i).min(8), 32] if explicit else None
            part = pypto.view(x, [8, 32], [i, 0], valid_shape=valid)
            pypto.assemble(composed_softmax(part), [i, 0], out)

    x, out = torch.randn(2, 75, 32)
    compiled = run(body, x, out, tile=(8, 32))
    torch.testing.assert_close(out, x.softmax(-1))
    assert (compiled.program.vector_cores, count(compiled, isa.BARRIER)) == (10, 0)


def test_a_sum_carried_through_a_loop_ignores_the_overhang(agrees):
    def product(a, b):
        total = pypto.tensor([40, 24], FP32, "total")
        for k in pypto.loop(3):
            part = a[:, k * 32 : k * 32 + 32] @ pypto.view(b, [32, 24], [k * 32, 0])
            if pypto.cond(pypto.is_loop_begin(k)):
                total[:] = part
            else:
                total[:] = total + part
            if pypto.is_loop_end(k):
                result = total
        return result

    a, b = torch.randn(40, 70), torch.randn(70, 24)
    agrees(product, a @ b, a, b)


def test_valid_shapes_follow_reshapes(run):
    def body(x, out):
        part = pypto.view(x, [4, 3, 8], [4, 0, 0]) * 2
        rows = pypto.reshape(part, [12, 8])
        assert (rows.shape, rows.valid_shape) == ([12, 8], [6, 8])
        flat = pypto.reshape(out, [6, 8], inplace=True)
        pypto.assemble([(rows[:2], [0, 0]), (rows[2:], [2, 0])], flat)

    x, out = torch.randn(6, 3, 8), torch.empty(2, 3, 8)
    run(body, x, out)
    assert torch.equal(out, x[4:] * 2)


def test_loop_unroll_takes_the_largest_factor_first(run):
    seen = []

    def body(out):
        for i, size in pypto.loop_unroll(0, 22, 2, unroll_list=[2, 4]):
            seen.append((i, size, pypto.is_loop_end(i)))
            out[i : i + size] = pypto.full([size], pypto.min(i, 16).max(1), FP32)

    out = torch.empty(22)
    run(body, out)
    assert seen == [(0, 8, 0), (8, 8, 0), (16, 4, 0), (20, 2, 1)]
    assert out.tolist() == [1] * 8 + [8] * 8 + [16] * 6


def test_tiles_end_with_their_loop_or_symbolic_branch(run):
    seen = []

    def body(x):
        for i in pypto.loop(2):
            seen.append(pypto.get_vec_tile_shapes())
            pypto.set_vec_tile_shapes(16)
            if i == 0:
                pypto.set_vec_tile_shapes(24)
                seen.append(pypto.get_vec_tile_shapes())
            seen.append(pypto.get_vec_tile_shapes())
        if x.shape[0] == 8:
            pypto.set_vec_tile_shapes(40)
        seen.append(pypto.get_vec_tile_shapes())

    run(body, torch.ones(8), outputs=0)
    assert seen == [[32], [24], [16], [32], [16], [40]]


def test_control_flow_reads_data(run):
    def body(x, lengths, out):
        out[:] = x * 0
        doubled = lengths * 2
        for row in pypto.loop(3):
            n = lengths[row] + doubled[row]
            out[row, :n] = x[row, :n]
        if out[0, 0] > 0:
            out[2, 15] = 9.0

    x, out = torch.ones(3, 16), torch.empty(3, 16)
    assert run(body, x, torch.tensor([1, 5, 0]), out).read_data
    assert out.sum(1).tolist() == [3, 15, 9]


def test_an_element_of_a_partly_written_tensor_can_be_read(run):
    def body(x, out):
        out[:4] = x[:4] + 1
        out[4:] = x[4:] * out[3]

    x, out = torch.arange(8.0), torch.empty(8)
    run(body, x, out)
    assert out.tolist() == [1, 2, 3, 4, 16, 20, 24, 28]


def test_an_update_in_place_needs_no_workspace(run):
    x = torch.randn(9, 70)
    expected = x * 2 + 1
    assert len(run(lambda t: t.move(t * 2 + 1), x, outputs=0).program.tensors) == 1
    assert torch.equal(x, expected)


@pytest.mark.parametrize("seed", range(60))
def test_random_reads_and_writes_keep_program_order(run, seed):
    def program(x, y, torch_like):
        chance = random.Random(seed)
        keep = torch.clone if torch_like else lambda value: value
        flat = x.view(6, 96) if torch_like else pypto.reshape(x, [6, 96], inplace=True)

        def box():
            row, column = chance.randrange(3), chance.choice([0, 0, 8, 16])
            return chance.choice([x, y, flat]), (slice(row, row + 4), slice(column, column + 24))

        values = [keep(x[:4, :24])]
        for _ in range(25):
            (tensor, where), step = box(), chance.randrange(7)
            a, b = chance.choice(values[-3:]), chance.choice(values)
            if step == 0:
                values.append(keep(tensor[where]))
            elif step == 1:
                tensor[where] = a
            elif step == 2:
                tensor[where] = tensor[where] * 0.5 + b
            elif step == 3:
                values.append(a - b.amax(chance.randrange(2), True) * 0.5)
            elif step == 4:
                values.append(a @ y[:1, :24].reshape([24, 1]) * 0.1 + b)
            elif step == 5 or torch_like:
                chance.random()
                values.append(a + b)
            else:
                pypto.set_vec_tile_shapes(*[(4, 24), (1, 8), (3, 16)][int(chance.random() * 3)])
                values.append(a + b)

    x, y = torch.randn(2, 12, 48)
    expected = [x.clone(), y.clone()]
    program(*expected, True)
    run(lambda a, b: program(a, b, False), x, y, outputs=0)
    torch.testing.assert_close([x, y], expected, rtol=1e-4, atol=1e-4)
