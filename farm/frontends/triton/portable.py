"""A launch as plain data, from which the vendor's compiler can build it in another process.

The data holds each jit function's text, and the values of the outer names in it. So the compiler
needs neither the user's launcher nor the libraries that their files import.
"""

import ast
import inspect
import os
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from enum import Enum
from functools import cache
from pathlib import Path
from types import BuiltinFunctionType, ModuleType
from typing import Any

from farm.base.errors import FarmError
from farm.frontends.triton import language, public
from farm.frontends.triton.parsing import JitFunction, NumberArgument, PointerArgument
from farm.frontends.triton.parsing.borrowed import as_ours
from farm.frontends.triton.parsing.source import jit_function_in

_LANGUAGE = "triton.language"
# These change what the compiler accepts, and a user's file may set them itself.
_VARIABLES = ("TRITON_ALLOW_NON_CONSTEXPR_GLOBALS", "TRITON_DEBUG")
_HOMES = {language.__name__: _LANGUAGE, public.__name__: "triton"}
# Where a function that was imported by its name may have come from, the likeliest first.
_FUNCTION_HOMES = (
    *("", ".math", ".extra.ascend.libdevice", ".extra.cann.libdevice", ".extra.cann.extension"),
    *(".core", ".standard", ".random"),
)


class NotPortable(FarmError):
    """The kernel uses a value that only this process has."""


@dataclass
class _Use:
    """How a function uses a name. Of a user's module, only the `attributes` have to travel."""

    is_needed: bool = True  # an annotation such as torch.Tensor means nothing to Triton
    attributes: dict[str, "_Use"] = field(default_factory=dict)


def portable_launch(
    kernel: JitFunction, forms: Mapping[str, Any], options: Mapping[str, Any]
) -> dict[str, Any]:
    """`forms` are the arguments as the parser takes them."""
    functions, types, constants = _Functions(), {}, {}
    functions.number_of(kernel)
    read = {node.id for node in ast.walk(kernel.definition) if isinstance(node, ast.Name)}
    for name, form in forms.items():
        if isinstance(form, PointerArgument | NumberArgument):
            types[name] = "*" * isinstance(form, PointerArgument) + _type_name(form.dtype)
        else:
            constants[name] = functions.value(form, name, _Use(is_needed=name in read))
    plain = {name: value for name, value in options.items() if isinstance(value, int | str)}
    return {
        "functions": functions.described,
        **{"types": types, "constants": constants, "options": plain},
        "environment": {name: os.environ[name] for name in _VARIABLES if name in os.environ},
    }


def _type_name(dtype: str) -> str:
    """As a kernel's signature spells it, such as fp16 or i32."""
    name = language.dtypes.dtype_named(dtype).name
    return name.replace("uint", "u").replace("int", "i")


class _Functions:
    def __init__(self) -> None:
        self.described: list[dict[str, Any]] = []
        self._numbers: dict[JitFunction, int] = {}

    def number_of(self, function: JitFunction) -> int:
        if function not in self._numbers:
            self._numbers[function] = len(self.described)
            place = [Path(function.file).name, function.definition.lineno]
            described: dict[str, Any] = {"text": function.src, "place": place}
            self.described.append(described)
            described["names"] = dict(self._outer_names(function))
        return self._numbers[function]

    def _outer_names(self, function: JitFunction) -> Iterator[tuple[str, Any]]:
        plain = inspect.unwrap(function.fn)
        cells = zip(plain.__code__.co_freevars, plain.__closure__ or (), strict=True)
        outer = plain.__globals__ | {name: cell.cell_contents for name, cell in cells}
        declared = plain.__globals__.get("__annotations__", {})
        for name, use in _uses_in(function).items():
            if name in outer:
                is_constexpr = "constexpr" in str(declared.get(name))
                value = language.constexpr(outer[name]) if is_constexpr else outer[name]
                yield name, self.value(value, name, use)

    def value(self, value: Any, name: str, use: _Use) -> Any:
        if isinstance(value, language.constexpr):
            return {"constexpr": self.value(value.value, name, use)}
        value = as_ours(value)
        if paths := _paths_of(value, name):
            return {"paths": paths}
        if value is None or isinstance(value, int | float | str):
            return value.value if isinstance(value, Enum) else value
        if isinstance(value, tuple | list) and not hasattr(value, "_fields"):
            return {"tuple": [self.value(item, name, use) for item in value]}
        if isinstance(value, language.dtypes.pointer_type):
            return {"pointer": self.value(value.element_ty, name, use)}
        if type(value) is language.dtype:
            return {"dtype": value.name}
        if isinstance(value, ModuleType):
            return self._module(value, use)
        if function := jit_function_in(value):
            return {"jit": self.number_of(function)}
        if not use.is_needed:
            return None
        raise NotPortable(
            f"`{name}` is a {type(value).__name__}, which cannot be handed to the compiler"
        )

    def _module(self, module: ModuleType, use: _Use) -> dict[str, Any]:
        name = _HOMES.get(module.__name__, module.__name__)
        if name.partition(".")[0] == "triton" or name in sys.stdlib_module_names:
            return {"paths": [name]}
        used = ((key, each) for key, each in use.attributes.items() if hasattr(module, key))
        return {"members": {key: self.value(getattr(module, key), key, each) for key, each in used}}


def _uses_in(function: JitFunction) -> dict[str, _Use]:
    """Of the names that are not the function's own."""
    definition, uses = function.definition, _Use()
    nodes = [node for part in (*definition.body, definition.args) for node in ast.walk(part)]
    annotations = filter(None, (getattr(node, "annotation", None) for node in nodes))
    in_annotations = {node for annotation in annotations for node in ast.walk(annotation)}
    stored = (n.id for n in nodes if isinstance(n, ast.Name) and isinstance(n.ctx, ast.Store))
    own = {*function.arg_names, *stored}
    for node in nodes:
        path, inner = list[str](), node
        while isinstance(inner, ast.Attribute):
            path, inner = [inner.attr, *path], inner.value
        if isinstance(inner, ast.Name) and inner.id not in own:
            use = uses
            for part in (inner.id, *path):
                use = use.attributes.setdefault(part, _Use(is_needed=False))
                use.is_needed |= node not in in_annotations
    return uses.attributes


def _paths_of(function: Any, name: str) -> list[str]:
    """The full names under which a compiler may know a function or an enumerated constant."""
    if isinstance(function, Enum):
        return [f"{path}.{function.name}" for path in _paths_of(type(function), name)]
    if not callable(function) or jit_function_in(function):
        return []
    module = getattr(function, "__module__", None)
    if module in sys.stdlib_module_names and isinstance(function, BuiltinFunctionType | type):
        return [f"{module}.{function.__name__}"] * hasattr(sys.modules[module], function.__name__)
    paths = [path for path, member in _language_members().items() if member is function]
    return sorted(paths, key=lambda path: not path.endswith(f".{name}"))


@cache
def _language_members() -> dict[str, Any]:
    members = {f"triton.{name}": getattr(public, name) for name in ("cdiv", "next_power_of_2")}
    for home in _FUNCTION_HOMES:
        module: Any = language
        for part in home.split(".")[1:]:
            module = getattr(module, part)
        members |= {f"{_LANGUAGE}{home}.{name}": value for name, value in vars(module).items()}
    return members
