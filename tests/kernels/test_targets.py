"""Under a target, a kernel is refused where its toolchain would refuse it, and runs as it would."""

import random
from itertools import product
from pathlib import Path

import pytest

import farm
from farm.device_sim import load_profile
from farm.kernels import tiled_of
from farm.kernels.matmul.walk import swizzled
from farm.ops import OPS
from farm.source_kernels import kernel_for

MATMUL, CHIP = OPS["matmul"], load_profile("ascend910b3")


def rule(shape, tile, dtype="float16", order=None, chip=CHIP, op="matmul", **params):
    case = tiled_of(OPS[op]).case(shape, dtype, tile, order, **params)
    violation = kernel_for(tiled_of(OPS[op]), case).refusal(case, chip)
    return violation and violation.rule


@pytest.mark.parametrize(
    ("tile", "settings", "expected"),
    [
        ([[128, 128], [64, 256], [256, 256]], {}, None),  # it fills L0B and L0C exactly
        ([[128, 128], [48, 256], [256, 256]], {}, None),
        ([[128, 128], [64, 336], [256, 256]], {}, None),  # 2 x 384 x 336 x 2 B = 504 KiB
        ([[128, 128], [64, 352], [256, 256]], {}, "l1_capacity"),
        ([[128, 128], [80, 160], [256, 256]], {}, "l0b_capacity"),
        ([[256, 256], [80, 160], [128, 128]], {}, "l0a_capacity"),
        ([[144, 144], [32, 64], [256, 256]], {}, "l0c_capacity"),
        ([[64, 128], [64, 128], [64, 64]], {}, "tile_form"),
        ([[64, 64], [64, 32], [64, 64]], {}, "tile_form"),
        ([[64, 64], [64, 128, 256], [64, 64]], {}, "tile_form"),
        ([[8, 8], [64, 64], [64, 64]], {}, "cube_alignment"),
        ([[8, 8], [8, 24], [8, 8]], {"dtype": "float32"}, None),
        ([[64, 64], [64, 64], [64, 64]], {"buffers": 1}, "target"),
        ([[64, 64], [64, 64], [64, 64]], {"order": "kmn"}, "target"),
        ([[64, 64], [64, 64], [64, 64]], {"dispatch": "blocks"}, "target"),
    ],
)
def test_catlass_holds_the_tile_as_written_to_its_limits(tile, settings, expected):
    assert rule([16, 64, 32], tile, target="catlass", **settings) == expected


@pytest.mark.parametrize(("target", "warnings"), [("any", 1), ("catlass", 0)])
def test_pyptos_guideline_is_no_warning_under_another_toolchain(target, warnings):
    tile, kernel = [[128, 128], [64, 256], [256, 256]], tiled_of(MATMUL)
    program = kernel.program(kernel.case([4096, 6400, 5120], "float16", tile, target=target), CHIP)
    assert sum("PyPTO may fail" in text for text in program.warnings) == warnings


def test_catlass_builds_all_of_its_tuners_default_space():
    sizes = product(range(32, 129, 16), range(128, 257, 16), range(128, 257, 16), (32, 48, 64))
    for m, n, k1, k0 in random.Random(0).sample([*sizes], 100):
        assert rule([256, 512, 256], [[m, m], [k0, k1], [n, n]], target="catlass") is None


@pytest.mark.parametrize("seed", range(12))
def test_values_are_right_where_k0_does_not_divide_k1(trial, seed):
    chance = random.Random(seed)
    op = chance.choice(["matmul", "matmul", "quant_matmul", "grouped_matmul"])
    shape = [3] * (op == "grouped_matmul") + [70, chance.choice([90, 200, 224, 700]), 100]
    tile = [[32, 32], chance.choice([[64, 96], [96, 128], [64, 224]]), [64, 64]]
    params = {"b_trans": chance.random() < 0.5, "b_format": chance.choice(["nd", "nz"])}
    params |= (
        {"split_k": chance.choice([1, 3]), "bias": chance.random() < 0.5} if op == "matmul" else {}
    )
    assert trial(op, shape, tile, "float16", target="catlass", **params).status == "passed"


def test_catlass_has_two_buffers_and_one_accumulator():
    def slots(**params):
        case = tiled_of(MATMUL).case(
            [256, 256, 256], "float16", [[32, 32], [32, 64], [32, 32]], **params
        )
        return {
            tile.memory: tile.slots for tile in tiled_of(MATMUL).program(case, CHIP).allocations
        }

    assert slots(target="catlass") == {"l1": 2, "l0a": 2, "l0b": 2, "l0c": 1}
    assert slots()["l0c"] == 2


@pytest.mark.parametrize("target", ["catlass", "pypto"])
def test_the_toolchain_chooses_the_parts_of_k(trial, target):
    def time_us(**params):
        tile = [[32, 32], [64, 256], [64, 64]]
        return trial("matmul", [32, 8192, 256], tile, "float32", verify=False, **params).runtime_us

    whole, *split = (time_us(target=target, split_k=parts) for parts in (1, 2, 3, 16))
    assert len(set(split)) == 1 and split[0] < whole
    if target == "catlass":  # four output tiles leave five of the twenty cores to each
        assert split[0] == pytest.approx(time_us(split_k=5), rel=0.02)


def test_catlass_walks_back_along_every_other_row_even_with_no_bands(trial):
    assert [swizzled(n, 2, 3, 1, True) for n in range(6)] == [
        (0, 0),
        (0, 1),
        (0, 2),
        (1, 2),
        (1, 1),
        (1, 0),
    ]
    tile = [[128, 128], [64, 256], [256, 256]]
    plain, snaking = (
        trial("matmul", [2048, 8192, 16384], tile, "float16", verify=False, target=target)
        for target in ("any", "catlass")
    )
    assert snaking.hbm_bytes < 0.8 * plain.hbm_bytes


@pytest.mark.parametrize(
    ("shape", "n0", "settings", "expected"),
    [
        ([32, 512, 64], 64, {"split_k": 2}, "split_k"),
        ([32, 512, 64], 64, {"split_k": 2, "out_dtype": "float32"}, None),
        ([32, 512, 64], 64, {"split_k": 2, "out_dtype": "float32", "bias": True}, "split_k"),
        ([16, 64, 1024], 256, {"bias": True}, None),
        ([16, 64, 1024], 512, {"bias": True}, "bias_capacity"),
        ([16, 64, 1024], 512, {"bias": True, "chip": load_profile("ascend950")}, None),
        ([16, 64, 64], 64, {"bias": True, "dtype": "bfloat16"}, None),
        ([16, 64, 65536], 64, {}, "inner_axis"),
        ([16, 64, 65536], 64, {"b_trans": True}, None),
        ([16, 64, 64], 64, {"b_format": "nz", "dtype": "float32"}, "nz_format"),
    ],
)
def test_pyptos_limits_bind_the_built_in_kernel(shape, n0, settings, expected):
    tile = [[16, 16], [32, 64], [n0, n0]]
    assert rule(shape, tile, **settings, target="pypto") == expected
    assert rule(shape, tile, **settings, dispatch="pypto") is None


def test_the_target_pypto_brings_its_dispatch_and_refuses_what_it_cannot_set():
    assert tiled_of(OPS["add"]).case([64], target="pypto").params["dispatch"] == "pypto"
    tile = [[16, 16], [32, 64], [64, 64]]
    assert rule([64, 64, 64], tile, target="pypto", swizzle=2) == "target"
    assert rule([64, 64, 64], tile, dispatch="pypto", swizzle=2) is None
    assert rule([64, 64], [8, 64], op="softmax", target="catlass") == "target"


def test_a_tile_that_reaches_the_top_of_ub_is_warned_of_and_never_proposed():
    def warnings(tile, chip=CHIP):
        return (
            tiled_of(OPS["add"])
            .program(tiled_of(OPS["add"]).case([64, 8192], tile=tile), chip)
            .warnings
        )

    # Three tensors, twice each: 7,848 elements make 183.9 KiB, and 7,856 make 184.1.
    assert not warnings([1, 7848]) and "top 8 KiB" in warnings([1, 7856])[0]
    assert not warnings([1, 8192], load_profile("ascend950"))
    for name, shape in (
        ("add", [4096, 1024]),
        ("softmax", [512, 4096]),
        ("attention", [1, 8, 512, 512, 128]),
    ):
        op = OPS[name]
        for tile in tiled_of(op).auto_tiles(tiled_of(op).case(shape, "float16"), CHIP):
            assert (
                tiled_of(op)
                .program(tiled_of(op).case(shape, "float16", tile), CHIP)
                .buffer_bytes("ub")
                <= 184 << 10
            )


@pytest.mark.slow
@pytest.mark.usefixtures("workspace", "warm_starts")
def test_a_search_tries_only_what_its_target_can_build():
    Path("job.yaml").write_text("""
search: guided
verify: 1
sweeps:
  - {op: matmul, shapes: [[96, 1000, 320]], dtypes: fp16, params: {target: [catlass, pypto]}}
  - {op: add, shapes: [[4096, 1024]], params: {target: pypto}}
  - {op: softmax, shapes: [[64, 64]], params: {target: catlass}}
""")
    farm.submit("job.yaml", local=True)
    rows = farm.query("SELECT op, status, rule, warnings FROM results").to_pylist()
    assert [(row["op"], row["rule"]) for row in rows if row["status"] == "invalid"] == [
        ("softmax", "target")
    ]
    assert not any("top 8 KiB" in str(row["warnings"]) for row in rows)
    assert farm.query("SELECT status FROM best")["status"].to_pylist() == ["passed"] * 3


@pytest.mark.slow
@pytest.mark.usefixtures("workspace", "warm_starts")
def test_a_users_own_name_target_stays_theirs():
    Path("mine.py").write_text("""
import pypto, farm

@pypto.jit
def scaled(x, out, target=1):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = pypto.relu(x) * float(target)

@pypto.jit
def into(x, target):
    pypto.set_vec_tile_shapes(8, 64)
    target[:] = pypto.relu(x)

op = farm.define_op(lambda x, target: x.relu() * target, params={"target": 1})
""")
    Path("job.yaml").write_text("""
verify: all
sweeps:
  - {name: own, op: relu, kernel: "mine.py:scaled", shapes: [[8, 64]], params: {target: [1, 2]}}
  - {name: op, op: "mine.py:op", kernel: "mine.py:scaled", shapes: [[8, 64]], params: {target: 3}}
  - name: tensor
    op: relu
    kernel: mine.py:into
    shapes: [[8, 64]]
    params: {target: [any, catlass, pypto]}
""")
    farm.submit("job.yaml", local=True)
    rows = farm.query("SELECT sweep, params ->> 'target', status FROM results").to_pylist()
    assert {tuple(row.values()) for row in rows} == {
        *(("own", "1", "passed"), ("own", "2", "failed"), ("op", "3", "passed")),
        *(
            ("tensor", "any", "passed"),
            ("tensor", "pypto", "passed"),
            ("tensor", "catlass", "invalid"),
        ),
    }


@pytest.mark.parametrize(("dtype", "b_dtype"), [("float32", "bfloat16"), ("float16", "float32")])
@pytest.mark.parametrize("dispatch", ["static", "pypto"])
def test_a_binary_op_takes_a_second_input_of_another_dtype(trial, dtype, b_dtype, dispatch):
    outcome = trial("add", [9, 200], [4, 48], dtype, b_dtype=b_dtype, dispatch=dispatch)
    assert (outcome.status, outcome.min_bytes) == (
        "passed",
        9 * 200 * (10 if dtype == "float32" else 8),
    )


@pytest.mark.usefixtures("workspace")
def test_a_workload_names_its_target_wherever_that_has_a_kernel():
    Path("profile.csv").write_text(
        "Name,Type,Duration(us),Input Shapes,Input Data Types\n"
        'a,MatMul,9,"8,64;64,32",FLOAT16;FLOAT16\nb,Relu,2,64,FLOAT16\n'
    )
    assert farm.workload("profile.csv", target="catlass").text.count("target: catlass") == 1
    assert farm.workload("profile.csv", target="pypto").text.count("target: pypto") == 2
    with pytest.raises(farm.InputError, match=r"--target.*did you mean 'pypto'"):
        farm.workload("profile.csv", target="pyto")
