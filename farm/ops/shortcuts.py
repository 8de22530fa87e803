"""Lets a program ask an op what its built-in kernel would answer: `op.build(op.case(...), chip)`.

These names are all public, so they stay even where the farm itself asks the kernel.
"""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from copy import copy
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from farm.base.source import digest
from farm.device_sim import Profile, Program
from farm.ops.ai_cpu import AiCpuKernel
from farm.ops.case import Case
from farm.ops.kernel import Kernel
from farm.ops.params import Param
from farm.ops.tile_forms import Tile, TileForm
from farm.ops.tiled import TiledKernel

if TYPE_CHECKING:
    from farm.ops.base import Op


class KernelShortcuts:
    """The part of `Op` that holds its built-in kernels, which run on simulated devices."""

    kernels: Mapping[str, Kernel]  # by name; the first is the default
    own_digest: str | None = None  # if set, it stands for the digest of every kernel

    @cached_property
    def tiled(self) -> TiledKernel:
        """The first kernel for the AI cores. All kernels of the op spell tiles as it does."""
        tiled = (each for each in self.kernels.values() if isinstance(each, TiledKernel))
        name = next(name for name in self.kernels if name not in self.ai_cpu_kernels)
        return next(tiled, None) or _DescribedByOp(self, name)

    def kernel(self, name: str) -> Kernel:
        """`kernels` may also hold plain functions, as `TiledKernel` and `AiCpuKernel` take them."""
        if isinstance(found := self.kernels[name], Kernel):
            return found
        tiled = copy(self.tiled)
        tiled.op, tiled.name, tiled.emit = cast("Op", self), name, found
        return AiCpuKernel(name, found, like=tiled) if name in self.ai_cpu_kernels else tiled

    def source_digest(self, kernel: str) -> str:
        """Changes with the source of the simulator, of this op, or of this kernel."""
        ours = self.own_digest or self.kernel(kernel).digest
        if self.own_digest or isinstance(function := self.kernels[kernel], Kernel):
            return ours
        return digest(ours.encode() + Path(inspect.getfile(function)).read_bytes())

    @cached_property
    def ai_cpu_kernels(self) -> tuple[str, ...]:
        return tuple(n for n, its in self.kernels.items() if not getattr(its, "takes_tile", True))

    @cached_property
    def params(self) -> Mapping[str, Param]:
        return self.tiled.params

    @cached_property
    def tile_form(self) -> TileForm:
        return self.tiled.tile_form

    @cached_property
    def max_auto_tiles(self) -> int:
        return self.tiled.max_auto_tiles

    def loop_axes(self, rank: int) -> str:
        return self.tiled.loop_axes(rank)

    def case(
        self,
        shape: Sequence[int],
        dtype: str | None = None,
        tile: Any = (),
        loop_order: str | None = None,
        **params: Any,
    ) -> Case:
        return self.tiled.case(shape, dtype, tile, loop_order, **params)

    def build(self, case: Case, profile: Profile, kernel: str | None = None) -> Program:
        return self._tiled_named(kernel).program(case, profile)

    def auto_tiles(self, case: Case, profile: Profile) -> list[Tile]:
        return self.tiled.auto_tiles(case, profile)

    def nearest_legal_tile(
        self, case: Case, profile: Profile, kernel: str | None = None
    ) -> Tile | None:
        return self._tiled_named(kernel).nearest_legal_tile(case, profile)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        return self.tiled.candidate_tiles(case, profile)

    def repairs(self, case: Case) -> Iterator[Tile]:
        return self.tiled.repairs(case)

    def tile_count(self, case: Case) -> int:
        return self.tiled.tile_count(case)

    def _tiled_named(self, name: str | None) -> TiledKernel:
        names = (each for each in self.kernels if each not in self.ai_cpu_kernels)
        if not isinstance(kernel := self.kernel(name or next(names)), TiledKernel):
            raise TypeError(f"the {name} kernel has no Program")
        return kernel


class _DescribedByOp(TiledKernel):
    """For a subclass of `Op` whose kernels are plain functions, and which has the tiles itself."""

    def __init__(self, op: Any, name: str) -> None:
        super().__init__(op, name, op.kernels[name])
        self.params, self.tile_form = op.params, op.tile_form
        self.max_auto_tiles = op.max_auto_tiles

    def loop_axes(self, rank: int) -> str:
        return self.op.loop_axes(rank)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        return self.op.candidate_tiles(case, profile)

    def repairs(self, case: Case) -> Iterator[Tile]:
        return self.op.repairs(case)

    def tile_count(self, case: Case) -> int:
        return self.op.tile_count(case)
