"""Lists the operations by PyPTO's names, and gives Tensor its operators and methods."""

from collections.abc import Callable
from typing import Any

from farm.frontends.pypto.operations import (
    arithmetic,
    casting,
    indexing,
    patterns,
    products,
    ranking,
    reductions,
    shaping,
    slices,
)
from farm.frontends.pypto.refusals.guards import guarded
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.tensors import Tensor, value_of
from farm.frontends.tracing.faults import unsupported
from farm.frontends.tracing.unknown_names import named

# Our operations take `input` and `other`. These have other keywords for them in PyPTO.
_KEYWORDS = {
    **dict.fromkeys(("abs", "neg", "relu", "reciprocal", "sign", "signbit"), ("a",)),
    **dict.fromkeys(("bitwise_and", "bitwise_not", "cbrt", "ceil_div", "gathermask"), ("self",)),
    **dict.fromkeys(("hypot", "isfinite", "prelu", "prod"), ("self",)),
    **{"lrelu": ("other",), "bitwise_or": ("input1", "input2"), "bitwise_xor": ("first", "second")},
}


def _by_name(module: Any, names: str) -> dict[str, Callable[..., Any]]:
    return {name: getattr(module, name) for name in names.split()}


def _with_keywords(name: str, function: Callable[..., Any]) -> Callable[..., Any]:
    ours = dict(zip(_KEYWORDS[name], ("input", "other"), strict=False))

    def operation(*arguments: Any, **keywords: Any) -> Any:
        return function(*arguments, **{ours.get(key, key): v for key, v in keywords.items()})

    return named(name, operation)


# Each of these takes a tensor first, and so is a method too.
_OF_A_TENSOR: dict[str, Callable[..., Any]] = {
    **arithmetic.OPERATIONS,
    **reductions.OPERATIONS,
    **patterns.OPERATIONS,
    **_by_name(casting, "cast"),
    **_by_name(products, "matmul"),
    **_by_name(ranking, "topk argsort sort32 mrgsort"),
    **_by_name(indexing, "gather scatter scatter_ scatter_update"),
    **_by_name(slices, "index_select index_add index_add_ index_put_"),
    **_by_name(shaping, "clone expand_clone fillpad reshape transpose unsqueeze view"),
}
_OF_A_TENSOR |= {name: _with_keywords(name, _OF_A_TENSOR[name]) for name in _KEYWORDS}
OPERATIONS = _OF_A_TENSOR | _by_name(shaping, "arange assemble atomic_add concat full ones zeros")

_LACKING = {"and": "&", "or": "|", "xor": "^", "invert": "~", "lshift": "<<", "rshift": ">>"}
# The operators that also take a number on their left, each with its function.
_REFLECTED = {name: OPERATIONS[name] for name in ("add", "sub", "mul", "pow")} | {
    "truediv": OPERATIONS["div"],
    "floordiv": OPERATIONS["floor_div"],
    "mod": OPERATIONS["remainder"],
}
# The function behind each operator whose own name is another.
_FUNCTIONS = {
    f"{side}{operator}": function.__name__
    for operator, function in _REFLECTED.items()
    for side in ("", "r")
}


def _reflected(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    return lambda tensor, other: function(other, tensor)


def _refused(spelling: str) -> Callable[..., Tensor]:
    def operator(*operands: Any) -> Tensor:
        raise unsupported(f"{spelling} of a tensor")

    return operator


def _where(tensor: Tensor, first: Any, second: Any) -> Tensor:
    """The tensor is the condition. In PyPTO 0.1.0 it was the first choice, as it is in torch."""
    if (
        value_of(tensor).dtype != "bool"
        and isinstance(first, Tensor)
        and value_of(first).dtype == "bool"
    ):
        note(Refusers.SINCE_0_2_0, "`x.where(condition, y)`", "write pypto.where(condition, x, y)")
        tensor, first = first, tensor
    return arithmetic.where(tensor, first, second)


def _set_item(tensor: Tensor, key: Any, source: Any) -> None:
    if isinstance(key, slice) and isinstance(key.stop, Tensor):  # `t[dim:index] = source`
        indexing.scatter_(tensor, key.start, key.stop, source)
    else:
        shaping.set_item(tensor, key, source)


def attach() -> None:
    operators = {
        **{name: _refused(spelling) for name, spelling in _LACKING.items()},
        **_REFLECTED,
        **{f"r{name}": _reflected(function) for name, function in _REFLECTED.items()},
        **{name: OPERATIONS[name] for name in ("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs")},
        "pos": lambda tensor: Tensor._of(value_of(tensor)),
        "matmul": products.matmul_operator,
        "getitem": indexing.get_item,
        "setitem": _set_item,
    }
    methods: dict[str, Any] = {
        **{f"__{name}__": function for name, function in operators.items()},
        **_OF_A_TENSOR,
        **patterns.METHODS,
        "where": _where,
        # As a method it belongs to the target: out.assemble(part, offsets).
        "assemble": lambda out, input, offsets: shaping.assemble(input, offsets, out),
    }
    for name, function in methods.items():
        operator = name.strip("_") if name.startswith("__") else name
        setattr(Tensor, name, guarded(_FUNCTIONS.get(operator, operator), function, name))
