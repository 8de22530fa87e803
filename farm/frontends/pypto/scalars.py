"""Integers that PyPTO knows only at run time."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from farm.frontends.pypto.refusals.syntax import check_branch
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tracing import Trace
from farm.frontends.tracing.faults import fault
from farm.frontends.tracing.unknown_names import unknown_name

_CANCELLING = {f"__{name}__" for name in ("add", "radd", "sub", "rsub", "mul", "rmul", "neg")}
_LACKING_IN_0_2_0 = {
    **{"__and__": "&", "__or__": "|", "__xor__": "^"},
    **{"__pow__": "**", "__lshift__": "<<", "__rshift__": ">>"},
}
_SIZES: ContextVar[Mapping[str, int] | None] = ContextVar("sizes", default=None)


class SymbolicScalar(int):
    """An integer that PyPTO knows only at run time. A trace is made with its real value."""

    loop_range: range | None = None  # of a loop's index
    # What it would be if all that only the run knows had other values; None if it is a constant.
    shadow: int | None = None

    def __new__(cls, number: Any = 0, named_value: int | None = None) -> Any:
        """A name alone is a size that a kernel's tensors will give."""
        if isinstance(number, str) and named_value is None:
            return dynamic(number)
        return super().__new__(cls, number if named_value is None else named_value)

    def min(self, other: int) -> SymbolicScalar:
        return scalar_min(self, other)

    def max(self, other: int) -> SymbolicScalar:
        return scalar_max(self, other)

    def as_variable(self) -> None:
        """A hint to PyPTO's compiler."""

    def concrete(self) -> int:
        return int(self)

    def is_concrete(self) -> bool:
        return self.shadow is None

    is_immediate = is_concrete

    def is_symbol(self) -> bool:
        return False

    is_expression = is_symbol

    def __invert__(self) -> SymbolicScalar:
        return self == 0  # type: ignore[return-value]

    def __truediv__(self, other: Any) -> Any:
        """PyPTO's `/` on these is a whole division."""
        return self // int(other) if isinstance(other, int | NamedSize) else int(self) / other

    def __rtruediv__(self, other: Any) -> Any:
        return other // self if isinstance(other, int) else other / int(self)

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("SymbolicScalar", name)

    def __bool__(self) -> bool:
        if trace := Trace.active():
            trace.settings.enter_branch()
            if self.shadow is not None:
                check_branch(sys._getframe(1))
        return int(self) != 0

    __hash__ = int.__hash__


def unknown(number: int) -> SymbolicScalar:
    """A loop's index, a dynamic size or a loaded element."""
    scalar = SymbolicScalar(number)
    scalar.shadow = hash((number, 0))
    return scalar


def is_unknown(number: Any) -> bool:
    return isinstance(number, SymbolicScalar) and number.shadow is not None


def _derived(name: str, result: int, operands: Sequence[Any]) -> SymbolicScalar:
    """Unknowns can cancel in sums and products, so `i + 4 - i` is a constant, as it is to PyPTO."""
    scalar = SymbolicScalar(result)
    if any(map(is_unknown, operands)):
        if sign := _LACKING_IN_0_2_0.get(name):
            note(Refusers.AT_LEAST_0_2_0, f"`{sign}` of a symbolic scalar", "use + - * // and %")
        shadows = [each.shadow if is_unknown(each) else int(each) for each in operands]
        shadow = getattr(int, name)(*shadows) if name in _CANCELLING else hash((*shadows, result))
        scalar.shadow = None if shadow == result else shadow
    return scalar


def _staying_symbolic(name: str) -> Callable[..., Any]:
    def method(*operands: int) -> Any:
        result = getattr(int, name)(*operands)
        return _derived(name, result, operands) if isinstance(result, int) else result

    return method


class NamedSize:
    """A size that annotations name, or an expression of such. It has a value during a call."""

    def __init__(self, name: str, evaluate: Callable[[], Any]) -> None:
        self.name, self._evaluate = name, evaluate

    def __index__(self) -> int:
        return int(self._evaluate())

    def __bool__(self) -> bool:
        return bool(SymbolicScalar(int(self)))

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(SymbolicScalar(int(self)), name)

    def __repr__(self) -> str:
        return self.name


def dynamic(name: str) -> NamedSize:
    def evaluate() -> int:
        if name not in (sizes := _SIZES.get() or {}):
            raise fault(
                f"the size {name!r} has no value: no tensor of this call is annotated with it"
            )
        return sizes[name]

    return NamedSize(name, evaluate)


@contextmanager
def named_sizes(sizes: Mapping[str, int]) -> Iterator[None]:
    token = _SIZES.set(sizes)
    try:
        yield
    finally:
        _SIZES.reset(token)


def resolved(number: Any) -> Any:
    return SymbolicScalar(int(number)) if isinstance(number, NamedSize) else number


def _once_known(name: str) -> Callable[..., Any]:
    def method(*operands: Any) -> Any:
        def evaluate() -> Any:
            first, *others = map(resolved, operands)
            if others and isinstance(others[0], float):
                return getattr(float(first), name)(*others)
            return getattr(first, name)(*others)

        if _SIZES.get() is not None:
            return evaluate()
        is_of_sizes = all(isinstance(operand, int | NamedSize) for operand in operands)
        return NamedSize("an expression", evaluate) if is_of_sizes else NotImplemented

    return method


_ARITHMETIC = ("add", "sub", "mul", "floordiv", "mod", "pow", "and", "or", "xor")
_OPERATORS = (
    *_ARITHMETIC,
    *(f"r{name}" for name in _ARITHMETIC),
    *("neg", "pos", "abs", "lshift", "rshift", "eq", "ne", "lt", "le", "gt", "ge"),
)
for _name in _OPERATORS:
    setattr(SymbolicScalar, f"__{_name}__", _staying_symbolic(f"__{_name}__"))
for _name in (*_OPERATORS, "truediv", "rtruediv"):
    setattr(NamedSize, f"__{_name}__", _once_known(f"__{_name}__"))


def integers(what: str, values: Any) -> tuple[int, ...]:
    try:
        return tuple(int(operator.index(value)) for value in values)
    except TypeError:
        raise fault(f"{what} must be whole numbers, not {values!r}") from None


def scalar_min(a: int, b: int) -> SymbolicScalar:
    return _derived("min", min(integers("min's arguments", (a, b))), (a, b))


def scalar_max(a: int, b: int) -> SymbolicScalar:
    return _derived("max", max(integers("max's arguments", (a, b))), (a, b))


def ceildiv(a: int, b: int) -> int:
    return (a + b - 1) // b
