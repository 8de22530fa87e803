"""How the compiler carries out each op on a vector core: its instructions, and its scratch."""

from dataclasses import dataclass

from farm.blocks import ir
from farm.blocks.ir import Op

_FUNCTION_PASSES = {"fmax": 7, "fmin": 7, "erf": 15}
_SLOW_IN_INT64 = ("add", "sub", "mul", "div", "min", "max", "fmin", "fmax", "abs", "shl", "shr")


@dataclass(frozen=True)
class Recipe:
    """The defaults are the plain way, which is that of every op in one of PyPTO's chains."""

    passes: int = 1  # vector instructions over the whole tile
    scratch_bytes: int = 0
    scalar_loop: str = ""  # why the scalar unit goes through the tile instead, if it does


def is_row_gather(op: Op) -> bool:
    """Whether an access has indices that are the same all along each row, so rows are copied."""
    indices = op.access and op.access.indices
    return bool(indices and indices.shape[-1] == 1 and (op.shape[-1] > 1 or indices.size == 1))


def recipe_of(op: Op) -> Recipe:
    if op.access:
        return _of_access(op)
    if (
        op.kind not in ("map", "reduce", "scan")
        or not op.result.shape
        or op.options.get("is_address")
    ):
        return Recipe()
    x, function = op.operands[-1], op.function
    if op.kind == "map":
        return _of_map(function, x)
    is_last_axis = op.options["axis"] == len(x.shape) - 1
    if op.kind == "scan":
        is_slow = is_last_axis or x.dtype == "int64"
        return Recipe(scalar_loop="a scan along the last axis, or of int64" * is_slow)
    if function.startswith("arg") and not x.is_float:
        return Recipe(scalar_loop=f"{function} of integers")
    return Recipe(scratch_bytes=x.size * x.element_bytes // (2 if is_last_axis else 1))


def _of_access(op: Op) -> Recipe:
    assert op.access
    if op.shape and op.access.indices and not is_row_gather(op):
        return Recipe(scalar_loop=f"a {op.kind} whose addresses are not evenly spaced")
    is_copy = op.kind != "atomic" or (op.function in ("add", "max", "min") and not op.results)
    return Recipe(scalar_loop="an atomic that no copy can make" * (bool(op.shape) and not is_copy))


def _of_map(function: str, x: ir.Value) -> Recipe:
    if x.is_float:
        return Recipe(passes=_FUNCTION_PASSES.get(function, 1))
    if x.dtype == "int64" and function in (*_SLOW_IN_INT64, *ir.COMPARISONS):
        return Recipe(scalar_loop=f"int64 {function}")
    return Recipe(scalar_loop="an integer remainder" * (function == "rem"))
