"""Read a YAML 1.2 file into plain data, and point at the line of whatever is wrong with it."""

from __future__ import annotations

import re
import reprlib
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar, get_args

from pydantic import BaseModel, ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.composer import MaxDepthExceededError
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.nodes import MappingNode, Node, ScalarNode, SequenceNode
from ruamel.yaml.reader import ReaderError

from farm.base.errors import InputError, unknown_word
from farm.base.user_file import decoded, read_bytes

MAX_FILE_BYTES = 1 << 20
MAX_DEPTH = 20
MAX_VALUES = 500_000  # with aliases expanded

Keys = tuple[str | int, ...]  # the way to a value: ("sweeps", 0, "op")
Model = TypeVar("Model", bound=BaseModel)

_TOO_DEEP = f"nested more than {MAX_DEPTH} levels deep; look for a stray bracket or a looping alias"
_TAG = "tag:yaml.org,2002:"
_NO_CHARACTER = re.compile("[\0\ud800-\udfff]")
_THOUSANDS = re.compile(r"[0-9]{1,3},0[0-9]{2}$")


@dataclass(frozen=True)
class YamlFile:
    path: Path
    text: str
    data: dict[str, Any]
    _root: Node = field(repr=False)

    def error(self, keys: Keys, message: str) -> InputError:
        """An error at the value that `keys` lead to, or as near to it as the file goes."""
        line, place, _ = self._find(keys)
        return InputError(f"{self.path}:{line}: {place}{': ' if place else ''}{message}")

    @contextmanager
    def blame(self, keys: Keys) -> Iterator[None]:
        """Give a place to an InputError raised by code that knows nothing of this file."""
        try:
            yield
        except InputError as error:
            raise self.error(keys, str(error)) from None

    def as_typed(self, keys: Keys) -> str:
        """A scalar's own characters: `1.10` where the data holds 1.1."""
        return str(self._find(keys)[2].value)

    def validate(self, model: type[Model], data: Mapping[str, Any] | None = None) -> Model:
        """The file's data, or `data` in its place, as a `model`."""
        try:
            return model.model_validate(self.data if data is None else data)
        except ValidationError as error:
            # A misspelt key is reported as unknown and as missing; the first is more helpful.
            fault = min(error.errors(), key=lambda fault: fault["type"] != "extra_forbidden")
            raise self.error(fault["loc"], _describe(model, fault)) from None

    def _find(self, keys: Keys) -> tuple[int, str, Node]:
        node, line, place = self._root, _line(self._root), ""
        for key in keys:
            if isinstance(node, MappingNode) and key in (entries := _entries(self.path, node)):
                key_node, node = entries[str(key)]
                line, place = _line(key_node), f"{place}.{key}"
            elif isinstance(node, SequenceNode) and isinstance(key, int) and key < len(node.value):
                node = node.value[key]
                line, place = _line(node), f"{place}[{key}]"
        return line, place.removeprefix("."), node


def read_yaml(path: str | Path) -> YamlFile:
    """Read a file that holds one mapping. Raises InputError."""
    content = read_bytes(Path(path), MAX_FILE_BYTES, "use grids and ranges in place of long lists")
    return parse_yaml(Path(path), decoded(content, path))


def parse_yaml(path: Path, text: str) -> YamlFile:
    """Like `read_yaml`, for text that was read from `path` earlier."""
    yaml = YAML(typ="safe", pure=True)
    yaml.max_depth = MAX_DEPTH + 1  # aliases can nest further, which _Converter catches
    try:
        with warnings.catch_warnings(action="ignore"):  # reusing an anchor's name is legal
            documents = [node for node in yaml.compose_all(text) if node.value != ""]
    except (YAMLError, AssertionError) as error:  # ruamel asserts on an unknown %YAML version
        raise _syntax_error(path, text, error) from None
    if not documents:
        raise InputError(f"{path}:1: the file is empty")
    root = documents[0]
    if len(documents) > 1:
        raise InputError(f"{path}:{_line(documents[1])}: a second YAML document; give just one")
    if not isinstance(root, MappingNode):
        raise InputError(f"{path}:{_line(root)}: expected `key: value` lines at the top level")
    return YamlFile(path, text, _Converter(path, text, yaml).plain(root, 0), root)


def shown(value: Any) -> str:
    """A value, short enough for a message."""
    return "an empty value" if value is None else reprlib.repr(value)


def _syntax_error(path: Path, text: str, error: Exception) -> InputError:
    if isinstance(error, ReaderError):
        line = text.count("\n", 0, error.position) + 1
        return InputError(f"{path}:{line}: a control character, which YAML does not allow")
    if not isinstance(error, MarkedYAMLError) or error.problem_mark is None:
        return InputError(f"{path}: not valid YAML: {error}")
    problem = str(error.problem)
    if isinstance(error, MaxDepthExceededError):
        return InputError(f"{path}:{error.problem_mark.line + 1}: {_TOO_DEEP}")
    if space := re.search("^[^#\n]*[\u00a0\u3000]", text, re.MULTILINE):
        line = text.count("\n", 0, space.start()) + 1
        problem += f". Line {line} has a non-breaking or wide space; retype it as a plain one"
    elif "'\\t'" in problem:
        problem = "found a tab, where YAML allows only spaces"
    elif error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    return InputError(f"{path}:{error.problem_mark.line + 1}: not valid YAML: {problem}")


def _line(node: Node) -> int:
    return int(node.start_mark.line) + 1


def _entries(path: Path, node: Node) -> dict[str, tuple[Node, Node]]:
    """A mapping's key and value nodes by key, with those that `<<` merges in."""
    own: dict[str, tuple[Node, Node]] = {}
    for key, value in node.value:
        if not isinstance(key, ScalarNode):
            raise InputError(f"{path}:{_line(key)}: a key must be a word, not a list or mapping")
        if key.value in own:
            first = _line(own[key.value][0])
            raise InputError(
                f"{path}:{_line(key)}: duplicate key {key.value!r}, already on line {first}"
            )
        own[key.value] = key, value
    if "<<" in own:
        key, value = own.pop("<<")
        for source in value.value if isinstance(value, SequenceNode) else [value]:
            own = _entries(path, source) | own
    return own


class _Converter:
    """Nodes to dicts, lists and scalars, within the limits."""

    def __init__(self, path: Path, text: str, yaml: YAML) -> None:
        self._path = path
        self._text = text
        self._constructor = yaml.constructor
        self._values = 0
        self._seen: dict[tuple[int, int], tuple[Any, int]] = {}  # with its count of values

    def plain(self, node: Node, depth: int) -> Any:
        """An alias is converted once for each depth, and counted wherever it stands."""
        if depth > MAX_DEPTH:
            raise self._error(node, _TOO_DEEP)
        key, before = (id(node), depth), self._values
        if key not in self._seen:
            self._seen[key] = self._converted(node, depth), self._values - before + 1
        value, count = self._seen[key]
        self._values = before + count
        if self._values > MAX_VALUES:
            problem = f"more than {MAX_VALUES:,} values, with aliases expanded"
            raise self._error(node, f"{problem}; use grids and ranges in place of long lists")
        return value

    def _converted(self, node: Node, depth: int) -> Any:
        if isinstance(node, SequenceNode):
            return [self.plain(item, depth + 1) for item in node.value]
        if isinstance(node, MappingNode):
            self._check_merges(node, depth)
            entries = _entries(self._path, node).items()
            return {key: self.plain(value, depth + 1) for key, (_, value) in entries}
        return self._scalar(node)

    def _check_merges(self, node: MappingNode, depth: int) -> None:
        """What `<<` pulls in counts towards the limits before anything is merged."""
        for key, value in node.value:
            if key.value == "<<":
                merged = self.plain(value, depth + 1)
                sources = merged if isinstance(merged, list) else [merged]
                if not all(isinstance(source, dict) for source in sources):
                    raise self._error(key, "`<<` takes a mapping or a list of mappings")

    def _scalar(self, node: Node) -> Any:
        kind = str(node.tag).removeprefix(_TAG)
        if _NO_CHARACTER.search(node.value):
            raise self._error(node, f"{node.value!a} has an escape that is not a character")
        if kind in ("str", "timestamp", "value", "merge"):
            return node.value
        if kind not in ("null", "bool", "int", "float"):
            hint = "put quotes around text that starts with !"
            raise self._error(node, f"unknown tag {kind}; {hint}")
        around = self._text[max(0, node.start_mark.index - 4) : node.end_mark.index]
        if grouped := _THOUSANDS.search(around):
            hint = "write thousands without a comma, and list entries without a leading zero"
            raise self._error(node, f"{grouped[0]} could be one number or two; {hint}")
        try:
            return self._constructor.construct_object(node)
        except (ValueError, LookupError):
            raise self._error(node, f"{shown(node.value)} is not a valid {kind}") from None

    def _error(self, node: Node, message: str) -> InputError:
        return InputError(f"{self._path}:{_line(node)}: {message}")


def _describe(model: type[BaseModel], fault: Mapping[str, Any]) -> str:
    kind, keys, value = fault["type"], fault["loc"], fault["input"]
    if kind == "extra_forbidden":
        return unknown_word("key", keys[-1], _keys_at(model, keys[:-1]))
    if kind == "missing":
        return f"the key {keys[-1]!r} is missing"
    if kind == "value_error":
        return str(fault["ctx"]["error"])
    if kind in ("model_type", "dict_type"):
        return f"expected `key: value` pairs, got {shown(value)}"
    return f"{fault['msg'].replace('Input should be', 'expected')}, got {shown(value)}"


def _keys_at(model: type[BaseModel], keys: Keys) -> list[str]:
    for key in keys:
        if key in model.model_fields:
            model = next(_models_in(model.model_fields[str(key)].annotation), model)
    return [info.alias or name for name, info in model.model_fields.items()]


def _models_in(annotation: Any) -> Iterator[type[BaseModel]]:
    if isinstance(annotation, type) and issubclass(annotation, BaseModel):
        yield annotation
    for argument in get_args(annotation):
        yield from _models_in(argument)
