"""Finds the line of source that an instruction or an error belongs to."""

import sys
from types import FrameType

Line = tuple[str, int]  # a file, and a line in it


def caller_outside(packages: tuple[str, ...]) -> FrameType:
    """The nearest caller whose module is in none of these packages.

    Modules are compared, not files, because the methods that a dataclass generates have no file.
    """
    frame = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__name__", "").startswith(packages):
        frame = frame.f_back
    return frame


def line_of(frame: FrameType) -> Line:
    return frame.f_code.co_filename, frame.f_lineno
