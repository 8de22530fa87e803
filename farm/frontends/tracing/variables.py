"""The variable that the user's code gives to what a call returns."""

import ast
import dis
from collections import defaultdict
from collections.abc import Iterable
from functools import lru_cache
from itertools import islice, pairwise
from types import CodeType

from farm.frontends.tracing.source import Site, syntax_tree

_Span = tuple[tuple[int, int], tuple[int, int]]  # its first and last line and column


def variable_at(site: Site) -> str | None:
    return _variable(site[0].co_filename, *site)


def variable_among(sites: Iterable[Site]) -> str | None:
    """The innermost variable, unless its helper only returns it and a caller names it again."""
    found = None
    for code, offset in sites:
        found = (name := variable_at((code, offset))) or found
        if name and name not in _returned(code):
            break
    return found


@lru_cache(maxsize=256)
def _returned(code: CodeType) -> set[str]:
    steps = pairwise(dis.get_instructions(code))
    return {
        load.argval
        for load, step in steps
        if step.opname == "RETURN_VALUE" and "LOAD" in load.opname
    }


@lru_cache(maxsize=4096)  # code objects from different files can be equal, so the name is given
def _variable(filename: str, code: CodeType, offset: int) -> str | None:
    _, line, _, column = next(islice(code.co_positions(), offset // 2, None))
    end = (line or 0, column or 0)
    assigned = _assignments(syntax_tree(filename))[end[0]]
    return next((name for (first, last), name in assigned if first < end <= last), None)


@lru_cache(maxsize=32)
def _assignments(tree: ast.Module) -> dict[int, list[tuple[_Span, str]]]:
    """For each line, the expressions on it that are assigned, and to which name."""
    found = defaultdict(list)

    def note(target: ast.expr, value: ast.expr) -> None:
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Tuple):
            for pair in zip(target.elts, value.elts, strict=False):
                note(*pair)
            return
        if isinstance(target, ast.Tuple) and isinstance(value, ast.Call):
            target = target.elts[0]
        if isinstance(value, ast.Call) and ast.unparse(value.func).endswith("make_tuple"):
            for keyword in value.keywords:
                note(ast.Name(keyword.arg or ""), keyword.value)
        target = target.value if isinstance(target, ast.Subscript) else target
        if isinstance(target, ast.Name) and not isinstance(value, ast.Lambda):
            last = (value.end_lineno or 0, value.end_col_offset or 0)
            for line in range(value.lineno, last[0] + 1):
                found[line].append((((value.lineno, value.col_offset), last), target.id))

    for node in ast.walk(tree):
        if isinstance(node, ast.Assign):
            note(node.targets[0], node.value)
        elif isinstance(node, ast.AugAssign):
            note(node.target, node.value)
    return found
