"""What an op is: shapes, params, tiles, kernels, inputs, reference and tolerances.

Importing an op loads neither torch nor Numba, so the driver can plan a run cheaply.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import prod
from typing import TYPE_CHECKING, Any

from farm.device_sim.dtypes import DTYPES
from farm.errors import InputError
from farm.ops.params import Param
from farm.ops.tile_forms import Tile, TileForm

if TYPE_CHECKING:
    import torch

    from farm.device_sim import Profile

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """One trial as an op sees it. `params` holds every param, with defaults filled in."""

    shape: Shape
    dtype: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tile: Tile = ()
    loop_order: str = ""


@dataclass(frozen=True)
class Operand:
    """An input or output tensor in device memory."""

    name: str
    shape: Shape
    dtype: str
    column_major: bool = False

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].size_bytes


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |got - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float


# Called as kernel(builder, case, *inputs, *outputs), each tensor a View of device memory.
Kernel = Callable[..., None]


class Op(ABC):
    name: str
    summary: str
    dtypes: tuple[str, ...]
    ranks: range
    tile_form: TileForm
    params: Mapping[str, Param]
    kernels: Mapping[str, Kernel]  # the first is the default

    @abstractmethod
    def shape_axes(self, rank: int) -> tuple[str, ...]:
        """Names of a shape's entries, as a grid of shapes spells them."""

    @abstractmethod
    def loop_axes(self, rank: int) -> str:
        """The natural loop order; any permutation of its letters is an order."""

    def validate(self, case: Case) -> None:
        """Raise InputError unless the shape, dtype and params make sense together."""
        if len(case.shape) not in self.ranks:
            raise InputError(
                f"{self.name} takes shapes of {self.ranks[0]} to {self.ranks[-1]} sizes, "
                f"but {list(case.shape)} has {len(case.shape)}"
            )

    def canonical_params(self, case: Case) -> dict[str, Any]:
        """`case.params`, with each value that merely spells out its default set to the default."""
        return dict(case.params)

    @abstractmethod
    def inputs(self, case: Case) -> list[Operand]: ...

    @abstractmethod
    def outputs(self, case: Case) -> list[Operand]: ...

    @abstractmethod
    def flops(self, case: Case) -> int: ...

    def minimum_bytes(self, case: Case) -> int:
        """Traffic if every input is read once and every output written once."""
        return sum(operand.size_bytes for operand in self.inputs(case) + self.outputs(case))

    @abstractmethod
    def auto_tiles(self, case: Case, profile: Profile) -> list[Tile]:
        """Legal tiles that suit the shape, dtype, params and device. `case.tile` is ignored."""

    @abstractmethod
    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """The expected outputs, from float64 copies of the inputs."""

    @abstractmethod
    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance: ...
