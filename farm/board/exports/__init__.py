"""A shortlist in the form that a toolchain takes, and which trials each format can take."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING

from farm.base.errors import InputError, unknown_word

if TYPE_CHECKING:
    from farm.board.exports.format import Format

# By the name that `--format` takes. The commands read this, so a class loads only when it is used.
FORMATS = {
    "pypto": "farm.board.exports.pypto:PyptoSettings",
    "triton": "farm.board.exports.triton:TritonConfigs",
    "catlass": "farm.board.exports.catlass:CatlassSettings",
    "script": "farm.board.exports.script:Script",
    "mstuner": "farm.board.exports.mstuner:SearchSpace",
}


def format_named(name: str) -> "Format":
    """A new object, since a format may keep what it has found out about one shortlist."""
    if name not in FORMATS:
        raise InputError(unknown_word("format", name, FORMATS))
    return resolve_name(FORMATS[name])()
