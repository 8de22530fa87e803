"""What PyPTO demands of an operation's operands: their sizes, ranks, dtypes and broadcasts."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from farm.frontends.pypto.graph import Shape, Value
from farm.frontends.pypto.refusals.versions import Refusers, note
from farm.frontends.pypto.scalars import is_unknown
from farm.frontends.pypto.tensors import Element, Tensor
from farm.frontends.pypto.tracing import current
from farm.kernels.targets.pypto import spelled
from farm.kernels.targets.pypto_room import COMPARISONS

_MOST_AXES = 4
_TAKE_FIVE_AXES = {*COMPARISONS, "cast", "where", "logical_not", "sign", "triu", "tril", "hypot"}
_NEED_TWO_AXES = {"round", "exp2", "expm1", "clip", "var", "concat"}
_NO_ARITHMETIC = ("int8", "uint8", "int64", "bool")
# The dtypes for which PyPTO 0.2.0 refuses an operation that the farm runs.
_LACKING_DTYPES = {
    "logical_not": ("int16", "int32", "int64"),
    **dict.fromkeys(("round", "exp2", "expm1", "clip", "gather"), _NO_ARITHMETIC),
    "isfinite": ("bool",),
    "gcd": ("int64", "bool"),
    "ceil_div": ("float32", "float16", "bfloat16", "int16", *_NO_ARITHMETIC),
    **dict.fromkeys(("bitwise_left_shift", "bitwise_right_shift"), ("int32", *_NO_ARITHMETIC)),
    **dict.fromkeys(("concat", "cumsum", "triu", "tril"), ("uint8", "int64", "bool")),
}
# Those that later versions refuse on a 910B, whose vector unit lacks them.
_LACKING_ON_910B = {"add": ("int8",), "maximum": ("int8", "int64")}
_OF_TENSOR_AND_NUMBER = {*COMPARISONS, "add", "sub", "mul", "div", "pow", "remainder", "fmod"}


def check_sizes(name: str, sizes: Sequence[Any]) -> None:
    if any(map(is_unknown, sizes)):
        what = f"a size of {name} that is known only at run time"
        note(Refusers.AT_LEAST_0_2_0, what, "give a fixed size, and the true one as valid_shape")


def check_rank(name: str, rank: int) -> None:
    if rank > _MOST_AXES + (name in _TAKE_FIVE_AXES) or (rank == 1 and name in _NEED_TWO_AXES):
        what = f"{name} of a tensor of rank {rank}"
        note(Refusers.AT_LEAST_0_2_0, what, f"reshape it to between 2 and {_MOST_AXES} axes")


def check_dtype(name: str, dtype: str) -> None:
    if dtype in _LACKING_DTYPES.get(name, ()):
        note(Refusers.AT_LEAST_0_2_0, f"{name} of {spelled(dtype)}", "cast it first")
    if dtype in _LACKING_ON_910B.get(name, ()) and not current().call.profile.is_950:
        note(Refusers.AFTER_0_2_0, f"{name} of {spelled(dtype)} on a 910B", "cast it first")


def check_numbers(name: str, given: Sequence[Any]) -> None:
    """`given` are an operation's arguments. Of two operands, one may be a number."""
    is_extreme = name in ("maximum", "minimum")
    if not (name in _OF_TENSOR_AND_NUMBER or is_extreme):
        return
    first, second = given[:2]
    tensor, number = (first, second) if isinstance(first, Tensor) else (second, first)
    if isinstance(number, Tensor):
        return
    if is_unknown(number):
        what, advice = f"{name} with a symbolic scalar", "make a tensor of it with pypto.full"
    elif is_extreme and tensor.dtype.value in _NO_ARITHMETIC:
        what, advice = f"{name} of a number and {tensor.dtype.name}", "cast the tensor first"
    elif is_extreme:
        return
    elif isinstance(number, Element):
        what, advice = f"an Element as an operand of {name}", "pass the number itself"
    elif name in COMPARISONS and isinstance(number, int):
        what, advice = "a comparison with an int", f"write {float(number)}"
    elif number is first and name != "remainder":
        what, advice = f"a number as the first operand of {name}", "use the operator"
    else:
        return
    note(Refusers.AT_LEAST_0_2_0, what, advice)


def check_broadcasts(shape: Shape, values: Sequence[Value]) -> None:
    for value in values:
        own = (1,) * (len(shape) - value.rank) + value.shape
        if own != shape and sum(map(int.__lt__, own, shape)) > 1:
            what = f"a broadcast along several axes, from {list(value.shape)} to {list(shape)}"
            note(Refusers.ONLY_0_2_0, what, "expand_clone it along one axis at a time")


def check_cast(dtype: str, to: str) -> None:
    if (dtype, to) == ("float32", "int8"):
        note(Refusers.AFTER_0_2_0, "a cast from DT_FP32 to DT_INT8", "go through DT_FP16")
