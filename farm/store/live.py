"""Which runs are running, how far each is, and how one is asked to stop.

A run holds a lock on `live/RUN.json` and keeps its progress there. The system frees the lock when
the process ends in any way, so a killed run never looks alive.
"""

import fcntl
import json
import os
import signal
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from farm.base.errors import FarmError
from farm.store.folder import Folder, WriteError
from farm.store.sql import literal

_COLUMNS = {"stage": "VARCHAR", "done": "BIGINT", "total": "BIGINT", "left_s": "DOUBLE"}
CANCEL_LIMIT_S = 60.0
_LOOK_EVERY_S = 0.25
_RECORD_BYTES = 256  # each record has this length, so that one write replaces the last whole


class LiveRun:
    """While it is held, the run is `running`, and its `progress` can be read from the store."""

    def __init__(self, folder: Folder, run_id: str) -> None:
        self.progress: Mapping[str, Any] = {}
        self.on_cancel: Callable[[], object] = lambda: os.kill(os.getpid(), signal.SIGINT)
        self._path = _record_path(folder, run_id)
        self._ended = threading.Event()
        self._watcher = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        try:
            self._path.parent.mkdir(exist_ok=True)
            self._file = self._path.open("wb", buffering=0)
        except OSError as error:
            store = self._path.parents[1]
            raise WriteError(f"cannot write to the store {store}: {error.strerror}") from None
        with suppress(OSError):  # a file system with no locks can still hold the results
            fcntl.flock(self._file, fcntl.LOCK_EX)
        self._watcher.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._watcher.join()
        with self._file, suppress(OSError):
            self._path.unlink()
            self._path.with_suffix(".cancel").unlink()

    def _watch(self) -> None:
        while not self._ended.wait(_LOOK_EVERY_S):
            with suppress(OSError):  # a full disk is reported when rows are written
                record = {name: self.progress.get(name) for name in _COLUMNS}
                os.pwrite(self._file.fileno(), json.dumps(record).ljust(_RECORD_BYTES).encode(), 0)
            with suppress(OSError):
                self._path.with_suffix(".cancel").unlink()
                self.on_cancel()


def with_states(runs: str, folder: Folder) -> str:
    """SQL for these stored runs, each with its state and, if it is running, its progress."""
    rows = []
    for path in folder.root.glob("live/*.json"):
        if _is_held(path):
            rows.append({"run_id": path.stem})
            with suppress(OSError, ValueError):  # it has only just started, or ended
                rows[-1] = json.loads(path.read_bytes()) | rows[-1]
    form = json.dumps([{"run_id": "VARCHAR", **_COLUMNS}])
    return f"""
        SELECT run.*, live.* EXCLUDE (run_id),
               CASE WHEN finished THEN 'finished' WHEN live.run_id IS NULL THEN 'interrupted'
                    ELSE 'running' END AS state
        FROM (FROM {runs}) run
        LEFT JOIN (SELECT unnest(from_json({literal(json.dumps(rows))}, '{form}'),
                                 recursive := true)) live
        ON live.run_id = run.run_id AND NOT finished"""


def cancel(folder: Folder, run_id: str) -> bool:
    """Ask a run to stop, and wait until its rows are stored. False if it was not running."""
    path = _record_path(folder, run_id)
    if not _is_held(path):
        return False
    folder.write(f"live/{run_id}.cancel", lambda _: None)
    deadline_s = time.monotonic() + CANCEL_LIMIT_S
    while _is_held(path):
        if time.monotonic() > deadline_s:
            raise FarmError(
                f"run {run_id} was asked to stop, and has not within {CANCEL_LIMIT_S:g} s. "
                "If its command was suspended with Ctrl-Z, resume that with `fg`"
            )
        time.sleep(_LOOK_EVERY_S)
    return True


def _record_path(folder: Folder, run_id: str) -> Path:
    return folder.root / "live" / f"{run_id}.json"


def _is_held(path: Path) -> bool:
    try:
        with path.open("rb") as file:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False
