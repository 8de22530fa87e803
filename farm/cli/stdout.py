"""Standard output that ends the command when it cannot be written, whoever is printing."""

import io
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from farm.base.errors import FarmError


class _Descriptor(io.FileIO):
    failure: OSError | None = None

    def write(self, content: Any) -> int:
        if self.failure:
            return len(content)  # dropped, or Python would fail on it again as it exits
        try:
            return super().write(content)
        except OSError as error:
            self.failure = error
            raise SystemExit(1) from None  # unlike an error, this ends a user's script quietly too


@contextmanager
def guarded_stdout() -> Iterator[None]:
    """A full disk raises FarmError. A closed pipe only exits, as its reader has had enough."""
    # After `>&-` Python has no stdout. A read-only file stands in, on which every write fails.
    usual = sys.stdout or open(os.open(os.devnull, os.O_RDONLY), closefd=False)  # noqa: SIM115
    assert isinstance(usual, io.TextIOWrapper)
    descriptor = _Descriptor(usual.fileno(), "w", closefd=False)
    sys.stdout = sys.__stdout__ = io.TextIOWrapper(  # type: ignore[misc]
        io.BufferedWriter(descriptor),
        encoding=usual.encoding,
        errors="backslashreplace",  # a name may be beyond the locale's characters
        line_buffering=usual.line_buffering or usual.write_through,
    )
    try:
        try:
            yield
        finally:
            sys.stdout.flush()
    finally:
        if descriptor.failure and not isinstance(descriptor.failure, BrokenPipeError):
            raise FarmError(f"cannot write to stdout: {descriptor.failure.strerror}") from None
