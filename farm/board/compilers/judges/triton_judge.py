"""Compiles one launch with Triton-Ascend, as far as its wheels go: up to the plan of its buffers.

A request is a `portable_launch` of the Triton front end. It holds the kernel's text and what that
refers to, so none of the user's other code runs here, and torch is not needed. With `lists_plan`,
the answer's remarks hold every buffer's address.
"""

import importlib
import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

import triton
import triton.language as tl
from triton._C.libtriton import ir
from triton.backends.ascend import compiler as ascend
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource

from farm.board.compilers.judges.serving import CannotJudge, Refused, error_text, serve

# Releases keep Ascend's additions in different modules, and real files try one after the other.
_OTHER_HOMES = {
    "triton.language.extra.cann": "triton.language.extra.ascend",
    "triton.language.extra.cann.extension": "triton.language",
    "triton.language.extra.cann.libdevice": "triton.language.extra.ascend.libdevice",
    "triton.language.extra.ascend": "triton.language.extra.cann",
    "triton.language.extra.ascend.libdevice": "triton.language.extra.cann.libdevice",
}
_SWITCHES = ("hfusion-compile", "hivm-compile", "triton-kernel-compile")
# The launch options that change the plan. Each is passed on as a flag of the same name.
_PLANNING_OPTIONS = (
    *("enable_auto_bind_sub_block", "enable_hivm_auto_cv_balance", "set_workspace_multibuffer"),
    *("limit_auto_multi_buffer_only_for_local_buffer", "limit_auto_multi_buffer_of_local_buffer"),
    *("tile_mix_vector_loop", "tile_mix_cube_loop"),
)
_DEFAULTS_ON_950 = {
    **{"compile_on_910_95": True, "enable_select_analysis": True},
    **{"multibuffer": False, "enable_auto_bind_sub_block": False},
}
_ARCHITECTURE_950 = 3510
_COPY = "def copy(x, y):\n    at = tl.arange(0, 64)\n    tl.store(y + at, tl.load(x + at))\n"
_CONTROL: dict[str, Any] = {
    "functions": [{"text": _COPY, "place": ["", 1], "names": {"tl": {"paths": [tl.__name__]}}}],
    **{"types": {"x": "*fp32", "y": "*fp32"}, "constants": {}, "options": {}},
}


class Functions:
    """A request's jit functions, each in a file of its own, since Triton reads their text."""

    def __init__(self, described: Sequence[Mapping[str, Any]], remarks: list[str]) -> None:
        self._described, self._remarks, self._stand_ins = described, remarks, _add_stand_ins()
        self._made: dict[int, Any] = {}
        self.kernel = self._numbered(0)
        for number, function in list(self._made.items()):  # some may call one another
            function.fn.__globals__.update(self._named(described[number]["names"]))

    def _numbered(self, number: int) -> Any:
        """None while that function is still being made."""
        if number not in self._made:
            described, name, self._made[number] = self._described[number], f"jit_{number}", None
            # Its annotations stay text, as they may name what only the host's code has.
            text = f"from __future__ import annotations\n{described['text']}"
            (file := Path(f"{name}.py").absolute()).write_text(text, encoding="utf-8")
            defined: dict[str, Any] = {}
            names = {"__name__": name} | self._named(described["names"])
            exec(compile(text, file, "exec"), names, defined)
            self._made[number] = triton.jit(defined.popitem()[1])
            for path in self._stand_ins:
                if path.removeprefix("triton.language") in text:
                    self._note_stand_in(path)
        return self._made[number]

    def _note_stand_in(self, path: str) -> None:
        if path in self._stand_ins and path.endswith(("libdevice", "extension")):
            self._remarks.append(f"it lacks {path}, for which {_OTHER_HOMES[path]} stood in")

    def _named(self, described: Mapping[str, Any]) -> dict[str, Any]:
        return {name: found for name, value in described.items() for found in self._values(value)}

    def value(self, described: Any) -> Any:
        for found in self._values(described):
            return found
        raise Refused(f"it has no {described['paths'][0]}")

    def _values(self, described: Any) -> list[Any]:
        """The value, or nothing if this release lacks it. That matters only if it is reached."""
        if not isinstance(described, dict):
            return [described]
        [(kind, content)] = described.items()
        if kind == "paths":
            for path in content:
                with suppress(ImportError, AttributeError):
                    found = resolve_name(path)
                    self._note_stand_in(path)
                    return [found]
            return []
        if kind == "members":
            module = ModuleType("members")
            vars(module).update(self._named(content))
            return [module]
        makers = {
            "jit": self._numbered,
            "dtype": tl.dtype,
            "tuple": lambda items: tuple(map(self.value, items)),
            "constexpr": lambda held: tl.constexpr(self.value(held)),
            "pointer": lambda element: tl.pointer_type(self.value(element)),
        }
        return [makers[kind](content)]

    def place_of(self, error: BaseException) -> str:
        """The user's file and line of one of Triton's `CompilationError`s."""
        for number, function in self._made.items():
            if function and function.src == getattr(error, "src", None):
                file, first_line = self._described[number]["place"]
                line = getattr(getattr(error, "node", None), "lineno", 1)
                return f"{file}:{first_line + line - 1}: "
        return ""


def _add_stand_ins() -> list[str]:
    """Put each module that this release has elsewhere in the place that it lacks."""
    homes = {path: _module(home) for path, home in _OTHER_HOMES.items() if not _module(path)}
    for path, home in homes.items():
        if home:
            parent, _, name = path.rpartition(".")
            sys.modules[path] = home
            setattr(importlib.import_module(parent), name, home)
    return [path for path, home in homes.items() if home]


def _module(name: str) -> ModuleType | None:
    try:
        return importlib.import_module(name)
    except ImportError:
        return None


def options_for(chip: str, architecture: int, given: Mapping[str, Any]) -> tuple[Any, Any]:
    backend = ascend.AscendBackend(GPUTarget("npu", chip, 0))
    defaults = _DEFAULTS_ON_950 if architecture == _ARCHITECTURE_950 else {}
    return backend, backend.parse_options({**defaults, **given})


def linalg_of(source: Any, backend: Any, options: Any) -> str:
    context, facts = ir.context(), dict(vars(options))
    ir.load_dialects(context)
    hooks = backend.get_codegen_implementation(), backend.get_module_map()
    module = ascend.make_ttir(source.make_ir(options, *hooks, context), facts, options)
    text = ascend.ttir_to_linalg(module, facts, options, named_ops=True)
    return str(ascend._parse_linalg_metadata(text, facts)[0])


def planned(linalg: str, chip: str, options: Any, *flags: str) -> tuple[bool, str]:
    """Whether the buffers were placed, and all that the compiler printed."""
    wheel = importlib.util.find_spec("ascendnpuir")
    folders = [str(Path(wheel.origin).with_name("bin"))] if wheel and wheel.origin else []
    path = os.pathsep.join([*folders, os.environ.get("PATH", "")])
    if not (program := shutil.which("bishengir-compile", path=path)):
        raise CannotJudge(f"{sys.executable} has neither CANN's compiler nor ascendnpu-ir")
    Path("kernel.mlir").write_text(linalg, encoding="utf-8")
    command = [program, "kernel.mlir", "-o", "kernel", f"--target={chip}", *flags]
    command += [f"--enable-{switch}=true" for switch in _SWITCHES]
    command += [f"--enable-auto-multi-buffer={options.multibuffer}", "--mlir-disable-threading"]
    for name in _PLANNING_OPTIONS:
        if (setting := getattr(options, name, None)) is not None:
            command.append(f"--{name.replace('_', '-')}={setting}")
    environment = {**os.environ, "PATH": path}
    done = subprocess.run(command, env=environment, capture_output=True, errors="replace")
    printed = done.stdout + done.stderr
    # No wheel holds its last step, hivmc. To fail for the lack of that is to have come so far.
    has_come_far = "hivmc" in printed and "Failed to run BiShengHIR pipeline" not in printed
    return not done.returncode or has_come_far, printed


def _error_in(printed: str) -> str:
    """The last overflow is that of its last attempt. Otherwise the first error is the cause."""
    errors = re.findall(r"(?i)error: (.+)", printed)
    overflows = [error for error in errors if "overflow" in error]
    return (overflows[-1:] or errors or printed.strip().splitlines() or ["it crashed"])[0]


def judge(request: dict[str, Any], remarks: list[str]) -> None:
    launch = request if "functions" in request else _CONTROL
    os.environ.update(launch.get("environment", {}))
    functions = Functions(launch["functions"], remarks)
    kernel = functions.kernel
    constants = {name: functions.value(value) for name, value in launch["constants"].items()}
    backend, options = options_for(request["chip"], request["architecture"], launch["options"])
    try:
        linalg = linalg_of(ASTSource(kernel, launch["types"], constants), backend, options)
    except subprocess.CalledProcessError as error:
        printed = (error.stderr or b"").decode(errors="replace")
        raise Refused(f"{kernel.__name__}: {_error_in(printed)}") from None
    except (MemoryError, OSError):
        raise
    except Exception as error:
        cause: BaseException = error
        place = functions.place_of(error) or f"{kernel.__name__}: "
        while cause.__cause__:
            cause = cause.__cause__
            place = functions.place_of(cause) or place
        message = getattr(cause, "error_message", None) or error_text(cause)
        raise Refused(f"{place}{message}") from None
    flags = ["--mlir-print-ir-after=hivm-plan-memory"] * request.get("lists_plan", False)
    fits, printed = planned(linalg, request["chip"], options, *flags)
    remarks += [printed] * (fits and bool(flags))
    if not fits:
        raise Refused(f"{kernel.__name__}: {_error_in(printed)}")


if __name__ == "__main__":
    serve(judge)
