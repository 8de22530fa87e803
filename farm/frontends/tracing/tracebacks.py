"""A launch's error as pytest, a notebook or Python shows it: with the user's frames alone."""

import ast
import linecache
import re
import sys
from collections.abc import Callable, Iterator
from functools import wraps
from types import FrameType, FunctionType, TracebackType
from typing import ParamSpec, TypeVar

from farm.base.errors import FarmError
from farm.device_sim.source_lines import Line
from farm.frontends.tracing.source import syntax_tree, user_line

_PLACE = re.compile(r"(.+?):(\d+): ")
_HIDDEN_PACKAGES = ("farm", "contextlib")
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "torch"}

Parameters = ParamSpec("Parameters")
Result = TypeVar("Result")


def with_users_frames(launch: Callable[Parameters, Result]) -> Callable[Parameters, Result]:
    @wraps(launch)
    def launching(*args: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        try:
            return launch(*args, **keywords)
        except Exception as error:
            _rewrite(error)
            raise  # a bare `raise` does not add this frame again

    return launching


def _rewrite(error: BaseException) -> None:
    """A bug of the farm's own keeps its frames: it arises in one, and names no line."""
    entries = list(_entries(error.__traceback__))
    named = _named_line(error)
    is_worded = bool(named) or isinstance(error, FarmError)
    if not is_worded and _is_hidden(entries[-1].tb_frame):
        return
    earlier = error.__cause__ or error.__context__
    # If the farm reworded an error from within this launch, that one has the kernel's frames.
    if earlier and earlier.__traceback__ and _is_hidden(earlier.__traceback__.tb_frame):
        error.__cause__, error.__suppress_context__, is_worded = None, True, True
        if all(_is_hidden(entry.tb_frame) for entry in entries):
            entries = list(_entries(earlier.__traceback__))
    kept = [entry for entry in entries if not _is_hidden(entry.tb_frame)]
    if is_worded:  # the message says it all, so a library's insides add nothing
        kept = [entry for entry in kept if _package(entry.tb_frame) not in _LIBRARIES]
    lines = [(entry.tb_frame.f_code.co_filename, entry.tb_lineno) for entry in kept]
    # A Triton kernel is parsed, and any kernel's Program runs after its trace has returned.
    last = _entry_at(named) if named and named not in (user_line(), *lines) else None
    for entry in reversed(kept):
        last = TracebackType(last, entry.tb_frame, entry.tb_lasti, entry.tb_lineno)
    error.__traceback__ = last


def _entries(entry: TracebackType | None) -> Iterator[TracebackType]:
    while entry:
        yield entry
        entry = entry.tb_next


def _is_hidden(frame: FrameType) -> bool:
    return _package(frame) in _HIDDEN_PACKAGES


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _named_line(error: BaseException) -> Line | None:
    if not (found := _PLACE.match(str(error))):
        return None
    line = found[1], int(found[2])
    return line if linecache.getline(*line) else None


def _entry_at(line: Line) -> TracebackType | None:
    """A frame that stands on this line, in a function named after the one that holds it."""
    file, number = line
    holders = [
        node
        for node in ast.walk(syntax_tree(file))
        if isinstance(node, ast.FunctionDef) and node.lineno <= number <= (node.end_lineno or 0)
    ]
    if not holders:
        return None
    holder, text = max(holders, key=lambda node: node.lineno), linecache.getline(file, number)
    [function] = ast.parse("def kernel(): raise LookupError").body
    assert isinstance(function, ast.FunctionDef)
    # Python underlines nothing if the statement spans its whole line.
    start, end = len(text) - len(text.lstrip()), len(text.rstrip().encode())
    for node in ast.walk(function):
        vars(node).update(lineno=number, end_lineno=number, col_offset=start, end_col_offset=end)
    function.name, function.lineno = holder.name, holder.lineno
    made: dict[str, FunctionType] = {}
    exec(compile(ast.Module([function], []), file, "exec"), {}, made)
    try:
        made[holder.name]()
    except LookupError as raised:
        return raised.__traceback__ and raised.__traceback__.tb_next
    return None
