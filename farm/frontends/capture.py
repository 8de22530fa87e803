"""Graph capture: work is recorded, and each replay does it again on the same tensors."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import torch

from farm.frontends.tracing.unknown_names import unknown_name

current: NPUGraph | None = None  # the graph that is being captured


class NPUGraph:
    """A board runs nothing during a capture. Here the work runs, and its writes are then undone."""

    def __init__(self) -> None:
        self._work: list[Callable[[], object]] | None = None
        self._overwritten: dict[object, tuple[torch.Tensor, torch.Tensor]] = {}

    def capture_begin(self, pool: Any = None, capture_error_mode: str = "global") -> None:
        global current
        if current is not None:
            raise RuntimeError("a graph is already being captured")
        current, self._work = self, []

    def record(self, work: Callable[[], object], writes: Iterable[torch.Tensor] = ()) -> None:
        """Call this before the work, which is about to change the host's tensors `writes`."""
        assert self._work is not None
        self._work.append(work)
        for tensor in writes:
            key = (tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride())
            if key not in self._overwritten:
                self._overwritten[key] = (tensor.detach(), tensor.detach().clone())

    def capture_end(self) -> None:
        global current
        current = None
        while self._overwritten:
            _, (tensor, before) = self._overwritten.popitem()  # the latest comes first
            tensor.copy_(before)

    def replay(self) -> None:
        if self._work is None or current is self:
            raise RuntimeError("a graph can be replayed only after its capture has ended")
        for work in self._work:
            work()

    def pool(self) -> None:
        """Graphs share no memory here."""

    def __getattr__(self, name: str) -> Any:
        raise unknown_name("NPUGraph", name)

    def reset(self) -> None:
        self._work = None
