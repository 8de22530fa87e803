"""Puts requests to a compiler side by side, and keeps its answers in the cache."""

import hashlib
import json
import os
import sys
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue
from site import getsitepackages
from typing import Any, Self

import psutil

from farm.base.allowance import usable_cores
from farm.base.errors import FarmError
from farm.base.processes import (
    Child,
    MemoryOverrun,
    chosen_memory_limit_bytes,
    one_thread_environment,
)
from farm.board.compilers.environments import Compiler
from farm.board.script.copied_code import copied_lines
from farm.device_sim.engine_cache import cache_folder

LIMIT_S = 300.0  # for one compile
_START_LIMIT_S = 120.0
_VENDORS_OWN = ("TRITON_", "ASCEND_", "TILE_FWK_", "PYPTO_", "PTO_")  # of environment variables

# Plain data, which each judge describes. Its `chip` is the vendor's name of one, and its
# `architecture` that chip's number. With no other key, it asks for a kernel that surely builds.
Request = Mapping[str, Any]


@dataclass(frozen=True)
class Answer:
    compiled: bool | None  # None if the compiler gave no verdict
    reason: str | None = None
    remarks: Sequence[str] = ()  # such as where the judge allowed for another release's spelling


class Judges:
    """One compiler's processes. Each has loaded its libraries, and forks for every request."""

    def __init__(self, compiler: Compiler, limit_s: float = LIMIT_S, workers: int | None = None):
        self.compiler, self._limit_s = compiler, limit_s
        self._threads = ThreadPoolExecutor(workers or usable_cores())
        self._idle: SimpleQueue[Child] = SimpleQueue()
        self._started: list[Child] = []
        self._is_closing = False

    def __enter__(self) -> Self:
        self._folder = tempfile.TemporaryDirectory(prefix="farm-compile-")
        Path(self._folder.name, "judge.py").write_text(self._script, encoding="utf-8")
        return self

    def __exit__(self, *_: object) -> None:
        self._is_closing = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for child in self._started:
            child.kill()
        self._threads.shutdown()
        while not self._idle.empty():
            self._idle.get().end()
        self._folder.cleanup()

    def answers(self, requests: Sequence[Request]) -> list[Answer]:
        found = dict(self.as_answered(requests))
        return [found[number] for number in range(len(requests))]

    def as_answered(self, requests: Sequence[Request]) -> Iterator[tuple[int, Answer]]:
        """Each request's number with its answer. Equal requests are compiled once."""
        numbers: dict[str, list[int]] = {}
        for number, request in enumerate(requests):
            numbers.setdefault(json.dumps(request), []).append(number)
        asked = {self._threads.submit(self._answer, text): text for text in numbers}
        for future in as_completed(asked):
            yield from ((number, future.result()) for number in numbers[asked[future]])

    @cached_property
    def _script(self) -> str:
        return "\n".join(copied_lines([self.compiler.toolchain.judge]))

    def _answer(self, request: str) -> Answer:
        settings = sorted(pair for pair in os.environ.items() if pair[0].startswith(_VENDORS_OWN))
        key = json.dumps(
            [self.compiler.name, self.compiler.python, self._script, settings, request]
        )
        file = cache_folder() / "verdicts" / hashlib.sha256(key.encode()).hexdigest()[:32]
        with suppress(OSError, ValueError, TypeError):  # it is missing, or was cut short
            return Answer(**json.loads(file.read_bytes()))
        answer, fields = self._compiled(request), json.loads(request)
        control = json.dumps({name: fields[name] for name in ("chip", "architecture")})
        if answer.compiled is False and request != control:
            # A broken compiler refuses everything, and that must not count against a trial.
            if not (checked := self._answer(control)).compiled:
                why = f"{self.compiler.name} builds nothing for {fields['chip']}: {checked.reason}"
                return Answer(None, why)
        elif not answer.compiled:
            return answer
        with suppress(OSError):  # a cache that cannot be written only costs time
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_text(json.dumps(asdict(answer)))
        return answer

    def _compiled(self, request: str) -> Answer:
        child = self._idle_child()
        try:
            child.connection.send_bytes(request.encode())
            with suppress(psutil.NoSuchProcess):
                child.watched = psutil.Process(int(child.connection.recv_bytes()))
            if not child.speaks_within(self._limit_s, chosen_memory_limit_bytes()):
                child.end()
                return Answer(None, f"the compiler took more than {self._limit_s:g} s")
            answer = Answer(**json.loads(child.connection.recv_bytes()))
        except MemoryOverrun as overrun:
            return Answer(None, f"the compiler {overrun}")
        except (EOFError, OSError):
            return Answer(None, f"the compiler's process {child.end(grace_s=2)}")
        self._idle.put(child)
        return answer

    def _idle_child(self) -> Child:
        with suppress(Empty):
            return self._idle.get_nowait()
        libraries = json.dumps({sys.implementation.cache_tag: getsitepackages()})
        environment = one_thread_environment({**os.environ, "FARM_LIBRARIES": libraries})
        environment["TMPDIR"] = self._folder.name  # what a killed compile leaves goes with it
        environment.pop("TRITON_INTERPRET", None)  # with it, Triton would compile nothing
        child = Child("judge", environment, self._folder.name, interpreter=[self.compiler.python])
        self._started.append(child)
        with suppress(EOFError, OSError):
            if not self._is_closing and child.speaks_within(_START_LIMIT_S, None):
                child.connection.recv_bytes()
                return child
        name, python = self.compiler.name, self.compiler.python
        raise FarmError(f"{name} does not load in {python}, which {child.end(grace_s=2)}")
