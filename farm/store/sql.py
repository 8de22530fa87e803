"""DuckDB over a list of Parquet files."""

import glob
import os
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

import duckdb
import pyarrow as pa

from farm.base.errors import FarmError
from farm.store.schema import SQL_TYPES


class UnreadableError(FarmError):
    """A read failed in a way that a damaged file could explain."""


def hide_progress_bar(connection: duckdb.DuckDBPyConnection) -> None:
    """In Jupyter without ipywidgets, DuckDB has no bar, and refuses even to turn it off."""
    with suppress(duckdb.InvalidInputException):
        connection.execute("SET enable_progress_bar = false")


@contextmanager
def connect() -> Iterator[duckdb.DuckDBPyConnection]:
    """An in-memory database that never downloads an extension."""
    # By default every process spills into the same `.tmp` of a working folder that may be
    # read-only. DuckDB makes this one only if it must; `tempfile` would fail on a full disk.
    spill = os.path.join(os.environ.get("TMPDIR") or "/tmp", f"farm-spill-{secrets.token_hex(8)}")
    with duckdb.connect(
        config={"autoinstall_known_extensions": False, "temp_directory": spill}
    ) as connection:
        hide_progress_bar(connection)
        connection.execute(
            "SET python_enable_replacements = false;"
            # Up to this many wanted rows, a join opens only the parts that hold them.
            "SET parquet_metadata_cache = true; SET dynamic_or_filter_threshold = 500"
        )
        try:
            with interruptible():
                yield connection
        except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
            raise UnreadableError(f"cannot read the store: {plain_message(error)}") from None


@contextmanager
def interruptible() -> Iterator[None]:
    """DuckDB wraps Ctrl-C in a RuntimeError. This raises the KeyboardInterrupt itself."""
    try:
        yield
    except RuntimeError as error:
        if isinstance(error.__cause__, KeyboardInterrupt):
            raise error.__cause__ from None
        raise


def scan(files: Sequence[Path], schema: pa.Schema, *, with_filename: bool = False) -> str:
    """A subquery with exactly the schema's columns, whichever of them the files have."""
    types = {column.name: SQL_TYPES[column.type] for column in schema}
    extra = {"filename": "VARCHAR"} if with_filename else {}
    if not files:
        types |= extra
        nulls = ", ".join(f'NULL::{kind} AS "{name}"' for name, kind in types.items())
        return f"(SELECT {nulls} WHERE false)"
    # Given the schema, DuckDB opens no file to plan a query. `union_by_name` opens every one.
    columns = ", ".join(
        f"'{name}': {{name: '{name}', type: '{kind}', default_value: NULL}}"
        for name, kind in types.items()
    )
    paths = ", ".join(literal(glob.escape(str(file))) for file in files)
    options = f"schema = MAP {{{columns}}}, hive_partitioning = false"
    return f"(SELECT {', '.join(['*', *extra])} FROM read_parquet([{paths}], {options}))"


def plain_message(error: Exception) -> str:
    """DuckDB's message without its echo of the statement, which may list every part file."""
    return str(error).partition("\n\nLINE ")[0].strip()


def literal(text: str) -> str:
    return "'" + text.replace("'", "''") + "'"
