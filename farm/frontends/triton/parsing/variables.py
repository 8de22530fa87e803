"""What a kernel's variables hold where branches meet and where loops repeat.

A variable holds a constant, a tensor, or a tuple or a window of those. Its leaves are the values of
blocks inside it.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields, replace
from numbers import Real
from typing import Any

from farm.blocks.ir import Region, Value
from farm.frontends.triton.language.arithmetic import computed_in, dtype_of
from farm.frontends.triton.language.block_pointers import Window
from farm.frontends.triton.language.casts import anywhere, converted
from farm.frontends.triton.language.compilation import writer
from farm.frontends.triton.language.tensors import tensor


@dataclass(frozen=True)
class Undefined:
    """Stands for a variable that has no one value here. That is a mistake only if it is read."""

    reason: str  # it follows the variable's name in a sentence


class Mismatch(Exception):
    """Two values that cannot be one variable. The arguments describe them."""


def _parts(x: Any) -> list[Any] | None:
    if isinstance(x, Window):
        return [getattr(x, field.name) for field in fields(x)]
    return list(x) if isinstance(x, tuple) else None


def _from_parts(like: Any, parts: list[Any]) -> Any:
    if isinstance(like, Window):
        return replace(like, **{f.name: part for f, part in zip(fields(like), parts, strict=True)})
    return getattr(like, "_make", tuple)(parts)


def leaves(x: Any) -> list[Value]:
    if isinstance(x, tensor):
        return [x.handle]
    return [leaf for part in _parts(x) or () for leaf in leaves(part)]


def with_leaves(x: Any, new: Callable[[Value], Value]) -> Any:
    """The same structure with other leaves, which `new` is asked for in the order of `leaves`."""
    if isinstance(x, tensor):
        return x.holding(new(x.handle))
    parts = _parts(x)
    return x if parts is None else _from_parts(x, [with_leaves(part, new) for part in parts])


def form(x: Any) -> Any:
    """All that is known of a value before the kernel runs."""
    if isinstance(x, tensor):
        return x.dtype, x.shape, x.memory, x.is_loaded_bool
    parts = _parts(x)
    return x if parts is None else [form(part) for part in parts]


def unified(a: Any, a_region: Region, b: Any, b_region: Region) -> tuple[Any, Any]:
    """Both values in one form. What either needs for that is computed in its own region."""
    if a is b:
        return a, b
    if isinstance(a, tensor | Real) and isinstance(b, tensor | Real):
        return _unified_tensors(a, a_region, b, b_region)
    a_parts, b_parts = _parts(a), _parts(b)
    if a_parts is None or b_parts is None:
        if type(a) is type(b) and a == b:
            return a, b
    elif len(a_parts) == len(b_parts) and _have_one_block(a, b):
        pairs = [unified(x, a_region, y, b_region) for x, y in zip(a_parts, b_parts, strict=True)]
        return _from_parts(a, [x for x, _ in pairs]), _from_parts(a, [y for _, y in pairs])
    raise Mismatch(_summary(a), _summary(b))


def _have_one_block(a: Any, b: Any) -> bool:
    if isinstance(a, Window) or isinstance(b, Window):
        return type(a) is type(b) and a.block_shape == b.block_shape
    return True


def _summary(x: Any) -> str:
    return f"a block of {x.block_type}" if isinstance(x, Window) else repr(x)


def _unified_tensors(a: Any, a_region: Region, b: Any, b_region: Region) -> tuple[tensor, tensor]:
    tensors = [x for x in (a, b) if isinstance(x, tensor)]
    if not tensors and type(a) is type(b) and a == b:
        return a, b
    if len(tensors) == 2:
        common, fits = a.dtype, a.type == b.type
    elif dtype_of(a).is_ptr() or dtype_of(b).is_ptr():
        fits = False
    else:
        common = computed_in(a, b)
        fits = all(x.dtype == common for x in tensors)
    if not fits:
        raise Mismatch(repr(a), repr(b))
    results = []
    for x, region in ((a, a_region), (b, b_region)):
        with writer().inside(region):
            x = converted(x, common, tensors[0].shape if tensors else ())
            if len({each.memory for each in tensors}) > 1:
                x = anywhere(x)
        if x.is_loaded_bool and not all(each.is_loaded_bool for each in tensors):
            x = tensor(x.handle, common)
        results.append(x)
    return results[0], results[1]


def substitute(region: Region, replacements: dict[Value, Value]) -> None:
    """Make a region, and those inside it, read other values."""

    def new(value: Value) -> Value:
        return replacements.get(value, value)

    region.yields = list(map(new, region.yields))
    for op in region.ops:
        op.operands = list(map(new, op.operands))
        op.access = op.access and op.access.mapped(new)
        for inner in op.regions:
            substitute(inner, replacements)
