"""Gives Tensor its operators, and the package's functions as methods."""

from collections.abc import Callable, Mapping
from typing import Any

from farm.frontends.pypto import arithmetic
from farm.frontends.pypto.indexing import get_item
from farm.frontends.pypto.products import matmul_operator
from farm.frontends.pypto.shaping import set_item
from farm.frontends.pypto.tensors import Tensor, value_of
from farm.frontends.tracing.faults import unsupported

_METHODS = """
    abs add amax amin cast ceil clip clone div eq erf erfc exp exp2 expand_clone expm1 fillpad
    floor floor_div gather ge gt le log logical_not lt matmul maximum minimum mul ne neg pow
    reciprocal relu remainder reshape rms_norm round rsqrt scatter scatter_ scatter_update sigmoid
    softmax sqrt sub sum tanh topk transpose trunc unsqueeze view where
"""
_LACKING = {"and": "&", "or": "|", "xor": "^", "invert": "~", "lshift": "<<", "rshift": ">>"}
_REFLECTED = {
    "add": arithmetic.add,
    "sub": arithmetic.sub,
    "mul": arithmetic.mul,
    "truediv": arithmetic.div,
    "floordiv": arithmetic.floor_div,
    "mod": arithmetic.remainder,
    "pow": arithmetic.power,
}


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tensor, other: function(other, tensor)


def _refused(spelling: str) -> Callable[..., Tensor]:
    def operator(*operands: Any) -> Tensor:
        raise unsupported(f"{spelling} of a tensor")

    return operator


def functions(package: Mapping[str, Any]) -> dict[str, Any]:
    return {name: package[name] for name in _METHODS.split()}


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
