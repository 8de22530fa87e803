"""`tl.constexpr` as the host sees it. Inside a kernel, a constant is the plain Python value."""

import operator
from collections.abc import Callable
from typing import Any


class constexpr:
    def __init__(self, value: Any) -> None:
        self.value = unwrapped(value)

    def __repr__(self) -> str:
        return f"constexpr[{self.value!r}]"

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name == "value":
            raise AttributeError(name)
        return getattr(self.value, name)

    def __call__(self, *args: Any, **keywords: Any) -> Any:
        return self.value(*args, **keywords)

    def __class_getitem__(cls, item: Any) -> type:
        return cls

    def logical_and(self, other: Any) -> "constexpr":
        return constexpr(self.value and other)

    def logical_or(self, other: Any) -> "constexpr":
        return constexpr(self.value or other)


def unwrapped(value: Any) -> Any:
    """The value as a kernel holds it. Triton makes no difference between a list and a tuple."""
    if isinstance(value, constexpr):
        return value.value
    if type(value) in (tuple, list):
        return tuple(map(unwrapped, value))
    return value


def _forward(name: str, function: Callable[..., Any], wrap: bool) -> None:
    def method(*operands: Any) -> Any:
        result = function(*map(unwrapped, operands))
        return constexpr(result) if wrap else result

    setattr(constexpr, f"__{name}__", method)


def reflected(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda right, left: function(left, right)


_BINARY = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")
for _name in (*_BINARY, "and", "or", "xor", "lshift", "rshift"):
    _forward(_name, getattr(operator, f"__{_name}__"), wrap=True)
    _forward(f"r{_name}", reflected(getattr(operator, f"__{_name}__")), wrap=True)
for _name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "pos", "invert", "abs", "getitem"):
    _forward(_name, getattr(operator, _name), wrap=True)
for _plain in (bool, int, float, hash, iter, len, operator.index):
    _forward(_plain.__name__, _plain, wrap=False)
