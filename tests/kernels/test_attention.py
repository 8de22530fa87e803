"""Attention with grouped heads, pages, its own V size and split keys."""

import json
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from farm.base.errors import InputError
from farm.base.yaml_file import parse_yaml
from farm.device_sim import load_profile
from farm.device_sim.hazards import hazard_warnings
from farm.device_sim.timing import time_program
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.jobs.job import job_of
from farm.kernels import kernels_of, tiled_of
from farm.ops import OPS
from farm.ops.problem_data import as_tensor, made_data

ATTENTION, CHIP = OPS["attention"], load_profile("ascend910b3")
LATENT = {"kv_heads": 1, "v_size": 512, "page_size": 128}


def job(shapes, params, **keys):
    sweep = {"op": "attention", "shapes": shapes, "params": params, "tiles": [[16, 16]]}
    return job_of(parse_yaml(Path("job.yaml"), json.dumps({**keys, "sweeps": [sweep]})))


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize(("kv_heads", "page_size"), [(6, 0), (2, 0), (2, 8), (1, 64)])
def test_the_reference_agrees_with_torch(kv_heads, page_size, causal):
    params = {"kv_heads": kv_heads, "page_size": page_size, "v_size": 12, "causal": causal}
    case = tiled_of(ATTENTION).case([2, 6, 5, 21, 16], **params)
    arrays = made_data(ATTENTION, case, 0).inputs
    check = ATTENTION.check(case, 0)
    inputs = check.exact_inputs(list(map(as_tensor, arrays, ATTENTION.inputs(case))))
    q, *caches = inputs[:3]
    if page_size:
        table = inputs[3].long().tolist()
        caches = [
            torch.stack([torch.cat([cache[page] for page in pages], 1)[:, :21] for pages in table])
            for cache in caches
        ]
    mask = torch.ones(5, 21, dtype=torch.bool).tril(21 - 5) if causal else None
    expected = torch.nn.functional.scaled_dot_product_attention(q, *caches, mask, enable_gqa=True)
    torch.testing.assert_close(check.reference(*inputs)[0].reshape(expected.shape), expected)


def test_the_block_table_is_shuffled_and_gives_no_page_twice():
    case = tiled_of(ATTENTION).case([3, 4, 1, 100, 16], page_size=16)
    pages = ATTENTION.known_inputs(case)["block_table"].ravel().tolist()
    assert pages != sorted(pages) == list(range(1, 3 * 7 + 1))


@pytest.mark.parametrize("page_size", [0, 16, 128])
def test_k_and_v_count_once_for_each_of_their_heads(page_size):
    case = tiled_of(ATTENTION).case(
        [3, 8, 2, 100, 48], "float16", kv_heads=2, v_size=32, page_size=page_size
    )
    assert ATTENTION.minimum_bytes(case) == 2 * 3 * (8 * 2 + 2 * 100) * (48 + 32)
    assert ATTENTION.flops(case) == 2 * 3 * 8 * 2 * 100 * (48 + 32)


def test_values_that_lie_in_k_cross_hbm_once(trial):
    apart, within = (
        trial("attention", [20, 8, 1, 4096, 576], [8, 128], "float16", verify=False, **params)
        for params in (LATENT, LATENT | {"v_in_k": True})
    )
    assert apart.min_bytes - within.min_bytes == 2 * 20 * 4096 * 512
    assert within.hbm_bytes < 1.05 * within.min_bytes


def test_a_group_shares_one_read_of_k_and_v(trial):
    shared, apart = (
        trial("attention", [1, 8, 1, 4096, 128], [rows, 256], "float16", verify=False, kv_heads=1)
        for rows in (8, 1)
    )
    assert shared.bytes < 1.5 * shared.min_bytes < apart.bytes / 5


@pytest.mark.parametrize(
    ("shape", "tile", "params"),
    [
        ([1, 2, 8, 32768, 128], [8, 256], {"kv_splits": 10, "buffers": 3}),
        ([32, 16, 1, 2048, 128], [8, 256], {"kv_heads": 2, "page_size": 16, "kv_splits": 2}),
        ([32, 128, 1, 4096, 576], [128, 128], LATENT | {"kv_splits": 3, "product_rows": 2}),
    ],
)
def test_decoding_comes_close_to_the_time_of_its_bytes(trial, shape, tile, params):
    outcome = trial("attention", shape, tile, "bfloat16", verify=False, **params)
    running_us = outcome.runtime_us - CHIP.launch_us(True, True, "static", is_cold=True)
    assert 1 < running_us / (outcome.min_bytes / CHIP.hbm_gb_per_s / 1e3) < 1.4


@pytest.mark.parametrize(
    ("shape", "params"),
    [
        ([2, 8, 1, 300, 576], LATENT | {"kv_splits": 3}),
        ([1, 128, 1, 300, 576], LATENT),
        ([2, 8, 3, 300, 576], LATENT | {"v_in_k": True, "causal": True, "kv_splits": 2}),
        ([2, 8, 1, 300, 576], LATENT | {"v_in_k": True, "page_size": 0, "inputs": "large"}),
        ([2, 8, 3, 300, 512], LATENT | {"v_in_k": True, "causal": True, "window": 127}),
        ([1, 128, 1, 300, 576], LATENT | {"product_rows": 2, "kv_splits": 2}),
        ([1, 2, 200, 200, 192], {"v_size": 128, "causal": True}),
    ],
)
def test_latent_attention_passes_with_its_tallest_automatic_tile(trial, shape, params):
    tile = max(
        tiled_of(ATTENTION).auto_tiles(tiled_of(ATTENTION).case(shape, "bfloat16", **params), CHIP)
    )
    assert trial("attention", shape, tile, "bfloat16", **params).status == "passed"


def test_splits_beyond_the_tiles_of_keys_change_nothing():
    case = tiled_of(ATTENTION).case([1, 2, 1, 96, 16], tile=[1, 32])
    two, three, many = (
        tiled_of(ATTENTION)
        .program(replace(case, params={**case.params, "kv_splits": n}), CHIP)
        .digest
        for n in (2, 3, 50)
    )
    assert two != three == many


@pytest.mark.parametrize(
    "shapes",
    [
        [[1, 4, 1, 32, 16], [1, 8, 1, 32, 16], [1, 4, 1, 32, 64], [1, 8, 1, 32, 64]],
        {"batch": 1, "heads": [4, 8], "queries": 1, "keys": 32, "head_size": [16, 64]},
    ],
)
def test_a_value_that_spells_out_the_default_is_the_same_problem_shape_by_shape(shapes):
    given = {"kv_heads": 4, "v_size": 16}
    plain = {trial.case.shape: trial.problem_id for trial in job(shapes, {}).trials()}
    trials = list(job(shapes, given).trials())
    assert [trial.case.shape for trial in trials if trial.problem_id in plain.values()] == [
        (1, 4, 1, 32, 16)
    ]
    assert {ATTENTION.inputs(trial.case)[2].shape for trial in trials} == {(1, 4, 32, 16)}
    searches = job(shapes, given, search="guided").searches
    assert {each.problem_id for each in searches} == {each.problem_id for each in trials}
    assert len(trials) == len(searches) == 4


@pytest.mark.parametrize(
    ("changed", "params", "message"),
    [
        ({"heads": [8, 12, 16]}, {"kv_heads": 8}, "kv_heads 8 does not divide the 12 heads"),
        ({}, {"kv_heads": 16}, "kv_heads 16 does not divide the 8 heads"),
        ({}, {"v_in_k": True, "v_size": 32}, "v_in_k needs a v_size of at most the head size"),
        ({}, {"kv_splits": 0}, "0 is not a whole number from 1"),
        ({}, {"page_size": -16}, "-16 is not a whole number from 0"),
        ({"keys": 1 << 25}, {"page_size": 1}, "33,554,432 pages.*use larger pages"),
    ],
)
def test_a_bad_value_is_named(changed, params, message):
    grid = {"batch": 1, "heads": 8, "queries": 1, "keys": 32, "head_size": 16}
    with pytest.raises(InputError, match=message):
        job(grid | changed, params)


@pytest.mark.parametrize(
    ("shape", "tile", "params"),
    [
        ([1, 4, 100, 300, 64], [48, 64], {"causal": True, "kv_heads": 2}),
        ([40, 2, 1, 300, 64], [1, 64], {"page_size": 32}),
        (
            [2, 7, 1, 300, 96],
            [7, 64],
            {"kv_heads": 1, "v_size": 64, "v_in_k": True, "kv_splits": 2},
        ),
    ],
)
def test_a_950_passes_tiles_between_its_cores_directly(shape, tile, params):
    device = built_in_device("ascend950")
    direct, through_l2 = (
        Workbench().run(tiled_of(ATTENTION), case, device, verify=True, rtol=None, atol=None)
        for case in (
            tiled_of(ATTENTION).case(shape, "float16", tile, buffers=n, **params) for n in (2, 1)
        )
    )
    assert (direct.status, through_l2.status) == ("passed", "passed")
    assert direct.bytes < through_l2.bytes and direct.runtime_us < through_l2.runtime_us
    program = tiled_of(ATTENTION).program(
        tiled_of(ATTENTION).case(shape, "float16", tile, **params), device.chip
    )
    assert "scores" not in [tensor.name for tensor in program.tensors]
    assert not hazard_warnings(program, tolerant=True)


def test_a_tile_too_large_for_the_direct_paths_still_runs_on_a_950():
    case = tiled_of(ATTENTION).case([1, 2, 128, 512, 128], "float16", [128, 256])
    program = tiled_of(ATTENTION).program(case, load_profile("ascend950"))
    assert "scores" in [tensor.name for tensor in program.tensors]


@pytest.mark.parametrize("buffers", [1, 2])
@pytest.mark.parametrize(
    ("shape", "tile", "params"),
    [
        ([1, 3, 100, 130, 32], [48, 32], {"causal": True, "inputs": "large"}),
        (
            [2, 7, 3, 100, 48],
            [9, 32],
            {"kv_heads": 1, "v_size": 32, "v_in_k": True, "causal": True},
        ),
        ([5, 1, 1, 20, 32], [1, 32], {"page_size": 16}),
    ],
)
def test_a_950_starts_a_task_before_it_has_finished_the_last(shape, tile, params, buffers):
    device, kernel = built_in_device("ascend950"), tiled_of(ATTENTION)
    case = kernel.case(shape, "float16", tile, cores=2, buffers=buffers, **params)
    outcome = Workbench().run(kernel, case, device, verify=True, rtol=None, atol=None)
    assert outcome.status == "passed"
    assert not hazard_warnings(kernel.program(case, device.chip), tolerant=True)


@pytest.mark.parametrize(
    ("shape", "params", "tile"),
    [
        ([1, 2, 150, 600, 128], {"causal": True}, (128, 512)),
        ([1, 24, 2, 700, 128], {"kv_heads": 1, "causal": True, "kv_splits": 2}, (48, 512)),
        ([2, 8, 1, 600, 64], {"kv_heads": 2, "page_size": 128}, (4, 512)),
        ([1, 128, 1, 300, 576], LATENT | {"v_in_k": True}, (64, 128)),
    ],
)
def test_the_library_passes_with_its_one_tile(trial, shape, params, tile):
    library = kernels_of(ATTENTION)["library"]
    assert library.auto_tiles(library.case(shape, "float16", **params), CHIP) == [tile]
    assert trial(library, shape, tile, "float16", **params).status == "passed"
    program = library.program(library.case(shape, "float16", tile, **params), CHIP)
    assert not hazard_warnings(program, tolerant=True)


@pytest.mark.parametrize(("kv_heads", "slowdown"), [(1, 1), (8, 1 + 40 / 256 * (1 - 256 / 2048))])
def test_the_library_opens_a_dram_page_for_each_row_of_one_head_among_many(kv_heads, slowdown):
    def hbm_cycles(kernel):
        case = kernel.case([20, 8, 1, 8192, 128], "float16", [8, 256], kv_heads=kv_heads)
        return time_program(kernel.program(case, CHIP), CHIP).hbm_busy_cycles

    ours, library = map(hbm_cycles, kernels_of(ATTENTION).values())
    assert library / ours == pytest.approx(slowdown, rel=0.01)
