"""Choices that matter on a board matter in simulated time."""

from itertools import permutations

import pytest

GEMM = [[128, 128], [64, 256], [256, 256]]


@pytest.fixture
def time_us(trial):
    return lambda *asked, **params: trial(*asked, verify=False, **params).runtime_us


def test_the_tutorial_add_is_slower_with_small_tiles(time_us):
    small, large = (
        time_us("add", [4, 32, 64, 256], tile, dispatch="pypto")
        for tile in ([1, 2, 4, 128], [2, 4, 8, 256])
    )
    assert small > 1.5 * large


def test_the_tutorial_matmul_is_slower_with_small_tiles(time_us):
    small, large = (
        time_us("matmul", [4, 64, 512, 128], tile, dispatch="pypto", b_trans=True)
        for tile in ([[32, 32]] * 3, [[64, 64], [128, 128], [128, 128]])
    )
    assert small > 1.2 * large  # most of both is PyPTO's launch


def test_double_buffering_overlaps_copies_with_work(time_us):
    single, double = (time_us("matmul", [2048] * 3, GEMM, "float16", buffers=n) for n in (1, 2))
    assert single > 1.4 * double


def test_bands_help_when_the_operands_outgrow_l2(trial):
    plain, banded = (
        trial("matmul", [4224, 16384, 16384], GEMM, "float16", verify=False, swizzle=width)
        for width in (1, 4)
    )
    assert plain.runtime_us > 1.2 * banded.runtime_us
    assert plain.hbm_bytes > 2 * banded.hbm_bytes


def test_each_matmul_loop_order_has_its_own_time(time_us):
    times = {
        order: time_us("matmul", [2048, 1024, 3072], GEMM, "float16", loop_order=order)
        for order in map("".join, permutations("mnk"))
    }
    assert len(set(times.values())) == 6
    assert min(times, key=times.get) in ("mnk", "nmk")


def test_a_fractal_b_loads_faster_than_one_that_must_be_converted(time_us):
    nd, nz = (
        time_us("matmul", [16, 8192, 1024], GEMM, "float16", b_format=f) for f in ("nd", "nz")
    )
    assert nd > 1.2 * nz


def test_causal_attention_skips_the_masked_half(time_us):
    full, causal = (
        time_us("attention", [1, 20, 2048, 2048, 128], [128, 128], "float16", causal=masked)
        for masked in (False, True)
    )
    assert 0.5 < causal / full < 0.8


def test_split_k_helps_when_there_are_few_output_tiles(time_us):
    whole, split = (
        time_us("matmul", [128, 16384, 256], GEMM, "float16", split_k=n) for n in (1, 16)
    )
    assert whole > 3 * split


def test_a_tile_across_the_storage_order_has_short_bursts(time_us):
    along, across = (time_us("add", [4096, 4096], [8, 512], layout=order) for order in ("ij", "ji"))
    assert across > 1.5 * along


def test_walking_against_the_storage_order_loses_shared_lines(trial):
    along, against = (
        trial("add", [65536, 1024], [128, 32], verify=False, loop_order=order)
        for order in ("ij", "ji")
    )
    assert against.hbm_bytes > along.hbm_bytes
    assert against.runtime_us > along.runtime_us


def test_a_warm_cache_serves_what_fits(trial):
    cold, warm = (trial("add", [2048, 2048], [2, 2048], cache=state) for state in ("cold", "warm"))
    assert (cold.l2_hit_ratio, warm.l2_hit_ratio, warm.hbm_bytes) == (0, 1, 0)
    assert warm.runtime_us < cold.runtime_us
