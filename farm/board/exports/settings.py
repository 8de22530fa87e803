"""Exported configurations as settings to paste into PyPTO or CATLASS."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import Any

from farm.base.text import PIPE_WIDTH, wrapped
from farm.kernels import tiled_of
from farm.kernels.targets import CATLASS, PYPTO, Target
from farm.kernels.targets.catlass import SWIZZLE_DIRECTIONS
from farm.kernels.targets.target import PRODUCTS
from farm.ops import OPS
from farm.runs.naming import Row, is_users, problem_title, shape_text, short_id
from farm.runs.stored_rows import choices

# Settings are lines of code, and the choices that those lines cannot set. Only trials that are
# ranked by a board's times can have such choices.
Settings = tuple[list[str], list[str]]

_OWN_TILES = ("attention", "qr")  # their tiles are not those of one PyPTO operation


def has_settings(target: Target, op: str) -> bool:
    """Whether the toolchain can be given the tile of this built-in op."""
    return op in PRODUCTS if target is CATLASS else op in OPS and op not in _OWN_TILES


def pypto_text(rows: Sequence[Row], notes: Sequence[str] = ()) -> str:
    return _text(rows, notes, "PyPTO", "# ", _pypto)


def catlass_text(
    rows: Sequence[Row], is_950: Callable[[str], bool], notes: Sequence[str] = ()
) -> str:
    """`is_950` is asked of a device's name."""
    settings = partial(_catlass, is_950)
    return _text(rows, notes, "CATLASS", "// ", settings)


def families(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Each family's title, and each of its configurations on the shape where it does worst."""
    for _, family in groupby(rows, itemgetter("family")):
        ranks = [list(group) for _, group in groupby(family, itemgetter("rank"))]
        first = ranks[0]
        shapes = None
        if len(first) > 1:
            ends = f"{shape_text(first[0])} to {shape_text(first[-1])}"
            shapes = f"at its worst of {len(first)} shapes, {ends},"
        sweeps = [*dict.fromkeys(name for row in first for name in row["sweeps"])]
        title = problem_title({**first[0], "sweeps": sweeps}, shapes)
        yield title, [_worst_case(ranked) for ranked in ranks]


def _worst_case(rows: Sequence[Row]) -> Row:
    """A configuration on its worst shape. Its status and warnings cover every shape."""
    worst = max(rows, key=itemgetter("slowdown"))
    return {
        **worst,
        "status": "passed" if all(row["status"] == "passed" for row in rows) else "unchecked",
        "where": [f"worst on {shape_text(worst)}"] * (len(rows) > 1),
        "warnings": dict.fromkeys(f"warning: {w}" for row in rows for w in row["warnings"] or ()),
    }


def _text(
    rows: Sequence[Row],
    notes: Sequence[str],
    target: str,
    comment: str,
    settings: Callable[[Row], Settings],
) -> str:
    lines = [line for note in notes for line in (*wrapped(f"{note}.", PIPE_WIDTH, comment), "")]
    for title, worst_cases in families(rows):
        lines += [*wrapped(f"{title}:", PIPE_WIDTH, comment), ""]
        for row in worst_cases:
            code, unset = settings(row)
            facts = (
                f"{row['rank']}. {short_id(row['trial_id'])}: {row['runtime_us']:,.2f} us "
                f"{row['timing']}, {row['slowdown']:.2f}x the fastest, {row['status']}"
            )
            lacks = [f"{target} cannot set {', '.join(unset)}."] * bool(unset)
            for remark in (", ".join([facts, *row["where"]]), *lacks, *row["warnings"]):
                lines += wrapped(remark, PIPE_WIDTH, comment)
            lines += [*code, ""]
    return "\n".join(lines)


def tile_arguments(tile: Sequence[Any]) -> str:
    return ", ".join(str(list(part) if isinstance(part, Sequence) else part) for part in tile)


def setter_text(tile: Sequence[Any], extra: str = "") -> str:
    kind = "cube" if isinstance(tile[0], Sequence) else "vec"
    return f"pypto.set_{kind}_tile_shapes({tile_arguments(tile)}{extra})"


def swizzle_text(width: int, loop_order: str, splits_k: bool = False) -> str:
    scheduler = "SplitkGemmIdentityBlockSwizzle" if splits_k else "GemmIdentityBlockSwizzle"
    return f"Gemm::Block::{scheduler}<{width}, {SWIZZLE_DIRECTIONS[loop_order]}>"


def _pypto(row: Row) -> Settings:
    tile, params, unset = json.loads(row["tile"]), json.loads(row["params"]), choices(row)
    if is_users(row):
        return _own_kernel(row, tile, params, unset)
    is_split = "split_k" in unset
    if params.get("target") == PYPTO.name:  # it was simulated as PyPTO splits and walks
        unset.pop("split_k", None)
    # Its scheduler hands out the tasks in the natural order, as `dispatch: pypto` does.
    natural = tiled_of(OPS[row["op"]]).loop_axes(len(row["shape"])) * (
        params.get("dispatch") == "pypto"
    )
    if len(row["loop_order"]) > 1 and row["loop_order"] != natural:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    if params.get("dispatch", "pypto") != "pypto":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    # PyPTO has a switch for split-K, and picks the number of parts itself.
    return [setter_text(tile, ", enable_split_k=True" * is_split)], [*unset.values()]


def _own_kernel(
    row: Row, tile: list[Any], params: dict[str, Any], unset: dict[str, str]
) -> Settings:
    if row["as_written"]:
        return ["# The kernel as written."], []
    code = []
    if tile:
        code.append(setter_text(tile) if params["dispatch"] == "pypto" else f"tile = {tile}")
    # The farm may have imposed these on a tensor-level kernel whose trial a board has timed.
    is_doubtful = params["dispatch"] == "pypto" and row["timing"] == "board"
    applied = ("cores", "buffers") if is_doubtful else ()
    for name in [name for name in unset if name not in applied]:
        del unset[name]
        if re.fullmatch(r"line[0-9]+", name) and isinstance(params[name], list):
            code.append(f"{setter_text(params[name])}  # line {name[4:]}")
        else:
            code.append(f"{name} = {params[name]!r}")
    if row["loop_order"] not in ("mnk", "ijkl"[: len(row["loop_order"])]):
        code.append(f"loop_order = {row['loop_order']!r}")
    return code, [*unset.values()]


def _catlass(is_950: Callable[[str], bool], row: Row) -> Settings:
    (m, _), (k0, k1), (n, _) = json.loads(row["tile"])
    params, unset = json.loads(row["params"]), choices(row)
    shape = "Shape<Int<{}>, Int<{}>, Int<{}>>" if is_950(row["device"]) else "GemmShape<{}, {}, {}>"
    code = [
        f"using L1TileShape = {shape.format(m, n, k1)};",
        f"using L0TileShape = {shape.format(m, n, k0)};",
    ]
    if splits_k := bool(unset.pop("split_k", None)):
        code.insert(0, "// Use the kernel SplitkMatmul (example 09), which chooses the parts of k.")
    if row["loop_order"] in SWIZZLE_DIRECTIONS:
        unset.pop("swizzle", None)
        scheduler = swizzle_text(params["swizzle"], row["loop_order"], splits_k)
        code.append(f"using BlockScheduler = {scheduler};")
    else:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    if params["buffers"] == CATLASS.slots:
        del unset["buffers"]
    if params["dispatch"] != "static":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    return code, [*unset.values()]
