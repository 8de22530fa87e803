"""Asks a child process about users' code, so that none of it runs in the driver."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from farm.base.errors import FarmError, InputError
from farm.base.processes import (
    Child,
    MemoryOverrun,
    chosen_memory_limit_bytes,
    inherited_environment,
)

START_UP_LIMIT_S = 900.0  # a first start compiles the engines
ANSWER_LIMIT_S = 60.0


class NoAnswer(InputError):
    """The user's code hung, ate memory, or ended the process."""


@dataclass(frozen=True, kw_only=True)
class KernelFacts:
    defaults: Mapping[str, Any] = field(default_factory=dict)  # by parameter; None if not plain
    required: frozenset[str] = frozenset()
    complete: bool = False  # the jit kernel was reached, so these are all of its parameters
    is_pro: bool = False
    setters: Mapping[int, str] = field(default_factory=dict)  # each line's kind
    traced: bool = False  # else `setters` are all that its file has


class Inspector:
    """The child starts at the first question. Its answers are `inspection`'s functions."""

    def __init__(self, limit_s: float = ANSWER_LIMIT_S) -> None:
        self._limit_s = limit_s
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._end()

    def ask(self, subject: object, question: str, *arguments: Any) -> Any:
        """Raises InputError if the user's code does."""
        if self._child is None:
            environment = inherited_environment()
            self._child = Child("farm.user_code.inspection", environment, os.getcwd())
            try:
                self._receive("the process that reads your code", START_UP_LIMIT_S)
            except NoAnswer as error:
                raise FarmError(str(error)) from None
        self._child.connection.send((question, arguments))
        answer = self._receive(subject, self._limit_s)
        if isinstance(answer, InputError):
            raise answer
        return answer

    def _receive(self, subject: object, limit_s: float) -> Any:
        assert self._child
        try:
            if self._child.speaks_within(limit_s, chosen_memory_limit_bytes()):
                return self._child.connection.recv()
        except MemoryOverrun as overrun:
            self._child = None
            raise NoAnswer(f"{subject} {overrun}") from None
        except (EOFError, OSError):
            raise NoAnswer(f"{subject} {self._end(grace_s=2)}") from None
        self._end()
        raise NoAnswer(
            f"{subject} gave no answer within {limit_s:g} s; "
            'put what a file runs under `if __name__ == "__main__":`'
        )

    def _end(self, grace_s: float = 0.0) -> str:
        child, self._child = self._child, None
        assert child
        return child.end(grace_s)
