"""What an op is: shapes, params, tiles, kernels, inputs, reference and tolerances.

Importing an op loads neither torch nor Numba, so the driver can plan a run cheaply.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from itertools import islice
from math import inf, prod
from typing import TYPE_CHECKING, Any

from farm.base.errors import InputError, unknown_word
from farm.device_sim import Builder, Profile, Program, RuleViolation, limits
from farm.device_sim.dtypes import DTYPES, dtype_name
from farm.ops.outcome import Outcome
from farm.ops.params import Param
from farm.ops.tile_forms import Tile, TileForm

if TYPE_CHECKING:
    import numpy as np
    import torch

Shape = tuple[int, ...]
_LOOP_ORDER_FACTOR = 3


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

    @property
    def float64_bytes(self) -> int:
        return prod(self.shape) * 8


@dataclass(frozen=True)
class Tolerance:
    """An element passes if |got - expected| <= atol + rtol * |expected|."""

    rtol: float
    atol: float


# Called as kernel(builder, case, *inputs, *outputs), each tensor a View of device memory.
Kernel = Callable[..., None]
# Called as judge(outcome, outputs, rtol, atol); gives the outcome with its verdict.
Judge = Callable[..., Outcome]


class Op(ABC):
    name: str
    summary: str
    dtypes: tuple[str, ...]
    ranks: range
    tile_form: TileForm
    params: Mapping[str, Param]
    kernels: Mapping[str, Kernel]  # the first is the default
    ai_cpu_kernels: tuple[str, ...] = ()  # they take arrays, and have no tile and no Program
    default_dtype = "float32"
    smallest_size = 1  # in a shape
    max_auto_tiles: int
    scratch_copies = 0  # float64 temporaries of a check, each as large as its largest input
    own_digest: str | None = None  # of source that is not in this package

    @abstractmethod
    def shape_axes(self, rank: int) -> tuple[str, ...]:
        """Names of a shape's entries, as a grid of shapes spells them."""

    @abstractmethod
    def loop_axes(self, rank: int) -> str:
        """The natural loop order; any permutation of its letters is an order."""

    def dtype_named(self, spelling: str) -> str:
        return dtype_name(spelling)

    def case(
        self,
        shape: Sequence[int],
        dtype: str | None = None,
        tile: Any = (),
        loop_order: str | None = None,
        **params: Any,
    ) -> Case:
        """A checked case, with defaults filled in."""
        dtype = self.default_dtype if dtype is None else dtype
        for name in params:
            if name not in self.params:
                raise InputError(unknown_word(f"param of {self.name}", name, self.params))
        if self.dtype_named(dtype) not in self.dtypes:
            raise InputError(unknown_word(f"dtype of {self.name}", dtype, self.dtypes))
        if any(size < self.smallest_size for size in shape):
            raise InputError(f"shape {list(shape)} has a size that is not positive")
        natural = self.loop_axes(len(shape))
        case = Case(
            tuple(shape),
            self.dtype_named(dtype),
            {n: p.parse(params[n]) if n in params else p.default for n, p in self.params.items()},
            self.tile_form.parse(tile) if tile else (),
            loop_order or natural,
        )
        self.validate(case)
        if sorted(case.loop_order) != sorted(natural):
            raise InputError(f"loop order {loop_order!r} is not an order of {natural!r}")
        return replace(case, params=self.canonical_params(case))

    def validate(self, case: Case) -> None:
        """Raise InputError unless the shape, dtype and params make sense together."""
        if len(case.shape) not in self.ranks:
            ranks = " to ".join(map(str, sorted({self.ranks[0], self.ranks[-1]})))
            raise InputError(
                f"{self.name} takes shapes of {ranks} sizes, "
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

    def verification_bytes(self, case: Case) -> int:
        """About the most host memory that checking values takes. No larger shape needs less."""
        inputs, outputs = self.inputs(case), self.outputs(case)
        held = sum(each.size_bytes + each.float64_bytes for each in inputs + outputs)
        # Data is made in logical order, and then copied into storage order.
        reordered = sum(each.size_bytes for each in inputs if each.column_major)
        reordered += sum(each.float64_bytes for each in outputs if each.column_major)
        largest = max((each.float64_bytes for each in inputs), default=0)
        return held + reordered + self.scratch_copies * largest

    def build(self, case: Case, profile: Profile, kernel: str | None = None) -> Program:
        """The Program of one trial. Raises RuleViolation if the device refuses it."""
        builder = Builder(profile, case.params["dispatch"])
        tensors = []
        for role, operands in (("input", self.inputs(case)), ("output", self.outputs(case))):
            for operand in operands:
                shape = operand.shape[::-1] if operand.column_major else operand.shape
                tensor = builder.tensor(operand.name, shape, operand.dtype, role)
                tensors.append(tensor.transpose() if operand.column_major else tensor)
        self.kernels[kernel or next(iter(self.kernels))](builder, case, *tensors)
        return limits.short_enough(builder.finish())

    def auto_tiles(self, case: Case, profile: Profile) -> list[Tile]:
        """Legal tiles that suit the shape, dtype, params and device, the likeliest first.

        If the device refuses the case whatever its tile, this is one tile, to carry the refusal.
        """
        candidates = list(islice(self.candidate_tiles(case, profile), 20 * self.max_auto_tiles))
        # Every loop order shares these tiles, and some take more instructions than this one.
        most = limits.MAX_INSTRUCTIONS // _LOOP_ORDER_FACTOR
        lengths = cache(lambda tile: self._instructions(case, tile, profile))
        tiles = list(islice((t for t in candidates if lengths(t) <= most), self.max_auto_tiles))
        if tiles:
            return tiles
        shortest = min(candidates, key=lengths)
        if lengths(shortest) < inf:
            return [shortest]
        return [self.nearest_legal_tile(replace(case, tile=shortest), profile) or shortest]

    def nearest_legal_tile(
        self, case: Case, profile: Profile, kernel: str | None = None
    ) -> Tile | None:
        for tile in self.repairs(case):
            if (length := self._instructions(case, tile, profile, kernel)) < inf:
                return tile if length <= limits.MAX_INSTRUCTIONS else None  # the rest are smaller
        return None

    def _instructions(
        self, case: Case, tile: Tile, profile: Profile, kernel: str | None = None
    ) -> float:
        """Just past the limit if they are too many, and infinite if the device refuses the tile."""
        try:
            return self.build(replace(case, tile=tile), profile, kernel).estimated_instructions
        except RuleViolation as violation:
            return limits.MAX_INSTRUCTIONS + 1 if violation.rule == limits.INSTRUCTION_RULE else inf

    @abstractmethod
    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Tiles worth trying, the likeliest first. They need not be legal."""

    @abstractmethod
    def repairs(self, case: Case) -> Iterator[Tile]:
        """The case's tile made to meet the rules of form, then ever smaller ones."""

    @abstractmethod
    def tile_count(self, case: Case) -> int:
        """About how many times the kernel's innermost loop body runs."""

    def special_values(self) -> tuple[float, ...]:
        """What `inputs: special` scatters among the floating inputs."""
        return (float("inf"), float("-inf"), 0.0, -0.0)

    def large_scale(self, case: Case) -> float:
        """The spread of `inputs: large`."""
        return 100.0

    def special_share(self, case: Case) -> float:
        return 0.1

    def own_problem(self, case: Case, seed: int) -> tuple[list[np.ndarray], Judge] | None:
        """Inputs and their judge, for an op that has more than one right answer."""
        return None

    @abstractmethod
    def reference(self, case: Case, *inputs: torch.Tensor) -> list[torch.Tensor]:
        """The expected outputs, from float64 copies of the inputs."""

    @abstractmethod
    def tolerance(self, case: Case, *inputs: torch.Tensor) -> Tolerance: ...
