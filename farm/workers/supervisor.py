"""One worker: feeds a trial process, holds each trial to its limits, and replaces the process."""

import os
import queue
import threading
import time
from collections import deque

from farm.base.errors import FarmError
from farm.base.processes import (
    MEMORY_SETTING,
    Child,
    MemoryOverrun,
    inherited_environment,
    measuring_environment,
    one_thread_environment,
)
from farm.workers.messages import Answer, Batch, Fault, Lost, Report, WorkerSetup

# A first start compiles the engines, or waits for the worker that does.
START_UP_LIMIT_S = 900.0
# A process may be killed from outside, so one death does not convict the trial that it was on.
ATTEMPTS = 2
# glibc would hand a trial's arrays back to the system, and the next would fault them in again.
KEEP_FREED_MEMORY = {
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(128 << 20),
}


class Supervisor:
    def __init__(self, setup: WorkerSetup) -> None:
        self._setup = setup
        self._batches: queue.SimpleQueue[Batch | None] = queue.SimpleQueue()
        self._answers: deque[Answer] = deque()
        self._batch_done = threading.Event()
        self._fatal: str | None = None
        self._has_started = self._closing = False
        self._child_lock = threading.Lock()
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._thread.start()

    def exchange(self, name: str, batches: list[Batch], wait_s: float) -> Report:
        """Queue `batches`, and report as soon as any batch is done or `wait_s` is over."""
        for batch in batches:
            self._batches.put(batch)
        self._batch_done.wait(wait_s)
        self._batch_done.clear()
        answers = tuple(self._answers.popleft() for _ in range(len(self._answers)))
        return Report(name, answers, self._fatal)

    def close(self) -> None:
        with self._child_lock:
            self._closing = True
            if self._has_started:
                self._child.kill()
        self._batches.put(None)
        self._thread.join()
        if self._has_started and not self._child.connection.closed:
            self._child.end()

    def _serve(self) -> None:
        try:
            self._start_child()
            while batch := self._batches.get():
                self._run(batch)
                self._batch_done.set()
        except Exception as error:  # or the pool would wait for this worker forever
            self._fatal = str(error) or repr(error)
            self._batch_done.set()

    def _run(self, batch: Batch) -> None:
        child_has_batch = False
        for position, timeout_s in enumerate(batch.timeouts_s):
            for _ in range(ATTEMPTS):
                if not child_has_batch:
                    self._hand_over(batch, position)
                began_s = time.monotonic()
                answer = self._receive(timeout_s)
                child_has_batch = isinstance(answer, bytes)
                if isinstance(answer, bytes) or answer.status == "timeout":
                    break
            self._answers.append((answer, time.monotonic() - began_s))

    def _hand_over(self, batch: Batch, first: int) -> None:
        """Return once the trial process has warmed up and starts on trial number `first`."""
        for _ in range(ATTEMPTS):
            if self._child.connection.closed:
                self._start_child()
            answer = self._receive(START_UP_LIMIT_S, request=(batch.payload, first))
            if isinstance(answer, bytes):
                return
            reason = answer.reason
        raise FarmError(reason)

    def _receive(self, limit_s: float, request: object = None) -> bytes | Fault:
        """The trial process's next message. After a fault, that process is gone."""
        try:
            if request:
                self._child.connection.send(request)
            if self._child.speaks_within(limit_s, self._setup.memory_limit_bytes):
                return self._child.connection.recv_bytes()
        except MemoryOverrun as overrun:
            return Fault("error", f"the trial process {overrun}")
        except (EOFError, OSError):
            return Fault("error", f"the trial process {self._child.end(grace_s=2)}")
        self._child.end()
        return Fault("timeout", f"no result within the timeout of {limit_s:g} s")

    def _start_child(self) -> None:
        setup = self._setup
        environment = setup.environment or inherited_environment()
        if setup.memory_limit_bytes:  # the driver's choice holds on every node
            environment = environment | {MEMORY_SETTING: str(setup.memory_limit_bytes / 2**30)}
        if setup.measures:
            environment = measuring_environment(environment)
        else:
            environment = one_thread_environment(KEEP_FREED_MEMORY | environment)
        with self._child_lock:
            if self._closing:
                raise FarmError("the worker was closed")
            directory = setup.directory or os.getcwd()
            self._child = Child("farm.workers.trial_process", environment, directory)
            self._has_started = True
            self._child.connection.send((setup.workbench, setup.source, setup.devices))


class LocalWorker(Supervisor):
    """A crew of one, with no Ray."""

    size = 1
    _order: tuple[list[Batch], float] | None = None

    def send(self, worker: str, batches: list[Batch], wait_s: float) -> None:
        self._order = batches, wait_s

    def receive(self, needed: int) -> list[Report | Lost]:
        order, self._order = self._order, None
        return [self.exchange("local", *order) if order else Report("local")]
