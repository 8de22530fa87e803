"""How the driver learns about users' code: a child process calls functions on its behalf."""

import os
from collections.abc import Callable
from typing import Any, Self, TypeVar

from farm.base.errors import FarmError
from farm.base.in_child import exit_with_parent, parent_connection
from farm.base.processes import (
    Child,
    MemoryOverrun,
    chosen_memory_limit_bytes,
    inherited_environment,
    one_thread_environment,
)
from farm.kernels.kernel import Kernel
from farm.user_code.isolation import NoAnswer, Overdue, answering_within, load_libraries

START_UP_LIMIT_S = 900.0  # a first start compiles the engines
ANSWER_LIMIT_S = 60.0
_GRACE_S = 2.0  # for the child to end a fork that is overdue, which spares a new start

T = TypeVar("T")


class Inspector:
    """The child starts at the first call."""

    def __init__(self, limit_s: float = ANSWER_LIMIT_S) -> None:
        self.limit_s = limit_s
        self._child: Child | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._child:
            self._end()

    def call(self, subject: object, function: Callable[..., T], *arguments: Any) -> T:
        """Raises the FarmError that the function does. `subject` is named if it never returns."""
        if self._child is None:
            environment = one_thread_environment(inherited_environment())
            self._child = Child(__name__, environment, os.getcwd())
            try:
                self._receive("the process that reads your code", START_UP_LIMIT_S)
            except NoAnswer as error:
                raise FarmError(str(error)) from None
        self._child.connection.send((function, arguments, self.limit_s))
        result, error_raised = self._receive(subject, self.limit_s, _GRACE_S)
        if isinstance(error_raised, Overdue):
            raise _overdue(subject, self.limit_s)
        if error_raised:
            raise error_raised
        return result

    def load(self, function: Callable[..., object], *arguments: Any) -> None:
        """Call a function of the farm's own that may compile the engines, which takes long."""
        limit_s, self.limit_s = self.limit_s, START_UP_LIMIT_S
        try:
            self.call("loading the engines", function, *arguments)
        finally:
            self.limit_s = limit_s

    def ask_kernel(self, kernel: Kernel, method: Callable[..., T], *arguments: Any) -> T:
        """Call one of a kernel's methods. Only a user's kernel needs the child for that."""
        if kernel.is_built_in:
            return method(*arguments)
        return self.call(kernel.name, method, *arguments)

    def _receive(self, subject: object, limit_s: float, grace_s: float = 0.0) -> Any:
        assert self._child
        try:
            if self._child.speaks_within(limit_s + grace_s, chosen_memory_limit_bytes()):
                return self._child.connection.recv()
        except MemoryOverrun as overrun:
            self._child = None
            raise NoAnswer(f"{subject} {overrun}") from None
        except (EOFError, OSError):
            raise NoAnswer(f"{subject} {self._end(grace_s=2)}") from None
        self._end()
        raise _overdue(subject, limit_s)

    def _end(self, grace_s: float = 0.0) -> str:
        child, self._child = self._child, None
        assert child
        return child.end(grace_s)


def _overdue(subject: object, limit_s: float) -> Overdue:
    return Overdue(
        f"{subject} gave no answer within {limit_s:g} s; "
        'put what a file runs under `if __name__ == "__main__":`'
    )


def main() -> None:
    exit_with_parent()
    connection = parent_connection()
    load_libraries()
    connection.send("ready")
    while True:
        function, arguments, limit_s = connection.recv()
        try:
            with answering_within(limit_s):
                connection.send((function(*arguments), None))
        except FarmError as error:
            connection.send((None, error))


if __name__ == "__main__":
    main()
