"""The user's code as a front end sees it: the frame that is running, and the text of its file."""

import ast
import linecache
from collections.abc import Iterator
from functools import lru_cache
from types import CodeType, FrameType

from farm.device_sim.source_lines import Line, caller_outside, line_of

FRONT_ENDS = "farm.frontends"
Site = tuple[CodeType, int]  # where a call stands: its code, and the offset of its instruction


def user_frame() -> FrameType:
    # `importlib` stands between a user's `import` and the front end that answers it.
    return caller_outside((FRONT_ENDS, "importlib"))


def user_line() -> Line:
    return line_of(user_frame())


def callers(frame: FrameType | None) -> Iterator[Site]:
    """The calls from this frame of the user's outwards, up to the kernel's own frame."""
    while frame and not frame.f_globals.get("__name__", "").startswith(FRONT_ENDS):
        yield frame.f_code, frame.f_lasti
        frame = frame.f_back


def syntax_tree(file: str, module_globals: dict[str, object] | None = None) -> ast.Module:
    """The same object for as long as the text is the same, so callers can cache by it."""
    return _parsed("".join(linecache.getlines(file, module_globals)))


@lru_cache(maxsize=32)
def _parsed(text: str) -> ast.Module:
    try:
        return ast.parse(text)
    except SyntaxError:  # the file is being edited, or is a notebook's cell
        return ast.parse("")
