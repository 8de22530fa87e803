"""Rows that wait to be written."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from farm.store.schema import RESULT_SCHEMA

# Python values are converted this many rows at a time, while the CPU's cache still holds them.
_CONVERTED_ROWS = 1_000


class Unwritten:
    def __init__(self) -> None:
        self.rows = 0
        self._converted: list[pa.RecordBatch] = []
        self._latest: dict[str, list[Any]] = {}
        self._latest_rows = 0

    def extend(self, columns: Mapping[str, Sequence[Any]], rows: int) -> None:
        """A column that is left out is NULL."""
        for name in columns.keys() - self._latest.keys():
            self._latest[name] = [None] * self._latest_rows
        for name, values in self._latest.items():
            values += columns[name] if name in columns else [None] * rows
        self.rows += rows
        self._latest_rows += rows
        if self._latest_rows >= _CONVERTED_ROWS:
            self._convert()

    def table(self) -> pa.Table:
        self._convert()
        return pa.Table.from_batches(self._converted, RESULT_SCHEMA)

    def _convert(self) -> None:
        if rows := self._latest_rows:
            arrays = [
                _array(self._latest.get(field.name), field.type, rows) for field in RESULT_SCHEMA
            ]
            self._converted.append(pa.RecordBatch.from_arrays(arrays, schema=RESULT_SCHEMA))
            self._latest, self._latest_rows = {}, 0


def _array(values: list[Any] | None, kind: pa.DataType, rows: int) -> pa.Array:
    """Most columns hold one value throughout, which is quicker to repeat than to convert."""
    if values is None:
        return pa.nulls(rows, kind)
    if values[0] is values[-1] and values.count(values[0]) == rows:
        return pa.repeat(pa.scalar(values[0], kind), rows)
    return pa.array(values, kind)
