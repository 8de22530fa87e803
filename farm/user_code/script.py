"""Runs a script as `python` would, with the vendor's names provided."""

import os
import sys
import threading
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import ModuleType

_PACKAGE_FOLDER = str(Path(__file__).parents[1]) + os.sep
# An idle executor's threads end only with the interpreter, so the wait cannot be endless.
_THREAD_WAIT_S = 5.0


def execute(path: Path, code: bytes, arguments: Sequence[str]) -> int:
    """Returns its exit status. The script takes over this process's `__main__`, argv and path."""
    main = ModuleType("__main__")
    main.__file__ = os.path.abspath(path)
    sys.modules["__main__"] = main
    sys.argv = [str(path), *arguments]
    sys.path[: 0 if sys.flags.safe_path else 1] = [str(path.resolve().parent)]
    os.environ.setdefault("TILE_FWK_DEVICE_ID", "0")
    try:
        exec(compile(code, main.__file__, "exec", dont_inherit=True), vars(main))
        status = 0
    except SystemExit as stop:
        status = stop.code if isinstance(stop.code, int) else int(stop.code is not None)
        if not isinstance(stop.code, int | None):
            print(stop.code, file=sys.stderr)
    except BaseException as error:
        _print_traceback(error)
        if isinstance(error, KeyboardInterrupt):
            return 130
        status = 1
    for thread in threading.enumerate():  # they may still be launching
        if not thread.daemon and thread is not threading.current_thread():
            thread.join(timeout=_THREAD_WAIT_S)
    return status


def _print_traceback(error: BaseException) -> None:
    """The farm's own frames would bury the user's."""
    report = traceback.TracebackException.from_exception(error)
    link: traceback.TracebackException | None = report
    while link:
        link.stack[:] = [f for f in link.stack if not f.filename.startswith(_PACKAGE_FOLDER)]
        link = link.__cause__ or link.__context__
    sys.stdout.flush()
    print("".join(report.format()), end="", file=sys.stderr)
