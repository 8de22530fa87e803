"""A sweep's `where`: the names that it sees, and which points it keeps.

It must be one repeatable expression over those names, and it runs where it can reach nothing else.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from farm.base.allowance import usable_memory_bytes
from farm.base.errors import InputError, unknown_word
from farm.device_sim.dtypes import dtype_name
from farm.jobs.block import Block
from farm.ops.case import Case, Configurations
from farm.ops.tile_forms import size_rows
from farm.store.sql import hide_progress_bar, interruptible

MAX_LENGTH = 10_000
_MOST_SQL_BYTES = 4 * 10**9
_COMMON_NAMES = ("device", "kernel", "dtype", "loop_order", "shape")


@contextmanager
def sandbox() -> Iterator[Connection]:
    """A database that can reach no file, network, extension or Python variable."""
    memory_bytes = min(_MOST_SQL_BYTES, usable_memory_bytes() // 2)
    with duckdb.connect() as connection, interruptible():
        hide_progress_bar(connection)
        connection.execute(
            f"""SET python_enable_replacements = false;
               SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;
               SET temp_directory = ''; SET memory_limit = '{memory_bytes}B';
               SET enable_external_access = false; SET lock_configuration = true"""
        )
        yield connection


def keeps(
    connection: Connection, block: Block, shapes: np.ndarray, each: Configurations
) -> np.ndarray:
    """Whether the block's `where` keeps each of some points. Raises InputError.

    `shapes` has a row for each point. `each.choices` also has their devices, kernels and dtypes,
    and has each param under its `param_name`.
    """
    shape_axes, tile_axes = _shape_names(block), block.like.tile_form.all_axes
    names = [*each.choices, "shape", *shape_axes.values(), *tile_axes]
    with block.file.blame((*block.keys, "where")):
        condition, used = _checked(connection, str(block.where), [name.lower() for name in names])
    shape_sizes = dict(zip(block.op.shape_axes(block.rank), shapes.T, strict=True))
    sizes = {shape_axes[axis]: column for axis, column in shape_sizes.items()}
    tile_sizes = dict(zip(tile_axes, each.tiles.T, strict=False))

    def column(name: str) -> pa.Array:
        if name in each.choices:
            values, positions = each.choices[name]
            return _typed(list(values)).take(positions)
        if name == "shape":
            return pa.ListArray.from_arrays(np.arange(len(shapes) + 1) * block.rank, shapes.ravel())
        if name in tile_sizes:
            return pa.array(tile_sizes[name], mask=tile_sizes[name] == 0)
        return pa.array(sizes[name]) if name in sizes else pa.nulls(len(shapes), pa.int64())

    # A condition on tile sizes does not exclude a measured kernel that has none, nor does one on
    # a param exclude a candidate that lacks it.
    lacks_one = any(param_name(block, name).lower() in used for name in block.like.others_params)
    columns = {"_if_null": ~each.tiles[:, :1].any(axis=1) & block.is_measured | lacks_one}
    columns |= {name: column(name) for name in names if name.lower() in used}
    connection.register("points", pa.table(columns))
    try:
        connection.sql(f"FROM points WHERE {condition}")  # only a filter refuses aggregates
        [kind] = connection.sql(f"SELECT {condition} FROM points").types
        if str(kind) != "BOOLEAN":
            raise block.error("where", f"{block.where!r} gives {kind}, not true or false")
        found = connection.sql(f"SELECT coalesce({condition}, _if_null) AS kept FROM points")
        return found.fetchnumpy()["kept"]
    except duckdb.Error as error:
        cause = str(error).partition("\n")[0]
        raise block.error("where", f"cannot evaluate {block.where!r}: {cause}") from None


def keeps_one(block: Block, device: str, kernel: str, case: Case) -> bool:
    """Whether the block's `where`, if it has one, keeps this trial."""
    if block.where is None:
        return True
    named = {"device": device, "kernel": kernel, "dtype": case.dtype, "loop_order": case.loop_order}
    named |= {param_name(block, name): value for name, value in case.params.items()}
    choices = {name: ([value], np.zeros(1, int)) for name, value in named.items()}
    each = Configurations(size_rows(block.like.tile_form, [case.tile]), choices)
    with sandbox() as connection:
        return bool(keeps(connection, block, np.array([case.shape]), each)[0])


def keeps_nothing(block: Block) -> InputError:
    return block.error("where", f"{block.where!r} is true for no trial of this sweep")


def _shape_names(block: Block) -> dict[str, str]:
    """The SQL name of each axis of a shape, of any rank. `i` is the tile's, so it is `shape_i`."""
    op, taken = block.op, (*block.like.tile_form.all_axes, "device", "kernel")
    axes = (axis for rank in op.ranks for axis in op.shape_axes(rank))
    return {axis: f"shape_{axis}" if axis.lower() in taken else axis for axis in axes}


def param_name(block: Block, name: str) -> str:
    """A param's SQL name. It gets a prefix if another column has its name, in whatever case."""
    axes = (*block.like.tile_form.all_axes, *_shape_names(block).values())
    taken = {column.lower() for column in (*axes, *_COMMON_NAMES)}
    return f"param_{name}" if name.lower() in taken or name.startswith("_") else name


def _typed(values: list[Any]) -> pa.Array:
    """Among numbers, a word such as `auto` is NULL, so that the numbers compare as numbers."""
    if any(isinstance(value, int | float) for value in values):
        values = [None if isinstance(value, str) else value for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # a user's param may mix flags and numbers
        return pa.array([None if value is None else float(value) for value in values])


def _checked(connection: Connection, condition: str, names: Sequence[str]) -> tuple[str, set[str]]:
    """The condition in parentheses, safe to put in a query, and the names that it uses."""
    if len(condition) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH:,} characters")
    condition = condition.strip().removesuffix(";")
    enclosed = f"({condition}\n)"
    # Parsing it bare too proves that it does not close the parentheses around it.
    _parse(connection, condition, condition)
    _check_dtype_spellings(condition)
    used = set()
    for node in _nodes(_parse(connection, enclosed, condition)):
        kind = node.get("class")
        if kind in ("SUBQUERY", "STAR", "WINDOW", "PARAMETER", "POSITIONAL_REFERENCE"):
            raise InputError(f"{condition!r} is more than a condition over the axes")
        if kind == "COLUMN_REF":
            if (name := ".".join(node["column_names"])).lower() not in names:
                raise InputError(unknown_word("name", name, names) + ". Text needs 'single quotes'")
            used.add(name.lower())
        is_call = kind == "FUNCTION" and not node.get("is_operator")
        if is_call and (function := node["function_name"].lower()) in _unrepeatable_functions():
            raise InputError(f"{function}() differs from run to run; to thin a sweep, use sample")
    return enclosed, used


@cache
def _unrepeatable_functions() -> set[str]:
    query = "SELECT function_name FROM duckdb_functions() WHERE stability <> 'CONSISTENT'"
    with sandbox() as connection:
        return {name for (name,) in connection.execute(query).fetchall()}


def _check_dtype_spellings(condition: str) -> None:
    """`dtype <> 'fp16'` would silently be true for every trial, so it is refused."""
    for text in re.findall(r"'([^']*)'", condition):
        try:
            name = dtype_name(text)
        except InputError:
            continue
        if name != text:
            raise InputError(f"in a condition, spell {text!r} as {name!r}")


def _parse(connection: Connection, expression: str, condition: str) -> Any:
    query = connection.execute("SELECT json_serialize_sql(?)", [f"SELECT {expression}"])
    try:
        tree = json.loads(query.fetchall()[0][0])
    except RecursionError:
        raise InputError("the condition is nested too deeply") from None
    if tree["error"]:
        cause = tree["error_message"].partition("\n")[0]
        raise InputError(f"{condition!r} is not a SQL condition: {cause}")
    return tree


def _nodes(tree: Any) -> Iterator[dict[str, Any]]:
    pending = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, dict):
            yield node
            pending += node.values()
        elif isinstance(node, list):
            pending += node
