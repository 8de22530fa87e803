"""The vector unit's operations. The destination comes first, and its valid shape is the extent."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from math import nan
from numbers import Integral, Real
from typing import Any

from farm.device_sim import Builder, View, isa, rules
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.frontends.pro import cautions
from farm.frontends.pro.tiles import Tile, expect, expect_rows
from farm.frontends.pro.trace import Core, current
from farm.frontends.pro.vocabulary import FillPadMode, RoundMode, TilePad, number_for
from farm.frontends.tracing.faults import fault, unsupported
from farm.frontends.tracing.unknown_names import named

_FLOATS_ONLY = ("exp", "log", "sqrt", "rsqrt", "reciprocal", "div")
# Each name's function. As with `muls`, a name that ends in s is the form for a scalar.
BITWISE = {
    **{"and_": "and", "or_": "or", "xor": "xor", "shl": "shl", "shr": "shr"},
    **{f"{function}s": function for function in ("and", "or", "xor", "shl", "shr")},
}


def _number(value: Any, out: Tile) -> float:
    if not isinstance(value, Real):
        expect(value, "ub")
        raise fault(f"{value} must have the shape, dtype and layout of {out}")
    if not (ELEMENT_TYPES[out.storage.dtype].is_float or isinstance(value, Integral)):
        raise fault(f"{value} is not an integer, as {out} needs")
    return number_for(out.storage.dtype, value)


def _destination(function: str, out: Tile) -> View:
    if type(out) is not Tile or out.form[0] != "ub":
        expect(out, "ub")
    if function in _FLOATS_ONLY and not ELEMENT_TYPES[out.form[1]].is_float:
        raise unsupported(f"{function} of {out.dtype} tiles")
    if out.origin[1]:
        cautions.of_slice(out)
    return out.view(out.valid_shape)


def _operand(source: Any, out: Tile) -> View | float:
    if type(source) is Tile and source.form == out.form:
        if source.origin[1]:
            cautions.of_slice(source)
        return source.view(out.valid_shape)
    return _number(source, out)


def _map(function: str, to: View, *sources: View | float) -> None:
    core = current("vector")
    core.trace.flops += to.shape[0] * to.shape[1]  # type: ignore[assignment]
    if not core.trace.call.profile.is_950:
        cautions.of_vector_order(core, to, sources)
    core.emit("vec", Builder.vector, function, to, *sources)


def _unary(function: str) -> Callable[..., None]:
    def operation(out: Tile, src: Tile) -> None:
        _map(function, _destination(function, out), _operand(src, out))

    return named(function, operation)


def _binary(function: str) -> Callable[..., None]:
    def operation(out: Tile, lhs: Tile, rhs: Tile | float) -> None:
        _map(function, _destination(function, out), _operand(lhs, out), _operand(rhs, out))
        if out.storage.is_by_column:
            cautions.of_column_major(out)

    return named(function, operation)


def _bitwise(name: str, function: str) -> Callable[..., None]:
    on_integers = _binary(function)

    def operation(out: Tile, lhs: Tile, rhs: Tile | int, tmp: Tile | None = None) -> None:
        """`tmp` is scratch for a board's `xor`."""
        if ELEMENT_TYPES[expect(out, "ub").dtype].is_float:
            raise fault(f"{name} takes tiles of integers, not {out}")
        on_integers(out, lhs, rhs)

    return named(name, operation)


def not_(out: Tile, src: Tile) -> None:
    _bitwise("not_", "xor")(out, src, 1 if expect(out, "ub").dtype == "bool" else -1)


def _line_shape(line: Tile, tile: Tile, dim: int, sizes: tuple[int, int]) -> tuple[int, int]:
    """The part of `line` that holds one value per row (`dim` 0) or column of `sizes`."""
    expect_rows(line, tile)
    if dim not in (0, 1):
        raise fault(f"dim is 0 (one value per row) or 1 (one per column), not {dim}")
    if line.shape[dim] < sizes[dim] or line.valid_shape[1 - dim] > 1:
        wanted = [tile.shape[0], 1] if dim == 0 else [1, tile.shape[1]]
        raise fault(
            f"dim={dim} means one value per {('row', 'column')[dim]} of {tile}, "
            f"which takes a tile of {wanted}, not {line}"
        )
    return (sizes[0], 1) if dim == 0 else (1, sizes[1])


def _same_dtype(a: Tile, b: Tile) -> None:
    if a.form[1] != b.form[1]:
        raise fault(f"{a} and {b} must have one dtype: convert with pl.cast")


def _expanding(function: str) -> Callable[..., None]:
    def operation(out: Tile, src: Tile, vec: Tile, *, dim: int = 0) -> None:
        to = _destination(function, out)
        shape = _line_shape(vec, out, dim, out.valid_shape)
        _same_dtype(vec, out)
        _map(function, to, _operand(src, out), vec.view(shape))

    return named(function, operation)


def _reduce(function: str, out: Tile, src: Tile, tmp: Tile, dim: int) -> None:
    core, scratch = current("vector"), expect(tmp, "ub")
    expect(src, "ub")
    to = out.view(_line_shape(out, src, dim, src.valid_shape))
    _same_dtype(out, src)
    core.trace.flops += src.valid_shape[0] * src.valid_shape[1]
    source, is_950 = src.view(src.valid_shape), core.trace.call.profile.is_950
    if not is_950:
        cautions.of_reduction(core, function, src, tmp, dim)
        cautions.of_vector_order(core, to, (source,))
    core.emit("vec", Builder.reduce, function, to, source, 1 - dim)
    # A board folds the source in `tmp`, except in a 950's sum. Overwriting the start of `tmp`
    # through a separate tile exposes a kernel that keeps data there.
    if all(src.valid_shape) and scratch is not out.storage and not (is_950 and function == "sum"):
        core.emit("vec", Builder.vector, "copy", _spoiled(core, tmp), nan)


def _spoiled(core: Core, tmp: Tile) -> View:
    storage, known = tmp.storage, core.trace.spoiled
    if (key := (storage, tmp.origin)) not in known:
        address = tmp.address - tmp.address % isa.BLOCK_BYTES
        shape = (rules.block_elements("float32"),)
        tile = core.trace.declarations.tile("a reduction's tmp", "ub", address, shape, "float32")
        known[key] = storage.guarded(tile)
    return known[key]


def sum(out: Tile, src: Tile, tmp: Tile, *, dim: int = 0) -> None:
    _reduce("sum", out, src, tmp, dim)


def _extreme(function: str) -> Callable[..., None]:
    elementwise = _binary(function)

    def operation(out: Tile, lhs: Tile, rhs: Any, *, dim: int | None = None) -> None:
        if dim is None:
            elementwise(out, lhs, rhs)
        else:
            _reduce(function, out, lhs, rhs, dim)

    return named(function, operation)


def _position_of(function: str) -> Callable[..., None]:
    def operation(out: Tile, src: Tile, tmp: Tile, *, dim: int = 0) -> None:
        """The first index of the extreme. Other elements get an index past the end, and lose."""
        core, dtype = current("vector"), ELEMENT_TYPES[expect(src, "ub").dtype]
        indices = out.view(_line_shape(out, src, dim, src.valid_shape))
        expect(tmp, "ub")
        length, work_type = src.valid_shape[1 - dim], ELEMENT_TYPES[tmp.storage.dtype]
        if indices.dtype != "int32" or dtype.size_bytes > 4 or work_type.size_bytes < 2:
            raise unsupported(f"arg{function} from {src} into {out}")
        if length * (work_type.epsilon or 2.0 ** (3 - 8 * work_type.size_bytes)) > 2:
            raise unsupported(f"arg{function} of {length} values with {tmp} as scratch")
        extremes = replace(indices, dtype="float32") if dtype.is_float else indices
        views = indices, extremes, src.view(src.valid_shape), tmp.part((0, 0), src.valid_shape)
        indices, extremes, source, work = (view.transpose() if dim else view for view in views)
        core.emit("vec", Builder.reduce, function, extremes, source, 1)
        _map("ne", work, source, extremes)
        _map("mul", work, work, length)
        _map("iota", work, work)
        core.emit("vec", Builder.reduce, "min", indices, work, 1)

    return named(function, operation)


def expands(out: Tile, scalar: float) -> None:
    _map("copy", _destination("copy", out), _number(scalar, out))


def conversion(source: str, target: str, mode: RoundMode) -> str:
    """The vector function that turns one dtype into another under a rounding mode."""
    rounding = "rint" if mode is RoundMode.CAST_NONE else str(mode.value)
    if ELEMENT_TYPES[source].is_float and not ELEMENT_TYPES[target].is_float:
        if rounding == "odd":
            raise unsupported(f"a cast to an integer with {mode}")
        return rounding
    narrows = target in ("float16", "bfloat16") and source != target and rounding != "rint"
    return f"narrow_{rounding}" if narrows else "copy"


def cast(out: Tile, src: Tile, *, mode: RoundMode = RoundMode.CAST_ROUND) -> None:
    expect_rows(out, src)
    if src.shape != out.shape:
        raise fault(f"{src} must have the shape of {out}")
    to = _destination("copy", out)
    _map(conversion(src.form[1], to.dtype, mode), to, src.view(out.valid_shape))


def transpose(out: Tile, src: Tile) -> None:
    expect_rows(out, src)
    _same_dtype(out, src)
    if out.storage.overlaps(src.storage):
        raise fault(f"a transpose takes two tiles that do not overlap, unlike {out} and {src}")
    _map("copy", out.part((0, 0), src.valid_shape[::-1]), src.view(src.valid_shape).transpose())


def fillpad(out: Tile, src: Tile, *, mode: FillPadMode = FillPadMode.NORMAL) -> None:
    """Copy the valid part of `src`, and fill the rest of `out` as its `pad` says."""
    expect_rows(out, src)
    _same_dtype(out, src)
    dtype, pad = ELEMENT_TYPES[out.storage.dtype], out.storage.type.pad
    (rows, columns), (height, width) = src.valid_shape, out.shape
    is_in_place = (out.storage.address, out.origin) == (src.storage.address, src.origin)
    if pad in (None, TilePad.null):
        raise fault(f"fillpad needs a value: give the TileType of {out} a pad")
    if mode is not FillPadMode.EXPAND and out.shape != src.shape:
        raise fault(f"{out} and {src} differ in shape, which takes mode=pl.FillPadMode.EXPAND")
    if mode is FillPadMode.INPLACE and not is_in_place:
        raise fault(f"{mode} takes two tiles at one address, unlike {out} and {src}")
    if is_in_place:
        out.storage.join(src.storage)
        out.forget_view()
    # In place, one element still takes both mutexes.
    copied = (min(rows, 1), min(columns, 1)) if is_in_place else src.valid_shape
    _map("copy", out.part((0, 0), copied), src.view(copied))
    value = 0 if pad is TilePad.zero else dtype.extremes[pad is TilePad.max]
    for start, shape in (
        ((0, columns), (rows, width - columns)),
        ((rows, 0), (height - rows, width)),
    ):
        if all(shape):
            _map("copy", out.part(start, shape), value)


# Everything here that `pl` offers, by the vendor's name.
OPERATIONS: dict[str, Callable[..., None]] = {
    **{name: _unary(name) for name in ("exp", "log", "sqrt", "rsqrt", "relu", "neg", "abs")},
    **{name: _binary(name) for name in ("add", "sub", "mul", "div")},
    **{name: _bitwise(name, function) for name, function in BITWISE.items()},
    **{"recip": _unary("reciprocal"), "muls": _binary("mul")},
    **{"maximum": _extreme("max"), "minimum": _extreme("min")},
    **{"argmax": _position_of("max"), "argmin": _position_of("min")},
    **{"row_sum": sum, "row_max": partial(_extreme("max"), dim=0)},
    **{f"expand_{name}": _expanding(name) for name in ("add", "sub", "mul", "div", "max", "min")},
    **{f"row_expand_{name}": _expanding(name) for name in ("sub", "mul", "div")},
    **{f"col_expand_{name}": partial(_expanding(name), dim=1) for name in ("sub", "mul", "div")},
    **{function.__name__: function for function in (not_, sum, expands, cast, transpose, fillpad)},
}
