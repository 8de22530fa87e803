"""What a store's parts hold, as far as that can be told without reading their rows.

A Parquet file's footer holds each column's least and greatest value. If it shows that all rows of
a part fall into one group, then one made-up row stands for them all.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq
from duckdb import DuckDBPyConnection as Connection

from farm.store.schema import RESULT_SCHEMA
from farm.store.sql import scan


class Footers:
    def __init__(self, connection: Connection, parts: Sequence[Path]) -> None:
        self._connection = connection
        self._parts = parts
        self._footers = [pq.read_metadata(part) for part in parts]
        self.rows = sum(footer.num_rows for footer in self._footers)

    def rows_to_group(self, name: str, keys: Sequence[str]) -> str:
        """A subquery of `file_index`, `keys`, `runtime_us` and `recorded_ns`.

        Each group has the same least time and the same newest row as among the stored rows.
        """
        standing_in, unread = [], []
        for index, footer in enumerate(self._footers):
            if (row := _stand_in(footer, keys)) is None:
                unread.append(index)
            else:
                standing_in.append(row | {"file_index": index})
        own = [*keys, "runtime_us", "recorded_ns"]
        schema = pa.schema([("file_index", pa.int64()), *map(RESULT_SCHEMA.field, own)])
        self._connection.register(name, pa.Table.from_pylist(standing_in, schema))
        rows = scan([self._parts[index] for index in unread], RESULT_SCHEMA, with_file_index=True)
        return f"""(FROM {name} UNION ALL
            SELECT ({unread}::BIGINT[])[file_index::BIGINT + 1], {", ".join(own)} FROM {rows})"""


def _stand_in(footer: pq.FileMetaData, keys: Sequence[str]) -> dict[str, Any] | None:
    if footer.num_row_groups != 1 or not footer.num_rows:
        return None
    group = footer.row_group(0)
    columns = {its.path_in_schema: its for its in map(group.column, range(group.num_columns))}
    try:
        ranges = {name: _range(columns, name) for name in (*keys, "runtime_us", "recorded_ns")}
    except LookupError:
        return None
    for name in keys:
        least, greatest = ranges[name]
        if least != greatest or (least is not None and columns[name].statistics.null_count):
            return None
    row = {name: least for name, (least, _) in ranges.items()}
    return row | {"recorded_ns": ranges["recorded_ns"][1]}


def _range(columns: Mapping[str, pq.ColumnChunkMetaData], name: str) -> tuple[Any, Any]:
    """The least and greatest values but for NULL. Raises LookupError if the footer lacks them."""
    if name not in columns:  # the part is older than the column
        return None, None
    statistics = columns[name].statistics
    if statistics is not None and statistics.has_null_count:
        if statistics.null_count == columns[name].num_values:
            return None, None
        if statistics.has_min_max:
            return statistics.min, statistics.max
    raise LookupError(name)
