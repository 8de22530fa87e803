"""Gives Tensor its operators, and the package's functions as methods."""

from collections.abc import Callable, Mapping
from typing import Any

from farm.frontends.pypto.operations import arithmetic
from farm.frontends.pypto.operations.indexing import get_item
from farm.frontends.pypto.operations.products import matmul_operator
from farm.frontends.pypto.operations.shaping import set_item
from farm.frontends.pypto.tensors import Tensor, value_of
from farm.frontends.tracing.faults import unsupported

_METHODS = (
    *arithmetic.OPERATIONS,
    *("cast", "clone", "expand_clone", "fillpad", "gather", "matmul", "reshape", "scatter"),
    *("scatter_", "scatter_update", "topk", "transpose", "unsqueeze", "view"),
)
_LACKING = {"and": "&", "or": "|", "xor": "^", "invert": "~", "lshift": "<<", "rshift": ">>"}
# The operators that also take a number on their left, each with its function.
_REFLECTED = {name: arithmetic.OPERATIONS[name] for name in ("add", "sub", "mul", "pow")} | {
    "truediv": arithmetic.OPERATIONS["div"],
    "floordiv": arithmetic.OPERATIONS["floor_div"],
    "mod": arithmetic.OPERATIONS["remainder"],
}


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tensor, other: function(other, tensor)


def _refused(spelling: str) -> Callable[..., Tensor]:
    def operator(*operands: Any) -> Tensor:
        raise unsupported(f"{spelling} of a tensor")

    return operator


def functions(package: Mapping[str, Any]) -> dict[str, Any]:
    return {name: package[name] for name in _METHODS}


def attach(package: Mapping[str, Any]) -> None:
    operators = {
        **{name: _refused(spelling) for name, spelling in _LACKING.items()},
        **_REFLECTED,
        **{f"r{name}": _reflected(function) for name, function in _REFLECTED.items()},
        **{name: package[name] for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")},
        "pos": lambda tensor: Tensor._of(value_of(tensor)),
        "matmul": matmul_operator,
        "getitem": get_item,
        "setitem": set_item,
    }
    for name, function in operators.items():
        setattr(Tensor, f"__{name}__", function)
    for name, function in functions(package).items():
        setattr(Tensor, name, function)
    # As a method it belongs to the target: out.assemble(part, offsets).
    Tensor.assemble = lambda out, part, offsets: package["assemble"](part, offsets, out)  # type: ignore[attr-defined]
