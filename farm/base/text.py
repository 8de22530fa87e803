"""Plain text that holds a user's words, for terminals, comments and spreadsheets."""

import json
import re
import textwrap
from collections.abc import Sequence

PIPE_WIDTH = 80
# Control characters in a user's text would break a row, or drive the terminal.
_ESCAPES = {code: repr(chr(code))[1:-1] for code in (*range(32), *range(127, 160))}
# Leading apostrophes are included, so that removing one always restores the original text.
_FORMULA = re.compile(r"[\s']*[-=+@]")
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?([eE][-+]?[0-9]+)?")


def printable(text: str) -> str:
    return text.translate(_ESCAPES)


def as_text(value: object) -> str:
    """Flags, lists and structs as compact JSON, the way a job spells them."""
    if isinstance(value, bool | list | tuple | dict):
        return json.dumps(value, separators=(",", ":"), ensure_ascii=False, default=str)
    return str(value)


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


def in_one_line(text: str) -> str:
    """A trial's reason has one line, although an error may list things on several."""
    joined = ""
    for line in filter(None, (" ".join(line.split()) for line in text.splitlines())):
        joiner = " " if joined[-1:] in ":." else ". " if line[0].isupper() else "; "
        joined += joiner + line
    return joined.lstrip()


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def and_more(total: int, shown: int, form: str = "{}") -> list[str]:
    """What ends a list that shows only some of its items, in a line of this `form`; or nothing."""
    return [form.format(f"and {total - shown:,} more")] * (total > shown)


def first_few(items: Sequence[object], most: int) -> str:
    """Such as `a, b and 3 more`."""
    return " ".join([", ".join(map(str, items[:most])), *and_more(len(items), most)])


def spreadsheet_cell(text: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{text}" if _FORMULA.match(text) and not _NEGATIVE_NUMBER.fullmatch(text) else text


def from_spreadsheet_cell(text: str) -> str:
    return text.removeprefix("'") if _FORMULA.match(text) else text
