"""Runs a source's launcher with no tensors, and has the front end compile its launch."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import prod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES
from farm.frontends import kernel, pypto
from farm.frontends.pypto.compiling import TensorKernel
from farm.ops.base import Op
from farm.ops.case import Case, Shape
from farm.source_kernels.calls import Source
from farm.source_kernels.pypto.calls import call_of, in_rows

# The latest launches that passed their check. A search asks again about the tiles that it proposed.
_ACCEPTED: deque[Hashable] = deque(maxlen=256)


@dataclass(frozen=True)
class _Tensor:
    """All that a launcher and the front end ask of a tensor. Only a table has contents."""

    shape: Shape
    dtype: str
    contents: np.ndarray | None

    def element_size(self) -> int:
        return DTYPES[self.dtype].size_bytes

    def view(self, *sizes: Any) -> _Tensor:
        shape = sizes[0] if isinstance(sizes[0], Sequence) else sizes
        rest = prod(self.shape) // abs(prod(shape))
        return replace(self, shape=tuple(rest if size == -1 else size for size in shape))

    def reshape(self, shape: Shape) -> np.ndarray:
        assert self.contents is not None, "a source's time must not depend on its data"
        return self.contents.reshape(shape)


class _Jit:
    """A kernel whose call only ends its launcher, by raising the launch."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def __call__(self, *arguments: Any) -> NoReturn:
        raise _Launched(self, arguments)

    @cached_property
    def whole(self) -> TensorKernel:
        return TensorKernel(self._function, {})

    @cached_property
    def never_lowered(self) -> TensorKernel:
        def body(*arguments: Any) -> NoReturn:
            self._function(*arguments)
            raise _Traced

        stopping = TensorKernel(self._function, {})
        stopping.body = body
        return stopping


@dataclass
class _Launched(Exception):
    jit: _Jit
    arguments: Sequence[Any]


class _Traced(Exception):
    """A kernel's body has ended, and nothing in it was refused."""


class _StandIn:
    frontend = SimpleNamespace(jit=_Jit)

    def __getattr__(self, name: str) -> Any:
        return getattr(pypto, name)


@cache
def _loaded(source: Source) -> dict[str, Any]:
    return source.run(_StandIn())


@dataclass(frozen=True)
class Recorded:
    """The launch that a launcher makes. Its methods raise RuleViolation if PyPTO refuses it."""

    jit: _Jit
    call: kernel.Call

    def compiled(self) -> kernel.Compiled:
        return self.jit.whole.compile(self.call)

    def check(self) -> None:
        """It only traces, which takes a third of the time."""
        call = self.call
        key = (self.jit, call.shapes, call.dtypes, repr(call.arguments), call.profile.digest)
        if key not in _ACCEPTED:
            with suppress(_Traced):
                self.jit.never_lowered.compile(call)
            _ACCEPTED.append(key)


def recorded(op: Op, case: Case, chip: Profile) -> Recorded:
    call, outputs, known = call_of(op.name, case), op.outputs(case), op.known_inputs(case)
    operands = op.inputs(in_rows(case)) + outputs
    given = [_Tensor(each.stored_shape, each.dtype, known.get(each.name)) for each in operands]
    try:
        _loaded(call.source)[call.launcher](*given, **call.keywords)
    except _Launched as launch:
        traced_call = kernel.Call(
            profile=chip,
            tensors=launch.arguments[: len(given)],
            arguments=launch.arguments[len(given) :],
            outputs=len(outputs),
            needs_every_version=True,
        )
        return Recorded(launch.jit, traced_call)
    raise AssertionError(f"{call.launcher} launched nothing")
