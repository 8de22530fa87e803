"""Loads, stores and atomics: a copy of a window, a copy for each row, or a scalar loop."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import nan
from typing import NamedTuple

from farm.blocks import ir
from farm.blocks.emitting.core import Core, count_of
from farm.blocks.emitting.places import Place, by_instruction, retyped, shifted
from farm.blocks.emitting.vector import compute
from farm.blocks.ir import Op
from farm.blocks.recipes import is_row_gather
from farm.device_sim import View
from farm.device_sim.routines import Routine
from farm.device_sim.scalars import Index, Int, is_constant


class _Lanes(NamedTuple):
    """The operands of an access, which have one shape. The last two may be numbers."""

    local: View
    remote: View
    indices: Place
    mask: Place


def emit_load(core: Core, op: Op) -> Place:
    result = op.result
    local = core.places.tile(result, "mte2") if result.shape else core.places.cell(result.dtype)
    if not op.access:
        core.builder.copy(local, retyped(core.memories[op.options["window"]], local.dtype))
        return local
    lanes = _lanes(core, op, local)
    _fill(core, op, local, lanes)
    if result.shape and not core.recipe_of(op).scalar_loop:
        for part in _copies(core, op, lanes):
            _copy(core, "load", part)
        return local
    _scalar_loop(core, "gather", lanes)
    return local if result.shape or result.is_float else core.scalar(local)


def emit_store(core: Core, op: Op) -> Place:
    """An atomic, and a store that casts, move their values through a tile of their own."""
    x, function = op.operands[0], "store"
    source = local = core.view(x)
    if not op.access:
        window = retyped(core.memories[op.options["window"]], x.dtype)
        return core.builder.copy(window, source, atomic_add=op.options["adds"])
    if op.kind == "atomic":
        function = op.function if "exchange" in op.function else f"atomic_{op.function}"
    if op.results and x.shape:
        local = core.places.tile(op.result, "vec")
    elif op.kind == "atomic" or op.options.get("dtype", x.dtype) != x.dtype:
        spare = core.places.spare(op.options.get("dtype", x.dtype), x.shape)
        local = core.places.cell(x.dtype) if op.results else spare
    if local is not source:
        core.unseen("copy", local, source)
    lanes = _lanes(core, op, local)
    if core.recipe_of(op).scalar_loop or (op.kind == "atomic" and not x.shape):
        _scalar_loop(core, function, lanes)
        if op.results:  # the old values have to come back
            core.hold("scalar", core.builder.profile.hit_latency_cycles, local)
        return local if x.shape or x.is_float or not op.results else core.scalar(local)
    for part in _copies(core, op, lanes):
        if isinstance(part.mask, View):  # the old elements are read, to be written back
            core.builder.copy_by(Routine(), part.local, _timed(core, part.remote), is_store=False)
            core.hold("vec", core.pass_cycles(x), part.local, [part.mask])
        memory, pipe = ("l0c", "fixpipe") if source.memory == "l0c" else ("ub", "mte3")
        with core.after_earlier_stores(part.remote, pipe):
            _copy(core, function, part, replace(part.local, memory=memory, lock=source.lock))
    return None


def _lanes(core: Core, op: Op, local: View) -> _Lanes:
    """The operands, cut down to the lanes between the access's bounds."""
    access, shape = op.access, op.shape
    assert access
    strides = tuple(core.at[stride] for stride in access.strides)
    memory = core.memories[access.memory]
    remote = View("gm", local.dtype, shape, strides, core.at[access.offset], tensor=memory.tensor)
    fourth = op.operands[1] if op.function == "compare_exchange" else access.mask
    indices = core.view(access.indices).broadcast_to(shape) if access.indices else 0
    mask = core.view(fourth).broadcast_to(shape) if fourth else 1
    lanes = _Lanes(local, remote, indices, mask)
    if not access.is_bounded:
        return lanes

    def clamped(limit: ir.Value, low: Int, high: int) -> Int:
        return core.integer("min", "int64", core.integer("max", "int64", core.at[limit], low), high)

    starts, extents = [], []
    for start, stop, size in zip(access.starts, access.stops, shape, strict=True):
        starts.append(first := clamped(start, 0, size) if start else 0)
        extents.append(extent := (clamped(stop, first, size) if stop else size) - first)
        if isinstance(extent, Index):
            extent.at_most = size
    return _windows(lanes, starts, extents)


def _windows(lanes: _Lanes, starts: Sequence[Int], shape: Sequence[Int]) -> _Lanes:
    return _Lanes(*(shifted(x, starts, shape) if isinstance(x, View) else x for x in lanes))


def _fill(core: Core, op: Op, local: View, lanes: _Lanes) -> None:
    """Lanes that take no part get `other` first, so the load of a partial tile waits for that."""
    is_masked, result = isinstance(lanes.mask, View), op.result
    is_partial = 1 if is_masked else count_of(lanes.local.shape) < result.size
    if is_constant(is_partial, 0):
        return
    with core.builder.when(is_partial):
        if not op.operands:
            core.unseen("copy", local, nan if result.is_float else 0)
        elif local.memory != "ub" or is_masked:
            core.by_routine("mte2", 0, "copy", local, core.at[op.operands[0]])
        else:
            compute(core, "copy", local, core.at[op.operands[0]])


def _copies(core: Core, op: Op, lanes: _Lanes) -> Iterator[_Lanes]:
    """The parts that one copy each can move."""
    assert op.access
    indices, mask = op.access.indices, op.access.mask
    if not op.shape and mask:
        with core.builder.when(core.at[mask]):
            yield lanes._replace(mask=1)
        return
    if not (indices and is_row_gather(op)):
        for parts, _ in by_instruction(core.builder, lanes):
            yield _Lanes(*parts)
        return
    looped = [axis for axis, size in enumerate(indices.shape) if size > 1]
    for row in _rows(core, lanes, looped):
        index = core.builder.fetch(row.indices.restride((), (), row.indices.offset))
        remote = row.remote.restride(
            row.remote.shape, row.remote.strides, row.remote.offset + index
        )
        for parts, _ in by_instruction(core.builder, row._replace(remote=remote, indices=0)):
            yield _Lanes(*parts)


def _rows(core: Core, lanes: _Lanes, axes: Sequence[int]) -> Iterator[_Lanes]:
    if not axes:
        with core.builder.when(count_of(lanes.local.shape)):
            yield lanes
        return
    shape, axis = lanes.local.shape, axes[0]
    for row in core.builder.loop(shape[axis]):
        starts = [row if a == axis else 0 for a in range(len(shape))]
        one_row = [1 if a == axis else size for a, size in enumerate(shape)]
        yield from _rows(core, _windows(lanes, starts, one_row), axes[1:])


def _routine(function: str, lanes: Sequence[Place]) -> Routine:
    """Its last axis is the one along which memory is contiguous, as the engine is quickest so."""
    strides = lanes[1].strides
    order = sorted(range(len(strides)), key=lambda axis: is_constant(strides[axis], 1))
    routine = Routine()
    routine.vector(function, *(x.permute(order) if isinstance(x, View) else x for x in lanes))
    return routine


def _timed(core: Core, remote: View) -> View:
    """For L2, the addresses that may lead into any memory are folded into one tensor."""
    anywhere = core.memories.get(ir.ANY_MEMORY)
    if not anywhere or remote.tensor != anywhere.tensor:
        return remote
    return remote.restride(remote.shape, remote.strides, remote.offset % count_of(anywhere.shape))


def _copy(core: Core, function: str, lanes: _Lanes, timed_local: View | None = None) -> None:
    routine, remote = _routine(function, lanes), _timed(core, lanes.remote)
    core.builder.copy_by(routine, timed_local or lanes.local, remote, is_store=function != "load")


def _scalar_loop(core: Core, function: str, lanes: _Lanes) -> None:
    """A load also waits for each line that the scalar unit's cache lacks."""
    builder, profile = core.builder, core.builder.profile
    is_load = function == "gather"
    core.hold("scalar", 0, lanes.local if is_load else None, lanes[is_load:])
    for parts, _ in by_instruction(builder, lanes):
        count = count_of(parts[0].shape)
        with builder.when(count):  # an empty gather would record nothing
            builder.stand_in("vec", routine=_routine(function, parts))
            if is_load:
                core.hold_scalar(profile.hit_latency_cycles, builder.recall())
            cycles = profile.scalar_loop_cycles if is_load else profile.issue_cycles
            core.hold_scalar(cycles, count, lanes.local)
