"""A judge's loop. Each request gets a process and a working folder of its own."""

import json
import os
import signal
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

from farm.base.in_child import exit_with_parent, parent_connection

LOG = Path("printed.txt")  # in the working folder: all that the request's process has printed
_ANSWER = "answer.json"
_MOST_REASON_LETTERS = 600
_CRASHES = (signal.SIGSEGV, signal.SIGABRT, signal.SIGFPE, signal.SIGILL)


class Refused(Exception):
    """The compiler's verdict. Any other error means that it gave none."""


class CannotJudge(Exception):
    """Why there is no verdict."""


def borrow_libraries() -> None:
    """What this environment lacks, such as torch, comes from the farm's, if the Pythons match."""
    sys.path += json.loads(os.environ["FARM_LIBRARIES"]).get(sys.implementation.cache_tag, [])


def serve(judge: Callable[[dict[str, Any], list[str]], None]) -> None:
    """`judge` is given a request and a list for its remarks. It returns if the kernel builds."""
    exit_with_parent()
    connection = parent_connection()
    connection.send_bytes(b"ready")
    while True:
        request = json.loads(connection.recv_bytes())
        with tempfile.TemporaryDirectory() as folder:
            if not (process := os.fork()):
                connection.close()
                _answer_in(folder, judge, request)
            connection.send_bytes(str(process).encode())
            status = os.waitstatus_to_exitcode(os.waitpid(process, 0)[1])
            file = Path(folder, _ANSWER)
            answer = file.read_text() if file.exists() else _answer_after(status)
        connection.send_bytes(answer.encode())


def _answer_in(folder: str, judge: Callable[..., None], request: dict[str, Any]) -> NoReturn:
    try:
        os.chdir(folder)
        log = os.open(LOG, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
        for descriptor in (1, 2):
            os.dup2(log, descriptor)
        remarks: list[str] = []
        try:
            judge(request, remarks)
            compiled, reason = True, None
        except Refused as refusal:
            compiled, reason = False, _shortened(refusal)
        except CannotJudge as obstacle:
            compiled, reason = None, _shortened(obstacle)
        except BaseException as error:
            compiled, reason = None, _shortened(f"outside the compiler, {error_text(error)}")
        answer = {"compiled": compiled, "reason": reason, "remarks": sorted(set(remarks))}
        Path(folder, _ANSWER).write_text(json.dumps(answer))
    finally:
        os._exit(0)  # it must never return into the loop


def _answer_after(status: int) -> str:
    """A kernel on which the compiler crashes does not build. A kill says nothing of the kernel."""
    if -status in _CRASHES:
        reason = f"the compiler crashed ({signal.strsignal(-status)})"
        return json.dumps({"compiled": False, "reason": reason})
    return json.dumps({"compiled": None, "reason": f"the compiler ended with status {status}"})


def error_text(error: BaseException) -> str:
    return traceback.format_exception_only(type(error), error)[-1].strip()


def _shortened(reason: object) -> str:
    text = " ".join(str(reason).split())
    return text if len(text) <= _MOST_REASON_LETTERS else f"{text[:_MOST_REASON_LETTERS]}..."
