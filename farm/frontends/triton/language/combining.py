"""`reduce`, `associative_scan` and `map_elementwise`, which take a function of the user's."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from farm.blocks import ir
from farm.blocks.ir import Region, Value
from farm.frontends.triton.language.casts import converted
from farm.frontends.triton.language.compilation import error, lacking, writer
from farm.frontends.triton.language.shapes import (
    get_element,
    part_along,
    ravel,
    replaced_along,
    squeeze,
    with_element,
    zeros,
)
from farm.frontends.triton.language.tensors import (
    builtin,
    checked_axis,
    common_shape,
    listed,
    method,
    reshaped,
    spread,
    tensor,
    to_tensor,
    wrapped,
)


class LaneFunction:
    """A function of scalars, and what one trial call shows of it."""

    def __init__(self, function: Callable[..., Any], operands: Sequence[tensor]) -> None:
        self.function = partial(writer().call, function)
        self.arguments = [x.holding(Value(x.handle.dtype)) for x in operands]
        with writer().inside(Region()) as self.region:
            self.results = [to_tensor(x) for x in listed(self.function(*self.arguments))]

    def native_reductions(self) -> list[str]:
        """For each result, the one op that combines its own two arguments; or else nothing."""
        names = []
        for place, result in enumerate(self.results):
            op, own = result.handle.op, self.arguments[place :: len(self.results)]
            if not op or op.kind != "map" or set(op.operands) != {x.handle for x in own}:
                return []
            names.append(op.function * (op.function in ir.REDUCTIONS))
        return names if all(names) else []

    def __call__(self, *tiles: tensor) -> list[tensor]:
        shape = tiles[0].shape
        if not shape or all(op.kind in ("map", "cast", "constant") for op in self.region.ops):
            return [spread(to_tensor(x), shape) for x in listed(self.function(*tiles))]
        rows = list(map(ravel, tiles))

        def one_lane(index: Value, outputs: list[Value]) -> list[Value]:
            lane = wrapped(index)
            results = listed(self.function(*(get_element(row, lane) for row in rows)))
            pairs = zip(outputs, results, strict=True)
            return [with_element(wrapped(output), lane, x).handle for output, x in pairs]

        blank = [zeros(rows[0].shape, x.dtype).handle for x in self.results]
        outputs = writer().repeat(range(rows[0].numel), blank, one_lane)
        return [reshaped(wrapped(output), shape) for output in outputs]


def along(x: Any, axis: int | None) -> tuple[tensor, int]:
    """The tile and the axis that a reduction works on. None stands for all of the elements."""
    x = to_tensor(x)
    return (ravel(x), 0) if axis is None else (x, checked_axis(axis, len(x.shape)))


def finished(result: tensor, rank: int, axis: int | None, keep_dims: bool) -> tensor:
    """Give a reduction of a tile of this rank the shape that the user asked for."""
    if axis is None:
        return reshaped(result, (1,) * rank if keep_dims else ())
    return result if keep_dims else squeeze(result, axis)


def _combiner(function: Callable[..., Any], tiles: Sequence[tensor]) -> LaneFunction:
    if len({x.shape for x in tiles}) > 1:
        raise error(f"tiles that are combined together need one shape, not {list(tiles)}")
    combine = LaneFunction(function, [*tiles, *tiles])
    if len(combine.results) != len(tiles):
        raise error(f"combine_fn must return {len(tiles)} values, not {len(combine.results)}")
    return combine


def _in_order(
    combine: LaneFunction, tiles: Sequence[tensor], axis: int, reverse: bool, scans: bool
) -> list[tensor]:
    """Combine one slice after another. A scan keeps every running result, a reduction the last."""
    places, count = range(tiles[0].shape[axis])[:: -1 if reverse else 1], len(tiles)

    def step(index: Value, carried: list[Value]) -> list[Value]:
        place, before = wrapped(index), list(map(wrapped, carried))
        results = combine(*before[:count], *(part_along(x, axis, place) for x in tiles))
        totals = [converted(new, x.dtype, new.shape) for new, x in zip(results, tiles, strict=True)]
        kept = zip(before[count:], totals, strict=False)
        return [x.handle for x in (*totals, *(replaced_along(a, axis, place, b) for a, b in kept))]

    initial = [part_along(x, axis, places[0]) for x in tiles] + list(tiles) * scans
    results = writer().repeat(places[1:], [x.handle for x in initial], step)
    return list(map(wrapped, results[-count:]))


def _as_given(input: Any, results: list[tensor]) -> Any:
    return tuple(results) if isinstance(input, tuple | list) else results[0]


@method
def reduce(input: Any, axis: int | None, combine_fn: Any, keep_dims: bool = False) -> Any:
    tiles, axes = zip(*(along(x, axis) for x in listed(input)), strict=True)
    combine = _combiner(combine_fn, tiles)
    if native := combine.native_reductions():
        pairs = zip(native, tiles, strict=True)
        results = [wrapped(writer().reduce(name, x.handle, axes[0])) for name, x in pairs]
    else:
        results = _in_order(combine, tiles, axes[0], reverse=False, scans=False)
    rank = len(to_tensor(listed(input)[0]).shape)
    return _as_given(input, [finished(x, rank, axis, keep_dims) for x in results])


@method
def associative_scan(input: Any, axis: int, combine_fn: Any, reverse: bool = False) -> Any:
    tiles = listed(input)
    combine, axis = _combiner(combine_fn, tiles), checked_axis(axis, len(tiles[0].shape))
    if native := combine.native_reductions():
        pairs = zip(native, tiles, strict=True)
        results = [wrapped(writer().scan(name, x.handle, axis, bool(reverse))) for name, x in pairs]
    else:
        results = _in_order(combine, tiles, axis, reverse, scans=True)
    return _as_given(input, results)


@builtin
def map_elementwise(scalar_fn: Any, *args: Any, pack: int = 1) -> Any:
    shape = common_shape(args)
    tiles = [spread(to_tensor(x), shape) for x in args]
    if pack != 1:
        raise lacking("map_elementwise with pack other than 1")
    results = LaneFunction(scalar_fn, tiles)(*tiles)
    return results[0] if len(results) == 1 else tuple(results)
