"""Maps and casts, written with what the vector unit has.

It lacks bfloat16 and int8 arithmetic, and most casts. Only some instructions take a scalar, or
repeat a row or a column, so the others need that operand written out as a tile.
"""

from collections.abc import Sequence
from typing import Any

from farm.blocks import ir
from farm.blocks.ir import Op, Region, Value
from farm.blocks.layout import repeated_axes
from farm.blocks.simplify import Simplifier, is_uniform

_BYTES = ("int8", "uint8")
_BITWISE = ("and", "or", "xor", "not")
_IN_FLOAT16 = (
    *("add", "sub", "mul", "neg", "abs", "sqrt", "rsqrt", "exp", "max", "min", "fmax", "fmin"),
    *ir.COMPARISONS,
)
_EXTREMES = ("max", "min", "fmax", "fmin")
_REPEATING = ("add", "sub", "mul", "div", "max", "min", "and", "or")
_TAKING_A_SCALAR = ("add", "sub", "mul", "max", "min")
_TAKING_A_SCALAR_LAST = ("div", "rem", "shl", "shr")


def _way_between(x: Value, dtype: str) -> str:
    """The dtype that a cast has to pass through last, or none if one instruction does it."""
    to = Value(dtype)
    if x.dtype == "bool":
        return {1: "float16", 8: "float32"}.get(to.element_bytes, "")
    if x.dtype in _BYTES and dtype not in (*_BYTES, "float16"):
        return "float32" if dtype == "bfloat16" or to.element_bytes == 8 else "float16"
    if dtype in _BYTES and (x.is_float or x.element_bytes == 8):
        return "int32"
    is_direct = "float32" in (x.dtype, dtype) or not (x.is_float or to.is_float)
    return "" if is_direct or x.dtype in _BYTES else "float32"


def _before_widening(x: Value, dtype: str) -> Value | None:
    """The tile of this dtype that `x` holds exactly, as floats."""
    while x.op and x.kind == "cast" and x.is_float:
        source = x.op.operands[0]
        if source.element_bytes >= x.element_bytes:
            break
        if source.dtype == dtype:
            return source
        x = source
    return None


class Lanes(Simplifier):
    def __init__(self, has_registers: bool) -> None:
        """A vector unit that `has_registers` lacks none of these."""
        super().__init__()
        self.has_registers = has_registers
        self._filled: dict[Value, Value] = {}
        self._widened: dict[Value, Value] = {}  # the float32 that a bfloat16 was computed as

    def run(self, region: Region) -> Region:
        found = super().run(region)
        found.ops.sort(key=lambda op: op.kind != "constant")
        for inner in found.with_inner():
            self._fill_early(inner)
        return found

    def _fill_early(self, region: Region) -> None:
        """A tile is filled where it is first named, which for a constant is at the very top."""
        waiting, ops = set(region.ops), []

        def add(op: Op | None) -> None:
            if op and op in waiting:
                waiting.remove(op)
                for x in op.inputs:
                    add(x.op)
                ops.append(op)

        for op in region.ops:
            add(op)
            if op.results and op.result in self._filled:
                add(self._filled[op.result].op)
        region.ops = ops

    def filled(self, x: Value) -> Value:
        """The same tile, with every lane written out."""
        if not (x.shape and (is_uniform(x) or repeated_axes(x))):
            return x
        assert x.op
        with self.beside(x):
            if x.dtype == "bool" and not is_uniform(x):  # bits cannot be repeated, but float16 can
                numbers = self.broadcast(self.cast(x.op.operands[0], "float16"), x.shape)
                tile = self.map("ne", self.copy(numbers), self.constant(0, "float16", x.shape))
            else:
                tile = self.copy(x)
        self._filled[x] = tile
        return tile

    def _unrepeated(self, operands: Sequence[Value]) -> list[Value] | None:
        """Smaller operands, if all of these repeat along the same axes."""
        sources = {x: x.op.operands[0] for x in operands if x.op and repeated_axes(x)}
        shapes = {source.shape for source in sources.values()}
        if len(shapes) != 1 or not all(x in sources or is_uniform(x) for x in operands):
            return None
        shape = shapes.pop()
        return [sources.get(x) or self.broadcast(self.scalar_of(x), shape) for x in operands]

    def converted(self, x: Value, dtype: str, rounding: str = "") -> Value:
        if is_uniform(x) or x.dtype == dtype:
            return self.cast(x, dtype, rounding)
        if smaller := self._unrepeated([x]):
            return self.broadcast(self.converted(smaller[0], dtype, rounding), x.shape)
        if self.has_registers:
            return self.cast(x, dtype, rounding)
        if dtype == "bool":
            return self.computed("ne", x, self.constant(0, x.dtype, x.shape))
        if x in self._widened:
            return self.converted(self._widened[x], dtype, rounding)
        if source := _before_widening(x, dtype):
            return source
        between = "" if rounding == "in_range" else _way_between(x, dtype)
        if x.dtype == "bool" and between:
            return self.cast(self.cast(x, between), dtype)
        return self.cast(self.converted(x, between) if between else x, dtype, rounding)

    def computed(self, function: str, *operands: Value, **options: Any) -> Value:
        """As `map`. The options are for the one instruction that gives the result."""
        last = operands[-1]
        if all(map(is_uniform, operands)):
            return self.map(function, *operands)
        if smaller := self._unrepeated(operands):
            return self.broadcast(self.computed(function, *smaller, **options), last.shape)
        if self.has_registers:
            return self.map(function, *operands)
        if function == "select":
            return self._selected(*operands)
        if wide := self._wide_dtype(function, last):
            return self._through(wide, function, operands)
        if function in ir.COMPARISONS:
            return self._compared(function, *operands)
        if function in ("fmax", "fmin"):
            return self._extreme(function[1:], *operands)
        if shorter := self._rearranged(function, operands, options):
            return shorter
        taken = [self._taken_by(function, x, n > 0) for n, x in enumerate(operands)]
        result = self.make("map", last.dtype, last.shape, *taken, function=function, **options)
        if function != "rem" or last.is_float:
            return result
        zero = self.constant(0, last.dtype, last.shape)  # even a constant divisor is tested for it
        return self.map("select", self.map("eq", self.filled(last), zero), zero, result)

    @staticmethod
    def _wide_dtype(function: str, x: Value) -> str:
        if x.dtype in _BYTES and function not in (*_BITWISE, "mulhi"):
            if function in ("shl", "shr", "abs"):
                return "int16"
            return "float16" if function in (*ir.COMPARISONS, *_EXTREMES) else "int32"
        is_lacking = x.dtype == "bfloat16" or (x.dtype == "float16" and function not in _IN_FLOAT16)
        return "float32" * (is_lacking and function != "nextafter")

    def _through(self, dtype: str, function: str, operands: Sequence[Value]) -> Value:
        narrow, wide = operands[0].dtype, [self.converted(x, dtype) for x in operands]
        if function in ir.COMPARISONS:
            return self.computed(function, *wide)
        if dtype == "float16":  # the result is one of the operands, so it needs no wrapping
            return self.cast(self.computed(function[-3:], *wide), narrow)
        if narrow in _BYTES and function in ("abs", "rem"):  # the compiler takes these in floats
            return self.cast(self.computed(function, *wide), narrow, "in_range")
        if narrow != "bfloat16":
            return self.converted(self.computed(function, *wide), narrow)
        # A chain stays in float32 tiles. Each step is still rounded, as the language defines it.
        exact = self.computed(function, *wide, rounds_to=narrow)
        result = self.converted(exact, narrow)
        self._widened[result] = exact
        return result

    def _taken_by(self, function: str, x: Value, is_last: bool) -> Value:
        if is_uniform(x):
            takes = function in _TAKING_A_SCALAR or (is_last and function in _TAKING_A_SCALAR_LAST)
            return x if takes else self.copy(x)
        can_repeat = function in _REPEATING and x.dtype != "bool" and x.element_bytes < 8
        return x if can_repeat and len(repeated_axes(x)) == 1 else self.filled(x)

    def _rearranged(
        self, function: str, operands: Sequence[Value], options: dict[str, Any]
    ) -> Value | None:
        first, last = operands[0], operands[-1]
        if function == "sub" and is_uniform(first) and first.dtype != "bool":
            minus_one = self.constant(-1, last.dtype, last.shape)
            negated = self.computed("mul", last, minus_one)
            if first.is_float and first.number == 0:  # adding it turns -0 into 0, so it must stay
                return self.make(
                    "map", last.dtype, last.shape, negated, first, function="add", **options
                )
            return self.computed("add", negated, first, **options)
        if function == "pow" and last.number == 2:
            return self.computed("mul", first, first, **options)
        for x, other in ((first, last), (last, first)) if first.is_float else ():
            if other.number == {"add": 0, "mul": 1}.get(function, "none") and not options:
                return x
            if function == "mul" and (divisor := _divisor_of_one(other)):
                return self.computed("div", x, divisor, **options)
        return None

    def _selected(self, mask: Value, a: Value, b: Value) -> Value:
        if a.dtype in _BYTES:
            wide = self._selected(mask, *(self.converted(x, "float16") for x in (a, b)))
            return self.cast(wide, a.dtype)
        if mask.number is not None:
            return self.map("select", mask, a, b)
        choices = (x if is_uniform(x) else self.filled(x) for x in (a, b))
        return self.map("select", self.filled(mask), *choices)

    def _compared(self, function: str, a: Value, b: Value) -> Value:
        is_equality = function in ("eq", "ne")
        if not a.is_float and a.element_bytes == 4 and not is_equality:
            # int32 has only a maximum, and a test for equality.
            larger, other = self.computed("max", a, b), a if function in ("lt", "ge") else b
            return self._compared("ne" if function[1] == "t" else "eq", larger, other)
        if not a.is_float and a.element_bytes >= 4 and is_equality and b.number == 0:
            zero = self.constant(0, "float32", a.shape)
            return self.map(function, self.cast(self.filled(a), "float32"), zero)
        return self.map(function, self.filled(a), self.filled(b))

    def _extreme(self, function: str, a: Value, b: Value) -> Value:
        """The instruction gives NaN if either operand is one, so two selects pass those over."""
        if not a.is_float:
            return self.computed(function, a, b)
        a_is_nan, b_is_nan = (self._compared("ne", x, x) for x in (a, b))
        either = self.computed(function, a, b)
        return self._selected(b_is_nan, a, self._selected(a_is_nan, b, either))


def _divisor_of_one(x: Value) -> Value | None:
    """The tile that `x` is the reciprocal of."""
    if not (x.op and x.kind == "map" and x.op.function == "div") or "rounds_to" in x.op.options:
        return None
    fill = x.op.operands[0].op
    is_one = fill and fill.kind == "copy" and fill.operands[0].number == 1
    return x.op.operands[1] if is_one else None
