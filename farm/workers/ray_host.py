"""The process that starts Ray, keeps its actors, and relays between them and the driver."""

import contextlib
import ctypes
import itertools
import os
import queue
import shutil
import signal
import sys
import threading
import time
from concurrent.futures import Future
from functools import partial
from multiprocessing.connection import Connection
from typing import Any, NoReturn

import psutil
import ray

from farm.processes import parent_connection
from farm.workers.messages import Launch, Lost, Report
from farm.workers.supervisor import Supervisor

# Ray waits silently for a worker that it cannot start.
JOIN_LIMIT_S = 180.0
_OBJECT_STORE_BYTES = 100 * 2**20  # batches are small; the default is a third of all memory
_PR_SET_CHILD_SUBREAPER = 36


class _Actor(Supervisor):
    def join(self) -> Report:
        return Report(self._name)


class Host:
    """Handles one event at a time: an order from the driver, or an actor's answer."""

    def __init__(self, connection: Connection, launch: Launch, folder: str) -> None:
        self._connection = connection
        self._folder = folder  # private to this Ray
        self._launch = launch
        self._events: queue.SimpleQueue[tuple[str, Any]] = queue.SimpleQueue()
        self._actors: dict[str, Any] = {}
        self._join_deadlines: dict[str, float] = {}
        self._names = (f"ray-{number}" for number in itertools.count())

    def listen(self) -> NoReturn:
        with contextlib.suppress(EOFError, OSError):
            while True:
                self._events.put(self._connection.recv())
        _end_everything(self._folder)

    def serve(self, workers: int) -> NoReturn:
        ray.init(
            address="local",
            num_cpus=workers,
            num_gpus=0,
            object_store_memory=_OBJECT_STORE_BYTES,
            include_dashboard=False,
            log_to_driver=False,
            _temp_dir=self._folder,
        )
        self._actor_class = ray.remote(num_cpus=1)(_Actor)
        for _ in range(workers):
            self._hire()
        while True:
            with contextlib.suppress(queue.Empty):
                worker, event = self._events.get(timeout=1)
                if isinstance(event, Future):
                    self._relay(worker, event)
                else:
                    self._watch(worker, self._actors[worker].exchange.remote(event))
            if any(time.monotonic() > deadline for deadline in self._join_deadlines.values()):
                raise TimeoutError(f"no worker started within {JOIN_LIMIT_S:g} s")

    def _hire(self) -> None:
        worker = next(self._names)
        self._actors[worker] = self._actor_class.remote(worker, self._launch)
        self._join_deadlines[worker] = time.monotonic() + JOIN_LIMIT_S
        self._watch(worker, self._actors[worker].join.remote())

    def _watch(self, worker: str, call: Any) -> None:
        call.future().add_done_callback(partial(self._answered, worker))

    def _answered(self, worker: str, answer: Future[Report]) -> None:
        self._events.put((worker, answer))

    def _relay(self, worker: str, answer: Future[Report]) -> None:
        self._join_deadlines.pop(worker, None)
        message: Report | Lost
        try:
            message = answer.result()
        except ray.exceptions.RayError as error:
            message = Lost(worker, str(error).strip().splitlines()[-1])
            ray.kill(self._actors.pop(worker))
            self._hire()
        with contextlib.suppress(OSError):  # the driver hung up, which `listen` acts on
            self._connection.send(message)


def _end_everything(folder: str) -> NoReturn:
    """Nothing in Ray is worth the seconds that a graceful shutdown takes."""
    while processes := psutil.Process().children(recursive=True):
        for process in processes:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()
        psutil.wait_procs(processes, timeout=1)
    shutil.rmtree(folder, ignore_errors=True)
    os.killpg(0, signal.SIGKILL)  # this process, and any that Ray started meanwhile
    raise SystemExit


def main() -> None:
    if sys.platform == "linux":  # adopt Ray's orphans: a container's init may never reap them
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    connection = parent_connection()
    launch, workers, folder = connection.recv()
    host = Host(connection, launch, folder)
    threading.Thread(target=host.listen, daemon=True).start()
    host.serve(workers)


if __name__ == "__main__":
    main()
