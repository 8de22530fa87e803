"""`heuristics` and `libentry`, which stand between a launch and the jit function."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, cast

from farm.frontends.triton.kernel import JITFunction, KernelInterface
from farm.frontends.triton.parsing.source import jit_function_in


class Decorated(KernelInterface):
    def __init__(self, fn: Any) -> None:
        self.fn, self.arg_names = fn, fn.arg_names

    @property
    def jit_function(self) -> JITFunction:
        return cast(JITFunction, jit_function_in(self))

    @property
    def base_fn(self) -> Any:
        return self.jit_function.fn

    def _named(self, args: tuple[Any, ...]) -> dict[str, Any]:
        return dict(zip(self.arg_names, args, strict=False))


class Heuristics(Decorated):
    def __init__(self, fn: Any, arg_names: Any, values: Mapping[str, Callable[..., Any]]) -> None:
        super().__init__(fn)
        self.values = values

    def run(self, /, *args: Any, **keywords: Any) -> Any:
        for name, rule in self.values.items():  # a rule sees what those before it gave
            keywords[name] = rule(self._named(args) | keywords)
        return self.fn.run(*args, **keywords)


class LibEntry(Decorated):
    """The vendor's cache of launches. Every jit function here has such a cache of its own."""

    def run(self, /, *args: Any, **keywords: Any) -> tuple[Any, dict[str, Any]]:
        """Returns the compiled kernel, and the constants that the decorators chose."""
        compiled = self.fn.run(*args, **keywords)
        passed = self._named(args) | keywords
        return compiled, {n: value for n, value in compiled.constants.items() if n not in passed}


def heuristics(values: Mapping[str, Callable[..., Any]]) -> Callable[[Any], Heuristics]:
    return partial(Heuristics, arg_names=None, values=values)


def libentry() -> type[LibEntry]:
    return LibEntry
