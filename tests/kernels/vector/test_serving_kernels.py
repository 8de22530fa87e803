"""The kernels of a serving layer's vector ops: what they compute, and what they load."""

import numpy as np
import pytest

from farm.base.errors import InputError
from farm.device_sim import load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.timing import time_program
from farm.device_sim.values import run_program
from farm.kernels import tiled_of
from farm.ops import OPS

CHIP = load_profile("ascend910b3")
FLOATS = ["float32", "float16", "bfloat16"]


def program(op, shape, tile, dtype="float32", **params):
    return tiled_of(OPS[op]).program(tiled_of(OPS[op]).case(shape, dtype, tile, **params), CHIP)


@pytest.mark.parametrize(
    ("op", "params", "inputs", "outputs"),
    [
        ("swiglu", {}, [[0, 50, 7, 3]], [[0, 150]]),
        ("rope", {}, [[[[1, 2, 3, 4]]], [[[1, 0, 1, 0]]], [[[0, 1, 0, 1]]]], [[[[1, -4, 3, 2]]]]),
        ("geglu", {}, [[1, 50, 1, 3]], [[0.841192, 150]]),
        ("rope", {"rotary_size": 2}, [[[[1, 2, 3]]], [[[0, 0]]], [[[1, 1]]]], [[[[-2, 1, 3]]]]),
        (
            "qk_norm_rope",
            {"kv_heads": 1},
            [[[[3, -3], [5, 5]]], [1, 2], [3, 4], [[[0, 0]]], [[[1, 1]]]],
            [[[[2, 1], [-4, 3]]]],
        ),
        ("rms_norm_quant", {}, [[[3, -3]], [254, 10]], [[[127, -5]], [2]]),
        ("add_rms_norm", {}, [[1, 5], [2, -8], [10, 2]], [[10, -2], [3, -3]]),
        ("dynamic_quant", {}, [[[-254, 5.2], [0, 0]]], [[[-127, 3], [0, 0]], [2, 0]]),
        ("sub", {"b_shape": "2"}, [[[5, 6], [7, 8]], [[1, 2]]], [[[4, 4], [6, 6]]]),
        ("div", {"b_shape": "2x1"}, [[[5, 6], [7, 8]], [[1], [2]]], [[[5, 6], [3.5, 4]]]),
    ],
)
def test_results_worked_out_by_hand(op, params, inputs, outputs):
    arrays = [np.array(values, "float32") for values in inputs]
    results = run_program(program(op, arrays[0].shape, arrays[0].shape, **params), arrays)
    for got, expected in zip(results, outputs, strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6, atol=1e-30)


@pytest.mark.parametrize("dispatch", ["static", "pypto", "blocks"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    ("op", "shape", "tile", "params"),
    [
        ("swiglu", [9, 70], [2, 16], {}),
        ("rope", [9, 3, 40], [2, 2, 16], {}),
        ("qk_norm_rope", [9, 5, 40], [2, 2, 40], {"kv_heads": 2, "rotary_size": 16}),
        ("rms_norm_quant", [9, 70], [2, 32], {}),
        ("add_rms_norm", [9, 70], [2, 70], {}),
        ("add_rms_norm", [9, 70], [2, 32], {}),
        ("dynamic_quant", [9, 70], [2, 70], {}),
        ("dynamic_quant", [9, 70], [2, 32], {}),
        ("swiglu_quant", [9, 70], [2, 16], {}),
        ("add_rms_norm_quant", [9, 70], [2, 70], {}),
        ("add_rms_norm_quant", [9, 70], [2, 32], {}),
        ("mul", [9, 5, 13], [2, 5, 13], {"b_shape": "5x13"}),
        ("mul", [9, 5, 13], [2, 5, 13], {"b_shape": "9x1x1"}),
    ],
)
def test_the_kernels_have_no_hazards(op, shape, tile, params, dtype, dispatch):
    assert not check_hazards(program(op, shape, tile, dtype, cores=2, dispatch=dispatch, **params))


def test_a_tile_that_cuts_a_normed_head_is_refused_and_repaired():
    kernel = tiled_of(OPS["qk_norm_rope"])
    case = kernel.case([512, 40, 128], "bfloat16", [64, 40, 64])
    assert "raise its last size, 64, to 128" in str(kernel.refusal(case, CHIP))
    assert kernel.nearest_legal_tile(case, CHIP)[-1] == 128


@pytest.mark.parametrize(
    ("op", "shape", "params", "message"),
    [
        ("rope", [2, 4, 64], {"rotary_size": 66}, "more than the head size"),
        ("rope", [2, 4, 64], {"rotary_size": 7}, "splits rotary_size into two halves"),
        ("qk_norm_rope", [2, 4, 64], {"kv_heads": 5}, "more than the heads"),
        ("grouped_matmul", [2, 4, 64, 33], {"swiglu": True}, "splits n into two halves"),
    ],
)
def test_params_that_do_not_suit_the_shape_are_refused(op, shape, params, message):
    with pytest.raises(InputError, match=message):
        tiled_of(OPS[op]).case(shape, **params)


def test_a_core_loads_a_repeated_row_once_unless_its_tasks_are_scheduled(trial):
    def row_loads(dispatch):
        outcome = trial("add", [64, 256], [2, 256], b_shape="256", cores=4, dispatch=dispatch)
        return (outcome.bytes - 2 * 64 * 256 * 4) / (256 * 4)

    assert [row_loads(dispatch) for dispatch in ("static", "pypto", "blocks")] == [4, 32, 32]


def test_short_rows_cost_what_a_flat_tensor_does_except_under_pypto(trial):
    def slowdown(dispatch):
        rows, flat = (
            trial("relu", shape, tile, verify=False, dispatch=dispatch).runtime_us
            for shape, tile in (([32, 256, 13, 13], [1, 64, 13, 13]), ([8192 * 169], [64 * 169]))
        )
        return rows / flat

    assert slowdown("static") == pytest.approx(1, abs=0.03)
    assert slowdown("pypto") > 1.3
    assert trial("relu", [32, 256, 13, 13], [32 * 169]).rule == "tile_rank"


def test_automatic_tiles_fit_with_their_rows_padded():
    op = OPS["relu"]
    tiles = tiled_of(op).auto_tiles(tiled_of(op).case([100_000, 3], "float32"), CHIP)
    assert max(tiles)[0] * 32 * 2 <= CHIP.ub_bytes
    assert tiled_of(op).refusal(tiled_of(op).case([100_000, 3], "float32", [8192, 3]), CHIP) is None


def test_a_950_fuses_the_steps_of_a_pointwise_op():
    """64 repeats of neg, exp, add and div cost 1 + 2 + 1 + 4 cycles each, and half that fused."""
    chip, kernel = load_profile("ascend950").replace(fused_step_share=0.5), tiled_of(OPS["sigmoid"])
    timing = time_program(kernel.program(kernel.case([4096], "float32", [4096]), chip), chip)
    assert timing.loads()["aiv_vec"] == pytest.approx(64 * 8 / 2)
