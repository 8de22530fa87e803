"""Writes blocks, one op at a time. A front end checks its user's types and shapes beforehand."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from math import prod
from typing import Any

from farm.blocks import ir
from farm.blocks.ir import Access, Op, Region, Shape, Value
from farm.device_sim.source_lines import Line


def like(value: Value) -> Value:
    """A new value of the same type and name, such as the argument of a loop's body."""
    return Value(value.dtype, value.shape, value.name)


def _folding(function: str) -> dict[str, Any]:
    """The compiler makes one instruction of a maximum, whether or not it passes over NaN."""
    if function in ("fmax", "fmin"):
        return {"function": function[1:], "skips_nan": True}
    return {"function": function}


class Writer:
    def __init__(self) -> None:
        self.region = Region()  # the one that ops are added to
        self.line: Line = ("", 0)  # the user's line that they come from

    def add(self, op: Op) -> Op:
        for result in op.results:
            result.op = op
        self.region.ops.append(op)
        return op

    def make(self, kind: str, dtype: str, shape: Shape, *operands: Value, **options: Any) -> Value:
        """Add an op that has one result."""
        result = Value(dtype, tuple(shape))
        return self.add(Op(kind, list(operands), [result], self.line, options)).result

    # Sources

    def constant(self, number: float, dtype: str, shape: Shape = ()) -> Value:
        """The number is rounded, or wrapped, to the dtype."""
        return self.make("constant", dtype, shape, number=number)

    def parameter(self, name: str, dtype: str) -> Value:
        """A scalar that each launch gives. No pass knows it, as no compiler would."""
        return self.make("parameter", dtype, (), name=name)

    def address(self, memory: int) -> Value:
        """The address of a memory's first byte, for a pointer that becomes an integer."""
        return self.make("address", "int64", (), memory=memory)

    def block_index(self, axis: int) -> Value:
        return self.make("block_index", "int32", (), axis=axis)

    def block_count(self, axis: int) -> Value:
        return self.make("block_count", "int32", (), axis=axis)

    def iota(self, size: int) -> Value:
        """0, 1, 2 and so on."""
        return self.make("iota", "int32", (size,))

    # Lane by lane

    def map(self, function: str, *operands: Value) -> Value:
        """One of `ir.UNARY` or `ir.BINARY`, or `select`, whose first operand is a bool.

        The operands have one shape and, but for that bool, one dtype. Integers wrap.
        """
        last = operands[-1]
        assert len(operands) == (function in ir.UNARY) + 2 * (function in ir.BINARY) or (
            function == "select" and operands[0].dtype == "bool"
        ), function
        assert all(x.shape == last.shape for x in operands), (function, operands)
        assert all(x.dtype == last.dtype for x in operands[-2:]), (function, operands)
        dtype = "bool" if function in ir.COMPARISONS else last.dtype
        return self.make("map", dtype, last.shape, *operands, function=function)

    def instruction(self, function: str, dtype: str, shape: Shape, *operands: Value) -> Value:
        """A map that is one of the vector unit's own functions, as `Builder.vector` has them.

        No pass rewrites it. Its operands are scalars or tiles, and may differ in dtype.
        """
        return self.make("map", dtype, shape, *operands, function=function, is_instruction=True)

    def cast(self, x: Value, dtype: str, rounding: str = "") -> Value:
        """Floats round to the nearest even, or towards zero to become integers. Integers wrap.

        A `rounding` of "trunc" narrows a float32 towards zero. A bool says whether `x` is not 0.
        One of "in_range" promises that no float has to wrap, which is costly for 8 bits.
        """
        return x if x.dtype == dtype else self.make("cast", dtype, x.shape, x, rounding=rounding)

    def copy(self, x: Value) -> Value:
        """The same tile, in a dense buffer of its own. Only passes need this."""
        return self.make("copy", x.dtype, x.shape, x)

    # Other views of the same elements

    def bitcast(self, x: Value, dtype: str) -> Value:
        """The same bits, as another dtype of the same size."""
        return x if x.dtype == dtype else self.make("bitcast", dtype, x.shape, x)

    def broadcast(self, x: Value, shape: Shape) -> Value:
        """`x` is a scalar, or has the same rank with size 1 along the axes that it repeats on."""
        assert not x.shape or all(a in (1, b) for a, b in zip(x.shape, shape, strict=True))
        return x if x.shape == tuple(shape) else self.make("broadcast", x.dtype, shape, x)

    def reshape(self, x: Value, shape: Shape) -> Value:
        """This also turns a tile of one element into a scalar, and a scalar into such a tile."""
        assert x.size == prod(shape), (x, shape)
        return x if x.shape == tuple(shape) else self.make("reshape", x.dtype, shape, x)

    def permute(self, x: Value, axes: Sequence[int]) -> Value:
        shape = tuple(x.shape[axis] for axis in axes)
        is_same = list(axes) == sorted(axes)
        return x if is_same else self.make("permute", x.dtype, shape, x, axes=tuple(axes))

    def slice(self, x: Value, starts: Sequence[Value], shape: Shape, steps: Shape) -> Value:
        """A window of the same rank. A step may be negative. It must start inside the tile."""
        return self.make("slice", x.dtype, shape, x, *starts, steps=tuple(steps))

    # Across lanes

    def insert(self, x: Value, part: Value, starts: Sequence[Value], steps: Shape) -> Value:
        """`x` with a window replaced by `part`, which has the same rank and dtype."""
        return self.make("insert", x.dtype, x.shape, x, part, *starts, steps=tuple(steps))

    def reduce(self, function: str, x: Value, axis: int) -> Value:
        """One of `ir.REDUCTIONS`, or `argmax` or `argmin`, which give the first place as int32.

        The axis is kept, with size 1. Floats are combined in float32, and rounded once.
        """
        shape = (*x.shape[:axis], 1, *x.shape[axis + 1 :])
        dtype = "int32" if function.startswith("arg") else x.dtype
        return self.make("reduce", dtype, shape, x, **_folding(function), axis=axis)

    def scan(self, function: str, x: Value, axis: int, reverse: bool = False) -> Value:
        """The running result of one of `ir.REDUCTIONS`, each element's own included."""
        return self.make(
            "scan", x.dtype, x.shape, x, **_folding(function), axis=axis, reverse=reverse
        )

    def sort(self, x: Value, axis: int, descending: bool) -> Value:
        return self.make("sort", x.dtype, x.shape, x, axis=axis, descending=descending)

    def pick(self, x: Value, places: Value, axis: int) -> Value:
        """As `torch.gather`. The places are int32, and have `x`'s sizes along the other axes."""
        return self.make("pick", x.dtype, places.shape, x, places, axis=axis)

    def dot(self, a: Value, b: Value, addend: Value | None = None) -> Value:
        """A product of rank 2 or 3. The result and the addend are float32, or int32 for int8."""
        dtype, shape = "float32" if a.is_float else "int32", (*a.shape[:-1], b.shape[-1])
        return self.make("dot", dtype, shape, a, b, *filter(None, [addend]))

    # Global memory

    def elements(self, memory: int, offsets: Value, mask: Value | None = None) -> Access:
        """The access to the elements at these int64 offsets. A pass finds their pattern."""
        rank, zero = len(offsets.shape), self.constant(0, "int64")
        if not rank:
            return Access(memory, offsets, (), (), (), mask=mask)
        return Access(memory, zero, (zero,) * rank, (None,) * rank, (None,) * rank, offsets, mask)

    def load(self, access: Access, dtype: str, shape: Shape, other: Value | None = None) -> Value:
        """Lanes that take no part get `other`, which has the tile's type, or else are undefined."""
        result = Value(dtype, tuple(shape))
        self.add(Op("load", [other] if other else [], [result], self.line, access=access))
        return result

    def store(self, access: Access, x: Value) -> None:
        self.add(Op("store", [x], [], self.line, access=access))

    def load_window(self, window: int, dtype: str, shape: Shape) -> Value:
        """In place of an access, it names a view of a tensor, which is given as it is emitted."""
        return self.make("load", dtype, shape, window=window)

    def store_window(self, window: int, x: Value, adds: bool = False) -> None:
        self.add(Op("store", [x], [], self.line, {"window": window, "adds": adds}))

    def atomic(self, function: str, access: Access, x: Value, *expected: Value) -> Value:
        """One of `ir.ATOMICS`. It gives the old elements. `compare_exchange` has `expected`."""
        options, old = {"function": function}, Value(x.dtype, x.shape)
        return self.add(Op("atomic", [x, *expected], [old], self.line, options, access)).result

    # Control flow

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        """Add ops to a region, which sees the values made so far. The caller sets its yields."""
        outer, self.region = self.region, region
        try:
            yield region
        finally:
            self.region = outer

    def if_(self, condition: Value, then: Region, otherwise: Region) -> list[Value]:
        """The condition is a bool scalar. Both regions yield the same types."""
        results = list(map(like, then.yields))
        return self.add(
            Op("if", [condition], results, self.line, {}, None, [then, otherwise])
        ).results

    def for_(
        self, start: Value, stop: Value, step: Value, initial: Sequence[Value], body: Region
    ) -> list[Value]:
        """As `range`, over scalars of one dtype.

        The body's arguments are the index and then the carried values, which it yields anew.
        """
        operands, results = [start, stop, step, *initial], list(map(like, body.arguments[1:]))
        return self.add(Op("for", operands, results, self.line, regions=[body])).results

    def while_(self, initial: Sequence[Value], test: Region, body: Region) -> list[Value]:
        """Each region has its own arguments for the carried values. `test` yields one bool."""
        results = list(map(like, body.arguments))
        return self.add(
            Op("while", list(initial), results, self.line, regions=[test, body])
        ).results

    # Reports

    def check(self, condition: Value, message: str) -> None:
        """It is a fault, with this message, if any lane of the bool `condition` is false."""
        self.add(Op("check", [condition], [], self.line, {"message": message}))

    def print(self, prefix: str, x: Value | None = None, as_hex: bool = False) -> None:
        options = {"prefix": prefix, "as_hex": as_hex}
        self.add(Op("print", [x] if x else [], [], self.line, options))
