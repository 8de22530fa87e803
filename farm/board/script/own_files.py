"""A user's files as the script holds them, and the edits that give them a trial's tiles."""

import ast
import re
from collections.abc import Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any

from farm.base.errors import InputError
from farm.board.exports.pypto import tile_arguments
from farm.frontends.kernel import Setter
from farm.user_code.sources import Module, Source

_WORDS = {"vector": "vec", "cube": "cube"}
_ENCODING = re.compile(r"\A((?:.*\n)??[ \t\f]*#.*?coding[:=][ \t]*)[-\w.]+")


def _text(module: Module) -> str:
    """The script writes every file as UTF-8, whatever encoding its first lines name."""
    return _ENCODING.sub(r"\1utf-8", module.text)


def _files(source: Source) -> dict[str, Module]:
    """The modules by path within one folder. Those above the job's folder are brought inside."""
    paths = {
        PurePosixPath(module.file): module for module in source.modules if not module.is_folder
    }
    depth = max(path.parts.count("..") for path in paths)
    return {
        str(
            PurePosixPath(
                *["_"] * (depth - path.parts.count("..")), *path.parts[path.parts.count("..") :]
            )
        ): module
        for path, module in paths.items()
    }


def source_fields(source: Source) -> dict[str, Any]:
    """The fields of the script's `Source`."""
    files, roots = _files(source), dict[str, None]()
    for file, module in files.items():
        path = PurePosixPath(file)
        depth = module.name.count(".") + (path.name == "__init__.py")
        if module.name and depth < len(path.parents):
            roots[str(path.parents[depth])] = None
    return {
        "module": source.modules[0].name,
        "files": {file: _text(module).split("\n") for file, module in files.items()},
        "roots": list(roots),
    }


def edits(source: Source, setters: Sequence[Setter]) -> list[tuple[str, int, int, str]]:
    """A board's PyPTO reads a kernel's text, so the text itself has to change."""
    found = []
    for setter in setters:
        setter_edits = [
            (file, *edit)
            for file, module in _files(source).items()
            if file.endswith(".py")
            for edit in _edits_in(_text(module), setter)
        ]
        if not setter_edits:
            raise InputError(
                f"line {setter.line} sets a tile in a way that the script cannot change; "
                f"call set_{_WORDS[setter.kind]}_tile_shapes there, or take the tile as a parameter"
            )
        found += setter_edits
    return found


def _edits_in(text: str, setter: Setter) -> Iterator[tuple[int, int, str]]:
    lines, tile = text.split("\n"), tile_arguments(setter.tile)
    option = f"{_WORDS[setter.kind]}_tile_shapes"

    def offset(line: int | None, column: int | None) -> int:
        """Python counts columns in bytes."""
        assert line is not None
        before = sum(len(text) + 1 for text in lines[: line - 1])
        return before + len(lines[line - 1].encode()[:column].decode())

    def edit(node: ast.expr, new: str) -> tuple[int, int, str]:
        start, end = (
            offset(node.lineno, node.col_offset),
            offset(node.end_lineno, node.end_col_offset),
        )
        return start, end, new

    for call in ast.walk(ast.parse(text)):
        if not isinstance(call, ast.Call) or setter.line not in (call.lineno, call.func.end_lineno):
            continue
        function = ast.unparse(call.func)
        if function.rpartition(".")[2] == f"set_{option}":
            rest = _after_the_tile(call) if setter.kind == "cube" else []
            yield edit(call, f"{function}({', '.join([tile, *rest])})")
        for keyword in call.keywords:  # as in pypto.options(vec_tile_shapes=...)
            if keyword.arg == option:
                yield edit(keyword.value, f"[{tile}]")


def _after_the_tile(call: ast.Call) -> list[str]:
    """The cube setter's further arguments, such as its switch for split-K."""
    rest = list(map(ast.unparse, call.args[3:]))
    if any(isinstance(argument, ast.Starred) for argument in call.args):
        rest = [f"*[{', '.join(map(ast.unparse, call.args))}][3:]"]
    return rest + [
        ast.unparse(keyword) for keyword in call.keywords if keyword.arg not in ("m", "k", "n")
    ]
