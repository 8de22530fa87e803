"""The names that a `where` sees, and the check that it is one repeatable expression over them."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import duckdb
import pyarrow as pa

from farm.base.errors import InputError, unknown_word
from farm.device_sim.dtypes import dtype_name
from farm.jobs.block import Block

MAX_LENGTH = 10_000
_COMMON_NAMES = ("device", "kernel", "dtype", "loop_order", "shape")


def shape_names(block: Block) -> dict[str, str]:
    """A sweep may mix ranks, so every rank's axes have names. A tile's keeps the bare one."""
    op, taken = block.op, (*block.like.tile_form.all_axes, "device", "kernel")
    axes = (axis for rank in op.ranks for axis in op.shape_axes(rank))
    return {axis: f"shape_{axis}" if axis.lower() in taken else axis for axis in axes}


def param_name(block: Block, name: str) -> str:
    """A user's param that is named like another column, in any case, leaves that column alone."""
    axes = (*block.like.tile_form.all_axes, *shape_names(block).values())
    taken = {column.lower() for column in (*axes, *_COMMON_NAMES)}
    return f"param_{name}" if name.lower() in taken or name.startswith("_") else name


def param_column(values: list[Any]) -> pa.Array:
    """Among numbers, a word such as `auto` is NULL, so that the numbers compare as numbers."""
    if any(isinstance(value, int | float) for value in values):
        values = [None if isinstance(value, str) else value for value in values]
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):  # a user's param may mix flags and numbers
        return pa.array([None if value is None else float(value) for value in values])


def condition(connection: duckdb.DuckDBPyConnection, block: Block, points: str) -> str:
    """The block's `where`, as SQL over the relation `points`. Raises InputError."""
    columns = connection.sql(f"FROM {points}").columns
    with block.file.blame((*block.keys, "where")):
        names = [name.lower() for name in columns if not name.startswith("_")]
        checked = check(connection, str(block.where), names)
    [kind] = connection.sql(f"SELECT {checked} FROM {points}").types
    if str(kind) != "BOOLEAN":
        raise block.error("where", f"{block.where!r} gives {kind}, not true or false")
    # A condition on tile sizes does not exclude a measured kernel that has none.
    return f"coalesce({checked}, _tile = '')" if block.is_measured else checked


def cannot_evaluate(block: Block, error: duckdb.Error) -> InputError:
    cause = str(error).partition("\n")[0]
    return block.error("where", f"cannot evaluate {block.where!r}: {cause}")


def check(connection: duckdb.DuckDBPyConnection, condition: str, names: Sequence[str]) -> str:
    """The condition in parentheses, safe to put in a query. Raises InputError."""
    if len(condition) > MAX_LENGTH:
        raise InputError(f"longer than the limit of {MAX_LENGTH:,} characters")
    condition = condition.strip().removesuffix(";")
    enclosed = f"({condition}\n)"
    # Parsing it bare too proves that it does not close the parentheses around it.
    _parse(connection, condition, condition)
    _check_dtype_spellings(condition)
    functions = set()
    for node in _nodes(_parse(connection, enclosed, condition)):
        kind = node.get("class")
        if kind in ("SUBQUERY", "STAR", "WINDOW", "PARAMETER", "POSITIONAL_REFERENCE"):
            raise InputError(f"{condition!r} is more than a condition over the axes")
        if kind == "COLUMN_REF" and (name := ".".join(node["column_names"])).lower() not in names:
            raise InputError(unknown_word("name", name, names) + ". Text needs 'single quotes'")
        if kind == "FUNCTION" and not node.get("is_operator"):
            functions.add(node["function_name"].lower())
    if functions:
        unsteady = connection.execute(
            "SELECT function_name FROM duckdb_functions() "
            "WHERE stability <> 'CONSISTENT' AND list_contains(?, function_name)",
            [sorted(functions)],
        ).fetchone()
        if unsteady:
            raise InputError(
                f"{unsteady[0]}() differs from run to run; to thin a sweep, use sample"
            )
    return enclosed


def _check_dtype_spellings(condition: str) -> None:
    """`dtype <> 'fp16'` would be true for every trial, without a word."""
    for text in re.findall(r"'([^']*)'", condition):
        try:
            name = dtype_name(text)
        except InputError:
            continue
        if name != text:
            raise InputError(f"in a condition, spell {text!r} as {name!r}")


def _parse(connection: duckdb.DuckDBPyConnection, expression: str, condition: str) -> Any:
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
