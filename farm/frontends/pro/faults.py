"""Errors that name the line of the user's kernel."""

import sys
from pathlib import Path

from farm.device_sim import KernelFault
from farm.frontends.kernel import Unsupported
from farm.ops.anatomy import Line as Line

PACKAGE_FOLDER = str(Path(__file__).parent)


def user_line(skipped: int = 1) -> Line:
    """The nearest caller outside this package, `skipped` or more frames up."""
    frame = sys._getframe(skipped)
    while str(frame.f_globals.get("__package__")).startswith(__package__) and frame.f_back:
        frame = frame.f_back
    return frame.f_code.co_filename, frame.f_lineno


def place(line: Line | None = None) -> str:
    return "{}:{}".format(*(line or user_line()))


def fault(message: str, line: Line | None = None) -> KernelFault:
    return KernelFault(f"{place(line)}: {message}")


def unsupported(what: str, line: Line | None = None) -> Unsupported:
    return Unsupported(f"{place(line)}: {what} is not supported")
