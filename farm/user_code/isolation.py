"""Runs users' code where nothing that it does can reach another trial.

    this process -> a fork that imports one file -> a fork of that for each question

Every question therefore meets the file as it was just after its import. Only the answer comes
back, so the engines, a built-in op's inputs and its verdict never share a process with user code.
The driver must not fork, as it has threads and may be a user's own program: see `Inspector`.
"""

import math
import os
import pickle
import random
import signal
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from functools import cache, partial
from importlib import import_module
from multiprocessing.connection import Connection
from pkgutil import resolve_name
from typing import Any, NoReturn

import psutil

from farm.base.errors import FarmError, InputError
from farm.base.processes import Fork, MemoryOverrun, chosen_memory_limit_bytes, loading_libraries
from farm.base.text import in_one_line
from farm.device_sim import KernelFault, RuleViolation
from farm.ops.outcome import TimedOut, WrongCall
from farm.ops.problem import forget_all_data
from farm.user_code.loading import ShippedFiles, described
from farm.user_code.sources import Module, Reference, Source

ANSWERS_MODULE = "farm.user_code.answers"  # a question names one of its functions, or `module:name`
_KEPT_FILES = 4
# A process may be killed from outside, so the user's code is blamed only if it dies twice.
_ATTEMPTS = 2
_ANSWERED = 75  # the exit status of a fork that did its job; the user's code may exit with 0

Preparation = Callable[[Source], None]

_importers: dict[Source, Fork] = {}  # the most recently used comes last
_records: list[dict[Source, list[Module]]] = []  # one for each open `recording_files_run`
_deadlines_s = [math.inf]  # a worker's trials have a supervisor instead


class NoAnswer(InputError):
    """The user's code hung, ate memory, or ended the process."""


class Overdue(NoAnswer, TimedOut):
    """The user's code was still running at the deadline."""


@contextmanager
def answering_within(limit_s: float) -> Iterator[None]:
    """A question that runs past this limit ends only the processes of its own file."""
    _deadlines_s.append(time.monotonic() + limit_s)
    try:
        yield
    finally:
        _deadlines_s.pop()


@cache
@loading_libraries()
def load_libraries() -> None:
    """Forks share what is loaded here, which each would otherwise load for itself."""
    import_module(ANSWERS_MODULE)


@contextmanager
def recording_files_run() -> Iterator[dict[Source, list[Module]]]:
    """Collects the local code that the questions asked meanwhile run, for each source."""
    _records.append({})
    try:
        yield _records[-1]
    finally:
        _records.pop()


def ask(
    reference: Reference, question: str, *arguments: Any, prepare: Preparation | None = None
) -> Any:
    """Call `question(reference, *arguments)` in a process that has imported the reference's file.

    What the user's code raises comes back as a RuleViolation, a KernelFault or an InputError.
    With `prepare`, that runs in place of the simulator's set-up, in a process that imports the file
    for this question alone. That process never forks, so the file may use a GPU.
    """
    load_libraries()
    request = pickle.dumps((question, (reference, *arguments), bool(_records)))
    for attempts_left in reversed(range(_ATTEMPTS)):
        try:
            answer = _exchange(reference.source, request, prepare)
            break
        except Overdue:
            raise
        except NoAnswer as death:
            if not attempts_left:
                raise NoAnswer(
                    f"the process of {reference.source.modules[0].file} {death}"
                ) from None
    if isinstance(answer, FarmError):
        raise answer
    return answer


def _exchange(source: Source, request: bytes, prepare: Preparation | None) -> Any:
    importer = None if prepare else _importers.pop(source, None)
    importer = importer or Fork(partial(_import_and_serve, source, prepare))

    def received() -> Any:
        left_s = max(0.0, _deadlines_s[-1] - time.monotonic())
        if not importer.speaks_within(left_s, chosen_memory_limit_bytes()):
            importer.end()
            raise Overdue(f"{source.modules[0].file} gave no answer in time")
        return _receive(importer.connection)

    try:
        answering_pid = received()
        importer.watched = psutil.Process(answering_pid)
        importer.connection.send_bytes(request)
        answer, files_run = received()
    except MemoryOverrun as overrun:
        raise NoAnswer(str(overrun)) from None
    except (EOFError, OSError, psutil.NoSuchProcess):
        raise NoAnswer(importer.end(grace_s=2)) from None
    for record in _records:
        record[source] = list(dict.fromkeys([*record.get(source, ()), *files_run]))
    if answering_pid == importer.pid:
        importer.end()
    else:
        _importers[source] = importer
    if len(_importers) > _KEPT_FILES:
        _importers.pop(next(iter(_importers))).end()
    return answer


def _import_and_serve(source: Source, prepare: Preparation | None, connection: Connection) -> None:
    forget_all_data()
    files, failure = ShippedFiles(source), None
    with loading_libraries():
        (prepare or import_module(ANSWERS_MODULE).prepare)(source)
        files.install()
        try:
            import_module(source.modules[0].name)
        except BaseException as error:
            failure = error
    answer_one = partial(_answer_one, connection, source, files, failure)
    # A fork would lack the file's threads, so such a file is imported anew for each question.
    if prepare or threading.active_count() > 1:
        return answer_one()
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    random_state = random.getstate()
    read_files = [file for file in psutil.Process().open_files() if file.mode == "r"]
    while pid := os.fork():
        if (code := os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) != _ANSWERED:
            _end_alike(code)
        for file in read_files:  # a fork that reads an open file moves its position for all
            os.lseek(file.fd, file.position, os.SEEK_SET)
    random.setstate(random_state)  # Python seeds it afresh in every fork
    import_module("torch").set_num_threads(1)  # a pool of threads that the file started is gone
    answer_one()
    os._exit(_ANSWERED)


def _answer_one(
    connection: Connection, source: Source, files: ShippedFiles, failure: BaseException | None
) -> None:
    _send(connection, os.getpid())
    question, arguments, is_recorded = connection.recv()
    try:
        if failure:
            raise failure
        named = question if ":" in question else f"{ANSWERS_MODULE}:{question}"
        value = files.loaded() if question == "loaded" else resolve_name(named)(*arguments)
    except BaseException as error:
        value = as_farm_error(error, {module.file for module in source.modules})
    _send(connection, (value, files.files_run() if is_recorded else []))


def _send(connection: Connection, value: Any) -> None:
    """Arrays are written straight from memory, since `Connection` would copy them many times."""
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(value, protocol=5, buffer_callback=arrays.append)
    connection.send((pickled, [array.raw().nbytes for array in arrays]))
    with open(connection.fileno(), "wb", closefd=False) as stream:
        stream.writelines(array.raw() for array in arrays)


def _receive(connection: Connection) -> Any:
    pickled, sizes = connection.recv()
    arrays = list(map(bytearray, sizes))
    for array in arrays:
        unfilled = memoryview(array)
        while unfilled:
            if not (count := os.readv(connection.fileno(), [unfilled])):
                raise EOFError
            unfilled = unfilled[count:]
    return pickle.loads(pickled, buffers=arrays)


def as_farm_error(error: BaseException, files: Collection[str]) -> FarmError:
    """The parent could not unpickle an exception of the user's own class."""
    message = in_one_line(described(error, files))
    if isinstance(error, RuleViolation):
        return RuleViolation(error.rule, message)
    kinds = (kind for kind in (WrongCall, KernelFault) if isinstance(error, kind))
    return next(kinds, InputError)(message)


def _end_alike(code: int) -> NoReturn:
    """End as the fork did, so that the parent can say how."""
    if code < 0:
        with suppress(OSError):  # SIGKILL has no handler to reset
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    os._exit(code)
