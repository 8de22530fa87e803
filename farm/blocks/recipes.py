"""What an op costs a vector core in time: how many instructions it is, or that it is a loop."""

from dataclasses import dataclass

from farm.blocks import ir
from farm.blocks.ir import Op, Value
from farm.blocks.simplify import is_uniform
from farm.device_sim import isa

# These were counted in the compiler's listings. It has none for the other float functions.
_FLOAT_PASSES = {
    **dict.fromkeys(("abs", "floor", "ceil", "trunc", "rint", "round", "sqrt", "exp", "log"), 1),
    **dict.fromkeys(("add", "sub", "mul", "div", "max", "min", "select"), 1),
    **dict.fromkeys(("eq", "lt", "le", "gt", "ge"), 1),
    **dict.fromkeys(("ne", "neg", "exp2", "expm1", "log1p"), 2),
    **{"rsqrt": 3, "log2": 4, "log10": 4, "rem": 5, "tanh": 7, "erf": 25, "tan": 31, "pow": 35},
    **{"sin": 39, "cos": 44, "atan": 84, "atan2": 84},
}
# These were counted in the library of PyPTO 0.2.0, where that differs.
_PYPTO_PASSES = {"sin": 99, "cos": 100, "hypot": 10, "copysign": 5}
_LIBRARY_FUNCTIONS = frozenset(isa.VECTOR_FUNCTIONS[isa.F_REM :])
_NAMED = {"load": "a load", "store": "a store", "atomic": "an atomic"}
_ASSUMED_PASSES = 20
_INTEGER_PASSES = {"ne": 2, "neg": 2, "abs": 3, "div": 4, "xor": 4}
_FAST_IN_INT64 = ("and", "or", "xor", "not")
_ARGMAX_PASSES = 5  # it reduces twice, as it also has to find the first NaN


@dataclass(frozen=True)
class Recipe:
    """The defaults are the plain way, which is that of most ops in one of PyPTO's chains."""

    passes: int = 1  # vector instructions over the whole tile
    scalar_loop: str = ""  # why the scalar unit goes through the tile instead, if it does


def element_stride(op: Op) -> int | None:
    """The step between the elements of an access's rows, or None if only the launch knows it."""
    assert op.access
    strides = [x for size, x in zip(op.shape, op.access.strides, strict=True) if size > 1]
    is_by_element = op.access.indices and op.access.indices.shape[-1] > 1
    return 1 if is_by_element or not strides else strides[-1].number


def is_row_gather(op: Op) -> bool:
    """Whether an access has indices that are the same all along each row, so rows are copied."""
    indices = op.access and op.access.indices
    if not (op.access and indices) or (op.access.mask and op.kind != "load"):
        return False
    return indices.shape[-1] == 1 and (op.shape[-1] > 1 or indices.size == 1)


def plain_recipe_of(op: Op) -> Recipe:
    """Each op is one instruction, but for the library's functions, which the chip does not have."""
    if op.kind != "map" or op.function not in _LIBRARY_FUNCTIONS:
        return Recipe()
    return Recipe((_FLOAT_PASSES | _PYPTO_PASSES).get(op.function, _ASSUMED_PASSES))


def recipe_of(op: Op) -> Recipe:
    if op.access:
        return _of_access(op)
    if op.kind not in ("map", "reduce", "scan") or not op.result.shape:
        return Recipe()
    x, function = op.operands[-1], op.function
    if op.kind == "map":
        return Recipe() if op.options.get("is_address") else _of_map(function, x)
    if x.element_bytes == 8:
        return Recipe(scalar_loop=f"a {'scan' if op.kind == 'scan' else 'reduction'} of int64")
    if op.kind == "scan":
        is_last_axis = op.options["axis"] == len(x.shape) - 1
        return Recipe(scalar_loop="a scan along the last axis" * is_last_axis)
    if not function.startswith("arg"):
        return Recipe()
    return Recipe(_ARGMAX_PASSES) if x.is_float else Recipe(scalar_loop=f"{function} of integers")


def _of_access(op: Op) -> Recipe:
    assert op.access
    if not op.shape:
        return Recipe()
    if op.access.indices and not is_row_gather(op):
        if op.access.indices.shape[-1] == 1 < op.shape[-1]:
            return Recipe(
                scalar_loop=f"{_NAMED[op.kind]} of scattered rows whose mask is not a bound"
            )
        return Recipe(scalar_loop=f"{_NAMED[op.kind]} whose addresses are not evenly spaced")
    if (element_stride(op) or 0) < 0:
        return Recipe(scalar_loop=f"{_NAMED[op.kind]} whose addresses run backwards")
    is_copy = op.kind != "atomic" or (op.function in ("add", "max", "min") and not op.results)
    return Recipe(scalar_loop="an atomic that no copy can make" * (not is_copy))


def _of_map(function: str, x: Value) -> Recipe:
    if x.is_float:
        return Recipe(_FLOAT_PASSES.get(function, _ASSUMED_PASSES))
    if x.element_bytes == 8 and function not in _FAST_IN_INT64:
        return Recipe(scalar_loop=f"int64 {function}")
    if function == "rem":
        return Recipe(scalar_loop="an integer remainder")
    if function == "mulhi":
        return Recipe(scalar_loop="the high half of a product")
    if x.element_bytes == 2 and function in ir.COMPARISONS:
        return Recipe(scalar_loop="a comparison of int16")
    if function in ("shl", "shr") and not is_uniform(x):
        return Recipe(scalar_loop="a shift by a tile")
    return Recipe(_INTEGER_PASSES.get(function, 1))
