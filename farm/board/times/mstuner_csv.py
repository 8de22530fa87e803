"""The CSV of msTuner, CATLASS's tuner."""

import re

from farm.base.errors import InputError
from farm.board.measurement import Measurement
from farm.board.times.cases import Inexpressible, time_us, vendor_case
from farm.board.times.sheet import Row
from farm.device_sim import Profile
from farm.jobs.values import whole_number
from farm.kernels.targets import CATLASS
from farm.kernels.targets.catlass import SWIZZLE_DIRECTIONS
from farm.ops import OPS

REQUIRED = ("task_duration(us)", "description", "m", "n", "k", "A", "B", "C")

_KERNEL = re.compile(r"catlass_[a-z_]*?(?:gemm_)(?:\d+_)?([a-z0-9_]+?)_(?:[a-z]+\d+)x")
_OPS = {
    "basic_matmul": "matmul",
    "ascend950_basic_matmul": "matmul",
    "quant_matmul": "quant_matmul",
    "grouped_matmul_slice_m": "grouped_matmul",
    "grouped_matmul": "grouped_matmul",
}
_GROUP_COLUMNS = ("group_count", "groups")
_TILING = re.compile(r"_(\d+)x(\d+)x(\d+)_(\d+)x(\d+)x(\d+)_swizzle(\d+)x([01])$")
# By layout: whether the matrix is transposed, and whether it is stored in fractals.
_LAYOUTS = {
    **dict.fromkeys(("row", "rowmajor"), (False, False)),
    **dict.fromkeys(("col", "column", "columnmajor"), (True, False)),
    "zn": (False, True),
    "nz": (True, True),
}


def is_of_950(row: Row) -> bool:
    return "ascend950" in row.text("description").lower()


def measurement(row: Row, profile: Profile) -> Measurement:
    time, description = time_us(row, "task_duration(us)"), row.text("description").lower()
    if not (kernel := _KERNEL.match(description)):
        raise Inexpressible("the description names no CATLASS matmul")
    if kernel[1] not in _OPS:
        raise Inexpressible(f"CATLASS's kernel {kernel[1]} is not modelled")
    op = OPS[_OPS[kernel[1]]]
    m1, n1, k1, m0, n0, k0, width, direction = row.value("description", _tiling)
    (dtype, a_trans, a_is_nz), (b_dtype, b_trans, b_is_nz), (out_dtype, *c_layout) = (
        row.value(operand, _operand) for operand in "ABC"
    )
    if dtype != b_dtype:
        raise Inexpressible("the inputs differ in dtype")
    if a_is_nz or any(c_layout):
        raise Inexpressible("A is in fractals, or the output is not row-major")
    shape = [_size(row, axis) for axis in "mkn"]
    settings = {
        "tile": [[m0, m1], [k0, k1], [n0, n1]],
        "loop_order": list(SWIZZLE_DIRECTIONS)[direction],
        "swizzle": width,
        "b_trans": b_trans,
        "b_format": "nz" if b_is_nz else "nd",
        "target": CATLASS.name,
        "cache": "cold",  # msTuner clears L2 before it times
    } | ({"a_trans": True} if a_trans else {})
    if op.name == "matmul":
        settings["out_dtype"] = out_dtype
    elif dtype == "int8":  # C may name the sums' dtype, and not that of the scaled output
        settings["scheme"], dtype = "w8a8", "fp16" if out_dtype == "int32" else out_dtype
    if op.name == "grouped_matmul":
        if a_trans:
            raise Inexpressible("the groups divide k, where ours divide m")
        if not (column := next(filter(row.text, _GROUP_COLUMNS), None)):
            raise Inexpressible("the file does not count its groups; add a column group_count")
        shape.insert(0, _size(row, column))
        settings["group_sizes"] = row.text("group_sizes") or "random"
    return Measurement(
        place=row.place,
        series=row.sheet.path.stem,
        profile=profile,
        op=op,
        case=vendor_case(op, shape, dtype, settings),
        time_us=time,
    )


def _size(row: Row, column: str) -> int:
    return row.value(column, lambda text: whole_number(row.whole_number(text) or text))


def _tiling(description: str) -> list[int]:
    """The L1 and L0 tiles, each M×N×K, then the swizzle's width and direction."""
    if not (match := _TILING.search(description.lower())):
        raise InputError("expected an ending like _128x256x256_128x256x64_swizzle3x1")
    return [whole_number(number, low=0) for number in match.groups()]


def _operand(text: str) -> tuple[str, bool, bool]:
    dtype, _, layout = (part.strip() for part in text.lower().partition(":"))
    if not layout:
        raise InputError("expected a dtype and a layout, such as fp16:row")
    if layout not in _LAYOUTS:
        raise Inexpressible(f"layout {layout} is not modelled")
    return dtype, *_LAYOUTS[layout]
