"""Operations that keep, drop or fill elements by their places."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from math import inf, prod
from typing import Any

from farm.frontends.pypto.graph import Value
from farm.frontends.pypto.operations.applying import steps_for
from farm.frontends.pypto.operations.primitives import (
    Steps,
    axis_of,
    dense,
    is_float,
    nothing,
    places_along,
    temporary,
    user_tile,
    with_shape,
    write,
)
from farm.frontends.pypto.operations.shaping import full
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import integers
from farm.frontends.pypto.tensors import Tensor, number_for, value_of
from farm.frontends.pypto.tracing import current
from farm.frontends.tracing.faults import fault
from farm.frontends.tracing.unknown_names import named

# For each `pattern_mode`, the first element that is kept and the step to the next.
_PATTERNS = {1: (0, 2), 2: (1, 2), 3: (0, 4), 4: (1, 4), 5: (2, 4), 6: (3, 4), 7: (0, 1)}


def _triangle(name: str) -> Callable[..., Tensor]:
    def operation(input: Tensor, diagonal: int = 0) -> Tensor:
        value, (offset,) = value_of(input), integers("diagonals", [diagonal])
        if value.rank < 2:
            raise fault(f"{name} takes matrices, not {input}")
        do = steps_for(name, [value])
        rows, columns = (places_along(do, value, value.rank + axis) for axis in (-2, -1))
        edge = do("add", rows, offset) if offset else rows
        is_kept = do("le", *((edge, columns) if name == "triu" else (columns, edge)))
        return Tensor._of(do("select", is_kept, value, 0))

    return named(name, operation)


def _in_place(operation: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def in_place(input: Tensor, *arguments: Any, **keywords: Any) -> Tensor:
        input.move(operation(input, *arguments, **keywords))
        return input

    return named(f"{operation.__name__}_", in_place)


def fill(input: Tensor, other: Any) -> Tensor:
    return full(input.shape, other, input.dtype)


def one_hot(input: Tensor, num_classes: int) -> Tensor:
    value, (classes,) = value_of(input), integers("classes", [num_classes])
    if is_float(value.dtype) or classes < 1:
        raise fault(f"one_hot takes integers and a count of classes, not {input} and {classes}")
    column = value.rearranged([*range(value.rank), None])
    do = Steps(user_tile("one_hot", ((*value.shape, classes), "int64"), [column]))
    places = do.generate("iota", [], (*value.shape, classes), (*value.valid, classes), "int32")
    return Tensor._of(do("eq", column, places, dtype="int64"))


def pad(input: Tensor, pad: Sequence[int], mode: str = "constant", value: Any = 0.0) -> Tensor:
    """`pad` is (left, right, top, bottom). The padding starts where the valid part ends."""
    source, amounts = value_of(input), integers("pad", pad)
    is_legal = len(amounts) in (2, 4) and len(amounts) <= 2 * source.rank and mode == "constant"
    if not is_legal or any(amounts[::2]) or min(amounts) < 0:
        raise fault(
            f"pad takes (0, right) or (0, right, 0, bottom) and the mode 'constant', "
            f"not {list(amounts)} and {mode!r} for {input}"
        )
    if value not in (0, inf, -inf):
        note(Refusers.AT_LEAST_0_2_0, f"padding with {value}", "it takes 0 and infinities")
    added = [*[0] * source.rank, *amounts[::-2]][-source.rank :]
    shape, valid = (
        tuple(map(operator.add, sizes, added)) for sizes in (source.shape, source.valid)
    )
    do, number = (
        Steps(user_tile("pad", (shape, source.dtype), [source])),
        number_for(source.dtype, value or 0),
    )
    result = temporary("a padded tensor", shape, source.dtype, padded=True)
    write(result, [0] * source.rank, source)
    for axis, more in enumerate(added):  # a margin spans the margins of the axes after it
        margin = (*source.valid[:axis], more, *valid[axis + 1 :])
        start = [source.valid[axis] * (other == axis) for other in range(source.rank)]
        write(result, start, do.generate("copy", [number], margin, margin, source.dtype))
    return Tensor._of(current().read(result).cropped(valid))


def gathermask(input: Tensor, pattern_mode: int) -> Tensor:
    value = value_of(input)
    if pattern_mode not in _PATTERNS:
        raise fault(f"gathermask's pattern_mode is 1 to {len(_PATTERNS)}, not {pattern_mode}")
    first, step = _PATTERNS[pattern_mode]
    if value.shape[-1] % step:
        raise fault(f"pattern {pattern_mode} needs rows of a multiple of {step}, unlike {input}")
    shape = (*value.shape[:-1], value.shape[-1] // step)
    tile = user_tile("gathermask", (shape, value.dtype), [value])
    return Tensor._of(thinned(value, first, step, tile))


def thinned(value: Value, first: int, step: int, tile: Sequence[int]) -> Value:
    """One element of each whole group of `step` along the last axis."""
    shape, valid = ((*sizes[:-1], sizes[-1] // step) for sizes in (value.shape, value.valid))
    if 0 in valid:
        return nothing(shape, valid, value.dtype)
    rows, piece = prod(valid[:-1]), [*map(min, tile, value.valid)]
    source = dense(value, (rows, value.valid[-1]))
    tile, options = (prod(piece[:-1]), max(1, piece[-1] // step)), {"first": first, "step": step}
    op = current().record(
        "thin", (source,), (rows, valid[-1]), value.dtype, tile=tile, options=options
    )
    return with_shape(dense(Value.of(op), valid), shape)


def permute(input: Tensor, dims: Sequence[int]) -> Tensor:
    value = value_of(input)
    order = [axis_of(value, dim) for dim in integers("axes", dims)]
    if sorted(order) != list(range(value.rank)):
        raise fault(f"{list(dims)} is not an order of the {value.rank} axes of {input}")
    return Tensor._of(value.rearranged(order))


triu, tril = _triangle("triu"), _triangle("tril")
OPERATIONS: dict[str, Callable[..., Tensor]] = {
    function.__name__: function for function in (triu, tril, one_hot, pad, gathermask, permute)
}
METHODS = {function.__name__: function for function in map(_in_place, (triu, tril, fill))}
