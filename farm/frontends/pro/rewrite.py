"""Makes `with pl.section_cube():` an `if`, since Python cannot skip the body of a `with`.

Calls are wrapped too, so that helpers are rewritten as they are reached. Lines keep their numbers.
"""

import ast
import dis
import linecache
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from farm.frontends.pro.trace import Trace

_SECTIONS = {"section_vector": "vector", "section_cube": "cube"}
_OURS = ("pl", "vf")
IMPLICIT_NAMES: dict[str, Any] = {}  # those that a kernel may use without importing them
_LIBRARIES = (str(Path(__file__).parent), sysconfig.get_path("stdlib"), "<frozen")
# A constant that `_Hook` replaces after compiling, so that the user's globals are left alone.
_PLACEHOLDER = "\0farm.frontends.pro.rewrite"


def _section_kind(node: ast.AST) -> str | None:
    if not isinstance(node, ast.Call):
        return None
    return _SECTIONS.get(getattr(node.func, "attr", None) or getattr(node.func, "id", ""))


class _Rewriter(ast.NodeTransformer):
    def visit_With(self, node: ast.With) -> ast.AST:
        first = node.items[0].context_expr
        is_section = len(node.items) == 1 and _section_kind(first)
        self.generic_visit(node)
        return ast.copy_location(ast.If(first, node.body, []), node) if is_section else node

    def visit_Call(self, node: ast.Call) -> ast.AST:
        self.generic_visit(node)
        if isinstance(node.func, ast.Attribute) and getattr(node.func.value, "id", "") in _OURS:
            return node
        hook = ast.Attribute(ast.Constant(_PLACEHOLDER), "rewritten", ast.Load())
        node.func = ast.copy_location(ast.Call(hook, [node.func], []), node.func)
        return node


@dataclass(frozen=True)
class _Source:
    functions: dict[tuple[int, str], CodeType]  # by first line and name
    sections: dict[int, str]  # kind, by line


def _hooked(code: CodeType) -> CodeType:
    def constant(old: object) -> object:
        if isinstance(old, CodeType):
            return _hooked(old)
        return _Hook if isinstance(old, str) and old == _PLACEHOLDER else old

    return code.replace(co_consts=tuple(map(constant, code.co_consts)))


def _nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


@lru_cache(maxsize=64)
def _parse(filename: str, text: str) -> _Source:
    tree = ast.parse(text, filename)
    sections = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and (kind := _section_kind(node)):
            sections[node.lineno] = kind
    tree = ast.fix_missing_locations(_Rewriter().visit(tree))
    module = compile(tree, filename, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
    functions = {(code.co_firstlineno, code.co_name): code for code in _nested(_hooked(module))}
    return _Source(functions, sections)


def _source(filename: str) -> _Source:
    return _parse(filename, "".join(linecache.getlines(filename)))


@lru_cache(maxsize=1024)
def _rewritten_code(code: CodeType, filename: str) -> CodeType:
    """Code objects from different files can be equal, so the file's name is part of the key."""
    if code.co_name == "<lambda>":  # several may share a line
        return code
    linecache.checkcache(filename)
    new = _source(filename).functions.get((code.co_firstlineno, code.co_name))
    return new if new is not None and new.co_freevars == code.co_freevars else code


@lru_cache(maxsize=1024)
def _global_names(code: CodeType) -> frozenset[str]:
    loads = (step for part in _nested(code) for step in dis.get_instructions(part))
    return frozenset(step.argval for step in loads if step.opname == "LOAD_GLOBAL")


def rewritten(function: Any) -> Any:
    """The user's function with skippable sections, and the launch's constants among its globals."""
    if type(function) is not FunctionType:
        if type(function) is not MethodType or str(function.__module__).startswith(__package__):
            return function
        return MethodType(rewritten(function.__func__), function.__self__)
    code = function.__code__
    if code.co_filename.startswith(_LIBRARIES):
        return function
    used, trace = _global_names(code), Trace.active()
    constants = trace.constants if trace else {}
    names = {
        n: IMPLICIT_NAMES[n] for n in used & IMPLICIT_NAMES.keys() if n not in function.__globals__
    }
    names |= {name: constants[name] for name in used & constants.keys()}
    new = FunctionType(
        _rewritten_code(code, code.co_filename),
        function.__globals__ | names if names else function.__globals__,
        function.__name__,
        function.__defaults__,
        function.__closure__,
    )
    new.__kwdefaults__ = function.__kwdefaults__
    return new


class _Hook:
    rewritten = staticmethod(rewritten)


def _helpers(function: FunctionType) -> Iterator[FunctionType]:
    """The user's functions that it names: in its scope, or as attributes of a module."""
    names = {name for code in _nested(function.__code__) for name in code.co_names}
    found = [function.__globals__.get(name) for name in names]
    with suppress(ValueError):  # a variable that is not assigned yet
        found += [cell.cell_contents for cell in function.__closure__ or ()]
    found += [vars(m).get(name) for m in found if type(m) is ModuleType for name in names]
    for helper in found:
        if type(helper) is FunctionType and not helper.__code__.co_filename.startswith(_LIBRARIES):
            yield helper


def section_kinds(kernel: Any) -> set[str]:
    """The kinds of section in the text of a kernel and its helpers."""
    functions, kinds = [kernel], set()
    for function in functions:
        functions += set(_helpers(function)).difference(functions)
        code = function.__code__
        lines = {line for part in _nested(code) for _, _, line in part.co_lines()}
        kinds |= {kind for at, kind in _source(code.co_filename).sections.items() if at in lines}
    return kinds
