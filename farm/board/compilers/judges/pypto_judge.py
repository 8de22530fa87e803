"""Compiles with PyPTO, up to the end of its passes, which hold its checks of capacity.

A request's `script` is Python that launches kernels on CPU tensors, or else a board's script, whose
first trial is then called once. No launch computes values.
"""

import importlib
import os
import re
import sys
import tempfile
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from pathlib import Path
from types import ModuleType
from typing import Any

from farm.board.compilers.judges.host_only import host_as_npu, is_gap
from farm.board.compilers.judges.serving import (
    LOG,
    CannotJudge,
    Refused,
    borrow_libraries,
    error_text,
    serve,
)

_CONTROL = """
import pypto, torch

@pypto.frontend.jit
def double(x: pypto.Tensor([], pypto.DT_FP32), out: pypto.Tensor([], pypto.DT_FP32)):
    pypto.set_vec_tile_shapes(8, 64)
    out[:] = x + x

double(torch.empty(16, 64), torch.empty(16, 64))
"""
_SCRIPT = "script.py"
_COLOURS = re.compile(r"\x1b\[[0-9;]*m")
_LOGGED_ERROR = re.compile(r"^\[ERROR\].*?\]:(?:\[[^\]]*\]:)?(.+)", re.MULTILINE)
_PLACE = re.compile(r"^ERROR .*?([^/\s]+\.py):(\d+):\d+:", re.MULTILINE)


class Launches:
    """Has every kernel compiled and not run, whatever options its decorator is given."""

    def __init__(self, pypto: ModuleType, remarks: list[str]) -> None:
        self.refusal: Refused | None = None  # kept, since a launcher may catch the error
        self.compiled: dict[object, Any] = {}
        self._pypto, self._usual_jit, self._remarks = pypto, pypto.frontend.jit, remarks
        pypto.frontend.jit = self._jit
        vars(pypto)["jit"] = self._jit if hasattr(pypto, "jit") else self._lacking_jit
        kernel_class = type(self._usual_jit(_no_kernel))
        kernel_class.__call__ = self._watched(kernel_class.__call__)  # type: ignore[method-assign]

    def _jit(self, function: Any = None, **options: Any) -> Any:
        forced = {
            "runtime_options": {"run_mode": self._pypto.RunMode.SIM},
            "host_options": {"compile_stage": self._pypto.CompStage.EXECUTE_GRAPH},
        }
        options |= {name: {**(options.get(name) or {}), **forced[name]} for name in forced}
        with self.compiling():
            return self._usual_jit(function, **options)

    def _lacking_jit(self, function: Any = None, **options: Any) -> Any:
        self._remarks.append("it lacks pypto.jit, for which pypto.frontend.jit stood in")
        return self._jit(function, **options)

    def _watched(self, call: Callable[..., Any]) -> Callable[..., Any]:
        @wraps(call)
        def compile_once(kernel: Any, *args: Any, **keywords: Any) -> None:
            key = (id(kernel), *map(_as_compiled, args), repr(keywords))
            if key not in self.compiled:
                with self.compiling():
                    call(kernel, *args, **keywords)
                self.compiled[key] = kernel  # while it is held, no other has its id

        return compile_once

    @contextmanager
    def compiling(self) -> Iterator[None]:
        try:
            yield
        except (MemoryError, OSError):
            raise
        except Exception as error:
            if not is_gap(_first_of(error)):
                self.refusal = self.refusal or Refused(_reason(error))
            raise

    def is_pyptos(self, error: BaseException) -> bool:
        """Whether PyPTO raised it, or lacks a name that the file uses outside its kernels."""
        package, frames = self._pypto.__path__[0], traceback.extract_tb(error.__traceback__)
        lacking = getattr(getattr(error, "obj", None), "__name__", getattr(error, "name", None))
        is_lacking = str(lacking).partition(".")[0] == self._pypto.__name__
        return is_lacking or any(frame.filename.startswith(package) for frame in frames)


def _no_kernel() -> None:
    """Decorating this shows the class of PyPTO's kernels."""


def _as_compiled(argument: Any) -> object:
    """All that a compiled kernel depends on of an argument."""
    if hasattr(argument, "dtype") and hasattr(argument, "shape"):
        return repr((argument.shape, argument.dtype))
    return repr(argument)


def _first_of(error: BaseException) -> BaseException:
    """The first error is the cause, since PyPTO compiles even a kernel that it has half read."""
    earlier = error.__cause__ or error.__context__
    return _first_of(earlier) if earlier else error


def _place_of(error: BaseException) -> str:
    """The last line of the user's that the earliest error came through, if there is one."""
    earlier = error.__cause__ or error.__context__
    own = [each for each in traceback.extract_tb(error.__traceback__) if _is_users(each.filename)]
    here = f"{Path(own[-1].filename).name}:{own[-1].lineno}: " if own else ""
    return (_place_of(earlier) if earlier else "") or here


def _reason(error: BaseException) -> str:
    place, error = _place_of(error), _first_of(error)
    sys.stdout.flush()
    sys.stderr.flush()
    printed = _COLOURS.sub("", LOG.read_text(errors="replace"))
    message = re.sub(r"Errcode: \w+!\s*", "", str(error)).partition("\nlib")[0]
    if "Run pass failed" in message and (logged := _LOGGED_ERROR.search(printed)):
        return logged[1]  # a failed pass raises only that, and prints its cause
    if shown := _PLACE.search(printed):
        place = place or f"{shown[1]}:{shown[2]}: "
    return place + (re.sub(r", func .+?, file \S+, line \d+", "", message) or error_text(error))


def _is_users(file: str) -> bool:
    """A board's script writes the user's files to a temporary folder."""
    return file.startswith(tempfile.gettempdir()) and file not in (
        __file__,
        os.path.abspath(_SCRIPT),
    )


def _run(script: str) -> None:
    (file := Path(_SCRIPT).absolute()).write_text(script, encoding="utf-8")
    module = sys.modules["script"] = ModuleType("script")
    module.__file__ = str(file)
    exec(compile(script, file, "exec"), vars(module))
    for problem in getattr(module, "PROBLEMS", ())[:1]:
        problem.launch_once(problem.trials[0], "cpu")


def judge(request: dict[str, Any], remarks: list[str]) -> None:
    os.environ["ASCEND_SLOG_PRINT_TO_STDOUT"] = "1"
    pypto = importlib.import_module("pypto")  # only now, as its threads would not survive a fork
    if (modelled := pypto.platform.npuarch) != f"DAV_{request['architecture']}":
        raise CannotJudge(f"this PyPTO has a model of the generation {modelled} alone")
    launches = Launches(pypto, remarks)
    try:
        with host_as_npu(request.get("properties", {}), _is_users):
            _run(request.get("script", _CONTROL))
    except Exception as error:
        if launches.refusal:
            raise launches.refusal from None
        if launches.is_pyptos(error) and not is_gap(_first_of(error)):
            raise Refused(_reason(error)) from None
        raise CannotJudge(f"with no NPU, {_place_of(error)}{error_text(error)}") from None
    if launches.refusal:
        raise launches.refusal
    if not launches.compiled:
        raise CannotJudge("with no NPU, it launches no kernel")


if __name__ == "__main__":
    borrow_libraries()
    importlib.import_module("torch")
    importlib.import_module("sympy")  # PyPTO loads it, which takes longer than a small compile
    serve(judge)
