import json

import pytest

GOOD = [[128, 128], [64, 256], [256, 256]]


@pytest.mark.parametrize(
    ("op", "shape", "tile", "dtype", "params", "rule"),
    [
        ("add", [64, 1024], [32, 1024], "float32", {}, "ub_capacity"),
        ("add", [4, 32, 64, 256], [2, 4, 8, 256], "float32", {"buffers": 2}, "ub_capacity"),
        ("add", [64, 64], [64], "float32", {}, "tile_rank"),
        ("add", [64, 64], [4, 12], "float32", {}, "vector_alignment"),
        ("softmax", [64, 64], [4, 8], "float16", {}, "vector_alignment"),
        ("matmul", [512] * 3, [[16, 16], [8, 8], [16, 16]], "float32", {}, "cube_alignment"),
        ("matmul", [512] * 3, [[32, 32], [32, 32], [16, 16]], "int8", {}, "cube_alignment"),
        ("matmul", [512] * 3, [[4, 4], *GOOD[1:]], "float16", {"a_trans": True}, "cube_alignment"),
        ("matmul", [512] * 3, [[64, 64], [64, 96], [64, 64]], "float16", {}, "l0_divides_l1"),
        ("matmul", [512] * 3, [[64, 64], [64, 64, 96], [64, 64]], "float16", {}, "l0_divides_l1"),
        ("matmul", [512] * 3, [[256, 256], [256, 256], [16, 16]], "float16", {}, "l0a_capacity"),
        ("matmul", [512] * 3, [[16, 16], [256, 256], [256, 256]], "float16", {}, "l0b_capacity"),
        ("matmul", [512] * 3, [[256, 256], [16, 16], [256, 256]], "float16", {}, "l0c_capacity"),
        ("matmul", [2048] * 3, [[128, 128], [64, 1024], [256, 256]], "float16", {}, "l1_capacity"),
    ],
)
def test_a_refusal_names_its_rule_and_a_tile_that_works(
    trial, op, shape, tile, dtype, params, rule
):
    outcome = trial(op, shape, tile, dtype, **params)
    assert (outcome.status, outcome.rule, outcome.runtime_us) == ("invalid", rule, None)
    nearest = json.loads(outcome.reason.rpartition("the nearest legal tile is ")[2])
    assert trial(op, shape, nearest, dtype, verify=False, **params).status == "unchecked"


def test_over_capacity_is_itemised(trial):
    assert trial("add", [64, 1024], [16, 1024], buffers=2).reason == (
        "UB needs 393216 B (a 2 x 65536 B + b 2 x 65536 B + out 2 x 65536 B) but holds 196608 B; "
        "the nearest legal tile is [8,1024]"
    )


def test_a_device_has_only_so_many_cores_and_so_much_memory(trial):
    assert trial("matmul", [512] * 3, GOOD, "float16", cores=21).rule == "core_count"
    assert trial("add", [1 << 17, 1 << 17], [1, 4096], verify=False).rule == "memory_capacity"


@pytest.mark.parametrize(
    ("op", "shape", "tile"),
    [
        ("add", [4, 32, 64, 256], [2, 4, 8, 256]),  # the whole of UB
        ("matmul", [64, 512, 128], [[64, 64], [128, 128], [128, 128]]),  # the whole of L0B
        ("add", [9, 13], [4, 13]),  # unaligned, but the whole axis
        ("matmul", [40, 64, 64], [[5, 5], [16, 16], [16, 16]]),  # m0 is free unless A is transposed
    ],
)
def test_tiles_on_a_limit_pass(trial, op, shape, tile):
    assert trial(op, shape, tile).status == "passed"


def test_oversized_tiles_are_clipped(trial):
    assert trial("add", [9, 13], [999, 99999]) == trial("add", [9, 13], [9, 13])
    huge = [[4096, 4096]] * 3
    assert trial("matmul", [32, 48, 64], huge) == trial(
        "matmul", [32, 48, 64], [[32, 32], [48, 48], [64, 64]]
    )


def test_a_tile_of_higher_rank_applies_its_leading_sizes(trial):
    outcome = trial("add", [64], [8, 3])
    assert outcome.program_hash == trial("add", [64], [8]).program_hash
    assert "first 1 sizes" in outcome.warnings[0]


def test_too_many_tiles_is_only_a_warning(trial):
    assert trial("add", [5999, 8], [1, 8]).warnings == ()
    outcome = trial("add", [6000, 8], [1, 8])
    assert outcome.status == "passed" and "18000" in outcome.warnings[0]


def test_a_launch_has_at_most_65535_blocks(trial):
    def add_of(rows, dispatch):
        return trial("add", [rows, 8], [1, 8], verify=False, dispatch=dispatch)

    assert add_of(65_535, "blocks").status == add_of(65_536, "static").status == "unchecked"
    refused = add_of(65_536, "blocks")
    assert (refused.status, refused.rule) == ("invalid", "block_count")
    assert "65,536 blocks, and the limit is 65,535" in refused.reason
