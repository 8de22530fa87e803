"""What `import triton` gives under the farm: Triton-Ascend, on a simulated NPU."""

from collections.abc import Callable
from typing import Any, NoReturn

from farm.frontends.tracing.unknown_names import unknown_name
from farm.frontends.triton import language, testing
from farm.frontends.triton.arguments import MockTensor, TensorWrapper
from farm.frontends.triton.autotuner import Config, autotune
from farm.frontends.triton.decorators import heuristics
from farm.frontends.triton.errors import OutOfResources, TritonError
from farm.frontends.triton.kernel import JITFunction, KernelInterface, jit
from farm.frontends.triton.language import constexpr_function
from farm.frontends.triton.packages import backends, compiler, runtime, tools
from farm.frontends.triton.parsing import CompilationError

__version__ = "3.2.0"  # the release of Triton-Ascend whose meanings are followed
__all__ = [
    "CompilationError",
    "Config",
    "JITFunction",
    "KernelInterface",
    "MockTensor",
    "OutOfResources",
    "TensorWrapper",
    "TritonError",
    "autotune",
    "backends",
    "cdiv",
    "compiler",
    "constexpr_function",
    "heuristics",
    "jit",
    "language",
    "next_power_of_2",
    "reinterpret",
    "runtime",
    "set_allocator",
    "testing",
    "tools",
]

reinterpret = TensorWrapper


def cdiv(x: Any, y: Any) -> Any:
    return (x + y - 1) // y


def next_power_of_2(n: int) -> int:
    return 1 << (int(n) - 1).bit_length() if n > 0 else 0


def set_allocator(allocator: Callable[..., Any]) -> None:
    """The simulator holds a launch's workspace itself, so it never calls the allocator."""


def __getattr__(name: str) -> NoReturn:
    raise unknown_name("triton", name)
