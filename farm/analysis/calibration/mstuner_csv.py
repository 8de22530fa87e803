"""The CSV of msTuner, CATLASS's tuner."""

import re

from farm.analysis.calibration.cases import Inexpressible, time_us, vendor_case
from farm.analysis.calibration.measurement import Measurement
from farm.analysis.calibration.sheet import Row
from farm.base.errors import InputError
from farm.device_sim import Profile
from farm.jobs.values import whole_number
from farm.ops import OPS

REQUIRED = ("task_duration(us)", "description", "m", "n", "k", "A", "B", "C")

_BASIC_KERNEL = re.compile(r"catlass_gemm_(\d+_)?basic_matmul_[a-z0-9]+x")
_TILING = re.compile(r"_(\d+)x(\d+)x(\d+)_(\d+)x(\d+)x(\d+)_swizzle(\d+)x([01])$")
_TRANSPOSED = {"row": False, "rowmajor": False, "col": True, "column": True, "columnmajor": True}


def measurement(row: Row, profile: Profile) -> Measurement:
    time = time_us(row, "task_duration(us)")
    if row.text("operation").lower() not in ("", "gemm"):
        raise Inexpressible(f"no op stands for {row.text('operation')}")
    if not row.text("description").lower().startswith("catlass_"):
        raise Inexpressible("the description names no CATLASS kernel")
    if not _BASIC_KERNEL.match(row.text("description").lower()):
        raise Inexpressible("of CATLASS's kernels, only basic_matmul is modelled")
    m1, n1, k1, m0, n0, k0, width, direction = row.value("description", _tiling)
    (dtype, a_trans), (b_dtype, b_trans), (out_dtype, c_trans) = (
        row.value(operand, _operand) for operand in "ABC"
    )
    if dtype != b_dtype:
        raise Inexpressible("the inputs differ in dtype")
    if c_trans:
        raise Inexpressible("the output is column-major")
    shape = [
        row.value(axis, lambda text: whole_number(row.whole_number(text) or text)) for axis in "mkn"
    ]
    settings = {
        "tile": [[m0, m1], [k0, k1], [n0, n1]],
        "loop_order": ("mnk", "nmk")[direction],
        "swizzle": width,
        "a_trans": a_trans,
        "b_trans": b_trans,
        "out_dtype": out_dtype,
        "cache": "cold",  # msTuner clears L2 before it times
    }
    return Measurement(
        place=row.place,
        series=row.sheet.path.stem,
        profile=profile,
        op=OPS["matmul"],
        case=vendor_case(OPS["matmul"], shape, dtype, settings),
        time_us=time,
    )


def _tiling(description: str) -> list[int]:
    """The L1 and L0 tiles, each M×N×K, then the swizzle's width and direction."""
    if not (match := _TILING.search(description.lower())):
        raise InputError("expected an ending like _128x256x256_128x256x64_swizzle3x1")
    return [whole_number(number, low=0) for number in match.groups()]


def _operand(text: str) -> tuple[str, bool]:
    dtype, _, layout = (part.strip() for part in text.lower().partition(":"))
    if not layout:
        raise InputError("expected a dtype and a layout, such as fp16:row")
    if layout not in _TRANSPOSED:
        raise Inexpressible(f"layout {layout} is not modelled")
    return dtype, _TRANSPOSED[layout]
