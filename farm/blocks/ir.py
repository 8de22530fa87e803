"""Blocks: what one block of a launch computes, as tiles in SSA form with structured control flow.

Every value is made once, by an op or as the argument of a region. A value whose shape is `()` is a
scalar. `Writer` has a method for each kind of op, which says what its operands and options mean.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from math import prod
from typing import Any

from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.source_lines import Line

Shape = tuple[int, ...]

# A pointer that was made from an integer, or chosen at run time, may lie in any memory. Its offset
# is then its address divided by the size of an element.
ANY_MEMORY = -1

FLOAT_FUNCTIONS = (
    *("floor", "ceil", "trunc", "rint", "round", "sqrt", "rsqrt", "erf", "erfc", "lgamma"),
    *("exp", "exp2", "expm1", "log", "log2", "log10", "log1p"),
    *("sin", "cos", "tan", "asin", "acos", "atan"),
    *("sinh", "cosh", "tanh", "asinh", "acosh", "atanh"),
)
UNARY = ("neg", "abs", "not", *FLOAT_FUNCTIONS)
COMPARISONS = ("eq", "ne", "lt", "le", "gt", "ge")
BINARY = (
    *("add", "sub", "mul", "pow"),
    *("div", "rem"),  # as in C: integers round towards zero, and `rem` has the dividend's sign
    *("max", "min", "fmax", "fmin"),  # the first two give NaN if either operand is NaN
    *("and", "or", "xor", "shl", "shr", "mulhi"),  # of integers; `shr` keeps a signed one's sign
    *("atan2", "hypot", "copysign", "nextafter"),
    *COMPARISONS,
)
INT32_END = 1 << 31
REDUCTIONS = ("add", "mul", "max", "min", "fmax", "fmin", "and", "or", "xor")
ATOMICS = ("add", "max", "min", "and", "or", "xor", "exchange", "compare_exchange")

VIEWS = ("broadcast", "reshape", "permute", "slice", "bitcast")  # these move no data
ACCESSES = ("load", "store", "atomic")
CONTROL = ("if", "for", "while")
EFFECTS = ("store", "atomic", "check", "print", "meet")


@dataclass(eq=False)
class Value:
    dtype: str
    shape: Shape = ()
    name: str = ""  # the user's name for it, if it has one
    op: Op | None = field(default=None, repr=False)  # None for the argument of a region

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def element_bytes(self) -> int:
        return ELEMENT_TYPES[self.dtype].size_bytes

    @property
    def is_float(self) -> bool:
        return ELEMENT_TYPES[self.dtype].is_float

    @property
    def kind(self) -> str:
        return self.op.kind if self.op else "argument"

    @property
    def number(self) -> Any:
        """The number that every element is, if that is a constant, and otherwise None."""
        return self.op.options["number"] if self.op and self.op.kind == "constant" else None


@dataclass(frozen=True)
class Access:
    """Which element of a memory each lane of a tile is, and which lanes take part.

    Lane `i` is the element `offset + sum(i * strides) + indices[i]`. It takes part if
    `starts <= i < stops` along every axis, and `mask[i]` holds. A start or a stop may be None, and
    may lie outside the tile. Offsets, strides, starts and stops are integer scalars. `indices` and
    `mask` have the tile's rank, and may have size 1 along any axis.
    """

    memory: int
    offset: Value
    strides: tuple[Value, ...]
    starts: tuple[Value | None, ...]
    stops: tuple[Value | None, ...]
    indices: Value | None = None
    mask: Value | None = None

    def values(self) -> list[Value]:
        parts = (self.offset, *self.strides, *self.starts, *self.stops, self.indices, self.mask)
        return [part for part in parts if part]

    def mapped(self, new: Callable[[Value], Value]) -> Access:
        return Access(
            self.memory,
            new(self.offset),
            tuple(map(new, self.strides)),
            tuple(start and new(start) for start in self.starts),
            tuple(stop and new(stop) for stop in self.stops),
            self.indices and new(self.indices),
            self.mask and new(self.mask),
        )

    @property
    def is_bounded(self) -> bool:
        return any(self.starts) or any(self.stops)


@dataclass(eq=False)
class Region:
    arguments: list[Value] = field(default_factory=list)
    ops: list[Op] = field(default_factory=list)
    yields: list[Value] = field(default_factory=list)

    def walk(self) -> Iterator[Op]:
        """Its ops in order, each followed by those of its own regions."""
        for op in self.ops:
            yield op
            for region in op.regions:
                yield from region.walk()

    def with_inner(self) -> list[Region]:
        """This region, and then every region that lies within it."""
        return [self, *(inner for op in self.walk() for inner in op.regions)]


@dataclass(eq=False)
class Op:
    kind: str
    operands: list[Value]
    results: list[Value]
    line: Line
    options: dict[str, Any] = field(default_factory=dict)
    access: Access | None = None
    regions: list[Region] = field(default_factory=list)

    @property
    def result(self) -> Value:
        return self.results[0]

    @property
    def function(self) -> str:
        return str(self.options.get("function", ""))

    @property
    def inputs(self) -> list[Value]:
        """All that it reads itself, which leaves out what its regions read."""
        return self.operands + self.access.values() if self.access else self.operands

    @property
    def shape(self) -> Shape:
        """The shape of the tile that a load, a store or an atomic moves."""
        return (self.results or self.operands)[0].shape

    def mapped(self, new: Callable[[Value], Value]) -> Op:
        """A copy that reads other inputs. It shares its results and regions with this op."""
        access = self.access and self.access.mapped(new)
        return replace(self, operands=list(map(new, self.operands)), access=access)


def text_of(region: Region) -> str:
    """A listing, for whoever debugs a pass."""
    numbers: dict[Value, int] = {}

    def named(value: Value | None) -> str:
        return f"%{value.name}{numbers.setdefault(value, len(numbers))}" if value else "-"

    def declared(values: list[Value]) -> str:
        return ", ".join(f"{named(v)}: {v.dtype}{list(v.shape) or ''}" for v in values)

    def lines(region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            words = [op.kind, *map(named, op.operands), *map(str, op.options.values())]
            if a := op.access:
                words.append(f"memory {a.memory} at {named(a.offset)}")
                for title in ("strides", "starts", "stops"):
                    words.append(f"{title} [{' '.join(map(named, getattr(a, title)))}]")
                words.append(f"indices {named(a.indices)} mask {named(a.mask)}")
            yield f"{indent}{declared(op.results)}{' = ' * bool(op.results)}{' '.join(words)}"
            for inner in op.regions:
                yield f"{indent}({declared(inner.arguments)}):"
                yield from lines(inner, indent + "    ")
                yield f"{indent}    yield {' '.join(map(named, inner.yields))}"

    return "\n".join(lines(region, ""))
