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
    def size_bytes(self) -> int:
        return prod(self.shape) * DTYPES[self.dtype].size_bytes

    @property
    def float64_bytes(self) -> int:
        return prod(self.shape) * 8


@dataclass(frozen=True, eq=False)
class Ties:
    """Places in an integer output whose exact value is so near a half that it may go either way."""

    places: np.ndarray  # flat, in storage order
    lower: np.ndarray  # the smaller of the two right answers at each


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |got - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float
    # These two change no verdict. They tell which failures half-precision steps would explain.
    # `cancelled` is the size of the values that cancel on the way to a result, whose rounding
    # leaves an absolute error. It is a number, or an array that broadcasts to the output.
    cancelled: Any = 0.0
    allows_half_steps: bool = False  # it has room for them already, so they explain no failure
    ties: Ties | None = None  # an integer output must be exact everywhere else
