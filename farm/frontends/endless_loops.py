"""Refuses a `while` loop in a user's kernel as soon as it is seen to run with no way to end.

A timer looks at the running frames now and then, so a kernel that is traced quickly pays nothing.
"""

import ast
import linecache
import signal
import threading
from collections.abc import Callable, Iterator
from functools import lru_cache
from types import FrameType
from typing import Any, TypeVar

from farm.base.installed import is_users_file
from farm.device_sim import RuleViolation, limits

_LOOK_EVERY_S = 0.2  # of this process's own computing
_WAYS_OUT = (ast.Break, ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)

T = TypeVar("T")


def watched(function: Callable[..., T], *arguments: Any) -> T:
    """Call the function. Loops that were running before the call are none of its business."""
    if threading.current_thread() is not threading.main_thread():  # only that one gets signals
        return function(*arguments)
    usual_handler = signal.signal(signal.SIGVTALRM, _look)
    usual_timer = signal.setitimer(signal.ITIMER_VIRTUAL, _LOOK_EVERY_S, _LOOK_EVERY_S)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *usual_timer)
        signal.signal(signal.SIGVTALRM, usual_handler)


def _look(_: int, frame: FrameType | None) -> None:
    found = None
    while frame and frame.f_code is not watched.__code__:
        code = frame.f_code
        # The jump back to a loop's start may have no line, so take the last one before it.
        lines = [line for start, _, line in code.co_lines() if line and start <= frame.f_lasti]
        for loop in _loops_without_exit(_users_source(code.co_filename)):
            is_running = lines and loop.lineno <= lines[-1] <= (loop.body[-1].end_lineno or 0)
            if is_running and loop.lineno > code.co_firstlineno and _stays_true(loop, frame):
                found = f"{code.co_filename}:{loop.lineno}: `while {ast.unparse(loop.test)}`"
        frame = frame.f_back
    if found and frame:
        reason = "never ends: nothing in it changes its condition, and it has no `break`"
        raise RuleViolation(limits.INSTRUCTION_RULE, f"{found} {reason}")


def _users_source(file: str) -> str:
    return "".join(linecache.getlines(file)) if is_users_file(file) else ""


@lru_cache(maxsize=32)
def _loops_without_exit(source: str) -> list[ast.While]:
    try:
        tree = ast.parse(source)
    except SyntaxError:  # the file is being edited, or is a notebook's cell
        return []
    return [loop for loop in _unguarded_loops(tree) if not _has_exit(loop.body)]


def _unguarded_loops(node: ast.AST) -> Iterator[ast.While]:
    """A loop inside a `try` may be meant to end by an exception."""
    if isinstance(node, ast.While):
        yield node
    if not isinstance(node, ast.Try):
        for child in ast.iter_child_nodes(node):
            yield from _unguarded_loops(child)


def _has_exit(body: list[ast.stmt]) -> bool:
    nodes = (node for statement in body for node in ast.walk(statement))
    return any(isinstance(node, _WAYS_OUT) for node in nodes)


def _stays_true(loop: ast.While, frame: FrameType) -> bool:
    """Whether its condition reads only shapes and local numbers that the loop never assigns."""
    test = list(ast.walk(loop.test))
    shapes = [node for node in test if isinstance(node, ast.Attribute) and node.attr == "shape"]
    stores = (n for n in ast.walk(loop) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    shared = {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}  # others may assign these
    may_change = shared | {name.id for name in stores}
    for name in (node for node in test if isinstance(node, ast.Name)):
        is_number = isinstance(frame.f_locals.get(name.id), int | float)
        if name.id in may_change or not (is_number or any(its.value is name for its in shapes)):
            return False
    return True
