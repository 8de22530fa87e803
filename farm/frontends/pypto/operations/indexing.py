"""Operations whose addresses depend on data: subscripts, gathers and scatters."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from math import prod
from typing import Any

import numpy as np

from farm.device_sim import KernelFault
from farm.device_sim.views import dense_strides
from farm.frontends.pypto.graph import Shape, Storage, Value
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    copied,
    counting,
    dense,
    is_float,
    moving_tile,
    nothing,
    with_shape,
    write,
)
from farm.frontends.pypto.operations.shaping import parse_index, view
from farm.frontends.pypto.scalars import unknown
from farm.frontends.pypto.tasks.lowering import lower
from farm.frontends.pypto.tensors import Tensor, number_for, value_of
from farm.frontends.pypto.tracing import cannot_be_dense, current, own_tile
from farm.frontends.tracing.faults import fault, unsupported
from farm.kernels.targets.pypto import spelled

_MOST_PAGES = 32 * 1024  # the table must fit UB


def get_item(tensor: Tensor, key: Any) -> Any:
    if isinstance(key, slice) and isinstance(key.stop, Tensor):  # `t[dim:index]`
        return gather(tensor, key.start, key.stop)
    starts, sizes, kept = parse_index(key, tensor._bound().shape)
    # An empty slice, such as a sequence of length 0 gives, is a view with nothing valid.
    valid = sizes if min(sizes) < 1 else None
    part = value_of(view(tensor, [max(1, size) for size in sizes], starts, valid_shape=valid))
    return Tensor._of(part.rearranged(kept)) if kept else _element(part)


def _element(part: Value) -> float:
    """One element's value. A trace that has read one is valid only for this call's data."""
    trace = current()
    if part.is_empty:
        raise fault("an access out of bounds: the element is outside the tensor's valid shape")
    trace.read_data = True
    base = part.base
    if isinstance(base, Storage) and trace.arguments.get(base) == "input" and base.last_write < 0:
        data = trace.call.tensors[list(trace.arguments).index(base)]
        number = data.reshape(part.frame)[part.starts].item()
    elif (whole := _computed_whole(part)) is not None:
        number = whole.reshape(part.frame)[part.starts].item()
    else:
        number = _computed(part).item()
    return number if is_float(part.dtype) else unknown(int(number))


def _computed_whole(part: Value) -> np.ndarray | None:
    """All of `part`'s base, kept for the next element; None if some of it is still unwritten."""
    trace, base = current(), part.base
    version = base.last_write if isinstance(base, Storage) else -1
    if version >= part.time:
        return None
    if (base, version) not in trace.computed:
        trace.computed[base, version] = None
        with suppress(KernelFault):
            trace.computed[base, version] = _computed(trace.read(Value.of(base)))
    return trace.computed[base, version]


def _computed(value: Value) -> np.ndarray:
    """The kernel so far is lowered with a further output, to which the value is written."""
    trace = current()
    recorded = len(trace.ops)
    if is_float(value.dtype):
        value = Steps(own_tile(value.valid)).cast(value, "float32")
    result = Storage("element", value.valid, value.dtype, starts_written=False)
    write(Value.of(result), [0] * value.rank, value)
    ops, trace.ops = trace.ops, trace.ops[:recorded]
    program, _ = lower(
        ops, {**trace.arguments, result: "output"}, trace.call, trace.settings.stitching
    )
    return trace.replay(program)


def checked_indices(index: Value, size: int) -> tuple[Steps, Value]:
    """Steps on the indices' tile, and a mask of the indices that are inside their axis."""
    if is_float(index.dtype) or index.dtype == "bool":
        raise fault(f"indices must be integers, not {spelled(index.dtype)}")
    do = Steps(own_tile(index.valid))
    return do, do("min", do("le", 0, index), do("lt", index, size))


def positions_of(index: Value, shape: Shape, axis: int) -> Value:
    """Where each index points in the flattened tensor; -1, which the engine refuses, if outside."""
    sizes = zip(index.valid, shape, strict=False)
    if index.rank != len(shape) or any(n > size for a, (n, size) in enumerate(sizes) if a != axis):
        raise fault(f"indices of shape {list(index.valid)} do not suit shape {list(shape)}")
    if prod(shape) >= 2**31:
        raise unsupported("indexing a tensor of 2**31 elements or more")
    index, strides = index.without_overhang(), dense_strides(shape)
    do, inside = checked_indices(index, shape[axis])
    position = do("mul", index, strides[axis], dtype="int32")
    for other, size in enumerate(index.valid):
        if other != axis and size > 1:
            along = counting(size).rearranged(
                [0 if a == other else None for a in range(index.rank)]
            )
            position = do("add", position, do("mul", along, strides[other]))
    return dense(do("select", inside, position, -1), (prod(index.valid),))


def take(table: Value, positions: Value) -> Value:
    shape = (positions.valid[0], table.valid[1])
    return Value.of(current().record("take", (table, positions), shape, table.dtype))


def put(
    table: Value, positions: Value, rows: Value, function: str = "copy", tile: Shape = ()
) -> None:
    """`tile` may say how many rows a task moves."""
    rows = copied(rows) if rows.memory is table.memory else rows
    more = {"target": table, "function": function, "tile": tile}
    current().record("put", (rows, positions), table.valid, table.dtype, **more)


def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    value, indices = value_of(input), value_of(index)
    if indices.is_empty:
        return Tensor._of(Steps(own_tile(indices.valid))("copy", indices, dtype=value.dtype))
    positions = positions_of(indices, value.valid, axis_of(value, dim))
    taken = take(dense(value, (prod(value.valid), 1)), positions)
    return Tensor._of(with_shape(dense(taken, indices.valid), indices.shape))


def scatter_(
    input: Tensor, dim: int, index: Tensor, src: Any, *, reduce: str | None = None
) -> Tensor:
    if reduce not in (None, "add", "multiply"):
        raise fault(f"scatter's reduce is 'add' or 'multiply', not {reduce!r}")
    indices, dtype = value_of(index).without_overhang(), value_of(input).dtype
    if indices.is_empty:
        return input
    if isinstance(src, Tensor):
        source = value_of(src)
        fits = source.rank == indices.rank and source.cropped(indices.valid).valid == indices.valid
        if not fits or source.dtype != dtype:
            raise fault(f"scatter cannot put {src} into {input} by indices {list(indices.valid)}")
        source = source.cropped(indices.valid)
    else:
        shape, number = indices.valid, number_for(dtype, src)
        source = Steps(own_tile(shape)).generate("copy", [number], shape, shape, dtype)
    target = input._storage()
    axis, table = axis_of(target, dim), as_rows(target, 1)
    # Only a sum can be made atomically. Within one layer along the axis, no two indices meet.
    layers = indices.valid[axis] if reduce == "multiply" else 1
    shape = (*indices.valid[:axis], indices.valid[axis] // layers, *indices.valid[axis + 1 :])
    for layer in range(layers):
        offsets = [layer * (a == axis) for a in range(indices.rank)]
        positions = positions_of(indices.window(offsets, shape, shape), target.shape, axis)
        rows = dense(source.window(offsets, shape, shape), (prod(shape), 1))
        if reduce == "multiply":
            rows = Steps(own_tile(rows.valid))("mul", rows, take(current().read(table), positions))
        put(table, positions, rows, "add" if reduce == "add" else "copy")
    return input


def scatter(
    input: Tensor, dim: int, index: Tensor, src: Any, *, reduce: str | None = None
) -> Tensor:
    return scatter_(Tensor._of(value_of(input)), dim, index, src, reduce=reduce)


def as_rows(storage: Value, width: int) -> Value:
    rows = replace(storage, valid=storage.shape).reshaped((prod(storage.shape) // width, width))
    if rows is None:
        raise cannot_be_dense(storage, "scattered into")
    return rows


def _is_cache_passed_twice(value: Value) -> bool:
    """PyPTO updates such an argument in place even through a plain reshape."""
    cache = value.base
    if not (isinstance(cache, Storage) and value.is_whole and value.time > cache.last_write):
        return False
    spans = [(p.offset_bytes, p.end_bytes) for each in cache.sharers if (p := each.placement)]
    return len(spans) > len(set(spans)) and not value.is_strided


def scatter_update(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """In place: row `index[i]` of the input, taken as a matrix, becomes row i of `src`."""
    input._names_storage |= _is_cache_passed_twice(value_of(input))
    indices, source, target = value_of(index), value_of(src), input._storage()
    count, width = prod(indices.valid), target.shape[-1]
    if axis_of(target, dim) != target.rank - 2:
        raise unsupported(f"scatter_update along axis {dim}, rather than -2,")
    if (source.dtype, source.valid[-1], prod(source.valid)) != (target.dtype, width, count * width):
        raise fault(f"scatter_update cannot put {src} into {count} rows of {input}")
    if count:
        table = as_rows(target, width)
        if indices.dtype != "int32":  # a wider index could wrap round to a row that exists
            do, inside = checked_indices(indices, table.valid[0])
            indices = do("select", inside, indices, -1, dtype="int32")
        rows = prod(map(min, moving_tile(source), source.valid[:-1]))
        put(table, dense(indices, (count,)), dense(source, (count, width)), tile=(rows,))
    return input


def gather_in_ub(
    param: Tensor, indices: Tensor, block_table: Tensor, block_size: int, axis: int
) -> Tensor:
    """Rows of a paged cache. They are counted in the storage behind `param`, past any view."""
    source, tokens, pages = map(value_of, (param, indices, block_table))
    if axis_of(source, axis) != 0 or source.rank != 2:
        raise fault(f"a paged gather takes the rows of a matrix, not axis {axis} of {param}")
    for table in (tokens, pages):
        if (table.dtype, table.rank, table.shape[0]) != ("int32", 2, 1):
            given = f"{spelled(table.dtype)} {list(table.shape)}"
            raise fault(
                f"a paged gather's indices and block table are DT_INT32 [1, n], not {given}"
            )
    if pages.valid[1] > _MOST_PAGES:
        raise unsupported(f"a block table of more than {_MOST_PAGES:,} pages")
    if block_size < 1:
        raise fault(f"a block size is positive, not {block_size}")
    shape, valid = (tokens.shape[1], source.shape[1]), (tokens.valid[1], source.valid[1])
    if tokens.is_empty or source.is_empty:
        valid = (0, valid[1])
        return Tensor._of(nothing(shape, valid, source.dtype))
    if (down := source.axes[0]) is not None:
        reach = (source.frame[down] - source.starts[down], valid[1])
        source = source.window((0, 0), reach, reach)
    operands = (source, tokens.rearranged([1]), pages.rearranged([1]))
    options = {"block_size": int(block_size)}
    op = current().record("take", operands, valid, source.dtype, options=options)
    return Tensor._of(Value.of(op, shape))


def gather_in_l1(
    src: Tensor,
    indices: Tensor,
    block_table: Tensor,
    block_size: int,
    size: int,
    is_b_matrix: bool,
    is_trans: bool,
) -> Tensor:
    """The two flags only say how a matmul will use the rows."""
    columns = view(src, [value_of(src).shape[0], size], [0, 0])
    return gather_in_ub(columns, indices, block_table, block_size, -2)
