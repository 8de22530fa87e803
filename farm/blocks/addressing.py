"""Turns tiles of offsets into strides, and masks into bounds, as far as they have that form.

What is left of the offsets is the access's `indices`, and makes it a gather or a scatter.
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from farm.blocks.ir import INT32_END, Access, Op, Region, Shape, Value
from farm.blocks.rewriting import carried
from farm.blocks.simplify import Simplifier, is_uniform
from farm.blocks.writer import like

_OFFSET_DTYPES = ("int32", "int64")
_Limits = tuple[Value | None, ...]


class Pattern(NamedTuple):
    """Lane `i` of a tile is `offset + sum(i * strides) + rest[i]`. `rest` may have axes of 1."""

    offset: Value
    strides: tuple[Value, ...]
    rest: Value | None = None


class Bounds(NamedTuple):
    """A mask that holds between the starts and the stops, if `gate` holds."""

    starts: _Limits
    stops: _Limits
    gate: Value | None = None


def _kept_axes(old: Shape, new: Shape) -> list[int | None] | None:
    """The old axis that each new one is, if a reshape only adds and drops axes of size 1."""
    if [size for size in old if size > 1] != [size for size in new if size > 1]:
        return None
    long_axes = (axis for axis, size in enumerate(old) if size > 1)
    return [next(long_axes) if size > 1 else None for size in new]


def _range_axis(pattern: Pattern) -> int | None:
    """The axis along which it counts in ones, if it is no more than a range plus a scalar."""
    steps = [stride.number for stride in pattern.strides]
    is_range = steps.count(1) == 1 and steps.count(0) == len(steps) - 1 and not pattern.rest
    return steps.index(1) if is_range else None


def _runs_down(op: Op) -> bool:
    """Whether a load's or a store's columns are contiguous in memory, and not its rows."""
    assert op.access
    down, across = (stride.number for stride in op.access.strides[-2:])
    return op.kind != "atomic" and down == 1 != across and min(op.shape[-2:]) > 1


class Addressing(Simplifier):
    def __init__(self) -> None:
        super().__init__()
        self._patterns: dict[Value, Pattern] = {}
        self._bounds: dict[Value, Bounds] = {}
        self._intricate: set[Value] = set()  # tiles that are more than a range plus scalars
        self._zero = self.constant(0, "int64")

    def rewrite_rest(self, op: Op) -> Sequence[Value]:
        if op.kind == "if":
            return self._branch(op)
        if op.regions:
            return self._loop(op)
        if op.access:
            copy = op.mapped(self.new.__getitem__)
            assert copy.access
            copy.access = self._access(copy.access, op.kind == "load")
            copy.results = list(map(like, op.results))
            if len(op.shape) > 1 and not op.access.indices and _runs_down(copy):
                return self._turned(copy)
            return self.add(copy).results
        results = self.keep(op)
        for value in results:
            if value.op is None or is_uniform(value) or value.op.regions:
                continue
            if value.dtype in _OFFSET_DTYPES and value not in self._patterns:
                if pattern := self._find_pattern(value.op, value):
                    self._patterns[value] = pattern
                tiles = [x for x in value.op.operands if not is_uniform(x)]
                is_simple = value.op.function in ("", "add") and len(tiles) < 2
                if not (is_simple and self._intricate.isdisjoint(tiles)):
                    self._intricate.add(value)
            elif value.dtype == "bool" and (bounds := self._find_bounds(value.op, value)):
                self._bounds[value] = bounds
        return results

    def _access(self, access: Access, is_load: bool) -> Access:
        if access.indices:
            offset, strides, rest = self._pattern(access.indices)
            strides = tuple(map(self._sum, access.strides, strides))
            access = replace(
                access, offset=self._sum(access.offset, offset), strides=strides, indices=rest
            )
        # A gather cannot be cut short, so its mask stays a tile.
        can_cut = access.strides and not (is_load and access.indices)
        if access.mask and can_cut and (bounds := self._bounds_of(access.mask)):
            starts, stops, gate = self._both(Bounds(access.starts, access.stops), bounds)
            if gate:
                whole = stops[0] or self.constant(access.mask.shape[0], "int64")
                stops = (self.map("select", gate, whole, self._zero), *stops[1:])
            access = replace(access, starts=starts, stops=stops, mask=None)
        return replace(access, mask=None) if access.mask and access.mask.number else access

    def _turned(self, op: Op) -> Sequence[Value]:
        """Move a window in the order in which it lies in memory, and transpose the tile."""
        old, rank = op.access, len(op.shape)
        assert old
        axes = (*range(rank - 2), rank - 1, rank - 2)

        def swapped(items: tuple[Any, ...]) -> tuple[Any, ...]:
            return tuple(items[axis] for axis in axes)

        strides, starts, stops = map(swapped, (old.strides, old.starts, old.stops))
        access = Access(old.memory, old.offset, strides, starts, stops)
        tiles = [self.permute(x, axes) for x in op.operands]
        if op.kind == "store":
            self.store(access, *tiles)
            return []
        return [self.permute(self.load(access, op.result.dtype, swapped(op.shape), *tiles), axes)]

    # Offsets

    def _sum(self, a: Value, b: Value) -> Value:
        return self.map("add", self.cast(a, "int64"), self.cast(b, "int64"))

    def _pattern(self, value: Value) -> Pattern:
        zeros = (self._zero,) * len(value.shape)
        if is_uniform(value):
            return Pattern(self.cast(self.scalar_of(value), "int64"), zeros)
        return self._patterns.get(value) or Pattern(self._zero, zeros, value)

    def _wrapped(self, value: Value) -> Pattern | None:
        """Patterns add in int64. This is the value's, with an int32 range's start as it wraps.

        A range that wraps halfway has no pattern. If only a launch shows that, it is a fault.
        """
        axis = _range_axis(pattern := self._pattern(value))
        if value.dtype != "int32" or axis is None:
            return pattern
        first, length = self.cast(pattern.offset, "int32"), value.shape[axis]
        if first.number is not None and first.number + length > INT32_END:
            return None
        offset = self.make("cast", "int64", (), first, rounding="", range_length=length)
        return pattern._replace(offset=offset)

    def _on_rest(self, function: str, a: Value, b: Value) -> Value:
        """The loop that gathers works this out as it goes, so it takes no buffer."""
        shape = tuple(map(max, a.shape, b.shape or a.shape))
        wide = [
            x
            if x.dtype == "int64"
            else self.make("cast", "int64", x.shape, x, rounding="", is_address=True)
            for x in (a, b)
        ]
        operands = [self.broadcast(x, shape) for x in wide]
        return self.make("map", "int64", shape, *operands, function=function, is_address=True)

    def _scaled(self, pattern: Pattern, factor: Value) -> Pattern:
        offset, *strides = (self.map("mul", x, factor) for x in (pattern.offset, *pattern.strides))
        rest = pattern.rest and self._on_rest("mul", pattern.rest, factor)
        return Pattern(offset, tuple(strides), rest)

    def _added(self, a: Pattern, b: Pattern) -> Pattern:
        rest = self._on_rest("add", a.rest, b.rest) if a.rest and b.rest else a.rest or b.rest
        strides = tuple(map(self._sum, a.strides, b.strides))
        return Pattern(self._sum(a.offset, b.offset), strides, rest)

    def _difference(self, a: Value, b: Value) -> Pattern:
        minus_one = self.constant(-1, "int64")
        return self._added(self._pattern(a), self._scaled(self._pattern(b), minus_one))

    def _find_pattern(self, op: Op, value: Value) -> Pattern | None:
        if op.kind == "iota":
            return Pattern(self._zero, (self.constant(1, "int64"),))
        if not op.operands or op.operands[0].dtype not in _OFFSET_DTYPES:
            return None
        x, function = op.operands[0], op.function * (op.kind == "map")
        if op.kind == "cast":
            if value.element_bytes >= x.element_bytes:
                return self._wrapped(x)
            pattern = self._pattern(x)
            offset = self.cast(self.cast(pattern.offset, value.dtype), "int64")  # narrowing wraps
            return None if pattern.rest else pattern._replace(offset=offset)
        if function == "add":
            return self._added(*map(self._pattern, op.operands))
        if function == "sub":
            return self._difference(*op.operands)
        if function == "neg":
            return self._scaled(self._pattern(x), self.constant(-1, "int64"))
        if function == "shl" and op.operands[1].number is not None:
            factor = self.constant(1 << (op.operands[1].number & 63), "int64")
            return self._scaled(self._pattern(x), factor)
        if function == "mul":
            for a, b in (op.operands, op.operands[::-1]):
                factor, strides, rest = self._pattern(b)
                if not rest and all(stride is self._zero for stride in strides):
                    return self._scaled(self._pattern(a), factor)
        return self._viewed(op, value, self._pattern(x))

    def _viewed(self, op: Op, value: Value, pattern: Pattern) -> Pattern | None:
        (offset, strides, rest), old = pattern, op.operands[0].shape
        if op.kind == "broadcast":
            return pattern
        if op.kind == "permute":
            axes = op.options["axes"]
            return Pattern(
                offset, tuple(strides[a] for a in axes), rest and self.permute(rest, axes)
            )
        if op.kind == "reshape" and (kept := _kept_axes(old, value.shape)) is not None:
            if rest:
                rest = self.reshape(rest, tuple(1 if a is None else rest.shape[a] for a in kept))
            return Pattern(
                offset, tuple(self._zero if a is None else strides[a] for a in kept), rest
            )
        if op.kind == "reshape" and len(old) == 1 and not rest:
            steps, size = [], value.size
            for length in value.shape:
                size //= length
                steps.append(self.constant(size * (length > 1), "int64"))
            return Pattern(offset, tuple(self.map("mul", strides[0], step) for step in steps))
        return None

    # Masks

    def _bounds_of(self, mask: Value) -> Bounds | None:
        if is_uniform(mask):
            unbounded = (None,) * len(mask.shape)
            return Bounds(unbounded, unbounded, None if mask.number else self.scalar_of(mask))
        return self._bounds.get(mask)

    def _both(self, a: Bounds, b: Bounds) -> Bounds:
        def tighter(function: str) -> Callable[[Value | None, Value | None], Value | None]:
            def of(x: Value | None, y: Value | None) -> Value | None:
                return self.map(function, self.cast(x, y.dtype), y) if x and y else x or y

            return of

        starts, stops = (
            map(tighter("max"), a.starts, b.starts),
            map(tighter("min"), a.stops, b.stops),
        )
        return Bounds(tuple(starts), tuple(stops), tighter("and")(a.gate, b.gate))

    def _find_bounds(self, op: Op, mask: Value) -> Bounds | None:
        function = op.function * (op.kind == "map")
        if function in ("lt", "le", "ge", "eq"):
            return self._compared(function, *op.operands)
        parts = [self._bounds_of(x) if x.dtype == "bool" else None for x in op.operands]
        if function in ("and", "mul") and parts[0] and parts[1]:
            return self._both(parts[0], parts[1])
        if op.kind not in ("broadcast", "permute", "reshape") or not parts[0]:
            return None
        starts, stops, gate = parts[0]
        if op.kind == "broadcast":  # an axis of size 1 has no bounds
            return parts[0]
        axes = op.options.get("axes") or _kept_axes(op.operands[0].shape, mask.shape)
        if axes is None:
            return None
        starts, stops = (tuple(None if a is None else x[a] for a in axes) for x in (starts, stops))
        return Bounds(starts, stops, gate)

    def _compared(self, function: str, a: Value, b: Value) -> Bounds | None:
        """The compiler finds a bound only in a simple range, on the left, against a scalar."""
        if a.dtype not in _OFFSET_DTYPES or a in self._intricate or not is_uniform(b):
            return None
        if not (pattern := self._wrapped(a)) or (axis := _range_axis(pattern)) is None:
            return None
        limit = self.map("sub", self._pattern(b).offset, pattern.offset)
        beyond = self._sum(limit, self.constant(1, "int64"))
        start = limit if function in ("ge", "eq") else None
        stop = {"lt": limit, "ge": None}.get(function, beyond)
        starts, stops = (
            tuple(x if n == axis else None for n in range(len(a.shape))) for x in (start, stop)
        )
        return Bounds(starts, stops)

    # Control flow. A tile that only moves as a whole keeps its pattern, whose offset is carried.

    def _branch(self, op: Op) -> Sequence[Value]:
        regions, moved = list(map(self.rewritten, op.regions)), {}
        for number, result in enumerate(op.results):
            if result.shape and result.dtype in _OFFSET_DTYPES:
                patterns = []
                for region in regions:
                    with self.inside(region):
                        patterns.append(self._pattern(region.yields[number]))
                if patterns[0][1:] == patterns[1][1:]:
                    moved[number] = patterns[0]
                    for region, pattern in zip(regions, patterns, strict=True):
                        region.yields.append(pattern.offset)
        self.line = op.line
        results = self.if_(self.new[op.operands[0]], *regions)
        self._follow(moved, results)
        return results[: len(op.results)]

    def _follow(self, moved: dict[int, Pattern], values: Sequence[Value]) -> None:
        """The last of the values are the offsets of the tiles that move as a whole."""
        offsets = values[len(values) - len(moved) :]
        for (number, pattern), offset in zip(moved.items(), offsets, strict=True):
            self._patterns[values[number]] = pattern._replace(offset=offset)

    def _loop(self, op: Op) -> Sequence[Value]:
        moved = {
            number: self._pattern(self.new[initial])
            for number, (_, (initial, _)) in enumerate(carried(op))
            if initial.shape and initial.dtype in _OFFSET_DTYPES
        }
        while True:  # assume that they all do, until that is borne out
            regions = [self._loop_region(inner, len(op.results), moved) for inner in op.regions]
            with self.inside(body := regions[-1]):
                ends = {number: self._pattern(body.yields[number]) for number in moved}
            # The compiler carries the addresses of a gather as a whole tile, if they move.
            kept = {
                n: pattern
                for n, pattern in moved.items()
                if pattern[1:] == ends[n][1:] and not pattern.rest
            }
            if len(kept) == len(moved):
                break
            moved = kept
        body.yields += [pattern.offset for pattern in ends.values()]
        operands = [*map(self.new.__getitem__, op.operands), *(p.offset for p in moved.values())]
        results = [*map(like, op.results), *(Value("int64") for _ in moved)]
        self._follow(
            moved, self.add(Op(op.kind, operands, results, op.line, regions=regions)).results
        )
        return results[: len(op.results)]

    def _loop_region(self, region: Region, count: int, moved: dict[int, Pattern]) -> Region:
        arguments = [*map(like, region.arguments), *(Value("int64") for _ in moved)]
        self.new.update(zip(region.arguments, arguments, strict=False))
        self._follow(moved, arguments[len(region.arguments) - count :])
        with self.inside(Region(arguments)) as copy:
            copy.yields = self.rewrite_ops(region)
        return copy
