"""What the parsing of one kernel has read from outside it, and how much work it has done."""

from collections.abc import Callable, Hashable
from typing import Any

from farm.frontends.triton.language.compilation import lacking
from farm.frontends.triton.language.constants import unwrapped
from farm.frontends.triton.parsing.borrowed import as_ours

MAX_UNROLLED_STATEMENTS = 50_000
MAX_CALL_DEPTH = 40


class Progress:
    def __init__(self) -> None:
        self.call_depth = 0
        self._statements = 0
        self._reads: dict[Hashable, tuple[Callable[[], Any], Any]] = {}

    def read(self, key: Hashable, get: Callable[[], Any]) -> Any:
        value = unwrapped(get())
        self._reads[key] = get, value
        return as_ours(value)

    def read_global(self, namespace: dict[str, Any], name: str) -> Any:
        return self.read((id(namespace), name), lambda: namespace.get(name))

    def is_current(self) -> bool:
        """Whether all that the kernel read from modules and closures is still the same."""
        for get, old in self._reads.values():
            if (new := get()) is not old and not _is_same(unwrapped(new), old):
                return False
        return True

    def advance(self) -> None:
        self._statements += 1
        self.expect(0)

    def expect(self, statements: int) -> None:
        if self._statements + statements > MAX_UNROLLED_STATEMENTS:
            raise lacking(
                f"a kernel that unrolls to more than {MAX_UNROLLED_STATEMENTS:,} statements "
                "(a loop over `range` is not unrolled)"
            )


def _is_same(new: Any, old: Any) -> bool:
    if new is old or type(new) is not type(old):
        return new is old
    if isinstance(new, tuple):
        return len(new) == len(old) and all(map(_is_same, new, old))
    return isinstance(new, int | float | str) and new == old
