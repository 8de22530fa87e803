"""The host does one thing at a time, on its main thread."""

import contextlib
import queue
import time
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

REVIEW_INTERVAL_S = 0.5


class Loop:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._events: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()

    def post(self, event: Callable[[], object]) -> None:
        """From any thread."""
        self._events.put(event)

    def when_answered(self, call: Any, handle: Callable[[Future[Any]], None]) -> None:
        call.future().add_done_callback(lambda answer: self.post(partial(handle, answer)))

    def tell(self, message: object) -> None:
        with contextlib.suppress(OSError):  # the driver hung up, which the listening thread acts on
            self._connection.send(message)

    def run(self, review: Callable[[], None]) -> NoReturn:
        due_s = 0.0
        while True:
            if time.monotonic() >= due_s:
                # The review waits behind the answers that have come, or after a suspension it
                # would take them all for overdue.
                self.post(review)
                due_s = time.monotonic() + REVIEW_INTERVAL_S
            with contextlib.suppress(queue.Empty):
                self._events.get(timeout=max(0, due_s - time.monotonic()))()


class Countdown:
    """A time limit that counts reviews, so that it stands still while this process is suspended."""

    def __init__(self, limit_s: float) -> None:
        self._reviews_left = limit_s / REVIEW_INTERVAL_S

    def runs_out(self) -> bool:
        """Call once in each review. True only once."""
        self._reviews_left -= 1
        return -1 <= self._reviews_left < 0


def last_line(error: BaseException) -> str:
    return (str(error).strip() or type(error).__name__).splitlines()[-1]
