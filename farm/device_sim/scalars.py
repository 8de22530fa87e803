"""Integers that are known only as a core runs: loop counters, and arithmetic on them."""

from __future__ import annotations

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from farm.device_sim import isa
from farm.device_sim.program import KernelError

# A loop's length is estimated from the typical values of its bounds, which these functions compute.
# A remainder counts as half its divisor: the true one is often 0 at the middle of a loop.
_TYPICAL: dict[int, Callable[..., int]] = {
    isa.LOOKUP: lambda address, place, length: 0,  # the caller knows the table
    isa.RECALL: lambda address, place, length: 0,
    isa.APPLY: lambda a, b, function: 0,  # the caller works it out
    isa.MOVE: lambda a: a,
    isa.ADD: operator.add,
    isa.SUBTRACT: operator.sub,
    isa.MULTIPLY: operator.mul,
    isa.MULTIPLY_ADD: lambda a, b, addend: a * b + addend,
    isa.DIVIDE: lambda a, b: a // (b or 1),
    isa.MODULO: lambda a, b: min(a, (b - 1) // 2),
    isa.MINIMUM: min,
    isa.LESS: operator.lt,
    isa.EQUAL: operator.eq,
}


class Index:
    """A register. Arithmetic on it emits an instruction where the expression stands."""

    __slots__ = ("at_most", "register", "text", "typical")

    def __init__(self, text: Text, register: int, at_most: int | None = None) -> None:
        self.text = text
        self.register = register
        self.at_most = at_most
        self.typical = 0  # its value when every enclosing loop is halfway through

    def __add__(self, other: Int) -> Int:
        return self if is_constant(other, 0) else self.text.compute(isa.ADD, self, other)

    def __sub__(self, other: Int) -> Int:
        return self if is_constant(other, 0) else self.text.compute(isa.SUBTRACT, self, other)

    def __rsub__(self, other: Int) -> Int:
        return self.text.compute(isa.SUBTRACT, other, self)

    def __mul__(self, other: Int) -> Int:
        if is_constant(other, 0):
            return 0
        return self if is_constant(other, 1) else self.text.compute(isa.MULTIPLY, self, other)

    def __floordiv__(self, other: Int) -> Int:
        return self if is_constant(other, 1) else self.text.compute(isa.DIVIDE, self, other)

    def __rfloordiv__(self, other: Int) -> Int:
        return self.text.compute(isa.DIVIDE, other, self)

    def __mod__(self, other: Int) -> Int:
        return 0 if is_constant(other, 1) else self.text.compute(isa.MODULO, self, other)

    def __rmod__(self, other: Int) -> Int:
        return self.text.compute(isa.MODULO, other, self)

    def __lt__(self, other: Int) -> Int:
        return self.text.compute(isa.LESS, self, other)

    def __gt__(self, other: Int) -> Int:
        return self.text.compute(isa.LESS, other, self)

    def __le__(self, other: Int) -> Int:
        return self < other + 1

    def __ge__(self, other: Int) -> Int:
        return self > other - 1

    def __eq__(self, other: Any) -> Any:
        return self.text.compute(isa.EQUAL, self, other)

    def __ne__(self, other: Any) -> Any:
        return 1 - (self == other)

    def __bool__(self) -> bool:
        raise KernelError("a loop index has no value yet: use `with builder.when(condition):`")

    def __repr__(self) -> str:
        return f"r{self.register}"

    __radd__ = __add__
    __rmul__ = __mul__


Int = int | Index


def is_constant(value: Int, constant: int) -> bool:
    return not isinstance(value, Index) and value == constant


def encode_all(values: Iterable[Int]) -> list[int]:
    """Encode values as scalar operands. Calling `encode` for each would slow every build."""
    return [2 * x.register + 1 if isinstance(x, Index) else 2 * operator.index(x) for x in values]


def encode(value: Int) -> int:
    return encode_all((value,))[0]


def at_most(value: Int) -> int | None:
    return value.at_most if isinstance(value, Index) else value


def typical(value: Int) -> int:
    return value.typical if isinstance(value, Index) else int(value)


def minimum(a: Int, b: Int) -> Int:
    index = a if isinstance(a, Index) else b
    if not isinstance(index, Index):
        return min(a, b)  # type: ignore[type-var]
    result = index.text.compute(isa.MINIMUM, a, b)
    result.at_most = min((x for x in (at_most(a), at_most(b)) if x is not None), default=None)
    return result


def maximum(a: Int, b: Int) -> Int:
    return a + b - minimum(a, b)


def multiply_add(a: Int, b: Int, addend: Int) -> Int:
    """`a * b + addend`, in one instruction where it takes two."""
    if isinstance(a, Index) and (isinstance(b, Index) or b not in (0, 1)):
        return a.text.compute(isa.MULTIPLY_ADD, a, b, addend)
    return a * b + addend


def clipped(start: Int, size: int, total: int) -> Int:
    """The extent of the tile at `start`, a multiple of `size`, on an axis of `total`."""
    return size if total % size == 0 else minimum(size, total - start)


def ceil_div(a: Any, b: int) -> Any:
    return (a + (b - 1)) // b


def round_up(value: int, multiple: int) -> int:
    return ceil_div(value, multiple) * multiple


class Text:
    """The instructions emitted so far, and their control flow."""

    def __init__(self, locate: Callable[[], tuple[str, int]]) -> None:
        self.rows: list[list[int]] = []
        self.lines: list[tuple[str, int] | None] = []
        self.next_register = self.registers = 2
        self.open_blocks = 0
        self.repeats = 1.0  # about how often, over all cores, the next instruction will run
        self.instructions = 0.0  # the sum of that over the device instructions so far
        self._locate = locate

    def emit(self, opcode: int, *operands: int) -> list[int]:
        row = [opcode, *operands, 0, 0, 0, 0, 0][: isa.INSTRUCTION_WIDTH]
        self.rows.append(row)
        if opcode < isa.FIRST_DEVICE_OPCODE:
            self.lines.append(None)
        else:
            self.lines.append(self._locate())
            self.instructions += self.repeats
        return row

    def new_register(self) -> Index:
        self.next_register += 1
        if self.next_register > self.registers:
            self.registers = self.next_register
        return Index(self, self.next_register - 1)

    def compute(self, opcode: int, *operands: Int) -> Index:
        result = self.new_register()
        self.emit(opcode, result.register, *encode_all(operands))
        typicals = [x.typical if isinstance(x, Index) else int(x) for x in operands]
        result.typical = _TYPICAL[opcode](*typicals)
        return result

    def loop(self, start: Int, stop: Int, step: int, turns: float | None = None) -> Iterator[Int]:
        """`turns` is a core's mean number of iterations, if the caller knows it."""
        if step < 1:
            raise KernelError(f"a loop's step must be positive, not {step}")
        if not isinstance(start, Index) and not isinstance(stop, Index) and stop - start <= step:
            yield from range(start, stop, step)
            return
        counter = self.new_register()
        head = self.emit(isa.LOOP, counter.register, encode(start), encode(stop))
        body = len(self.rows)
        first, outer_repeats = typical(start), self.repeats
        length = max(1, ceil_div(typical(stop) - first, step))
        counter.typical = first + (length - 1) // 2 * step
        self.repeats *= length if turns is None else turns
        self.open_blocks += 1
        yield counter
        self.repeats = outer_repeats
        self.open_blocks -= 1
        self.emit(isa.REPEAT, counter.register, encode(step), encode(stop), body)
        head[isa.LOOP_JUMP] = len(self.rows)

    @contextmanager
    def when(self, condition: Int) -> Iterator[None]:
        if not isinstance(condition, Index) and condition:
            yield
            return
        skip = self.emit(isa.SKIP_UNLESS, 0, encode(condition))
        yield
        skip[isa.SKIP_JUMP] = len(self.rows)


class Rotor:
    """A counter that wraps around. Its first `next` gives 0."""

    def __init__(self, text: Text, length: int) -> None:
        self._length = length
        self.position: Int = text.compute(isa.MOVE, length - 1) if length > 1 else 0

    def next(self) -> Int:
        if isinstance(self.position, Index):
            self.position.text.emit(isa.ROTATE, self.position.register, encode(self._length))
        return self.position


class Variable:
    """A number that a core keeps from one turn of a loop to the next."""

    def __init__(self, text: Text, start: Int) -> None:
        self.value = text.compute(isa.MOVE, start)

    def set(self, number: Int) -> None:
        self.value.text.emit(isa.MOVE, self.value.register, encode(number))
