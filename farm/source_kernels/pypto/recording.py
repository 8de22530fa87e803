"""Runs a source's launcher with no tensors, and has the front end compile its launch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from math import prod
from types import SimpleNamespace
from typing import Any, NoReturn

import numpy as np

from farm.device_sim import Profile
from farm.device_sim.dtypes import DTYPES
from farm.frontends import kernel, pypto
from farm.frontends.pypto.compiling import TensorKernel
from farm.ops.case import Operand, Shape
from farm.ops.tile_forms import Tile
from farm.source_kernels.calls import Call, Source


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


@dataclass
class _Launch(Exception):
    """Raising it ends the launcher."""

    kernel: TensorKernel
    arguments: Sequence[Any]


def _jit(function: Callable[..., Any]) -> Callable[..., NoReturn]:
    traced = TensorKernel(function, {})

    def launch(*arguments: Any) -> NoReturn:
        raise _Launch(traced, arguments)

    return launch


class _StandIn:
    frontend = SimpleNamespace(jit=_jit)

    def __getattr__(self, name: str) -> Any:
        return getattr(pypto, name)


@cache
def _loaded(source: Source) -> dict[str, Any]:
    return source.run(_StandIn())


def compiled(
    call: Call,
    inputs: Sequence[Operand],
    outputs: Sequence[Operand],
    known: Mapping[str, np.ndarray],
    chip: Profile,
    tiles: Mapping[int | str, Tile],
) -> kernel.Compiled:
    """`tiles` replace those that the source sets, by line. It may raise RuleViolation."""
    given = [_Tensor(x.stored_shape, x.dtype, known.get(x.name)) for x in (*inputs, *outputs)]
    try:
        _loaded(call.source)[call.launcher](*given, **call.keywords)
    except _Launch as launch:
        traced, arguments = launch.kernel, launch.arguments
    else:
        raise AssertionError(f"{call.launcher} launched nothing")
    tensors, rest = arguments[: len(given)], arguments[len(given) :]
    return traced.compile(
        kernel.Call(
            profile=chip,
            tensors=tensors,
            arguments=rest,
            outputs=len(outputs),
            tiles=tiles,
            needs_every_version=True,
        )
    )
