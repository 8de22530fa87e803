"""Sorting: each tile of a row keeps its best values, which are merged until one tile is left."""

from __future__ import annotations

from math import nan, prod

from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.scalars import round_up
from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.indexing import gather, scatter_
from farm.frontends.pypto.operations.patterns import thinned
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    counting,
    dense,
    is_float,
    moving_tile,
    nothing,
    places_along,
    temporary,
    with_shape,
    write,
)
from farm.frontends.pypto.operations.shaping import reinterpreted
from farm.frontends.pypto.tensors import Tensor, value_of
from farm.frontends.pypto.tracing import current, own_tile
from farm.frontends.tracing.faults import fault, unsupported
from farm.kernels.targets.pypto import spelled

_MOST_KEPT = isa.MOST_SORTED // 2  # of a tile, or merging would never end


def topk(
    input: Tensor, k: int, dim: int | None = None, largest: bool = True
) -> tuple[Tensor, Tensor]:
    """Sorted values and DT_INT32 indices. Of equal values the first wins."""
    value, k = value_of(input), int(k)
    axis = axis_of(value, -1 if dim is None else dim)
    size = value.valid[axis]
    if not 1 <= k <= value.shape[axis]:
        raise fault(f"topk cannot take {k} of {value.shape[axis]} values")
    shape = (*value.shape[:axis], k, *value.shape[axis + 1 :])
    k = min(k, size)  # a row with fewer valid values gives as few
    valid = (*value.valid[:axis], k, *value.valid[axis + 1 :])
    if value.is_empty:
        values, indices = (nothing(shape, valid, dtype) for dtype in (value.dtype, "int32"))
        return Tensor._of(values), Tensor._of(indices)
    order = [*(other for other in range(value.rank) if other != axis), axis]
    rows = dense(value.rearranged(order), (prod(value.valid) // size, size))
    # The user's tile says how many rows, and how much of each, a task takes.
    tile = [*map(min, current().settings.tiles.vector, value.valid), *value.valid][: value.rank]
    piece = (prod(tile) // tile[axis], tile[axis])
    found = (_best if k <= _MOST_KEPT else _best_in_rounds)(rows, None, k, bool(largest), piece)
    moved = tuple(valid[old_axis] for old_axis in order)
    back = [*map(order.index, range(value.rank))]
    values, indices = (with_shape(dense(result, moved).rearranged(back), shape) for result in found)
    return Tensor._of(values), Tensor._of(indices)


def argsort(input: Tensor, dim: int | None = None, descending: bool = False) -> Tensor:
    value = value_of(input)
    return topk(input, value.shape[axis_of(value, -1 if dim is None else dim)], dim, descending)[1]


def sort32(input: Tensor, index: int | None = None) -> Tensor:
    """Sorts each run of 32 in a row downwards. Each value is followed by its place's int32 bits."""
    value = _float32_rows("sort32", input)
    shape, valid = ((*sizes[:-1], 2 * sizes[-1]) for sizes in (value.shape, value.valid))
    if value.is_empty:
        return Tensor._of(nothing(shape, valid, value.dtype))
    rows, size = prod(value.valid[:-1]), value.valid[-1]
    matrix, pairs = dense(value, (rows, size)), temporary("sorted pairs", (rows, size), "int64")
    whole = size - size % isa.SORTED_RUN
    for start, width in ((0, whole), (whole, size - whole)):
        if width:
            part = matrix.window((0, start), (rows, width), (rows, width))
            write(pairs, (0, start), _sorted_pairs(part, start + int(index or 0)))
    pairs = dense(reinterpreted(current().read(pairs), value.dtype), valid)
    return Tensor._of(with_shape(pairs, shape))


def _sorted_pairs(part: Value, first_place: int) -> Value:
    """Each int64 holds a value's bits in its low half, and the value's place in its high half."""
    run = min(part.valid[1], isa.SORTED_RUN)
    runs = dense(part, (prod(part.valid) // run, run))
    values, places = (
        dense(found, part.valid) for found in _best(runs, None, run, True, (runs.valid[0], run))
    )
    do = Steps(own_tile(part.valid))
    starts = do("mul", do("div", places_along(do, part, 1), run), run)
    high = do("shl", do("add", places, do("add", starts, first_place)), 32, dtype="int64")
    return do("or", high, do("and", reinterpreted(values, "int32"), 2**32 - 1, dtype="int64"))


def mrgsort(input: Tensor, mergesize: int) -> Tensor:
    """Merges the sorted runs of `sort32`'s pairs, until each row is one run."""
    value = _float32_rows("mrgsort", input)
    pairs = Tensor._of(reinterpreted(value, "int64"))
    keys = Tensor._of(thinned(value, 0, 2, moving_tile(value)))
    merged = gather(pairs, -1, argsort(keys, descending=True))
    return Tensor._of(reinterpreted(value_of(merged), value.dtype))


def _float32_rows(name: str, input: Tensor) -> Value:
    if (value := value_of(input)).dtype != "float32":
        raise unsupported(f"{name} of a {spelled(value.dtype)} tensor")
    return value


def _best(
    values: Value, indices: Value | None, k: int, largest: bool, piece: tuple[int, int]
) -> tuple[Value, Value]:
    """`indices` are the values' places in the original rows, if they have moved."""
    rows, size = values.valid
    width = min(size, isa.MOST_SORTED, max(piece[1], isa.MERGED_RUNS * k))
    height = min(rows, piece[0], isa.MOST_SORTED // round_up(width, isa.SORTED_RUN))
    shape = (rows, size // width * k + min(k, size % width))
    kept = temporary("topk's values", shape, values.dtype)
    operands = (values, indices) if indices else (values,)
    more = {"tile": (height, width), "target": kept, "options": {"k": k, "largest": largest}}
    op = current().record("sort", operands, shape, "int32", **more)
    found = current().read(kept), Value.of(op)
    return found if width == size else _best(*found, k, largest, piece)


def _best_in_rounds(
    values: Value, indices: None, k: int, largest: bool, piece: tuple[int, int]
) -> tuple[Value, Value]:
    """For a large k. Each round replaces what it finds with the worst value and the index -1."""
    shape, dtype = values.valid, values.dtype
    worst = nan if is_float(dtype) and not largest else ELEMENT_TYPES[dtype].extremes[not largest]
    places = [counting(shape[1]).with_rank(2)]
    labels = Steps(own_tile(shape)).generate("copy", places, shape, shape, "int32")
    rest = Tensor._of(values), Tensor._of(labels)
    results = [
        temporary("topk's result", (shape[0], k), result_dtype) for result_dtype in (dtype, "int32")
    ]
    for done in range(0, k, _MOST_KEPT):
        found = _best(
            value_of(rest[0]), value_of(rest[1]), min(_MOST_KEPT, k - done), largest, piece
        )
        for result, part, tensor, mark in zip(results, found, rest, (worst, -1), strict=True):
            write(result, [0, done], part)
            if done + _MOST_KEPT < k:
                scatter_(tensor, 1, Tensor._of(found[1]), mark)
    return current().read(results[0]), current().read(results[1])
