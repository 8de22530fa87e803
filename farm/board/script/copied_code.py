"""The farm's own files that the script holds, joined into one namespace."""

import ast
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from pathlib import Path


def copied_lines(modules: Iterable[str]) -> Iterator[str]:
    """These modules, each after those of the farm's that it imports. All other imports lead."""
    trees: dict[str, tuple[ast.Module, list[str]]] = {}
    for module in modules:
        _read(module, trees)
    imports = (node for tree, _ in trees.values() for node in _imports(tree) if not _ours(node))
    yield from ("", *_merged(imports))
    for tree, lines in trees.values():
        heading = f"---- {ast.get_docstring(tree)}".split("\n")
        yield from ("", "", *(f"# {line}".rstrip() for line in heading), "")
        yield "\n".join(lines[_imports(tree)[-1].end_lineno :]).strip()


def _read(module: str, trees: dict[str, tuple[ast.Module, list[str]]]) -> None:
    if module not in trees:
        spec = find_spec(module)
        assert spec and spec.origin
        text = Path(spec.origin).read_text(encoding="utf-8")
        tree = ast.parse(text)
        for imported in filter(None, map(_ours, _imports(tree))):
            _read(imported, trees)
        trees[module] = (tree, text.split("\n"))


def _imports(tree: ast.Module) -> list[ast.Import | ast.ImportFrom]:
    return [node for node in tree.body if isinstance(node, ast.Import | ast.ImportFrom)]


def _ours(node: ast.Import | ast.ImportFrom) -> str | None:
    """The module that the statement imports from, if it is one of the farm's."""
    is_ours = isinstance(node, ast.ImportFrom) and str(node.module).startswith("farm.")
    return getattr(node, "module", None) if is_ours else None


def _merged(imports: Iterable[ast.Import | ast.ImportFrom]) -> list[str]:
    """One line for each module."""
    names: dict[str, set[str]] = {}
    for node in imports:
        for alias in map(ast.unparse, node.names):
            if isinstance(node, ast.Import):
                names[f"import {alias}"] = set()
            else:
                names.setdefault(f"from {node.module} import ", set()).add(alias)
    return [start + ", ".join(sorted(names[start])) for start in sorted(names, key=_plain_first)]


def _plain_first(line: str) -> tuple[bool, str]:
    return line.startswith("from"), line
