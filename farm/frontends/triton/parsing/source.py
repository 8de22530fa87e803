"""A function under `@triton.jit`, and its syntax tree."""

import ast
import inspect
import linecache
import textwrap
from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

from farm.frontends.tracing.faults import place
from farm.frontends.tracing.source import syntax_tree
from farm.frontends.triton.language.compilation import CompilationError
from farm.frontends.triton.language.constants import constexpr


class JitFunction:
    _new_text = ""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.fn = function
        self.signature = inspect.signature(function)
        self.arg_names = list(self.signature.parameters)
        self.constexpr_names = tuple(
            name
            for name, parameter in self.signature.parameters.items()
            if parameter.annotation is constexpr or "constexpr" in str(parameter.annotation)
        )

    @cached_property
    def file(self) -> str:
        return inspect.unwrap(self.fn).__code__.co_filename

    @cached_property
    def definition(self) -> ast.FunctionDef:
        function = inspect.unwrap(self.fn)
        code = function.__code__
        linecache.checkcache(self.file)
        if found := _definitions(syntax_tree(self.file, function.__globals__)).get(
            (code.co_name, code.co_firstlineno)
        ):
            return found
        raise CompilationError(
            f"{place((self.file, code.co_firstlineno))}: the source of {code.co_name} cannot be "
            "read; a @triton.jit function must be a `def` in a Python file that has not changed"
        )

    @property
    def src(self) -> str:
        """The text from `def` on. Tests of Triton's fill a template by assigning a new one."""
        first, last = self.definition.lineno, self.definition.end_lineno
        return self._new_text or textwrap.dedent("".join(self._file_lines()[first - 1 : last]))

    @src.setter
    def src(self, text: str) -> None:
        tree = ast.increment_lineno(ast.parse(text), self.definition.lineno - 1)
        (self.definition,) = (node for node in tree.body if isinstance(node, ast.FunctionDef))
        self._new_text = text

    def _file_lines(self) -> list[str]:
        return linecache.getlines(self.file)

    def _unsafe_update_src(self, text: str) -> None:
        self.src = text


@lru_cache(maxsize=32)
def _definitions(tree: ast.Module) -> dict[tuple[str, int], ast.FunctionDef]:
    """A file's functions by name and first line, which is that of their first decorator."""
    found = {}
    pending: list[ast.AST] = [tree]
    for node in pending:  # the list grows as statements are found
        pending += (
            child for child in ast.iter_child_nodes(node) if not isinstance(child, ast.expr)
        )
        if isinstance(node, ast.FunctionDef):
            found[node.name, min([node.lineno, *(d.lineno for d in node.decorator_list)])] = node
    return found


def jit_function_in(callee: Any) -> JitFunction | None:
    """The function under an autotuner, or under any other wrapper that has it as `fn`."""
    while not isinstance(callee, JitFunction | None):
        callee = getattr(callee, "__dict__", {}).get("fn")
    return callee
