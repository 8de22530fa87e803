"""Scans, and the reductions that have no wide form. They go one element at a time."""

import numpy as np

from farm.device_sim import integers, isa
from farm.device_sim.compiled import Record, compiled, inlined
from farm.device_sim.regions import row_start
from farm.device_sim.stepper import at
from farm.device_sim.values import elements
from farm.device_sim.values.arithmetic import combine_floats


@inlined
def _place_of_extreme(function: int, source: Record, start: int, axis: int) -> int:
    """The first place of the largest or the smallest element. NaN beats every number."""
    dtype, step, best = source.element_type, source.stride[axis], 0
    for place in range(1, source.extent[axis]):
        new, old = start + place * step, start + best * step
        low, high = (old, new) if function == isa.F_LARGEST else (new, old)
        if elements.is_float(dtype):
            wins = not elements.read_float(low, dtype) >= elements.read_float(high, dtype)
            wins &= not np.isnan(elements.read_float(old, dtype))
        else:
            a, b = elements.read_integer(low, dtype), elements.read_integer(high, dtype)
            wins = integers.combine_as(isa.F_LT, a, b, 0, dtype) != 0
        best = place if wins else best
    return best


@inlined
def _fold_lane(
    function: int,
    source: Record,
    start: int,
    axis: int,
    target: int,
    target_step: int,
    scratch: int,
) -> None:
    """Write each running result. With a step of 0 only the last is left, which is a reduction."""
    dtype, real, whole = source.element_type, np.float32(0), 0
    for place in range(source.extent[axis]):
        address, to = start + place * source.stride[axis], target + place * target_step
        if elements.is_float(dtype):
            x = elements.read_float(address, dtype)
            real = at(scratch, np.float32)[0] = combine_floats(function, real, x) if place else x
            elements.write_floats(to, 0, scratch, 1, dtype)
        else:
            n = elements.read_integer(address, dtype)
            whole = integers.combine_as(function, whole, n, 0, dtype) if place else n
            elements.write_integer(to, whole, dtype)


@compiled
def fold_tile(function: int, operands: np.ndarray, axis: int, scratch: int) -> None:
    """It is a scan if the result is as long as the source."""
    to, source = operands[0], operands[1]
    length, target_step = to.extent[axis], to.stride[axis]
    to.extent[axis] = 1
    for i in range(to.outer):
        for j in range(to.middle):
            for k in range(to.rows):
                for column in range(to.columns):
                    target = row_start(to, i, j, k) + column * to.column_stride
                    start = row_start(source, i, j, k) + column * source.column_stride
                    if function >= isa.F_LARGEST:
                        at(target, np.int32)[0] = _place_of_extreme(function, source, start, axis)
                    else:
                        _fold_lane(function, source, start, axis, target, target_step, scratch)
    to.extent[axis] = length
