"""The vector unit's operations. The destination comes first, and its valid shape is the extent."""

from collections.abc import Callable
from dataclasses import replace
from math import inf, nan
from numbers import Integral, Real
from typing import Any

from farm.device_sim import Builder, View, isa
from farm.device_sim.dtypes import DTYPES
from farm.frontends.pro.faults import fault, unsupported
from farm.frontends.pro.tiles import Tile, expect
from farm.frontends.pro.trace import current
from farm.frontends.pro.vocabulary import RoundMode, TilePad

_FLOATS_ONLY = ("exp", "log", "sqrt", "rsqrt", "reciprocal", "div")


def _number(value: Any, out: Tile) -> float:
    if not isinstance(value, Real):
        expect(value, "ub")
        raise fault(f"{value} must have the shape and dtype of {out}")
    if DTYPES[out.storage.dtype].is_float:
        return float(value)
    if not isinstance(value, Integral):
        raise fault(f"{value} is not an integer, as {out} needs")
    return int(value)


def _destination(function: str, out: Tile) -> View:
    if type(out) is not Tile or out.form[0] != "ub":
        expect(out, "ub")
    if function in _FLOATS_ONLY and not DTYPES[out.form[1]].is_float:
        raise unsupported(f"{function} of {out.dtype} tiles")
    return out.view(out.valid_shape)


def _operand(source: Any, out: Tile) -> View | float:
    if type(source) is Tile and source.form == out.form:
        return source.view(out.valid_shape)
    return _number(source, out)


def _map(function: str, to: View, *sources: View | float) -> None:
    core = current("vector")
    core.trace.flops += to.shape[0] * to.shape[1]  # type: ignore[assignment]
    core.emit("vec", Builder.vector, function, to, *sources)


def _unary(function: str) -> Callable[..., None]:
    def operation(out: Tile, src: Tile) -> None:
        _map(function, _destination(function, out), _operand(src, out))

    return operation


def _binary(function: str) -> Callable[..., None]:
    def operation(out: Tile, lhs: Tile, rhs: Tile | float) -> None:
        _map(function, _destination(function, out), _operand(lhs, out), _operand(rhs, out))

    return operation


def _line_shape(line: Tile, tile: Tile, dim: int, sizes: tuple[int, int]) -> tuple[int, int]:
    """The part of `line` that holds one value per row (`dim` 0) or column of `sizes`."""
    expect(line, "ub")
    if dim not in (0, 1):
        raise fault(f"dim is 0 (one value per row) or 1 (one per column), not {dim}")
    if line.shape[dim] < sizes[dim] or line.valid_shape[1 - dim] != 1:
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

    return operation


def _reduce(function: str, out: Tile, src: Tile, tmp: Tile, dim: int) -> None:
    core, scratch = current("vector"), expect(tmp, "ub")
    expect(src, "ub")
    to = out.view(_line_shape(out, src, dim, src.valid_shape))
    _same_dtype(out, src)
    core.trace.flops += src.valid_shape[0] * src.valid_shape[1]
    core.emit("vec", Builder.reduce, function, to, src.view(src.valid_shape), 1 - dim)
    # A board folds the source in `tmp`. Spoiling its start exposes a kernel that keeps data there.
    if scratch is not out.storage:
        dtype = DTYPES[scratch.dtype]
        spoiled = tmp.view((1, min(tmp.shape[1], isa.BLOCK_BYTES // dtype.size_bytes)))
        core.emit("vec", Builder.vector, "copy", spoiled, nan if dtype.is_float else -1)


def sum(out: Tile, src: Tile, tmp: Tile, *, dim: int = 0) -> None:
    _reduce("sum", out, src, tmp, dim)


def _extreme(function: str) -> Callable[..., None]:
    elementwise = _binary(function)

    def operation(out: Tile, lhs: Tile, rhs: Any, *, dim: int | None = None) -> None:
        if dim is None:
            elementwise(out, lhs, rhs)
        else:
            _reduce(function, out, lhs, rhs, dim)

    return operation


def _position_of(function: str) -> Callable[..., None]:
    def operation(out: Tile, src: Tile, tmp: Tile, *, dim: int = 0) -> None:
        """The least index at which the extreme stands; others are pushed past the end."""
        core, dtype = current("vector"), DTYPES[expect(src, "ub").dtype]
        indices = out.view(_line_shape(out, src, dim, src.valid_shape))
        expect(tmp, "ub")
        length, work_type = src.valid_shape[1 - dim], DTYPES[tmp.storage.dtype]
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

    return operation


def expands(out: Tile, scalar: float) -> None:
    _map("copy", _destination("copy", out), _number(scalar, out))


def cast(out: Tile, src: Tile, *, mode: RoundMode = RoundMode.CAST_ROUND) -> None:
    to, source = _destination("copy", out), DTYPES[expect(src, "ub").dtype]
    if src.shape != out.shape:
        raise fault(f"{src} must have the shape of {out}")
    target, function = DTYPES[to.dtype], "copy"
    if source.is_float and not target.is_float:
        function = "rint" if mode is RoundMode.CAST_NONE else mode.value
    elif target.epsilon > source.epsilon and mode.value in ("floor", "ceil", "trunc"):
        raise unsupported(f"pl.cast from {src.dtype} to {out.dtype} with {mode}")
    _map(function, to, src.view(out.valid_shape))


def padding(tile: Tile) -> list[tuple[View, float]]:
    """The parts outside the valid shape, each with the value that the tile's `pad` asks for."""
    dtype, pad = DTYPES[tile.storage.dtype], tile.storage.type.pad
    (rows, columns), (height, width) = tile.valid_shape, tile.shape
    bound = 1 << 8 * dtype.size_bytes - 1
    least, most = (0, 255) if dtype.name == "uint8" else (-bound, bound - 1)
    extremes = (-inf, inf) if dtype.is_float else (least, most)
    value = 0 if pad is TilePad.zero else extremes[pad is TilePad.max]
    parts = ((0, columns), (rows, width - columns)), ((rows, 0), (height - rows, width))
    return [(tile.part(start, shape), value) for start, shape in parts if all(shape)]


exp, log, sqrt, rsqrt, recip = map(_unary, ("exp", "log", "sqrt", "rsqrt", "reciprocal"))
relu, neg, abs = map(_unary, ("relu", "neg", "abs"))
add, sub, mul, div = map(_binary, ("add", "sub", "mul", "div"))
maximum, minimum = map(_extreme, ("max", "min"))
argmax, argmin = map(_position_of, ("max", "min"))
expand_add, expand_sub, expand_mul = map(_expanding, ("add", "sub", "mul"))
expand_div, expand_max, expand_min = map(_expanding, ("div", "max", "min"))
