"""How tiles become tasks. The counts follow what the task graphs of PyPTO 0.2.0 show."""

import random

import pytest
import torch

from farm.device_sim import isa
from farm.device_sim.timing import time_program
from farm.frontends import pypto, session

FP32 = pypto.DT_FP32


def cube_tile(m, k, n):
    pypto.set_cube_tile_shapes([m, m], [k, k], [n, n])


@pytest.mark.parametrize(
    ("shape", "tile", "tasks"), [((64, 2048), (8, 512), 8), ((32, 2048), (16, 1024), 12)]
)
def test_a_cut_row_is_one_task_unless_its_pieces_are_long(agrees, shape, tile, tasks):
    def softmax(x):
        shares = pypto.exp(x - pypto.amax(x, -1, True))
        return shares / pypto.sum(shares, -1, True)

    x = torch.randn(shape)
    assert agrees(softmax, x.softmax(-1), x, tile=tile).anatomy.tasks == tasks


@pytest.mark.parametrize(("rows", "width", "tasks"), [(64, 1024, 9), (64, 256, 4), (512, 256, 56)])
def test_a_shared_row_is_computed_once_for_each_column_of_tiles(agrees, rows, width, tasks):
    def formula(x, row):
        return pypto.exp(x) * pypto.sqrt(row + 1.0)

    x, row = torch.randn(rows, 1024), torch.rand(1, 1024)
    compiled = agrees(formula, x.exp() * (row + 1).sqrt(), x, row, tile=(8, width))
    assert compiled.anatomy.tasks == tasks


@pytest.mark.parametrize(
    ("scopes", "rows", "tasks"), [((-1, -1), 32, 24), ((1, 1), 32, 8), ((1, 2), 16, 32)]
)
def test_one_scope_joins_tiles_and_two_keep_them_apart(agrees, scopes, rows, tasks):
    def formula(x):
        pypto.set_pass_options(sg_set_scope=scopes[0])
        x = pypto.abs(pypto.exp(pypto.abs(x)))
        pypto.set_pass_options(sg_set_scope=scopes[1])
        pypto.set_vec_tile_shapes(rows, 1024)
        return pypto.sqrt(x * 2.0)

    x = torch.randn(256, 1024)
    assert agrees(formula, (2 * x.abs().exp()).sqrt(), x, tile=(16, 1024)).anatomy.tasks == tasks


@pytest.mark.parametrize(
    ("setting", "tasks"),
    [({}, 129), ({-1: 4}, 34), ({1: 4}, 129), ({2: 4}, 82), ({"DEFAULT": 4}, 34), ({"end": 4}, 82)],
)
def test_a_key_names_one_kind_of_task(agrees, setting, tasks):
    """Only later versions have the keys that are words."""

    def formula(x, w):
        pypto.set_pass_options(vec_nbuffer_setting=setting)
        cube_tile(128, 64, 64)
        product = pypto.matmul(x * 2.0, w, FP32)
        pypto.set_semantic_label("end")
        return pypto.exp(product)

    x, w = torch.randn(256, 64) / 16, torch.randn(64, 64)
    assert agrees(formula, (2 * x @ w).exp(), x, w, tile=(4, 64)).anatomy.tasks == tasks


@pytest.mark.parametrize(("rows", "tasks"), [(16, 8), (64, 8)])
def test_l1_reuse_shares_only_what_comes_from_outside_the_graph(agrees, chip, rows, tasks):
    def formula(x, w):
        pypto.set_pass_options(cube_l1_reuse_setting={-1: 4})
        cube_tile(16, 64, 64)
        return pypto.matmul(x * 2.0, w, FP32)

    x, w = torch.randn(rows, 256) / 16, torch.randn(256, 512)
    compiled = agrees(formula, 2 * x @ w, x, w, tile=(64, 256))
    assert compiled.anatomy.tasks == 1 + tasks
    assert time_program(compiled.program, chip).loaded_bytes == 9 * x.nbytes + w.nbytes


def test_a_split_k_has_a_task_for_each_k1_and_adds_on_the_cubes_tiles(agrees):
    def formula(x, w):
        pypto.set_cube_tile_shapes([128, 128], [64, 256], [128, 128], True)
        return pypto.matmul(x, w, FP32)

    x, w = torch.randn(128, 1000) / 32, torch.randn(1000, 256)
    assert agrees(formula, x @ w, x, w).anatomy.tasks == 2 * 4 + 2


@pytest.mark.parametrize("k1", [64, 256])
def test_a_bias_needs_no_vector_task_even_if_two_sets_of_panels_would_fill_l1(agrees, k1):
    def formula(x, w, bias):
        pypto.set_cube_tile_shapes([128, 128], [64, k1], [128, 128])
        return pypto.matmul(x, w, FP32, extend_params={"bias_tensor": bias})

    x, w, bias = torch.randn(130, 512) / 16, torch.randn(512, 200), torch.randn(1, 200)
    assert agrees(formula, x @ w + bias, x, w, bias).program.vector_cores == 0


def test_tiles_past_the_valid_part_are_still_scheduled(run):
    def body(x, w, out):
        cube_tile(16, 64, 64)
        rows = pypto.view(x, [64, 64], [0, 0], valid_shape=[5, 64])
        pypto.assemble(pypto.exp(pypto.matmul(rows, w, FP32)), [0, 0], out)

    x, w, out = torch.randn(64, 64) / 8, torch.randn(64, 64), torch.zeros(64, 64)
    assert run(body, x, w, out, tile=(4, 64), outputs=0).anatomy.tasks == 4 + 16
    torch.testing.assert_close(out[:5], (x[:5] @ w).exp())


@pytest.mark.parametrize("b_trans", [False, True])
@pytest.mark.parametrize("overwrites", [False, True])
def test_a_product_reads_joined_pages_where_they_lie(run, b_trans, overwrites):
    def body(x, cache, out):
        joined = pypto.tensor([96, 96], FP32)
        for place, page in enumerate((4, 0, 2)):
            joined[32 * place : 32 * place + 32, :] = cache[32 * page : 32 * page + 32, :]
        if overwrites:
            cache[:] = cache * 0.0
        cube_tile(16, 32, 32)
        out[:] = pypto.matmul(x, joined, FP32, b_trans=b_trans)

    x, cache, out = torch.randn(16, 96), torch.randn(160, 96), torch.empty(16, 96)
    joined = cache.view(5, 32, 96)[[4, 0, 2]].view(96, 96)
    compiled = run(body, x, cache, out, tile=(32, 96))
    torch.testing.assert_close(out, x @ (joined.T if b_trans else joined), rtol=1e-4, atol=1e-4)
    assert (compiled.program.vector_cores > 0) == overwrites


@pytest.mark.parametrize(
    ("options", "loop", "batches"),
    [
        ({}, {}, 1),
        ({"stitch_function_max_num": 5}, {}, 3),
        ({"stitch_function_max_num": 1}, {"unroll_list": [4]}, 6),
        ({"stitch_function_num_initial": 2, "stitch_function_num_step": 4}, {}, 3),
        ({"stitch_function_size": 6}, {}, 4),
        ({}, {"submit_before_loop": True}, 2),
    ],
)
def test_a_batch_of_stitched_graphs_ends_before_the_next_starts(run, options, loop, batches):
    def body(x, out):
        pypto.set_runtime_options(**options)
        for half in pypto.loop(2):
            for row in pypto.loop(6 * half, 6 * half + 6, **loop):
                out[row : row + 1, :] = x[row : row + 1, :] * 2.0

    x, out = torch.randn(2, 12, 64)
    compiled = run(body, x, out, tile=(1, 32))
    assert torch.equal(out, 2 * x)
    assert (compiled.program.code[:, isa.OPCODE] == isa.BARRIER).sum() == 2 * (batches - 1)


@pytest.mark.parametrize(("unroll_list", "tasks"), [([1], 7), ([4, 2], 3)])
def test_unrolled_turns_share_their_tasks(run, unroll_list, tasks):
    def body(x, out):
        total = pypto.tensor([8, 64], FP32)
        for turn in pypto.loop(7, unroll_list=unroll_list):
            rows = pypto.view(x, [8, 64], [8 * turn, 0])
            total[:] = rows * 1.0 if pypto.is_loop_begin(turn) else total + rows
            if pypto.is_loop_end(turn):
                out[:] = total

    x, out = torch.randn(56, 64), torch.empty(8, 64)
    assert run(body, x, out, tile=(8, 64)).anatomy.tasks == tasks
    torch.testing.assert_close(out, x.view(7, 8, 64).sum(0))


@pytest.mark.parametrize("out_shape", [(64, 16, 1, 32), (1024, 32)])
@pytest.mark.parametrize("inplace", [True, False])
def test_a_cache_that_is_also_the_output_is_not_copied(monkeypatch, out_shape, inplace):
    @pypto.jit
    def update(new, slots, cache, out):
        rows = pypto.reshape(cache, [1024, 32], inplace=inplace)
        for top in pypto.loop(0, 4, 2):
            pypto.set_vec_tile_shapes(2, 32)
            out.move(pypto.scatter_update(rows, -2, slots[top : top + 2], new[top : top + 2]))

    monkeypatch.setattr(session, "listeners", [(launches := []).append])
    new, slots = torch.randn(4, 32), torch.tensor([[9], [700], [3], [41]])
    cache = torch.randn(64, 16, 1, 32)
    expected = cache.view(1024, 32).index_copy(0, slots[:, 0], new)
    update(new, slots, cache, cache.view(out_shape))
    assert torch.equal(cache.view(1024, 32), expected)
    assert launches[0].outcome.bytes < cache.nbytes / 10


@pytest.mark.parametrize("seed", range(16))
def test_merging_changes_no_value_and_makes_no_race(run, seed):
    """Each step of a random kernel has a tile and a scope of its own."""
    choose = random.Random(seed).choice
    size = choose([48, 64])
    half = size // 2

    def folded(x, y, w):
        return pypto.reshape(pypto.reshape(x, [half, 2 * size]) * 0.5, [size, size])

    def product(x, y, w):
        pypto.set_cube_tile_shapes([16, 16], [16, 32], [32, 32], choose([False, True]))
        return pypto.matmul(x, w, FP32)

    steps = [
        (lambda x, y, w: x + y,) * 2,
        (lambda x, y, w: x - y.amax(0, True),) * 2,
        (lambda x, y, w: x + y.sum(1, True) * 0.1,) * 2,
        (lambda x, y, w: x + w[3:4, :] * 2.0 * (y[:, 8:9] * 0.1),) * 2,
        (lambda x, y, w: x.transpose(0, 1) - y,) * 2,
        (folded, lambda x, y, w: x * 0.5),
        (product, lambda x, y, w: x @ w),
        (
            lambda x, y, w: pypto.concat([x[:, half:] * 2.0, y[:, :half]], 1),
            lambda x, y, w: torch.cat([x[:, half:] * 2.0, y[:, :half]], 1),
        ),
    ]
    plan = [(choose(steps), choose(range(n + 1)), choose(range(n + 1))) for n in range(7)]
    settings = ("vec_nbuffer_setting", "cube_nbuffer_setting", "cube_l1_reuse_setting")

    def body(state, w, out):
        pypto.set_runtime_options(stitch_function_max_num=choose([1, 128]))
        for name in settings:
            pypto.set_pass_options(**{name: choose([{}, {-1: 3}, {0: 2}, {-2: 1, -1: 5}])})
        for turn in pypto.loop(3, unroll_list=choose([[1], [2], [3]])):
            values = [state if updates else pypto.view(state, [size, size], [0, 0])]
            for (step, _), first, second in plan:
                pypto.set_vec_tile_shapes(choose([4, 8, 20, 64]), choose([16, 32, 128]))
                pypto.set_pass_options(sg_set_scope=choose([-1, -1, 1, 2]))
                values.append(step(values[first], values[second], w))
            pypto.assemble(values[-1] + values[-2], [turn * size, 0], out)
            if updates:
                state[:] = values[-3] * 0.5

    updates = choose([False, True])
    state, w = torch.randn(size, size), torch.randn(size, size) / 8
    expected, out, carried = [], torch.empty(3 * size, size), state.clone()
    for _ in range(3):
        values = [carried]
        for (_, step), first, second in plan:
            values.append(step(values[first], values[second], w))
        expected.append(values[-1] + values[-2])
        carried = values[-3] * 0.5 if updates else carried
    run(body, state, w, out)
    torch.testing.assert_close(out, torch.cat(expected), rtol=1e-3, atol=1e-3)
    torch.testing.assert_close(state, carried, rtol=1e-3, atol=1e-3)
