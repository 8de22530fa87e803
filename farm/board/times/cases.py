"""What every reader needs to turn a row into a case."""

from collections.abc import Mapping, Sequence
from typing import Any

from farm.base.errors import InputError
from farm.board.times.sheet import Row
from farm.device_sim.dtypes import dtype_name
from farm.jobs.values import whole_number
from farm.kernels import tiled_of
from farm.ops.base import Op
from farm.ops.case import Case
from farm.ops.outcome import PIPE_RATIO_COLUMNS

PIPE_TIME_COLUMNS = {
    pipe: f"{pipe}_time_us" for pipe in (name.removesuffix("_ratio") for name in PIPE_RATIO_COLUMNS)
}


class Inexpressible(Exception):
    """The row is well formed, but the farm has nothing that stands for it."""


def time_us(row: Row, column: str) -> float:
    # Profilers write 0 for a launch that failed.
    if not (time := row.microseconds(column)):
        raise Inexpressible("no time was measured")
    return time


def pipe_times(row: Row) -> dict[str, float]:
    times = {pipe: row.microseconds(column) for pipe, column in PIPE_TIME_COLUMNS.items()}
    return {pipe: time for pipe, time in times.items() if time}


def dtype_of(op: Op, spelling: str) -> str:
    try:
        if (name := dtype_name(spelling)) in op.dtypes:
            return name
    except InputError:
        pass
    raise Inexpressible(f"{op.name} has no dtype {spelling!r}")


def vendor_case(
    op: Op, shape: Sequence[int], dtype: str, settings: Mapping[str, Any] | None = None
) -> Case:
    """A row from a vendor's tool is never mistyped, so one that the op refuses is skipped."""
    try:
        return tiled_of(op).case(
            list(map(whole_number, shape)), dtype_of(op, dtype), **(settings or {})
        )
    except InputError as error:
        raise Inexpressible(str(error)) from None
