"""Folds constants, keeps uniform tiles as scalars, and computes equal values once."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any

from farm.blocks import numbers
from farm.blocks.ir import Op, Region, Shape, Value
from farm.blocks.rewriting import Rewriter

_NEUTRAL = {"add": 0, "sub": 0, "or": 0, "xor": 0, "shl": 0, "shr": 0, "mul": 1, "div": 1}
_COMMUTING = ("add", "mul", "and", "or", "xor")


def is_uniform(value: Value) -> bool:
    """Whether it is a scalar or a constant, or one of those repeated over a tile."""
    if value.op and value.op.kind == "broadcast":
        return not value.op.operands[0].shape
    return not value.shape or value.kind == "constant"


class Simplifier(Rewriter):
    """Simplifies each op as it is made, so the passes that extend this need not."""

    def __init__(self) -> None:
        super().__init__()
        self._open: list[tuple[Region, dict[tuple[Any, ...], Value]]] = [(self.region, {})]
        self._depths: dict[Value, int] = {}  # how many regions were open when a value was made

    @contextmanager
    def inside(self, region: Region) -> Iterator[Region]:
        self._open.append((region, {}))
        with super().inside(region):
            yield region
        self._open.pop()

    @contextmanager
    def beside(self, value: Value | None) -> Iterator[None]:
        """Add ops to the region in which `make` made a value, or else to the outermost."""
        all_open, self._open = self._open, self._open[: self._depths[value] if value else 1]
        with super().inside(self._open[-1][0]):
            yield
        self._open = all_open

    def rewrite(self, op: Op) -> Sequence[Value]:
        given = [self.new[operand] for operand in op.operands] if op.regions else []
        if op.kind == "if" and given[0].number is not None:
            return self.rewrite_ops(op.regions[not given[0].number])
        if op.kind == "for" and None not in (bounds := [value.number for value in given[:3]]):
            turns = len(range(*bounds)) if bounds[2] else 0
            if turns <= 1:
                self.new.update(zip(op.regions[0].arguments, [given[0], *given[3:]], strict=True))
                return self.rewrite_ops(op.regions[0]) if turns else given[3:]
        return self.rewrite_rest(op)

    def rewrite_rest(self, op: Op) -> Sequence[Value]:
        """As `rewrite`, for all but the control flow whose course is known."""
        return self.keep(op)

    def scalar_of(self, uniform: Value) -> Value:
        if not uniform.shape:
            return uniform
        assert uniform.op
        is_constant = uniform.kind == "constant"
        return (
            self.constant(uniform.number, uniform.dtype) if is_constant else uniform.op.operands[0]
        )

    def make(self, kind: str, dtype: str, shape: Shape, *operands: Value, **options: Any) -> Value:
        shape = tuple(shape)
        if kind == "constant":
            options = {"number": numbers.converted(options["number"], dtype)}
        elif simpler := self._simpler(kind, dtype, shape, operands, options):
            return simpler
        key = (kind, dtype, shape, operands, repr(options))  # the text tells -0.0 from 0.0
        for _, known in self._open:
            if key in known:
                return known[key]
        # In the outermost region, a constant is the same value for all.
        with self.beside(None) if kind == "constant" else nullcontext():
            value = self._open[-1][1][key] = super().make(kind, dtype, shape, *operands, **options)
            self._depths[value] = len(self._open)
        return value

    def _simpler(
        self, kind: str, dtype: str, shape: Shape, operands: Sequence[Value], options: Any
    ) -> Value | None:
        if kind == "iota" and shape == (1,):
            return self.constant(0, dtype, shape)
        if kind in ("broadcast", "reshape", "permute", "slice"):
            return self._simpler_view(kind, shape, operands[0])
        if kind not in ("map", "cast", "bitcast"):
            return None
        known = [operand.number for operand in operands]
        if kind == "cast" and known[0] is not None and not options["rounding"]:
            return self.constant(known[0], dtype, shape)
        if kind == "map" and (simpler := self._simpler_map(options["function"], dtype, operands)):
            return simpler
        if shape and all(map(is_uniform, operands)):
            scalar = self.make(kind, dtype, (), *map(self.scalar_of, operands), **options)
            return self.broadcast(scalar, shape)
        return None

    def _simpler_view(self, kind: str, shape: Shape, x: Value) -> Value | None:
        if x.number is not None:
            return self.constant(x.number, x.dtype, shape)
        if is_uniform(x) and (x.shape or kind != "broadcast"):
            return self.broadcast(self.scalar_of(x), shape)
        if x.shape and x.op and x.kind == kind and kind in ("broadcast", "reshape"):
            return (
                self.broadcast(x.op.operands[0], shape)
                if kind == "broadcast"
                else self.reshape(x.op.operands[0], shape)
            )
        return None

    def _simpler_map(self, function: str, dtype: str, operands: Sequence[Value]) -> Value | None:
        first, last = operands[0], operands[-1]
        if function == "select":
            is_known = first.number is not None or operands[1] is last
            return operands[1 if first.number else 2] if is_known else None
        known = [operand.number for operand in operands]
        if None not in known:
            number = numbers.folded(function, first.dtype, *known)
            return None if number is None else self.constant(number, dtype, first.shape)
        if len(operands) != 2 or first.is_float:
            return None
        for x, other in ((first, last), (last, first))[: 1 + (function in _COMMUTING)]:
            if other.number is None:
                continue
            keeps_all = function == "and" and dtype == "bool" and other.number
            if other.number == _NEUTRAL.get(function) or keeps_all:
                return x
            if other.number == 0 and function in ("mul", "and"):
                return other
        return None
