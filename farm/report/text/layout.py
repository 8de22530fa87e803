"""Plain aligned text. No value is ever cut short, and none is read as markup."""

import shutil
import sys
from collections.abc import Collection, Sequence
from datetime import datetime

from rich.cells import cell_len

from farm.base.text import PIPE_WIDTH, as_text, printable, wrapped

_GAP = "  "


def page_width() -> int:
    return shutil.get_terminal_size().columns if sys.stdout.isatty() else PIPE_WIDTH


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


def aligned(rows: Sequence[Sequence[str]], right: Collection[int] = ()) -> list[str]:
    """One line per row. Columns whose index is in `right` are aligned to the right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(index: int, text: str) -> str:
        space = " " * (widths[index] - cell_len(text))
        return space + text if index in right else text + space

    return [_GAP.join(pad(*pair) for pair in enumerate(row)).rstrip() for row in rows]


def labelled(rows: Sequence[Sequence[str]], right: Collection[int], width: int) -> list[str]:
    """As `aligned`, but a first cell that leaves its row no room gets lines of its own."""
    figures = aligned([["", *row[1:]] for row in rows], right)
    room = width - max(map(cell_len, figures))
    is_long = [cell_len(row[0]) > room for row in rows]
    short = [["" if long else row[0], *row[1:]] for row, long in zip(rows, is_long, strict=True)]
    lines = []
    for row, long, line in zip(rows, is_long, aligned(short, right), strict=True):
        lines += [*wrapped(row[0], width, "", "  "), line] if long else [line]
    return lines


def with_texts(rows: Sequence[Sequence[str]], right: Collection[int], width: int) -> list[str]:
    """As `aligned`, but each row's last cell is a text that wraps beside the others."""
    lines = []
    for line, row in zip(aligned([row[:-1] for row in rows], right), rows, strict=True):
        first, *rest = wrapped(row[-1] or "-", width, " " * (len(line) + 2), "  ")
        lines += [line + first[len(line) :], *rest]
    return lines


def fits(lines: Sequence[str], width: int) -> bool:
    return all(cell_len(line) <= width for line in lines)


def duration(seconds: float) -> str:
    if seconds < 120:
        return f"{seconds:.0f} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.1f} h"


def size_text(size_bytes: int) -> str:
    power = min(max(size_bytes.bit_length() - 1, 0) // 10, 4)
    number = f"{size_bytes / 1024**power:,.1f}".removesuffix(".0")
    return f"{number} {('B', 'KiB', 'MiB', 'GiB', 'TiB')[power]}"
