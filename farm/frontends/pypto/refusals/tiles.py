"""What PyPTO demands of the vector tile that is in force, for each kind of operation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple
from weakref import WeakKeyDictionary

from farm.device_sim import RuleViolation, rules
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.source_lines import Line
from farm.frontends.pypto.graph import Shape, Value
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tracing import Trace, current, require
from farm.frontends.tracing.faults import fault, violation
from farm.frontends.tracing.source import user_line
from farm.kernels.targets import pypto, pypto_room
from farm.kernels.targets.pypto_room import Room, tile_bytes
from farm.kernels.targets.target import Limit


class _TightFit(NamedTuple):
    """An operation that fits UB only if its result can take the buffer of one of its inputs."""

    inputs: list[tuple[Value, Shape]]  # each with its tile; under another it is loaded again
    limit: Limit
    line: Line


@dataclass
class _Graph:
    """A result can take the buffer of an input that has no other reader in their graph."""

    scope: int
    readers: Counter[tuple[Value, Shape]] = field(default_factory=Counter)
    tight_fits: list[_TightFit] = field(default_factory=list)

    def check_tight_fits(self) -> None:
        for fit in list(self.tight_fits):
            if all(self.readers[each] > 1 for each in fit.inputs):
                self.tight_fits.remove(fit)
                note_unless(fit.limit, "this tile, as each input has another reader", fit.line)


_GRAPHS: WeakKeyDictionary[Trace, _Graph] = WeakKeyDictionary()


def note_unless(limit: Limit, what: str, line: Line | None = None) -> None:
    """For a limit of PyPTO 0.2.0 that later versions are not known to share."""
    if not limit.holds:
        note(Refusers.AT_LEAST_0_2_0, what, limit.reason(), line)


def _clipped(shape: Shape) -> Shape:
    return tuple(map(min, current().settings.tiles.vector, shape))


def _fits(name: str, room: Room, shape: Shape) -> Limit:
    return pypto_room.ub_limit(name, room, _clipped(shape), current().call.profile)


def _read(inputs: Sequence[Value]) -> None:
    trace = current()
    if (graph := _GRAPHS.get(trace)) is None or graph.scope != trace.scope:
        graph = _GRAPHS[trace] = _Graph(trace.scope)
    tile = trace.settings.tiles.vector
    for value in set(inputs):
        graph.readers[value, tile] += 1
    graph.check_tight_fits()


def tile_in_force(name: str, result: tuple[Shape, str], inputs: Sequence[Value]) -> Shape:
    """The tile for an operation on these inputs, once the rules that all operations share hold."""
    trace = current()
    tile, rank = trace.settings.tiles.vector, len(result[0])
    if not tile:
        raise violation("tile_rank", f"{name} needs a tile: call set_vec_tile_shapes before it")
    for value in inputs:
        if getattr(value.base, "refuses_vector_ops", False):
            raise fault(f"{name} cannot take {value.base.name}: only matmul reads an NZ tensor")
    parts = [result, *((value.with_rank(rank).shape, value.dtype) for value in inputs)]
    shape = tuple(map(max, zip(*(shape for shape, _ in parts), strict=True)))
    dtypes = [dtype for _, dtype in parts if dtype != "bool"] or ["float32"]
    try:
        rules.clip_vector_tile(tile, shape, min(dtypes, key=lambda d: ELEMENT_TYPES[d].size_bytes))
    except RuleViolation as refusal:
        # A kernel may put sizes of its own before those that it is given.
        is_swept = any(tile[-len(swept) :] == swept for swept in trace.call.swept_tiles)
        if refusal.rule != "vector_alignment" or is_swept:
            raise violation(refusal.rule, refusal) from None
        trace.warn(refusal)
    _read(inputs)
    trace.warnings |= dict.fromkeys(rules.tile_count_warnings(shape, tile, len(inputs)))
    return tile[:rank]


def check_elementwise(
    name: str, result: tuple[Shape, str], inputs: Sequence[Value], has_number: bool
) -> None:
    (shape, dtype), trace = result, current()
    tensors = list(dict.fromkeys(inputs[name == "where" :]))
    source = tensors[0].dtype if tensors else dtype
    room: partial[list[pypto_room.Instruction]]
    if name == "cast":
        room = partial(pypto_room.cast_room, dtype=source, to=dtype)
    else:
        room = partial(
            pypto_room.elementwise_room,
            name,
            dtype=source,
            tensors=len(tensors),
            has_number=has_number,
            gives_mask=dtype == "bool" and name != "where",
        )
    if not (limit := _fits(name, partial(room, keeps_inputs=True), shape)).holds:
        require(_fits(name, room, shape))
        # An operand that is broadcast or widened is a copy, which no other operation reads.
        is_widened = name != "cast" and pypto_room.working_dtype(name, source) != source
        if not is_widened and all(value.shape == shape for value in tensors):
            graph, tile = _GRAPHS[trace], trace.settings.tiles.vector
            graph.tight_fits.append(_TightFit([(x, tile) for x in tensors], limit, user_line()))
            graph.check_tight_fits()


def check_side_by_side(name: str, result: tuple[Shape, str], inputs: Sequence[Value]) -> None:
    """For an operation that has a buffer for its result and for each input, and no scratch."""
    parts = [result, *((value.with_rank(len(result[0])).shape, value.dtype) for value in inputs)]

    def room(tile: pypto_room.Sizes) -> list[pypto_room.Instruction]:
        own, *others = (tile_bytes([*map(min, tile, shape)], dtype) for shape, dtype in parts)
        return [{"input": sum(others), "result": own}]

    require(_fits(name, room, tuple(map(max, zip(*(shape for shape, _ in parts), strict=True)))))


def check_reduction(name: str, value: Value, axis: int, dtype: str | None = None) -> None:
    """`dtype` is the one that a composite has cast the value to."""
    trace, dtype, length = current(), dtype or value.dtype, value.shape[axis]
    room = partial(pypto_room.reduction_room, name, dtype=dtype, axis=axis, length=length)
    require(_fits(name, room, value.shape))
    tile = trace.settings.tiles.vector[: value.rank]
    if axis == value.rank - 1 and not (limit := pypto.whole_blocks_limit(tile[-1], dtype)).holds:
        note(Refusers.ONLY_0_2_0, "this tile in a reduction of the last axis", limit.reason())
    for warning in pypto.reduction_warnings(tile, value.shape, dtype):
        trace.warn(warning)


def check_transpose(value: Value, low: int, high: int) -> None:
    tile = current().settings.tiles.vector
    if len(tile) != value.rank:
        raise violation("tile_rank", f"transpose needs a tile of rank {value.rank}: {list(tile)}")
    if low == high:
        return
    if {4: (low, high) in ((0, 1), (0, 3)), 5: (low, high) != (3, 4)}.get(value.rank):
        what = f"a transpose of axes {low} and {high} of {value.rank}"
        note(Refusers.AFTER_0_2_0, what, "first reshape the tensor to fewer axes")
    _read([value])
    room = partial(pypto_room.transpose_room, dtype=value.dtype, low=low, high=high)
    require(_fits("transpose", room, value.shape))


def check_running_sum(value: Value, axis: int) -> None:
    """Along the last axis, PyPTO 0.2.0 transposes each tile first."""
    if 0 < axis == value.rank - 1:
        room = partial(pypto_room.transpose_room, dtype=value.dtype, low=axis - 1, high=axis)
        note_unless(_fits("cumsum", room, value.shape), "this tile for cumsum")


def _has_tile(name: str, rank: int) -> bool:
    """The farm chooses the tiles of copies, sorts and moves by index, but PyPTO does not."""
    if len(current().settings.tiles.vector) < rank:
        what = f"{name} without a tile of {rank} sizes"
        note(Refusers.AT_LEAST_0_2_0, what, "call set_vec_tile_shapes before it")
        return False
    return True


def _one_buffer(dtype: str) -> Room:
    return lambda tile: [{"rows": tile_bytes(tile, dtype)}]


def check_copy(name: str, *values: Value) -> None:
    """For an operation that only copies, such as `concat`."""
    rank, dtype = values[0].rank, values[0].dtype
    if _has_tile(name, rank):
        require(pypto.whole_blocks_limit(current().settings.tiles.vector[-1], dtype))
        require(*(_fits(name, _one_buffer(dtype), value.shape) for value in values))


def check_implied_copy(value: Value) -> None:
    """For the copy that the compiler adds to move a part of one argument into another."""
    tile, what = current().settings.tiles.vector, "this tile for a copy between arguments"
    if len(tile) == value.rank:  # otherwise the compiler chooses one
        note_unless(pypto.whole_blocks_limit(tile[-1], value.dtype), what)
        note_unless(_fits("the copy", _one_buffer(value.dtype), value.shape), what)
    elif not tile:
        _has_tile("a copy between arguments", value.rank)


def check_taken_rows(name: str, result: Value) -> None:
    """For a gather that reads global memory, so that only its result is in UB."""
    if _has_tile(name, result.rank):
        require(_fits(name, _one_buffer(result.dtype), result.shape))


def check_gather(value: Value, index: Value, axis: int) -> None:
    def room(tile: pypto_room.Sizes) -> list[pypto_room.Instruction]:
        rows = [*tile[:axis], value.shape[axis], *tile[axis + 1 :]]
        buffers = {"input": tile_bytes(rows, value.dtype), "result": tile_bytes(tile, value.dtype)}
        scratch = 2 * tile_bytes(tile[-1:], index.dtype)
        return [buffers | {"indices": tile_bytes(tile, index.dtype), "scratch": scratch}]

    if _has_tile("gather", index.rank):
        require(_fits("gather", room, index.shape))


def check_scatter(value: Value, index: Value, axis: int, has_source: bool) -> None:
    dtype = pypto_room.working_dtype("scatter", value.dtype)

    def room(tile: pypto_room.Sizes) -> list[pypto_room.Instruction]:
        chosen = [*map(min, tile, index.shape)]
        source = tile_bytes(chosen, dtype) + tile_bytes(chosen[-1:], index.dtype)
        buffers = {"target": tile_bytes(tile, dtype), "indices": tile_bytes(chosen, index.dtype)}
        return [buffers | {"source and scratch": source * has_source}]

    if _has_tile("scatter", value.rank):
        length = max(value.shape[axis], index.shape[axis])
        if current().settings.tiles.vector[axis] < length:
            advice = f"make the tile's size along axis {axis} at least {length}"
            note(Refusers.AT_LEAST_0_2_0, "a tile that cuts the axis of a scatter", advice)
        require(_fits("scatter", room, value.shape))


def check_scatter_update(target: Value, index: Value, source: Value) -> None:
    if target.rank not in (2, 4) or (index.rank, source.rank) != (2, target.rank):
        what = f"a scatter_update of {target.rank} axes by indices of {index.rank}"
        advice = "reshape the cache, the indices and the source to matrices"
        note(Refusers.AT_LEAST_0_2_0, what, advice)
    elif _has_tile("scatter_update", source.rank):
        tile, width, each = current().settings.tiles.vector, source.shape[-1], index.shape[1]
        is_uneven = source.rank == 2 and tile[0] % each and each % tile[0]
        if tile[source.rank - 1] != width or is_uneven:
            advice = f"it must hold rows of exactly {width}, as in [{each}, {width}]"
            note(Refusers.AT_LEAST_0_2_0, f"the tile {list(tile)} for scatter_update", advice)
        require(_fits("scatter_update", _one_buffer(source.dtype), source.shape))


def check_topk(value: Value, axis: int, k: int) -> None:
    if axis != value.rank - 1:
        note(Refusers.AT_LEAST_0_2_0, "topk along any axis but the last", "transpose its input")
    elif _has_tile("topk", value.rank):
        if k > (width := current().settings.tiles.vector[axis]):
            what = f"a topk of {k} on a tile of {width} columns"
            note(Refusers.AT_LEAST_0_2_0, what, f"give the tile at least {k}")
        room = partial(pypto_room.sort_room, dtype=value.dtype)
        note_unless(_fits("topk", room, value.shape), "this tile for topk")
