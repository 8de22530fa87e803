"""Plain aligned text. No value is ever cut short, and none is read as markup."""

import json
import shutil
import sys
import textwrap
from collections.abc import Collection, Sequence
from datetime import datetime

from rich.cells import cell_len

PIPE_WIDTH = 80
_GAP = "  "
# Control characters in a user's text would break a row, or drive the terminal.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}


def page_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else PIPE_WIDTH


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def cell(value: object) -> str:
    """A value as a person reads it in a table."""
    match value:
        case None:
            return "-"
        case float():
            return f"{value:.0f}" if 1e6 <= abs(value) < 1e15 else f"{value:.6g}"
        case datetime():
            return value.isoformat(" ", "seconds")
        case _:
            return printable(as_text(value))


def as_text(value: object) -> str:
    """Flags, lists and structs as compact JSON, the way a job spells them."""
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    return str(value)


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """One line per row. Columns whose index is in `right` are aligned to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(index: int, text: str) -> str:
        space = " " * (widths[index] - cell_len(text))
        return space + text if index in right else text + space

    return [_GAP.join(pad(*pair) for pair in enumerate(row)).rstrip() for row in rows]


def fits(lines: Sequence[str], width: int) -> bool:
    return all(cell_len(line) <= width for line in lines)


def wrapped(text: str, width: int, indent: str = "", hanging: str = "") -> list[str]:
    """Breaks at spaces alone, so tiles, ids and paths stay whole."""
    return textwrap.wrap(
        printable(text),
        width,
        initial_indent=indent,
        subsequent_indent=indent + hanging,
        break_long_words=False,
        break_on_hyphens=False,
    )


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"
