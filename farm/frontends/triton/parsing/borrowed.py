"""torch's own helpers for kernels hold upstream's Triton, whose names stand for ours here."""

from functools import lru_cache
from importlib import import_module
from types import FunctionType, ModuleType
from typing import Any

from farm.frontends.triton.parsing.source import JitFunction

_LANGUAGE = "triton.language"


def as_ours(x: Any) -> Any:
    """Our counterpart of a module, a function or a constant of upstream's; or else `x` itself."""
    if type(x) is ModuleType:
        return import_module(x.__name__) if x.__name__.startswith(_LANGUAGE) else x
    if isinstance(x, FunctionType) and str(x.__module__).startswith(_LANGUAGE):
        return getattr(import_module(x.__module__), x.__name__)
    if not type(x).__module__.startswith("triton."):
        return x
    if type(x).__name__ == "constexpr":
        return x.value
    return _jitted(x.fn) if hasattr(x, "fn") else x


@lru_cache(maxsize=256)
def _jitted(function: FunctionType) -> Any:
    own = as_ours(function)
    return JitFunction(function) if own is function else own
