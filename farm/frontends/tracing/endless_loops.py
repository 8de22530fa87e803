"""Refuses a `while` loop in a user's kernel as soon as it is seen to run with no way to end.

A timer looks at the running frames now and then, so a kernel that is traced quickly pays nothing.
"""

import ast
import signal
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from types import FrameType
from typing import Any, TypeVar

from farm.base.installed import is_users_file
from farm.device_sim import RuleViolation, limits
from farm.frontends.tracing.source import syntax_tree

_LOOK_EVERY_S = 0.2  # of this process's own computing
_WAYS_OUT = (ast.Return, ast.Raise, ast.Yield, ast.YieldFrom)
_looking = threading.Lock()

T = TypeVar("T")


def watched(function: Callable[..., T], *arguments: Any) -> T:
    """Call the function, and watch the loops that start during the call."""
    if threading.current_thread() is not threading.main_thread():  # no other thread gets signals
        return function(*arguments)
    usual_handler = signal.signal(signal.SIGVTALRM, _on_timer)
    usual_timer = signal.setitimer(signal.ITIMER_VIRTUAL, _LOOK_EVERY_S, _LOOK_EVERY_S)
    try:
        return function(*arguments)
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, *usual_timer)
        signal.signal(signal.SIGVTALRM, usual_handler)


def _on_timer(_: int, frame: FrameType | None) -> None:
    """No look interrupts another, or any parsing, as Python's parser cannot be entered twice."""
    is_parsing = any(each.f_code is ast.parse.__code__ for each, _ in traceback.walk_stack(frame))
    if not (is_parsing or _looking.locked()):
        with _looking:
            _look(frame)


def _look(frame: FrameType | None) -> None:
    found = None
    while frame and frame.f_code is not watched.__code__:
        code = frame.f_code
        # The jump back to a loop's start may have no line, so take the last one before it.
        lines = [line for start, _, line in code.co_lines() if line and start <= frame.f_lasti]
        tree = syntax_tree(code.co_filename if is_users_file(code.co_filename) else "")
        running = _blocks_around(tree, lines[-1]) if lines else ()
        for block in reversed([node for node in running if node.lineno > code.co_firstlineno]):
            if isinstance(block, ast.Try):  # a loop inside it may be meant to end by an exception
                found = None
            elif _is_endless(block, frame, tree):
                found = f"{code.co_filename}:{block.lineno}: `while {ast.unparse(block.test)}`"
        frame = frame.f_back
    if found and frame:
        reason = "never ends: nothing in it changes its condition, or can reach a `break`"
        raise RuleViolation(limits.INSTRUCTION_RULE, f"{found} {reason}")


def _blocks_around(node: ast.AST, line: int) -> Iterator[ast.While | ast.Try]:
    """The `while` and `try` blocks that hold a line, from the outermost inwards."""
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.stmt) or child.lineno <= line <= (child.end_lineno or 0):
            if isinstance(child, ast.While | ast.Try) and line <= (child.body[-1].end_lineno or 0):
                yield child
            yield from _blocks_around(child, line)


def _is_endless(loop: ast.While, frame: FrameType, tree: ast.Module) -> bool:
    stores = (n for n in ast.walk(loop) if isinstance(n, ast.Name) and type(n.ctx) is ast.Store)
    shared = {*frame.f_code.co_cellvars, *frame.f_code.co_freevars}  # others may assign these
    shared |= {name for n in ast.walk(tree) if isinstance(n, ast.Global) for name in n.names}
    may_change = shared | {name.id for name in stores}
    values = frame.f_globals | dict(frame.f_locals)

    def is_fixed(condition: ast.expr) -> bool:
        """Whether it reads only shapes and numbers that the loop never assigns."""
        nodes = list(ast.walk(condition))
        shaped = [n.value for n in nodes if isinstance(n, ast.Attribute) and n.attr == "shape"]
        return all(
            n.id not in may_change and (isinstance(values.get(n.id), int | float) or n in shaped)
            for n in nodes
            if isinstance(n, ast.Name)
        )

    def is_never_true(condition: ast.expr) -> bool:
        with suppress(Exception):  # a symbolic shape has no truth value
            text = ast.unparse(condition)
            return is_fixed(condition) and eval(text, values) is False
        return False

    def may_leave(node: ast.AST, in_inner_loop: bool) -> bool:
        if isinstance(node, _WAYS_OUT) or (isinstance(node, ast.Break) and not in_inner_loop):
            return True
        body = node.body if isinstance(node, ast.If | ast.For | ast.While) else []
        parts = [part for part in ast.iter_child_nodes(node) if part not in body]
        if any(may_leave(part, in_inner_loop) for part in parts):
            return True
        if isinstance(node, ast.If):
            return not is_never_true(node.test) and any(may_leave(n, in_inner_loop) for n in body)
        return any(may_leave(part, in_inner_loop=True) for part in body)

    return is_fixed(loop.test) and not any(may_leave(part, False) for part in loop.body)
