"""Exported configurations as settings to paste into PyPTO or CATLASS."""

import json
import re
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from typing import Any

from farm.analysis.naming import Row, configuration, is_users, problem_title, shape_text, short_id
from farm.analysis.ranking.rows import choices
from farm.base.errors import InputError
from farm.base.text import PIPE_WIDTH, wrapped
from farm.ops import OPS

# Settings are lines of code, and the choices that those lines cannot set.
Settings = tuple[list[str], list[str]]

_OWN_TILES = ("attention", "qr")  # their tiles are not those of one PyPTO operation
_SWIZZLE_DIRECTIONS = {"mnk": 0, "nmk": 1}


def pypto_text(rows: Sequence[Row]) -> str:
    return _text(rows, "PyPTO", "# ", _pypto, "the tiles of a job's simulated trials")


def catlass_text(rows: Sequence[Row]) -> str:
    return _text(rows, "CATLASS", "// ", _catlass, "the built-in simulated matmul")


def families(rows: Sequence[Row]) -> Iterator[tuple[str, list[Row]]]:
    """Each family's title, and each of its configurations on the shape where it does worst."""
    for _, family in groupby(rows, itemgetter("family")):
        ranks = [list(its) for _, its in groupby(family, itemgetter("rank"))]
        first = ranks[0]
        shapes = None
        if len(first) > 1:
            ends = f"{shape_text(first[0])} to {shape_text(first[-1])}"
            shapes = f"at its worst of {len(first)} shapes, {ends},"
        sweeps = [*dict.fromkeys(name for row in first for name in row["sweeps"])]
        title = problem_title({**first[0], "sweeps": sweeps}, shapes)
        yield title, [_worst_case(its) for its in ranks]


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
    target: str,
    comment: str,
    settings: Callable[[Row], Settings | None],
    scope: str,
) -> str:
    if not any(map(settings, rows)):
        raise InputError(f"{target} settings are for {scope}, and this export has none")
    lines = []
    for title, worst_cases in families(rows):
        lines += [*wrapped(f"{title}:", PIPE_WIDTH, comment), ""]
        for row in worst_cases:
            code, unset = settings(row) or ([], [f"any of this: {configuration(row)}"])
            facts = (
                f"{row['rank']}. {short_id(row['trial_id'])}: {row['runtime_us']:,.2f} us "
                f"{row['timing']}, {row['slowdown']:.2f}x the fastest, {row['status']}"
            )
            lacks = [f"{target} cannot set {', '.join(unset)}."] * bool(unset)
            for remark in (", ".join([facts, *row["where"]]), *lacks, *row["warnings"]):
                lines += wrapped(remark, PIPE_WIDTH, comment)
            lines += [*code, ""]
    return "\n".join(lines)


def _setter(tile: list[Any], extra: str = "") -> str:
    kind = "cube" if isinstance(tile[0], list) else "vec"
    return f"pypto.set_{kind}_tile_shapes({', '.join(map(str, tile))}{extra})"


def _pypto(row: Row) -> Settings | None:
    if row["timing"] != "simulated" or row["op"] == "script":
        return None
    tile, params, unset = json.loads(row["tile"]), json.loads(row["params"]), choices(row)
    if is_users(row):
        return _own_kernel(row, tile, params, unset)
    if not tile or row["op"] in _OWN_TILES or row["op"] not in OPS:
        return None
    if len(row["loop_order"]) > 1:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    if row["kernel"] != next(iter(OPS[row["op"]].kernels)):
        unset["kernel"] = f"kernel={row['kernel']}"
    if params.get("dispatch", "pypto") != "pypto":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    # PyPTO has a switch for split-K, and picks the number of parts itself.
    return [_setter(tile, ", enable_split_k=True" * ("split_k" in unset))], [*unset.values()]


def _own_kernel(
    row: Row, tile: list[Any], params: dict[str, Any], unset: dict[str, str]
) -> Settings:
    if row["as_written"]:
        return ["# The kernel as written."], []
    code = []
    if tile:
        code.append(_setter(tile) if params["dispatch"] == "pypto" else f"tile = {tile}")
    # For a tensor-level kernel the farm applies these itself, so its source cannot set them.
    applied = ("cores", "buffers") if params["dispatch"] == "pypto" else ()
    for name in [name for name in unset if name not in applied]:
        del unset[name]
        if re.fullmatch(r"line[0-9]+", name) and isinstance(params[name], list):
            code.append(f"{_setter(params[name])}  # line {name[4:]}")
        else:
            code.append(f"{name} = {params[name]!r}")
    if row["loop_order"] not in ("mnk", "ijkl"[: len(row["loop_order"])]):
        code.append(f"loop_order = {row['loop_order']!r}")
    return code, [*unset.values()]


def _catlass(row: Row) -> Settings | None:
    if (row["timing"], row["op"], row["kernel"]) != ("simulated", "matmul", "tiled"):
        return None
    (m0, m1), (k0, k1, *k1b), (n0, n1) = json.loads(row["tile"])
    params, unset = json.loads(row["params"]), choices(row)
    code = [
        f"using L1TileShape = GemmShape<{m1}, {n1}, {k1}>;",
        f"using L0TileShape = GemmShape<{m0}, {n0}, {k0}>;",
    ]
    if (m0, n0) != (m1, n1):
        code.insert(0, "// CATLASS may refuse L1 and L0 tiles that differ in M or N.")
    if (direction := _SWIZZLE_DIRECTIONS.get(row["loop_order"])) is None:
        unset["loop_order"] = f"loop_order={row['loop_order']}"
    else:
        unset.pop("swizzle", None)
        swizzle = f"GemmIdentityBlockSwizzle<{params['swizzle']}, {direction}>"
        code.append(f"using BlockScheduler = Gemm::Block::{swizzle};")
    if k1b:
        unset["k1b"] = f"k1b={k1b[0]}"
    if params["dispatch"] != "static":
        unset["dispatch"] = f"dispatch={params['dispatch']}"
    return code, [*unset.values()]
