"""The plain records that ops and kernels exchange."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any

import numpy as np

from farm.device_sim.dtypes import DTYPES
from farm.ops.tile_forms import Tile

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Case:
    """The sizes and choices of one trial. `params` holds every param, with defaults filled in."""

    shape: Shape
    dtype: str
    params: Mapping[str, Any] = field(default_factory=dict)
    tile: Tile = ()  # empty if the trial sets no tile
    loop_order: str = ""


@dataclass(frozen=True)
class Configurations:
    """Many configurations of one problem, by column."""

    tiles: np.ndarray  # a row of sizes for each, as `size_rows` gives them
    # For the loop order and each choice: its values, and which of them each configuration has.
    choices: Mapping[str, tuple[Sequence[Any], np.ndarray]]

    def column(self, name: str, as_number: Callable[[Any], Any] = int) -> np.ndarray:
        values, positions = self.choices[name]
        return np.array([as_number(value) for value in values])[positions]


@dataclass(frozen=True)
class Operand:
    """An input or output tensor in device memory."""

    name: str
    shape: Shape
    dtype: str
    column_major: bool = False

    @property
    def stored_shape(self) -> Shape:
        return self.shape[::-1] if self.column_major else self.shape

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].size_bytes

    @property
    def float64_bytes(self) -> int:
        return prod(self.shape) * 8
