"""How a copy out of an accumulator scales it: by one number, or by one for each column."""

import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from numbers import Integral, Real
from typing import Any

from farm.device_sim import Builder, View, isa
from farm.device_sim.routines import Routine
from farm.frontends.pro.tiles import Tile, expect
from farm.frontends.pro.trace import SCALE_TABLE_BYTES, SCRATCH_BYTES, Core, current
from farm.frontends.pro.vocabulary import AtomicType, ReluPreMode
from farm.frontends.tracing.faults import fault

_MOST_COLUMNS = 512


class RunTimeInteger(int):
    """A kernel's integer parameter. As a scale it holds the bits of a float32."""


def _table(core: Core, tile: Tile, dtype: str, shape: tuple[int, ...]) -> View:
    first = SCRATCH_BYTES + core.group * SCALE_TABLE_BYTES + tile.storage.address
    return core.trace.scratch(dtype, shape, first + 8 * tile.origin[1])


def move_scales(core: Core, table: Tile, source: Tile) -> None:
    rows, columns = table.shape
    fits = rows == 1 and columns % isa.FRACTAL_ROWS == 0 and columns <= _MOST_COLUMNS
    if not fits or table.form[1] != "int64" or source.shape[1] != columns:
        raise fault(
            f"scales are one row of DT_INT64, in multiples of 16 up to {_MOST_COLUMNS}, "
            f"but {source} is moved to {table}"
        )
    routine, row = Routine(), source.view((1, source.valid_shape[1]))
    routine.vector("copy", _table(core, table, "int64", (1, source.valid_shape[1])), row)
    for lock in source.storage.locks + table.storage.locks:
        core.pass_through("fixpipe", lock)
    core.emit("fixpipe", Builder.stand_in, "fixpipe", None, row, routine, 1)
    core.scale_tables.add(table.storage.address)


def copier(
    source: Tile, relu: ReluPreMode | None, scale: Any, atomic: AtomicType | None = None
) -> Callable[..., None]:
    """`Builder.copy`, with the options of a store or a move."""
    if relu is None and scale is None and atomic is None:
        return Builder.copy
    has_relu = relu is ReluPreMode.NormalRelu
    if (has_relu or scale is not None) and source.storage.memory != "l0c":
        raise fault(f"relu_pre_mode and scale apply to Acc tiles, not to {source}")
    copy = partial(Builder.copy, atomic_add=atomic is AtomicType.AtomicAdd, relu=has_relu)
    if scale is None or isinstance(scale, Real):
        return copy if scale is None else partial(copy, scale=_factor(scale))
    core = current("cube")
    if expect(scale, "scaling").address not in core.scale_tables:
        raise fault(f"a read of memory never written: nothing was moved into {scale}")
    if has_relu or scale.shape[1] < source.valid_shape[1]:
        raise fault(f"{scale} must have a scale for each column of {source}, and excludes ReLU")
    return partial(_copy_by_columns, copy, core, scale)


def _factor(scale: Any) -> float:
    """A scale as a float. An integer that is too large to be a factor holds a float32's bits."""
    is_bits = isinstance(scale, Integral) and not -(2**23) < int(scale) < 2**23
    if is_bits or isinstance(scale, RunTimeInteger):
        return float(struct.unpack("f", struct.pack("I", int(scale) % 2**32))[0])
    return float(scale)


def _copy_by_columns(
    copy: Callable[..., None], core: Core, table: Tile, builder: Builder, to: View, sums: View
) -> None:
    """The sums are scaled where they lie, and put back after the copy."""
    shape: Any = sums.shape
    factors = replace(_table(core, table, "float32", shape[-1:]), strides=(2,))  # the low halves
    saved, scaled = core.trace.scratch(sums.dtype, shape), replace(sums, dtype="float32")
    before, after = Routine(), Routine()
    before.vector("copy", saved, sums)
    before.vector("mul", scaled, saved, factors)
    after.vector("copy", sums, saved)
    builder.stand_in("fixpipe", routine=before)
    copy(builder, to, scaled, scale=1.0)
    builder.stand_in("fixpipe", routine=after)
