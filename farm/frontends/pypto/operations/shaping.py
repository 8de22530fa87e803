"""Making tensors, looking at parts of them, and putting them together."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from math import ceil, prod
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pypto.enums import DataType
from farm.frontends.pypto.graph import Shape, Storage, Value
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    copied,
    dense,
    is_float,
    moving_tile,
    temporary,
    user_tile,
    with_shape,
    write,
)
from farm.frontends.pypto.refusals.guards import check_assembling
from farm.frontends.pypto.scalars import integers
from farm.frontends.pypto.tensors import (
    Tensor,
    dtype_of,
    number_for,
    plain_number,
    sizes_of,
    spelled,
    value_of,
)
from farm.frontends.pypto.tracing import cannot_be_dense, current
from farm.frontends.tracing.faults import fault, unsupported

MAX_CONCATENATED = 128


def _per_axis(what: str, numbers: Any, rank: int) -> Shape:
    result = integers(what, numbers)
    if len(result) != rank:
        raise fault(f"{what} {list(result)} must have {rank} entries, one for each axis")
    return result


def _valid(shape: Shape, valid_shape: Any) -> Shape:
    if valid_shape is None or valid_shape == []:
        return shape
    given = _per_axis("valid_shape", valid_shape, len(shape))
    return tuple(max(0, min(pair)) for pair in zip(given, shape, strict=True))


def view(
    input: Tensor,
    shape: Any = None,
    offsets: Any = None,
    *,
    valid_shape: Any = None,
    dtype: Any = None,
) -> Tensor:
    value = value_of(input)
    if isinstance(shape, DataType):
        shape, dtype = None, shape
    if dtype is not None:
        value = reinterpreted(value, dtype_of(dtype))
    sizes = value.shape if shape is None else sizes_of(_per_axis("shape", shape, value.rank))
    starts = _per_axis("offsets", [0] * value.rank if offsets is None else offsets, value.rank)
    wanted = _valid(sizes, valid_shape)
    # A view may overhang, but not start outside, nor call elements valid that are outside.
    needed = (1,) * value.rank if valid_shape is None else wanted
    spans = zip(starts, needed, value.shape, strict=True)
    if 0 not in needed and any(start < 0 or start + n > size for start, n, size in spans):
        raise fault(
            f"an access out of bounds: a view of {list(wanted)} at {list(starts)} "
            f"in shape {list(value.shape)}"
        )
    valid = [max(0, min(n, v - s)) for n, v, s in zip(wanted, value.valid, starts, strict=True)]
    return Tensor._of(value.window(starts, valid, sizes))


def reinterpreted(value: Value, dtype: str) -> Value:
    old, new = ELEMENT_TYPES[value.dtype].size_bytes, ELEMENT_TYPES[dtype].size_bytes
    if value.shape[-1] * old % new or value.valid[-1] * old % new:
        raise fault(f"rows of {value.valid[-1] * old} B cannot be viewed as {spelled(dtype)}")
    shape, valid = ((*sizes[:-1], sizes[-1] * old // new) for sizes in (value.shape, value.valid))
    source = value if value.is_empty else dense(value, (prod(value.valid),))
    if not source.is_whole or source.is_strided:
        source = copied(source)
    return Value.of(current().record("reinterpret", (source,), valid, dtype), shape)


def assemble(input: Any, offsets: Any, out: Any = None, parallel: bool = False) -> None:
    """`assemble(source, offsets, target)`, or `assemble([(source, offsets), ...], target)`."""
    pieces = [(input, offsets)]
    if not isinstance(input, Tensor):
        pieces, out, parallel = input, offsets, parallel or bool(out)
    value_of(out)
    for source, starts in [(value_of(tensor), starts) for tensor, starts in pieces]:
        check_assembling(source, out)
        write_into(out, starts, source, parallel)


def atomic_add(src: Tensor, offsets: Any, dst: Tensor) -> None:
    write_into(dst, offsets, value_of(src), function="add")


def write_into(
    out: Tensor, offsets: Any, source: Value, parallel: bool = False, function: str = ""
) -> None:
    target = out._storage()
    if (source.rank, source.dtype) != (target.rank, target.dtype):
        raise fault(
            f"assemble needs equal ranks and dtypes, not {spelled(source.dtype)} "
            f"{list(source.shape)} into {spelled(target.dtype)} {list(target.shape)}"
        )
    write(
        target,
        _per_axis("offsets", offsets, target.rank),
        source,
        parallel=parallel,
        function=function,
    )


def parse_index(key: Any, shape: Shape) -> tuple[list[int], list[int], list[int]]:
    """The starts and sizes that a subscript selects, and the axes that it keeps."""
    parts = list(key) if isinstance(key, tuple) else [key]
    gap = next((i for i, part in enumerate(parts) if part is ...), len(parts))
    parts[gap : gap + 1] = [slice(None)] * (len(shape) - len(parts) + (gap < len(parts)))
    if len(parts) != len(shape):
        raise fault(f"{len(parts)} indices are too many for shape {list(shape)}")
    starts, sizes, kept = [], [], []
    for axis, (part, size) in enumerate(zip(parts, shape, strict=True)):
        if part is None or isinstance(part, Tensor | list):
            raise unsupported(f"a subscript of type {type(part).__name__}")
        if isinstance(part, slice):
            if part.step is not None and integers("steps", [part.step]) != (1,):
                raise fault(f"a slice needs step 1, not {part.step}")
            ends = (
                0 if part.start is None else part.start,
                size if part.stop is None else part.stop,
            )
            start, stop = (end + size * (end < 0) for end in integers("a slice's ends", ends))
            kept.append(axis)
        else:
            (index,) = integers("indices", [part])
            if not -size <= index < size:
                raise fault(f"an access out of bounds: index {index} on an axis of {size}")
            start, stop = index % size, index % size + 1
        starts.append(start)
        sizes.append(stop - start)
    return starts, sizes, kept


def set_item(tensor: Tensor, key: Any, source: Any) -> None:
    if isinstance(source, Tensor) and (
        key is ... or (isinstance(key, slice) and key == slice(None))
    ):
        tensor.move(source)
        return
    target = tensor._bound()
    starts, sizes, kept = parse_index(key, target.shape)
    if not isinstance(source, Tensor):
        shape, number = sizes_of(sizes), number_for(target.dtype, source)
        steps = Steps(current().settings.tiles.vector[: len(shape)] + (1,) * len(shape))
        source = Tensor._of(steps.generate("copy", [number], shape, shape, target.dtype))
    value = value_of(source)
    if value.rank == len(kept) < target.rank:
        value = value.rearranged([kept.index(a) if a in kept else None for a in range(target.rank)])
    check_assembling(value, tensor)
    write_into(tensor, starts, value)


def reshape(input: Tensor, shape: Any, *, valid_shape: Any = None, inplace: bool = False) -> Tensor:
    value, sizes = value_of(input), integers("sizes", shape)
    count = prod(value.shape)
    known = abs(prod(sizes))
    if sizes.count(-1) == 1 and known:
        sizes = tuple(count // known if size == -1 else size for size in sizes)
    if prod(sizes_of(sizes)) != count:
        raise fault(f"shape {list(value.shape)} cannot be reshaped to {list(shape)}")
    result = value.reshaped(sizes)
    if inplace and input._names_storage and result is None and value.is_strided:
        raise cannot_be_dense(value, "reshaped in place")
    aliases = bool(inplace and result and input._names_storage)
    if aliases and isinstance(value.base, Storage):
        value.base.is_shared = True
    if result is None and value.valid == value.shape:
        result = dense(value, sizes)
    elif result is None:
        valid = _valid_after_reshape(value, sizes)
        wanted = valid if valid_shape is None else _valid(sizes, valid_shape)
        # If no padding is asked for, the valid part alone can be reshaped, and often need not move.
        if 0 < prod(valid) == prod(value.valid) and all(map(operator.le, wanted, valid)):
            return Tensor._of(with_shape(dense(value, valid), sizes).cropped(wanted))
        padded = temporary("a reshaped tensor", value.shape, value.dtype, padded=True)
        write(padded, [0] * value.rank, value)
        result = dense(current().read(padded), sizes)
        valid_shape = wanted
    return Tensor._of(result.cropped(_valid(sizes, valid_shape)), names_storage=aliases)


def _valid_after_reshape(value: Value, shape: Shape) -> Shape:
    """The valid part stays a box if each axis with an overhang starts a run of axes in the new
    shape too. Otherwise all of the result counts as valid, the former padding included."""
    valid = list(shape)
    for axis, (size, part) in enumerate(zip(value.shape, value.valid, strict=True)):
        if part < size:
            before = prod(value.shape[:axis])
            new = max(a for a in range(len(shape)) if prod(shape[:a]) <= before)
            rows, rest = divmod(part * prod(value.shape[axis + 1 :]), prod(shape[new + 1 :]))
            if rest or prod(shape[:new]) != before:
                return shape
            valid[new] = rows
    return tuple(valid)


def unsqueeze(input: Tensor, dim: int) -> Tensor:
    value = value_of(input)
    order: list[int | None] = [*range(value.rank)]
    order.insert(axis_of(value.with_rank(value.rank + 1), dim), None)
    return Tensor._of(value.rearranged(order))


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    value = value_of(input)
    low, high = sorted((axis_of(value, dim0), axis_of(value, dim1)))
    order = list(range(value.rank))
    order[low], order[high] = high, low
    # It is a pass of the vector cores, on tiles of the input.
    tile = moving_tile(value)
    return Tensor._of(Steps(tuple(tile[axis] for axis in order))("copy", value.rearranged(order)))


def concat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    if not 1 <= len(tensors) <= MAX_CONCATENATED:
        raise fault(f"concat takes 1 to {MAX_CONCATENATED} tensors, not {len(tensors)}")
    values = [value_of(tensor) for tensor in tensors]
    first, axis = values[0], axis_of(values[0], dim)
    if len({(v.dtype, v.rank, v.shape[:axis], v.shape[axis + 1 :]) for v in values}) > 1:
        raise fault(f"concat along axis {axis} needs equal dtypes and other sizes: {list(tensors)}")
    shape = (*first.shape[:axis], sum(v.shape[axis] for v in values), *first.shape[axis + 1 :])
    padded = any(value.valid != value.shape for value in values)
    result = temporary("a concatenation", shape, first.dtype, padded=padded)
    offsets, valid = [0] * first.rank, [0] * first.rank
    for value in values:
        write(result, offsets, value)
        if not value.is_empty:
            valid = [max(v, o + n) for v, o, n in zip(valid, offsets, value.valid, strict=True)]
        offsets[axis] += value.shape[axis]
    return Tensor._of(current().read(result).cropped(valid))


def fillpad(input: Tensor, mode: str = "constant", value: Any = 0) -> Tensor:
    source = value_of(input)
    if mode != "constant" or source.rank > 2:
        raise fault(f"fillpad takes 1 or 2 axes and the mode 'constant', not {input} and {mode!r}")
    if source.valid == source.shape:
        return Tensor._of(source)
    result = full(source.shape, value, input.dtype)
    write_into(result, [0] * source.rank, source)
    return result


def clone(input: Tensor) -> Tensor:
    return Tensor._of(copied(value_of(input)))


def expand_clone(input: Tensor, shape: Any, *, valid_shape: Any = None) -> Tensor:
    value, sizes = value_of(input), sizes_of(shape)
    value = value.with_rank(max(value.rank, len(sizes)))
    pairs = list(zip(value.shape, sizes, strict=False))
    if value.rank != len(sizes) or any(own not in (1, size) for own, size in pairs):
        raise fault(f"shape {list(value.shape)} does not expand to {list(sizes)}")
    reach = [size * part // own for (own, size), part in zip(pairs, value.valid, strict=True)]
    valid = tuple(map(min, reach, _valid(sizes, valid_shape)))
    do = Steps(user_tile("expand_clone", (sizes, value.dtype), [value]))
    return Tensor._of(do.generate("copy", [value.cropped(valid)], sizes, valid, value.dtype))


def full(size: Any, fill_value: Any, dtype: Any, *, valid_shape: Any = None) -> Tensor:
    shape, name = sizes_of(size), dtype_of(dtype)
    if isinstance(fill_value, float) and fill_value.is_integer() and not is_float(name):
        fill_value = int(fill_value)
    number, valid = number_for(name, fill_value), _valid(shape, valid_shape)
    do = Steps(user_tile("full", (shape, name)))
    return Tensor._of(do.generate("copy", [number], shape, valid, name))


def _filled(size: tuple[Any, ...], number: int, dtype: Any) -> Tensor:
    shape = size[0] if size and isinstance(size[0], Sequence) else size
    return full(shape, number, dtype or DataType("float32"))


def zeros(*size: Any, dtype: Any = None) -> Tensor:
    return _filled(size, 0, dtype)


def ones(*size: Any, dtype: Any = None) -> Tensor:
    return _filled(size, 1, dtype)


def arange(*bounds: Any) -> Tensor:
    """`arange([start,] end[, step])`: DT_INT32 from whole numbers, else DT_FP32."""
    numbers = list(map(plain_number, bounds))
    dtype = "int32" if all(isinstance(number, int) for number in numbers) else "float32"
    if not 1 <= len(numbers) <= 3 or numbers[2:] == [0]:
        raise fault("arange takes [start,] end[, step], with a step other than 0")
    numbers = [0, *numbers, 1] if len(numbers) == 1 else [*numbers, 1][:3]
    start, end, step = (number_for(dtype, number) for number in numbers)
    shape = sizes_of([ceil((end - start) / step)])
    do = Steps(user_tile("arange", (shape, dtype)))
    value = do.generate("iota", [], shape, shape, dtype)
    value = value if step == 1 else do("mul", value, step)
    return Tensor._of(do("add", value, start) if start else value)
