"""Whatever the shape, tile and order: a legal trial passes, repeats, and obeys physics."""

import random
from itertools import permutations

import pytest

from farm.device_sim import load_profile
from farm.devices.simulated import built_in_device
from farm.kernels import params_of, tiled_of
from farm.ops import OPS
from farm.ops.vector.vector_op import VectorOp

pytestmark = pytest.mark.slow

CHIP = load_profile("ascend910b3")
FLOATS = ["float32", "float16", "bfloat16"]


def common_params(pick):
    return {
        "cores": pick(["all", "all", 1, 3]),
        "buffers": pick(["auto", 1, 2, 3]),
        "dispatch": pick(["static", "pypto", "blocks"]),
        "cache": pick(["cold", "warm"]),
        "inputs": pick(["normal", "large", "special"]),
    }


def vector_trial(op, pick):
    rank = pick([rank for rank in (1, 2, 2, 3, 4) if rank in OPS[op].ranks])
    sizes = [1, 2, 3, 7, 16, 33] + ([100, 257, 1500] if rank < 3 else [])
    shape = [pick(sizes) for _ in range(rank)]
    tile = [pick([1, 2, 5, 8, 40]) for _ in range(rank - 1)] + [pick([16, 32, 48, 2048])]
    params = common_params(pick) | {"loop_order": "".join(pick(list(permutations("ijkl"[:rank]))))}
    if op in ("swiglu", "geglu", "swiglu_quant", "rope", "qk_norm_rope"):
        shape[-1] *= 2
    if "rotary_size" in params_of(OPS[op]):
        params["rotary_size"] = pick([0, pick(range(2, shape[-1] + 1, 2))])
    if op == "qk_norm_rope":
        params["kv_heads"] = pick(range(shape[1] + 1))
    if "b_shape" in params_of(OPS[op]):
        params["b_shape"] = pick(["same", [pick([1, size]) for size in shape[pick(range(rank)) :]]])
    if op == "cast":
        params["out_dtype"] = pick(FLOATS)
    if rank == 2 and "layout" in params_of(OPS[op]):
        params["layout"] = pick(["ij", "ji"])
    if "axis" in params_of(OPS[op]):
        params["axis"] = pick(range(-rank, rank))
    return shape, tile, pick(OPS[op].dtypes), params


def matmul_trial(op, pick):
    dtype = pick([*FLOATS, "int8"])
    shape = pick([[], [], [3], [2, 2]]) + [pick([1, 5, 16, 33, 64, 130, 300]) for _ in range(3)]
    m0, k0, n0 = pick([7, 32, 64, 128]), pick([32, 64]), pick([32, 96, 128])
    times = [1, 1, 2, 3]
    tile = [
        [m0, m0 * pick(times)],
        [k0, k0 * pick(times), k0 * pick(times)],
        [n0, n0 * pick(times)],
    ]
    params = common_params(pick) | {
        "loop_order": "".join(pick(list(permutations("mnk")))),
        "a_trans": pick([False, True]),
        "b_trans": pick([False, True]),
        "swizzle": pick([1, 2, 3]),
        "core_grid": pick(["none", "none", "2x3", "4x1"]),
        "bias": pick([False, True]),
        "b_format": pick(["nd", "nz"]),
        "split_k": pick([1, 1, 2, 5]),
        "out_dtype": pick(["auto", "int32" if dtype == "int8" else "float32"]),
    }
    return shape, tile, dtype, params


def quant_trial(op, pick):
    shape, tile, _, params = matmul_trial(op, pick)
    schemes = ["w8a8", "w8a16", "w4a16", *["none"] * (op == "grouped_matmul")]
    params |= {"scheme": pick(schemes), "group_size": pick([128, 32, 24])}
    if op == "grouped_matmul":
        shape = [pick([1, 3, 8]), *shape[-3:]]
        params["group_sizes"] = pick(["even", "random", "skewed"])
        params["swiglu"] = pick([False, True])
        shape[-1] *= 1 + params["swiglu"]
    return (
        shape,
        tile,
        pick(FLOATS),
        {n: value for n, value in params.items() if n in params_of(OPS[op])},
    )


def attention_trial(op, pick):
    queries, causal = pick([1, 2, 17, 64, 130]), pick([False, True])
    keys = queries + pick([0, 0, 5, 200]) if causal else pick([1, 16, 50, 300])
    kv_heads, group = pick([1, 3]), pick([1, 1, 2, 5])
    shape = [pick([1, 2]), kv_heads * group, queries, keys, pick([8, 64, 80, 300])]
    params = common_params(pick) | {"causal": causal, "loop_order": pick(["hq", "qh"])}
    params |= {"kv_heads": kv_heads, "page_size": pick([0, 0, 7, 16, 32, 256])}
    params |= {"v_size": pick(["same", "same", 5, 96]), "kv_splits": pick([1, 1, 2, 7])}
    params |= {"product_rows": pick(["all", "all", 1, 3]), "window": pick([0, 0, 3, 40])}
    params["v_in_k"] = params["v_size"] == 5 < shape[-1] and pick([False, True])
    return shape, [pick([1, 7, 16, 64]), pick([16, 48, 128])], pick(FLOATS), params


DRAWS = {name: vector_trial for name, op in OPS.items() if isinstance(op, VectorOp)}
DRAWS |= {"matmul": matmul_trial, "attention": attention_trial}
DRAWS |= {"quant_matmul": quant_trial, "grouped_matmul": quant_trial}


@pytest.mark.parametrize(
    ("op", "seed"), [*((op, 0) for op in DRAWS), ("matmul", 1), ("matmul", 2), ("softmax", 1)]
)
def test_legal_trials_pass_repeat_and_respect_the_bounds(trial, op, seed):
    pick, legal = random.Random(seed).choice, 0
    for _ in range(120):
        shape, tile, dtype, params = asked = DRAWS[op](op, pick)
        outcome = trial(op, shape, tile, dtype, **params)
        if outcome.status == "invalid":
            continue
        legal += 1
        assert outcome.status == "passed", (asked, outcome.reason)
        assert trial(op, shape, tile, dtype, **params) == outcome, asked
        assert outcome.bytes >= outcome.min_bytes, asked
        assert outcome.runtime_us >= outcome.hbm_bytes / CHIP.hbm_gb_per_s / 1e3, asked
        assert all(0 <= ratio <= 1 + 1e-9 for ratio in outcome.pipe_ratios.values()), asked
        if params["cache"] == "cold":
            case = tiled_of(OPS[op]).case(shape, dtype, tile, **params)
            written_bytes = sum(operand.size_bytes for operand in OPS[op].outputs(case))
            assert outcome.hbm_bytes >= outcome.min_bytes - written_bytes, asked
    assert legal > 50


@pytest.mark.parametrize("op", DRAWS)
@pytest.mark.usefixtures("one_torch_thread")
def test_built_in_kernels_pass_on_the_inputs_that_users_kernels_get(op):
    pick, kernel, legal = random.Random(3).choice, tiled_of(OPS[op]), 0

    def check(outcome, data, outputs):
        return data.judge(outcome, outputs)

    for _ in range(40):
        shape, tile, dtype, params = asked = DRAWS[op](op, pick)
        case = tiled_of(OPS[op]).case(shape, dtype, tile, **params)
        if not kernel.refusal(case, CHIP):
            problem, legal = OPS[op].problem(case, seed=0), legal + 1
            simulation = kernel.build(case, CHIP, problem)
            outcome = built_in_device(CHIP.name).run_built(simulation, problem, check)
            assert outcome.status == "passed", (asked, outcome.reason)
    assert legal > 10


@pytest.mark.parametrize(
    ("dtype", "macs"), [("float16", 4096), ("float32", 1024), ("int8", 8192)]
)  # fmt: skip
def test_a_large_product_comes_close_to_peak_compute_but_never_beats_it(trial, dtype, macs):
    kernel = tiled_of(OPS["matmul"])
    tiles = kernel.auto_tiles(kernel.case([5120] * 3, dtype), CHIP)[:5]
    best = min(trial("matmul", [5120] * 3, tile, dtype, verify=False).cycles for tile in tiles)
    assert 1 < best / (5120**3 / macs / 20) < 2


@pytest.mark.parametrize("cache", ["cold", "warm"])
def test_traffic_that_l2_cannot_absorb_goes_at_hbm_speed(trial, cache):
    outcome = trial("add", [16384, 8192], [1, 8192], verify=False, cache=cache)
    beyond_l2 = 3 * 16384 * 8192 * 4 - CHIP.l2_bytes
    assert outcome.runtime_us >= beyond_l2 / CHIP.hbm_gb_per_s / 1e3
    assert outcome.bound == "hbm"


@pytest.mark.parametrize(
    ("op", "shape", "params"),
    [
        ("add", [1], {}),
        ("add", [5, 3, 70, 1001], {"buffers": 3}),
        ("softmax", [3, 70001], {}),
        ("softmax", [70001, 3], {"axis": 0}),
        ("softmax", [300, 77], {"layout": "ji"}),
        ("reduce_sum", [1 << 20], {}),
        ("layer_norm", [5, 70001], {}),
        ("transpose", [3, 1000, 777], {}),
        ("attention", [1, 4, 1, 4096, 128], {"causal": True}),
        ("attention", [2, 128, 1, 999, 576], {"kv_heads": 1, "v_size": 512, "page_size": 16}),
        ("attention", [1, 8, 300, 300, 192], {"kv_heads": 2, "v_size": 128, "causal": True}),
        ("matmul", [1, 1, 1], {}),
        ("matmul", [2, 1000, 1531, 577], {"a_trans": True, "buffers": 3}),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_automatic_tiles_are_legal_and_distinct(op, shape, params, dtype):
    op = OPS[op]
    tiles = tiled_of(op).auto_tiles(tiled_of(op).case(shape, dtype, **params), CHIP)
    assert 0 < len(tiles) == len(set(tiles)) <= 300
    for tile in tiles:
        assert tiled_of(op).refusal(tiled_of(op).case(shape, dtype, tile, **params), CHIP) is None
