"""Board times in the job's vocabulary."""

import json
import re
from difflib import get_close_matches
from functools import partial
from typing import Any

from farm.base.errors import InputError, unknown_word
from farm.board.measurement import Measurement
from farm.board.times.cases import (
    PIPE_TIME_COLUMNS,
    Inexpressible,
    dtype_of,
    pipe_times,
    time_us,
)
from farm.board.times.sheet import Row, Sheet, column_key
from farm.device_sim import Profile, builtin_profiles
from farm.jobs.values import as_integer, whole_number
from farm.kernels import ai_cpu_kernels_of, kernels_of, params_of, tiled_of
from farm.ops import OPS
from farm.ops.base import Op
from farm.ops.tile_forms import Tile

REQUIRED = ("op", "dtype", "shape", "time_us")
_OPTIONAL = ("series", "source", "device", "kernel", "tile", "loop_order", "params")
_BUILT_IN = builtin_profiles()


def check_header(sheet: Sheet) -> None:
    """Refuse a misspelt column, which would be ignored while its default took its place."""
    params = [name for op in OPS.values() for name in params_of(op)]
    known = {column_key(name): name for name in (*REQUIRED, *_OPTIONAL, *params)}
    known |= {column_key(name): name for name in PIPE_TIME_COLUMNS.values()}
    absent = [key for key in known if key not in sheet.columns]
    for name in sheet.header:
        near = get_close_matches(column_key(name), absent, n=1, cutoff=0.85)
        if near and column_key(name) not in known:
            raise InputError(
                f"{sheet.path}:{sheet.header_line}: unknown column {name!r}; "
                f"did you mean {known[near[0]]!r}? If not, give it a more different name"
            )


def needs_the_store(row: Row) -> bool:
    """An exported row cannot spell out a user's kernel, or a chip profile that was a file."""
    device = row.text("device").lower()
    is_named_only = device.partition("@")[0] not in ("", *_BUILT_IN) and not device.endswith(
        (".yaml", ".yml")
    )
    return bool(row.text("trial_id")) and (".py:" in row.text("kernel") or is_named_only)


def measurement(row: Row, profile: Profile) -> Measurement:
    time = time_us(row, "time_us")
    for column in REQUIRED:
        if not row.text(column):
            raise Inexpressible(f"no {column} is given")
    if (name := row.text("op").lower()) not in OPS:
        raise Inexpressible(unknown_word("op", name, OPS))
    if (op := OPS[name]).is_communication:
        raise Inexpressible(f"{name} is communication, and only kernels are validated")
    if next(iter(kernels_of(op))) in ai_cpu_kernels_of(op):
        raise Inexpressible(f"{name} runs on the AI CPU by default, whose rate is only assumed")
    if (kernel := row.text("kernel").lower()) not in ("", *kernels_of(op)):
        hint = "; a kernel of your own needs its trial_id" * (".py:" in kernel)
        raise Inexpressible(f"{op.name} has no built-in kernel {kernel!r}{hint}")
    dtype = dtype_of(op, row.text("dtype"))
    shape = row.value("shape", _shape)
    tile = row.value("tile", partial(_tile, op))
    params = _params(row, op)
    loop_order = row.text("loop_order").lower()
    try:
        case = tiled_of(op).case(shape, dtype, tile, loop_order, **params)
    except InputError as error:
        raise InputError(f"{row.place}: {error}") from None
    return Measurement(
        place=row.place,
        series=row.text("series") or row.text("device") or row.sheet.path.stem,
        source=row.text("source") or row.sheet.path.name,
        profile=profile,
        op=op,
        case=case,
        time_us=time,
        pipe_us=pipe_times(row),
        kernel="" if kernel == tiled_of(op).name else kernel,
        trial_id=row.text("trial_id").lower() or None,
    )


def _json(text: str, example: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        raise InputError(f"expected a value like {example}") from None


def _sizes(text: str) -> list[Any]:
    """Reads `[8, 256]`, `(8, 256)`, `8x256` or `8, 256`."""
    if re.fullmatch(r"\d{1,3}([.,]\d{3})+", text):
        raise InputError("ambiguous: it may be one size or several; write [16384] or [16, 384]")
    listed = re.sub(r"[xX×*]", ",", text).replace("(", "[").replace(")", "]")
    listed = listed if listed.startswith("[") else f"[{listed}]"
    return list(_json(re.sub(r",\s*]", "]", listed), "[8, 256] or 8x256"))


def _shape(text: str) -> list[int]:
    return [whole_number(size) for size in _sizes(text)]


def _tile(op: Op, text: str) -> Tile:
    if text.lower() in ("", "auto"):
        return ()
    tile = tiled_of(op).tile_form.parse([as_integer(size) for size in _sizes(text)])
    for sizes in tile:
        whole_number(max(sizes) if isinstance(sizes, tuple) else sizes)
    return tile


def _params(row: Row, op: Op) -> dict[str, Any]:
    def from_json(text: str) -> dict[str, Any]:
        example = '{"buffers": 2}'
        given = _json(text or "{}", example)
        if not isinstance(given, dict):
            raise InputError(f"expected a value like {example}")
        for name in given.keys() - params_of(op).keys():
            raise InputError(unknown_word(f"param of {op.name}", name, params_of(op)))
        return {name: params_of(op)[name].parse(as_integer(value)) for name, value in given.items()}

    def from_column(name: str, text: str) -> Any:
        number = row.whole_number(text.removeprefix("-"))
        sign = -1 if text.startswith("-") else 1
        value = params_of(op)[name].parse(text if number is None else sign * number)
        if params.get(name, value) != value:
            raise InputError(f"the params column says {params[name]!r}; keep one")
        return value

    params = row.value("params", from_json)
    for name in filter(row.text, params_of(op)):
        params[name] = row.value(name, partial(from_column, name))
    return params
