"""A job as a program gives it: a file's path, a dict, or what `farm.workload` returned."""

import json
import os
from collections.abc import Iterable, Mapping
from enum import Enum
from math import isfinite
from pathlib import Path
from typing import Any

import numpy as np

from farm.base.errors import InputError
from farm.base.text import printable
from farm.base.yaml_file import (
    MAX_DEPTH,
    MAX_FILE_BYTES,
    Keys,
    YamlFile,
    parse_yaml,
    read_yaml,
    shown,
)
from farm.jobs.workloads.job_file import Workload

GivenJob = str | os.PathLike[str] | Mapping[str, Any] | Workload

_PATH = Path("job")  # as if it lay in the working folder, from which its paths then lead


class _Unsaved(YamlFile):
    """Its lines are not the user's, so an error gives only the way to the value."""

    def error(self, keys: Keys, message: str) -> InputError:
        return _error(self._find(keys)[1], message)


def job_file(job: GivenJob) -> YamlFile:
    """A dict becomes YAML text, which the run stores, and which exports read again."""
    if isinstance(job, str | os.PathLike):
        return read_yaml(Path(job))
    if isinstance(job, Workload):
        return _Unsaved(**vars(parse_yaml(_PATH, job.text)))
    if not isinstance(job, Mapping):
        raise InputError(f"a job is a file's path, a dict or a Workload, not {shown(job)}")
    return _Unsaved(**vars(parse_yaml(_PATH, _Writer().text(job, "", depth=0) + "\n")))


def _error(place: str, message: str) -> InputError:
    return InputError(f"{_PATH}: {place}{': ' if place else ''}{message}")


class _Writer:
    """Python's values in YAML's flow style, with a line for each key of the job and each sweep."""

    def __init__(self) -> None:
        self._size_bytes = 0

    def text(self, value: Any, place: str, depth: int) -> str:
        if depth >= MAX_DEPTH:
            raise _error(place, f"nested more than {MAX_DEPTH} levels deep; does it hold itself?")
        value = _plain(value)
        is_scalar = value is None or isinstance(value, str | int | float)
        self._size_bytes += len(", ") + len(str(value) if is_scalar else "")
        if self._size_bytes > MAX_FILE_BYTES:
            cure = 'write a long list as {"from": 1, "to": 4096, "step": 1}'
            raise _error(place, f"the job is larger than {MAX_FILE_BYTES >> 20} MiB; {cure}")
        if isinstance(value, float) and not isfinite(value):
            return repr(value).replace("inf", ".inf").replace("nan", ".nan")
        if is_scalar:
            return _scalar(value)
        if isinstance(value, Mapping):
            entries = [self._entry(key, item, place, depth) for key, item in value.items()]
            return "\n".join(entries) if entries and not depth else f"{{{', '.join(entries)}}}"
        if isinstance(value, Iterable) and not isinstance(value, bytes):
            items = [self.text(item, f"{place}[{n}]", depth + 1) for n, item in enumerate(value)]
            if items and place == "sweeps":
                return "".join(f"\n  - {item}" for item in items)
            return f"[{', '.join(items)}]"
        cure = '; save code in a file, and name it as "file.py:name"' * callable(value)
        raise _error(place, f"a job cannot hold {shown(value)}{cure}")

    def _entry(self, key: Any, item: Any, place: str, depth: int) -> str:
        if not isinstance(key := _plain(key), str | int):
            raise _error(place, f"a key must be a word, not {shown(key)}")
        inner = f"{place}.{printable(str(key))}".removeprefix(".")
        is_word = isinstance(key, str) and key.isascii() and key.isidentifier()
        return f"{key if is_word else _scalar(key)}: {self.text(item, inner, depth + 1)}"


def _scalar(value: str | float | None) -> str:
    return printable(json.dumps(value, ensure_ascii=False))


def _plain(value: Any) -> Any:
    """NumPy's and torch's numbers, arrays and dtypes, and paths, as a job's file has them."""
    if isinstance(value, Enum):
        return _plain(value.value)
    if isinstance(value, os.PathLike):
        return os.fsdecode(value)
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return np.dtype(value).name
    if type(value).__name__ == "dtype":  # torch's, which is not worth importing torch for
        return str(value).removeprefix("torch.")
    if isinstance(value, np.floating):
        return float(str(value))  # a float32 0.1 stays 0.1
    if hasattr(value, "item") and getattr(value, "ndim", None) == 0:
        return value.item()
    return sorted(value, key=repr) if isinstance(value, set | frozenset) else value
