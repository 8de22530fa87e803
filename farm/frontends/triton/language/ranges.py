"""What a `for` loop runs over. The compiler's options for a loop change no value."""

from typing import Any


class Steps:
    def __init__(self, arg1: Any, arg2: Any = None, step: Any = None, *_: Any, **__: Any) -> None:
        self.start: Any = 0 if arg2 is None else arg1
        self.end: Any = arg1 if arg2 is None else arg2
        self.step = 1 if step is None else step


class static_range(Steps):
    """The loop is unrolled, and its index is a constant."""


class parallel(Steps):
    """The steps are independent, so they may be run in order."""
