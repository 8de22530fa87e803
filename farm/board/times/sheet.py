"""A CSV file as a spreadsheet saves it, or a workbook: its header, its rows and its numbers."""

import csv
import io
import re
import reprlib
import unicodedata
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import TypeVar

from farm.base.errors import InputError
from farm.base.text import from_spreadsheet_cell
from farm.base.user_file import decoded, read_bytes
from farm.board.times.workbook import visible_sheets

MAX_FILE_BYTES = 64 << 20
MAX_ROWS = 500_000
MAX_COLUMNS = 500
MAX_VALUE_CHARACTERS = 1000
MAX_TITLE_ROWS = 50

_BLANKS = {"", "n/a", "na", "#n/a", "null", "none", "nan", "-"}
_GROUPING = str.maketrans("", "", ".,' \u2019")
_NUMBER_BY_MARK = {
    mark: re.compile(
        rf"\+?(?P<whole>[1-9]\d{{0,2}}(?P<gap>[{other}' \u2019])\d{{3}}(?:(?P=gap)\d{{3}})*"
        rf"|\d+|(?=[{mark}]\d))"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<exponent>[eE][-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
_MICROSECONDS = re.compile(r"\s?[uμ]s$")

T = TypeVar("T")
Record = tuple[int, list[str]]  # line, cells
Kinds = Mapping[str, Sequence[str]]  # each format's required columns, by which its header is found


@lru_cache(maxsize=4 * MAX_COLUMNS)
def column_key(name: str) -> str:
    """The same for `time_us`, `Time (µs)` and `TIME US`."""
    return re.sub(r"[\W_]", "", name.casefold().replace("μ", "u"))


@dataclass(frozen=True)
class Sheet:
    path: Path
    kind: str  # the format that the header belongs to
    header: Sequence[str]
    header_line: int
    columns: Mapping[str, Sequence[int]]  # by column_key
    records: Sequence[tuple[int, Sequence[str]]]  # line, cells
    decimal_marks: Mapping[str, str | None]  # by time column's key, and the file's under ""

    def rows(self) -> Iterator["Row"]:
        return (Row(self, f"{self.path}:{line}", cells) for line, cells in self.records)


@dataclass(frozen=True)
class Row:
    sheet: Sheet
    place: str
    cells: Sequence[str]

    def text(self, column: str, is_optional: bool = False) -> str:
        """The cell's text. It is empty for no column, N/A, or an optional cell that is too long."""
        indices = self.sheet.columns.get(column_key(column), ())
        if len(indices) > 1:
            place = f"{self.sheet.path}:{self.sheet.header_line}"
            raise InputError(f"{place}: {len(indices)} columns are named {column}; keep one")
        text = self.cells[indices[0]] if indices and indices[0] < len(self.cells) else ""
        if len(text) > MAX_VALUE_CHARACTERS:
            if is_optional:
                return ""
            raise InputError(
                f"{self.place}: {column} is over the limit of {MAX_VALUE_CHARACTERS:,} characters"
            )
        return "" if text.lower() in _BLANKS else from_spreadsheet_cell(text)

    def value(self, column: str, parse: Callable[[str], T]) -> T:
        text = self.text(column)
        try:
            return parse(text)
        except InputError as error:
            raise InputError(f"{self.place}: {column} {reprlib.repr(text)}: {error}") from None

    def microseconds(self, column: str) -> float | None:
        """The time in the cell, or None if the cell is blank."""
        if not self.text(column):
            return None
        return self.value(column, lambda text: self._microseconds(text, column))

    def whole_number(self, text: str) -> int | None:
        """`4096`, `4,096` or `4096.0` as an integer; None for any other text."""
        whole = {mark: value for mark, value in _readings(text).items() if value.is_integer()}
        return int(self._settle(whole)) if whole else None

    def _microseconds(self, text: str, column: str) -> float:
        readings = _readings(_MICROSECONDS.sub("", text))
        if not readings:
            raise InputError("expected microseconds as a positive number, such as 21.5")
        time_us = self._settle(readings, column)
        if time_us and not 1e-6 <= time_us <= 1e12:
            raise InputError("expected from 1e-6 to 1e12 microseconds")
        return time_us

    def _settle(self, readings: Mapping[str, float], column: str = "") -> float:
        low, high = min(readings.values()), max(readings.values())
        if low == high:
            return low
        marks = self.sheet.decimal_marks
        if mark := marks.get(column_key(column)) or marks[""]:
            return readings[mark]
        raise InputError(
            f"ambiguous: it may be {low:g} or {high:g}, and the file's other times do not show "
            f"which mark is the decimal one. Write {low:.4f} or {high:.0f}"
        )


def read_sheet(path: Path, kinds: Kinds) -> Sheet:
    if path.suffix.lower() == ".db":
        raise InputError(
            f"{path}: the farm does not read msprof's SQLite database. Export CSV with "
            "`msprof --export=on --output=PROF_FOLDER`, and give the op_summary_*.csv in its "
            "mindstudio_profiler_output. With torch_npu's profiler, set export_type to Text, and "
            "give kernel_details.csv"
        )
    content = read_bytes(path, MAX_FILE_BYTES, "split it")
    if path.suffix.lower() == ".xlsx":
        return _worksheet(path, content, kinds)
    text = decoded(content, path)
    opening = text[: csv.field_size_limit()]
    # The delimiter is the one under which a line has a format's required columns. csv.Sniffer
    # would guess, and takes the comma in a header such as `op;shape;time_us;notes, if any`.
    splits = {delimiter: _records(opening, delimiter, strict=False) for delimiter in ",;\t"}
    delimiter, kind, header = next(_headers(path, splits, kinds))
    return _sheet(path, kind, header, _records(text, delimiter), delimiter)


def _worksheet(path: Path, content: bytes, kinds: Kinds) -> Sheet:
    """The one sheet that has a header. Others may hold notes or charts."""
    tables = visible_sheets(path, content, MAX_FILE_BYTES, MAX_ROWS, MAX_COLUMNS)
    sheets = {name: enumerate(map(_tidied, rows), 1) for name, rows in tables.items()}
    (name, kind, header), *others = _headers(path, sheets, kinds)
    if others:
        raise InputError(
            f"{path}: the sheets {name!r} and {others[0][0]!r} both have times; "
            "hide all but one, or give each its own file"
        )
    # No cell of a workbook can spill into the next, so those beyond the header are only remarks.
    width = len(header[1])
    records = ((line, _tidied(cells[:width])) for line, cells in sheets[name])
    return _sheet(path, kind, header, records, delimiter=None)


def _sheet(
    path: Path,
    kind: str,
    header_record: Record,
    all_records: Iterable[Record],
    delimiter: str | None,
) -> Sheet:
    header_line, header = header_record
    columns: dict[str, list[int]] = {}
    for index, name in enumerate(header):
        columns.setdefault(column_key(name), []).append(index)
    records = []
    try:
        for line, cells in all_records:
            if line <= header_line or not cells or cells == header:
                continue
            if len(cells) > len(header):
                raise InputError(
                    f"{path}:{line}: {len(cells)} cells under a header of {len(header)}; "
                    f"put quotes around any cell that holds {delimiter!r}"
                )
            records.append((line, cells))
            if len(records) > MAX_ROWS:
                raise InputError(f"{path}: over the limit of {MAX_ROWS:,} rows; split the file")
    except csv.Error as error:
        raise InputError(f"{path}:{error}") from None
    times = {
        key: [cells[index] for _, cells in records if index < len(cells)]
        for key, (index, *_) in columns.items()
        if key.endswith("us")
    }
    return Sheet(path, kind, header, header_line, columns, records, _marks(times, delimiter))


def _records(text: str, delimiter: str, strict: bool = True) -> Iterator[Record]:
    """Each record with its first line."""
    lines = io.StringIO(text, newline=None)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)
    line = 1
    try:
        for record in reader:
            yield line, _tidied(record)
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"{line}: broken quotes or an overlong cell ({error})") from None


def _tidied(record: Sequence[str]) -> list[str]:
    """A comment has no cells, and trailing blanks are dropped."""
    # NFKC makes the full-width digits and commas of a Chinese keyboard plain ones.
    cells = [unicodedata.normalize("NFKC", cell).strip() for cell in record]
    while cells and not cells[-1]:
        cells.pop()
    return [] if len(cells) == 1 and cells[0].startswith("#") else cells


def _headers(
    path: Path, tables: Mapping[str, Iterator[Record]], kinds: Kinds
) -> Iterator[tuple[str, str, Record]]:
    """The name, format and header of each table that has one. If none has, that is an error."""
    nearest, hint, is_found = 1, "", False
    for table, records in tables.items():
        for line, cells in islice(records, MAX_TITLE_ROWS + 1):
            if len(cells) > MAX_COLUMNS:
                raise InputError(f"{path}:{line}: over the limit of {MAX_COLUMNS} columns")
            keys = set(map(column_key, cells))
            for kind, required in kinds.items():
                missing = [name for name in required if column_key(name) not in keys]
                if not missing:
                    break
                if len(required) - len(missing) > nearest:
                    nearest = len(required) - len(missing)
                    hint = f"{path}:{line}: the header lacks {', '.join(missing)} for {kind}"
            if not missing:
                is_found = True
                yield table, kind, (line, cells)
                break
    if not is_found:
        wanted = "; or ".join(f"{', '.join(names)} ({kind})" for kind, names in kinds.items())
        raise InputError(hint or f"{path}: no header has the columns {wanted}")


def _readings(text: str) -> dict[str, float]:
    """What the text is worth under each decimal mark that makes it a number."""
    readings = {}
    for mark, pattern in _NUMBER_BY_MARK.items():
        if len(text) < 50 and (match := pattern.fullmatch(text)):
            whole, _, fraction, exponent = match.groups("")
            readings[mark] = float(f"{whole.translate(_GROUPING)}.{fraction}{exponent}")
    return readings


def _marks(times: Mapping[str, Sequence[str]], delimiter: str | None) -> dict[str, str | None]:
    """The decimal mark that the unambiguous times agree on, in each column and in all."""
    shown: dict[str, set[str]] = {key: set() for key in times}
    commas = False
    for key, texts in times.items():
        for text in texts:
            if "," in text or ("." in text and "." not in shown[key]):
                readings = _readings(_MICROSECONDS.sub("", text))
                shown[key].update(readings if len(readings) == 1 else ())
                commas = commas or ("," in text and bool(readings))
    shown[""] = set().union(*shown.values())
    if delimiter == "," and not commas:  # where commas are decimal marks, they do not split cells
        shown[""].add(".")
    return {key: marks.pop() if len(marks) == 1 else None for key, marks in shown.items()}
