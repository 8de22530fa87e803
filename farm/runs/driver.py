"""The driver: a child process that runs a whole submission, and is the only one to hold Ray.

`ray.init` takes over the environment and the signals of its process. In a child, it disturbs
neither the caller nor a Ray of the caller's own. A detached run is the same child, not waited for.
"""

import logging
import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection
from pathlib import Path
from typing import TypeVar

from farm.base.errors import FarmError
from farm.base.in_child import parent_connection
from farm.base.processes import Child, inherited_environment
from farm.runs.progress import Progress
from farm.workers import ray_process

T = TypeVar("T")
OnProgress = Callable[[Progress], None]

_EXIT_LIMIT_S = 30.0  # to store the finished rows, and to leave Ray
_log = logging.getLogger("farm")


def in_driver(
    work: Callable[[OnProgress], T], progress: OnProgress | None = None, logs: Path | None = None
) -> T | Progress:
    """Call `work` in a new driver, and return or raise what it does. It must be picklable.

    Ctrl-C, SIGTERM and this process's death all interrupt it. With a folder for `logs` it is
    detached instead: its first progress is returned, and its later messages go to a file there.
    """
    child = Child("farm.runs.driver", inherited_environment(), os.getcwd())
    stopped = threading.Event()

    def stop() -> None:
        stopped.set()
        with suppress(OSError, ValueError):  # it has ended already
            os.write(child.process.stdin.fileno(), b".")  # type: ignore[union-attr]

    try:
        with on_interrupt(stop):
            with suppress(OSError):  # its death is reported below
                child.connection.send((work, logs))
            while True:
                try:
                    kind, content = child.connection.recv()
                except (EOFError, OSError):
                    ending = f"the driver, which holds Ray, {child.end(grace_s=2)}"
                    raise (KeyboardInterrupt if stopped.is_set() else FarmError)(ending) from None
                if kind == "warning":
                    _log.warning("%s", content)
                elif kind == "progress" and progress:
                    progress(content)
                elif kind == "raised":
                    raise content
                elif kind == "detached":
                    child.release()
                    return content
                elif kind == "returned":
                    return content
    finally:
        if not child.connection.closed:
            stop()
            child.end(grace_s=_EXIT_LIMIT_S)


@contextmanager
def on_interrupt(react: Callable[[], object]) -> Iterator[None]:
    """Ctrl-C and SIGTERM only call `react`, so that neither lands halfway through a write."""
    on_main_thread = threading.current_thread() is threading.main_thread()
    signals = (signal.SIGINT, signal.SIGTERM) if on_main_thread else ()
    handlers = {number: signal.signal(number, lambda *_: react()) for number in signals}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)


class _Caller(logging.Handler):
    """The driver's end of the connection. It also passes the farm's warnings on."""

    def __init__(self, connection: Connection, logs: Path | None) -> None:
        super().__init__()
        self._connection, self._logs = connection, logs
        self._log_file: Path | None = None  # once the run is detached
        self._sending = threading.Lock()

    def watch(self) -> None:
        os.read(sys.stdin.fileno(), 1)  # returns when the caller writes a byte, or dies
        if not self._log_file:
            os.kill(os.getpid(), signal.SIGINT)
            time.sleep(_EXIT_LIMIT_S)
            os._exit(1)  # it is stuck in a call to Ray

    def show(self, progress: Progress) -> None:
        if self._logs and not self._log_file:
            self._log_file = self._logs / f"{progress.run_id}.log"
            self._send("detached", progress)
        else:
            self.tell("progress", progress)

    def emit(self, record: logging.LogRecord) -> None:
        self.tell("warning", record.getMessage())

    def tell(self, kind: str, content: object) -> None:
        if not self._log_file:
            self._send(kind, content)
        elif kind == "warning" or isinstance(content, Exception):
            with suppress(OSError):
                self._log_file.parent.mkdir(exist_ok=True)
                with self._log_file.open("a") as file:
                    print("error: " * (kind != "warning") + str(content), file=file)

    def _send(self, kind: str, content: object) -> None:
        with self._sending, suppress(OSError):  # a caller that is gone has interrupted the run
            self._connection.send((kind, content))


def main() -> None:
    connection = parent_connection()
    work, logs = connection.recv()
    _log.addHandler(caller := _Caller(connection, logs))
    _log.propagate = False
    try:
        try:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.default_int_handler)
            threading.Thread(target=caller.watch, daemon=True).start()
            result = work(caller.show)
        finally:
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_IGN)
        caller.tell("returned", result)
    except (FarmError, KeyboardInterrupt) as error:
        caller.tell("raised", error)
    except BaseException:
        caller.tell("raised", RuntimeError(f"the driver failed:\n{traceback.format_exc()}"))
    finally:
        ray_process.leave()
        os._exit(0)


if __name__ == "__main__":
    main()
