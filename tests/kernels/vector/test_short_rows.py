"""Rows that are shorter than a block, or than a sector, are moved and reduced many at a time."""

from dataclasses import replace

import pytest

from farm.device_sim import load_profile
from farm.device_sim.hazards import check_hazards
from farm.device_sim.timing import time_program
from farm.devices.simulated import built_in_device
from farm.devices.workbench import Workbench
from farm.kernels import kernels_of, tiled_of
from farm.kernels.vector.packing import with_padded_rows
from farm.ops import OPS

CHIP = load_profile("ascend910b3")
ROW_OPS = ["softmax", "layer_norm", "add_rms_norm", "dynamic_quant", "add_rms_norm_quant"]
ROW_OPS += ["swiglu", "swiglu_quant", "reduce_sum", "reduce_max", "transpose"]


def time_us(kernel, case, chip=CHIP):
    return time_program(kernel.program(case, chip), chip).runtime_us


def best_us(op, shape):
    kernel = tiled_of(OPS[op])
    case = kernel.case(shape, "bfloat16")
    return min(time_us(kernel, replace(case, tile=t)) for t in kernel.auto_tiles(case, CHIP)[:6])


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize(
    ("op", "shape", "tile", "params"),
    [
        *((op, [3, 150, 6], [2, 70, 6], {}) for op in ROW_OPS),  # across the lanes, if reduced
        *((op, [37, 30], [5, 30], {}) for op in ROW_OPS),  # only packed
        ("rope", [9, 3, 6], [4, 3, 3], {}),
        ("softmax", [5, 40, 3], [2, 16, 3], {"axis": 1}),
        ("add", [150, 3], [70, 3], {"b_shape": "3"}),
    ],
)
def test_ragged_tiles_of_short_rows_give_the_right_values(trial, op, shape, tile, params, dtype):
    assert trial(op, shape, tile, dtype, cores=2, **params).status == "passed"
    kernel = tiled_of(OPS[op])
    case = kernel.case(shape, dtype, tile, cores=2, **params)
    assert not check_hazards(kernel.program(case, CHIP))
    assert time_us(kernel, case) != time_us(kernel, with_padded_rows(case))


@pytest.mark.parametrize("op", ROW_OPS)
def test_very_short_rows_take_a_fraction_of_what_padded_ones_do(op):
    kernel = tiled_of(OPS[op])
    case = kernel.case([160 * 1024, 4], "bfloat16", [512, 4])
    assert time_us(kernel, case) < time_us(kernel, with_padded_rows(case)) / 3


def test_a_smaller_head_is_no_slower():
    times_us = [best_us("rope", [1024, 32, size]) for size in (16, 80, 96, 128)]
    assert times_us == sorted(times_us)


def test_a_tile_with_no_room_to_be_turned_keeps_its_padded_rows(trial):
    """Its x and out fill two thirds of UB, and turning needs two more tiles of that size."""
    assert trial("rms_norm", [2048, 8], [2048, 8]).status == "passed"


def test_the_library_starts_later_by_the_profiles_constant():
    tiled, library = (kernels_of(OPS["swiglu"])[name] for name in ("tiled", "library"))
    case, chip = tiled.case([8, 4096], "bfloat16", [1, 2048]), CHIP.replace(library_start_us=3)
    assert time_us(library, case, chip) == pytest.approx(time_us(tiled, case, chip) + 3)


@pytest.mark.parametrize("op", ["swiglu_quant", "add_rms_norm_quant"])
def test_a_950s_library_quantises_in_a_second_pass(op):
    device = built_in_device("ascend950")
    fused, library = (
        Workbench().run(kernel, kernel.case([9, 256], "float16", [2, 256]), device, verify=True)
        for kernel in kernels_of(OPS[op]).values()
    )
    unquantised_bytes = 9 * (128 if op == "swiglu_quant" else 256) * 4
    assert (library.status, library.bytes) == ("passed", fused.bytes + 2 * unquantised_bytes)
