"""Starting a Python module as a child process that is spoken to over a socket."""

import fcntl
import math
import os
import select
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import suppress
from multiprocessing.connection import Connection, Pipe
from pathlib import Path

import psutil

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


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1


def inherited_environment() -> dict[str, str]:
    """This process's environment, such that a child imports the same modules."""
    return {**os.environ, "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}


def measuring_environment(environment: Mapping[str, str]) -> dict[str, str]:
    """Every library gets every core, and none keeps spinning on one after its call."""
    threads = dict.fromkeys(THREAD_VARIABLES, str(usable_cores()))
    return {**environment, **threads, "OPENBLAS_THREAD_TIMEOUT": "18", "GOMP_SPINCOUNT": "3000"}


def parent_connection() -> Connection:
    """The child's end of `Child.connection`."""
    descriptor = int(sys.argv[1])
    os.set_inheritable(descriptor, False)  # a grandchild holding it would hide this one's death
    return Connection(descriptor)


def exit_with_parent() -> None:
    """End this child and its own children when its parent ends, whatever they are busy with."""
    watched = os.dup(sys.stdin.fileno())
    os.dup2(os.open(os.devnull, os.O_RDONLY), sys.stdin.fileno())  # so input() cannot hang
    # The pipe's closing sends SIGIO to the group. A thread is helpless while C code has the GIL.
    fcntl.fcntl(watched, fcntl.F_SETOWN, -os.getpid())
    fcntl.fcntl(watched, fcntl.F_SETFL, os.O_ASYNC)
    with suppress(OSError):  # when memory runs out, the system should end this process first
        Path("/proc/self/oom_score_adj").write_text("1000")


class Child:
    """Has a session of its own, so that Ctrl-C reaches the driver alone."""

    def __init__(self, module: str, environment: Mapping[str, str], directory: str) -> None:
        try:
            self._start(module, environment, directory)
        except OSError as error:  # no room for its log, say, or no memory
            raise FarmError(f"cannot start a process: {error}") from None

    def _start(self, module: str, environment: Mapping[str, str], directory: str) -> None:
        self.connection, theirs = Pipe()
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 - lives as long as the child
        fcntl.fcntl(self._log, fcntl.F_SETFL, os.O_APPEND)  # so that it can be trimmed
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", module, str(theirs.fileno())],
                pass_fds=[theirs.fileno()],
                env=environment,
                cwd=directory,
                stdin=subprocess.PIPE,  # never written: it ends when this process does
                stdout=self._log,
                stderr=self._log,
                start_new_session=True,
            )
        self._gauge = psutil.Process(self.process.pid)
        self._gauged_s = 0.0
        self._poller = select.poll()
        self._poller.register(self.connection, select.POLLIN)

    def speaks_within(self, limit_s: float, memory_limit_bytes: int | None) -> bool:
        """Wait for a message, or for the child's end. Its memory limit defaults to half of all."""
        deadline_s = time.monotonic() + limit_s
        while True:
            if time.monotonic() - self._gauged_s >= _MEMORY_CHECK_S:
                self._gauged_s = time.monotonic()
                self._check_memory(memory_limit_bytes or psutil.virtual_memory().total // 2)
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
            if self._gauge.memory_info().rss > limit_bytes:
                self.end()
                raise MemoryOverrun(
                    f"held more than {limit_bytes / 2**30:.3g} GiB of memory; "
                    f"if it needs that much, set {MEMORY_SETTING}"
                )

    def kill(self) -> None:
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)

    def end(self, grace_s: float = 0.0) -> str:
        """Hang up, kill the child unless it exits in time, and say how it ended."""
        self.connection.close()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(grace_s)
        with suppress(ProcessLookupError, PermissionError):  # also what a crashed one left running
            os.killpg(self.process.pid, signal.SIGKILL)
        with self.process, self._log as log:
            code = self.process.wait()
            log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
            last_lines = log.read().decode(errors="replace").strip().splitlines()[-1:]
        how = (
            f"exited with status {code}"
            if code >= 0
            else f"was ended by signal {-code} ({signal.strsignal(-code)})"
        )
        return "; its last output: ".join([how, *last_lines])
