"""The kernel of quantised and grouped matmuls: its planted bugs and its traffic."""

import pytest

from farm.device_sim import Builder, load_profile
from farm.device_sim.hazards import check_hazards
from farm.kernels import kernels_of, tiled_of
from farm.kernels.matmul import scaling as matmul_scaling
from farm.ops import OPS

CUBE = [[32, 32], [64, 128], [64, 64]]
SQUARE = [64, 256, 64]
GROUPED = [4, 100, 128, 64]


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("params", [{"scheme": "w8a8"}, {"scheme": "w8a16", "b_trans": True}])
def test_a_scale_on_the_wrong_axis_fails(trial, monkeypatch, dtype, params):
    """Each vector core takes a piece of 32 by 32, so the wrong axis is as long as the right one."""
    shape, tile = [64, 32, 32], [[64, 64], [32, 32], [32, 32]]
    if params["scheme"] == "w8a16":
        shape, tile = [16, 32, 64], [[16, 16], [32, 32], [64, 64]]
    assert trial("quant_matmul", shape, tile, dtype, **params).status == "passed"
    monkeypatch.setattr(matmul_scaling, "_as_column", lambda vector: vector)
    assert "values are wrong" in trial("quant_matmul", shape, tile, dtype, **params).reason


def test_weights_that_take_their_neighbouring_groups_scale_fail(trial, monkeypatch):
    asked = ("quant_matmul", SQUARE, CUBE, "bfloat16")
    assert trial(*asked, scheme="w4a16", group_size=48).status == "passed"
    real = matmul_scaling.WeightWidener._scale_groups

    def one_late(self, k, depth):
        return real(self, matmul_scaling.maximum(k - 1, 0), depth)

    monkeypatch.setattr(matmul_scaling.WeightWidener, "_scale_groups", one_late)
    assert "values are wrong" in trial(*asked, scheme="w4a16", group_size=48).reason


@pytest.mark.parametrize("scheme", ["none", "w8a8", "w8a16"])
def test_a_group_boundary_that_is_off_by_one_fails(trial, monkeypatch, scheme):
    real = Builder.tensor

    def tensor(builder, name, *arguments, contents=None, **keywords):
        if name == "row_tiles":  # the third group begins at row 33
            contents = contents + shift * (contents == 33)
        return real(builder, name, *arguments, contents=contents, **keywords)

    monkeypatch.setattr(Builder, "tensor", tensor)
    asked = {"scheme": scheme, "group_sizes": "33 0 20 47"}
    for shift, status in ((0, "passed"), (-1, "failed"), (1, "failed")):
        assert trial("grouped_matmul", GROUPED, CUBE, "bfloat16", **asked).status == status, shift


@pytest.mark.parametrize("scheme", ["none", "w8a8", "w4a16"])
def test_experts_with_no_rows_cost_nothing(trial, scheme):
    def run(sizes):
        shape = [len(sizes.split()), 100, 512, 256]
        asked = {"scheme": scheme, "group_sizes": sizes, "verify": False}
        return trial("grouped_matmul", shape, CUBE, "float16", **asked)

    dense, sparse = run("60 40"), run("0 0 60 0 0 0 40 0")
    assert sparse.hbm_bytes == dense.hbm_bytes
    assert sparse.runtime_us == pytest.approx(dense.runtime_us, rel=0.01)


@pytest.mark.parametrize(
    ("n", "params"),
    [
        (200, {}),
        (200, {"split_k": 2}),
        (192, {"scheme": "w8a8", "b_format": "nz"}),
        (200, {"scheme": "w8a8", "b_format": "nz"}),  # the second half starts inside a block
        (202, {"scheme": "w4a16"}),
    ],
)
def test_swiglu_pairs_each_column_with_its_twin(trial, monkeypatch, n, params):
    shape, asked = [5, 70, 256, n], {"swiglu": True, "group_sizes": "3 0 66 0 1", "cores": 2}
    kernel = tiled_of(OPS["grouped_matmul"])
    case = kernel.case(shape, "bfloat16", CUBE, **asked, **params)
    assert not check_hazards(kernel.program(case, load_profile("ascend910b3")))
    assert trial(kernel, shape, CUBE, "bfloat16", **asked, **params).status == "passed"
    real = matmul_scaling.swiglu
    monkeypatch.setattr(matmul_scaling, "swiglu", lambda *tiles: real(*tiles[:2], *tiles[:1:-1]))
    assert "values are wrong" in trial(kernel, shape, CUBE, "bfloat16", **asked, **params).reason


def test_swiglu_in_the_product_costs_less_than_a_kernel_of_its_own(trial):
    tile = [[128, 128], [64, 256], [256, 256]]
    plain, fused = (
        trial(
            "grouped_matmul", [20, 2560, 1024, 1024], tile, "bfloat16", verify=False, swiglu=fuses
        )
        for fuses in (False, True)
    )
    alone = trial("swiglu", [2560, 1024], [8, 512], "bfloat16", verify=False, cache="warm")
    assert plain.min_bytes - fused.min_bytes == 2560 * 512 * 2
    assert fused.runtime_us < plain.runtime_us + alone.runtime_us


def test_one_large_group_is_shared_among_the_cores(trial):
    def time_us(sizes):
        asked = {"group_sizes": sizes, "verify": False}
        tile = [[128, 128], [64, 256], [128, 128]]
        return trial("grouped_matmul", [4, 5120, 1024, 128], tile, "float16", **asked).runtime_us

    assert time_us("4736 128 128 128") < 1.1 * time_us("even")


@pytest.mark.parametrize(
    ("chip", "scheme", "tile"),
    [
        ("ascend910b3", "none", ((128, 128), (64, 256), (256, 256))),
        ("ascend910b3", "w8a8", ((128, 128), (128, 512), (256, 256))),
        ("ascend950", "none", ((256, 256), (64, 256), (256, 256))),
    ],
)
def test_the_grouped_library_takes_one_tile_whatever_the_groups_sizes(chip, scheme, tile):
    library = kernels_of(OPS["grouped_matmul"])["library"]
    for sizes in ("even", "skewed"):
        case = library.case([8, 100, 1024, 1024], "float16", scheme=scheme, group_sizes=sizes)
        assert library.auto_tiles(case, load_profile(chip)) == [tile]
