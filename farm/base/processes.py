"""Child processes that are spoken to over a socket, and held to a limit of memory."""

import fcntl
import gc
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import threading
import time
import traceback
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, Pipe
from typing import NoReturn

import psutil

from farm.base.allowance import usable_cores, usable_memory_bytes
from farm.base.errors import FarmError, InputError

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "VECLIB_MAXIMUM_THREADS",
    "NUMBA_NUM_THREADS",
)
MEMORY_SETTING = "FARM_TRIAL_MEMORY_GIB"
_LOG_BYTES = 2**20
_LOG_TAIL_BYTES = 2000
_RARE_COLLECTION_OBJECTS = 200_000
_MEMORY_CHECK_S = 0.1  # in which a process can fill a few hundred MiB


class MemoryOverrun(Exception):
    """A child held more memory than it may, and was ended."""


def chosen_memory_limit_bytes() -> int | None:
    """For a process that runs kernels, if the user set one."""
    if not (text := os.environ.get(MEMORY_SETTING, "").strip()):
        return None
    with suppress(ValueError):
        if 0 < float(text) * 2**30 < math.inf:
            return math.ceil(float(text) * 2**30)
    raise InputError(f"{MEMORY_SETTING} must be a number above 0, such as 8, not {text!r}")


def inherited_environment() -> dict[str, str]:
    """This process's environment, such that a child imports the same modules."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def one_thread_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """The hash seed is fixed too, or a kernel that loops over a set of words would vary."""
    return {**environment, **dict.fromkeys(THREAD_VARIABLES, "1"), "PYTHONHASHSEED": "0"}


def measuring_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Every library gets every core, and none keeps spinning on one after its call."""
    threads = dict.fromkeys(THREAD_VARIABLES, str(usable_cores()))
    return {**environment, **threads, "OPENBLAS_THREAD_TIMEOUT": "18", "GOMP_SPINCOUNT": "3000"}


@contextmanager
def rare_collections() -> Iterator[None]:
    """For work that makes many lasting objects, which the collector would walk again and again."""
    usual = gc.get_threshold()
    gc.set_threshold(usual[0] and max(usual[0], _RARE_COLLECTION_OBJECTS))
    try:
        yield
    finally:
        gc.set_threshold(*usual)


@contextmanager
def loading_libraries() -> Iterator[None]:
    """torch and Numba make millions of objects that never die, so the collector may skip them."""
    with rare_collections():
        yield
        gc.freeze()


class _Process(ABC):
    """Whatever it prints goes to a log, whose last line helps to explain its death."""

    def __init__(self, start: Callable[[Connection], int]) -> None:
        """`start` is given the child's end of the connection, and returns its process id."""
        try:
            self.connection, theirs = Pipe()
            self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the child
            fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # so that it can be trimmed
            with theirs:
                self.pid = start(theirs)
        except OSError as error:  # no room for its log, say, or no memory
            raise FarmError(f"cannot start a process: {error}") from None
        self.watched = psutil.Process(self.pid)  # the process whose memory is limited
        self._gauged_s = 0.0
        self._poller = select.poll()
        self._poller.register(self.connection, select.POLLIN)

    def speaks_within(self, limit_s: float, memory_limit_bytes: int | None) -> bool:
        """Wait for a message, or for the child's end. By default it may hold half of the memory."""
        deadline_s = time.monotonic() + limit_s
        while True:
            if time.monotonic() - self._gauged_s >= _MEMORY_CHECK_S:
                self._gauged_s = time.monotonic()
                self._check_memory(memory_limit_bytes or usable_memory_bytes() // 2)
                self._trim_log()
            if self._poller.poll(1000 * min(limit_s, _MEMORY_CHECK_S)):
                return True
            if time.monotonic() >= deadline_s:
                return False

    def _trim_log(self) -> None:
        """A kernel that prints without end would fill the disk. Only the last line is ever read."""
        if os.fstat(self._log.fileno()).st_size > _LOG_BYTES:
            self._log.truncate(0)

    def _check_memory(self, limit_bytes: int) -> None:
        with suppress(psutil.Error):  # it has ended, which the connection will show
            if self.watched.memory_info().rss > limit_bytes:
                self.end()
                raise MemoryOverrun(
                    f"held more than {limit_bytes / 2**30:.3g} GiB of memory; "
                    f"if it needs that much, set {MEMORY_SETTING}"
                )

    @abstractmethod
    def _reap(self, grace_s: float) -> int:
        """Kill it unless it exits in time. Returns its exit status, or minus a signal's number."""

    def end(self, grace_s: float = 0.0) -> str:
        """Hang up, kill the child unless it exits in time, and say how it ended."""
        self.connection.close()
        code = self._reap(grace_s)
        with self._log as log:
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = (
            f"exited with status {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )
        return "; its last output: ".join([how, *last_lines])


class Child(_Process):
    """A new interpreter. It has a session of its own, so that Ctrl-C reaches the driver alone."""

    def __init__(
        self,
        module: str,
        environment: Mapping[str, str],
        directory: str,
        interpreter: Sequence[str] = (),
    ) -> None:
        """By default the `interpreter` is this one, and imports nothing from the `directory`."""
        python = interpreter or (sys.executable, "-P")

        def start(theirs: Connection) -> int:
            self.process = subprocess.Popen(
                [*python, "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=directory,
                stdin=subprocess.PIPE,  # never written: it ends when this process does
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
            return self.process.pid

        super().__init__(start)

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.pid, signal.SIGKILL)

    def release(self) -> None:
        """Hang up, and let the child run on."""
        self.connection.close()
        self._log.close()
        threading.Thread(target=self.process.communicate, daemon=True).start()  # it reaps the child

    def _reap(self, grace_s: float) -> int:
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_s)
        with suppress(ProcessLookupError, PermissionError):  # also what a crashed one left running
            os.killpg(self.pid, signal.SIGKILL)
        with self.process:
            return self.process.wait()


class Fork(_Process):
    """A copy of this process, in its process group, that runs `serve(connection)`."""

    def __init__(self, serve: Callable[[Connection], None]) -> None:
        super().__init__(lambda theirs: os.fork() or self._become(serve, theirs))

    def _become(self, serve: Callable[[Connection], None], theirs: Connection) -> NoReturn:
        try:
            os.dup2(self._log.fileno(), 1)
            os.dup2(self._log.fileno(), 2)
            sys.stdout = sys.stderr = open(2, "w", buffering=1, closefd=False)  # noqa: SIM115
            # A copy of one of the parent's sockets would hide the parent's death from its peer.
            os.closerange(3, theirs.fileno())
            os.closerange(theirs.fileno() + 1, os.sysconf("SC_OPEN_MAX"))
            serve(theirs)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)  # it must never return into the parent's code

    def _reap(self, grace_s: float) -> int:
        with suppress(psutil.TimeoutExpired):
            return psutil.Process(self.pid).wait(grace_s)
        for process in psutil.Process(self.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                process.kill()
        os.kill(self.pid, signal.SIGKILL)
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])
