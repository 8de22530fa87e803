"""Rows on stdout, as an aligned table, CSV or JSON."""

from __future__ import annotations

import csv
import json
import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from decimal import Decimal
from enum import StrEnum
from itertools import chain
from typing import TYPE_CHECKING, Any

from farm.base.text import as_text, printable, spreadsheet_cell
from farm.report.text.layout import aligned, cell, fits, page_width

if TYPE_CHECKING:
    import pyarrow as pa

Row = Sequence[Any]


class Format(StrEnum):
    TABLE = "table"
    CSV = "csv"
    JSON = "json"


def print_table(table: pa.Table, form: Format) -> None:
    rows = (
        row
        for batch in table.to_batches(max_chunksize=10_000)
        for row in zip(*(column.to_pylist() for column in batch.columns), strict=True)
    )
    _print_rows(table.column_names, rows, form)


def print_records(records: Sequence[Mapping[str, Any]], form: Format) -> None:
    """`records` is not empty, and all have the same keys."""
    _print_rows(list(records[0]), (list(record.values()) for record in records), form)


def print_lines(lines: Iterable[str]) -> None:
    sys.stdout.writelines(f"{line}\n" for line in lines)


def _print_rows(names: Sequence[str], rows: Iterable[Row], form: Format) -> None:
    if form is Format.CSV:
        # The csv module quotes a lone carriage return only if it is part of the line ending.
        writer = csv.writer(_Lines(), lineterminator="\r\n")
        writer.writerows(map(_csv_cell, row) for row in chain([names], rows))
    elif form is Format.JSON:
        sys.stdout.writelines(_json_pieces(_distinct(names), rows))
    else:
        # In a pipe a row stays on one line, for grep and less -S.
        print_lines(table_lines(names, list(rows), page_width() if sys.stdout.isatty() else None))


class _Lines:
    def write(self, line: str) -> None:
        sys.stdout.write(f"{line[:-2]}\n")


def _csv_cell(value: object) -> str:
    if isinstance(value, str):
        return spreadsheet_cell(value)
    return "" if value is None else as_text(value)


def table_lines(names: Sequence[str], rows: Sequence[Row], width: int | None) -> list[str]:
    """A line per row; or, if that is wider than `width`, a block per row with a line per column."""
    header = [printable(name) for name in names]
    cells = [[cell(value) for value in row] for row in rows]
    numeric = {
        index
        for index in range(len(names))
        if any(type(row[index]) in (int, float, Decimal) for row in rows)
    }
    lines = aligned([header, *cells], numeric)
    if width is None or not rows or len(names) == 1 or fits(lines, width):
        return lines
    blocks = (["", *aligned(list(zip(header, row, strict=True)))] for row in cells)
    return [line for block in blocks for line in block][1:]


def _json_pieces(names: Sequence[str], rows: Iterable[Row]) -> Iterator[str]:
    separator = "\n"
    yield "["
    for row in rows:
        yield separator + json.dumps(dict(zip(names, map(_strict, row), strict=True)), default=str)
        separator = ",\n"
    yield "\n]\n"


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity. They become text, because null would mean "not checked"."""
    match value:
        case float() if not math.isfinite(value):
            return json.dumps(value)
        case Decimal():
            return float(value)
        case list() | tuple():
            return [_strict(item) for item in value]
        case dict():
            return {key: _strict(item) for key, item in value.items()}
        case _:
            return value


def _distinct(names: Sequence[str]) -> list[str]:
    """A join can repeat a column's name, and an object would keep only the last."""
    distinct: list[str] = []
    for name in names:
        while name in distinct:
            name += "_"
        distinct.append(name)
    return distinct
