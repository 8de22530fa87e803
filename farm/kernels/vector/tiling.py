"""What the vector kernels share: walking a tensor tile by tile, and proposing tiles."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from math import log2, prod
from typing import Any, NoReturn, TypeVar

from farm.device_sim import Builder, Profile, RuleViolation, View, clipped, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import Int, ceil_div, round_up
from farm.kernels.tiled import TiledKernel
from farm.kernels.vector.forecast import forecast
from farm.kernels.vector.packing import may_pack, with_padded_rows
from farm.ops.case import Case, Configurations, Shape
from farm.ops.tile_forms import VECTOR_AXES, VECTOR_TILE, Tile
from farm.search.space import Forecast

Size = TypeVar("Size", bound=Int)


def cores_for(builder: Builder, case: Case, kind: str, tasks: int) -> int:
    """Cores to launch: those asked for, but none that would have no task."""
    available = builder.core_count(kind)
    asked = available if case.params["cores"] == "all" else case.params["cores"]
    # More than the device has is passed on, for the builder to refuse.
    return int(asked if asked > available else min(asked, tasks))


def is_widened(dtype: str, *, rounds_once: bool = False) -> bool:
    """Whether tiles are cast to float32 first.

    The vector unit has no bfloat16 arithmetic, and float16 suits only work that rounds once.
    """
    return dtype == "bfloat16" or (dtype == "float16" and not rounds_once)


def replaced(sizes: Sequence[Size], axis: int, size: Size) -> list[Size]:
    return [*sizes[:axis], size, *sizes[axis + 1 :]]


def unravel(number: Int, counts: Sequence[int]) -> list[Int]:
    """The digits of `number`, most significant first, with one base per digit."""
    digits: list[Int] = [0] * len(counts)
    varying = [place for place, count in enumerate(counts) if count > 1]
    for place in reversed(varying[1:]):
        digits[place], number = number % counts[place], number // counts[place]
    if varying:
        digits[varying[0]] = number
    return digits


@dataclass(frozen=True)
class Grid:
    """A tensor cut into tiles. Axes are in storage order, so the last one is contiguous."""

    shape: tuple[int, ...]
    tile: tuple[int, ...]
    order: tuple[int, ...]  # axes from the outermost loop inwards
    logical_axes: tuple[int, ...]  # the case's axis behind each of ours

    @classmethod
    def of(cls, builder: Builder, case: Case, inputs: int, shape: Shape = ()) -> "Grid":
        """Apply the rules to the case's tile. It cuts `shape`, by default the case's."""
        shape = shape or case.shape
        tile = rules.clip_vector_tile(case.tile, shape, case.dtype)
        builder.warnings += rules.tile_count_warnings(shape, tile, inputs)
        if len(case.tile) > len(tile):
            builder.warnings.append(f"only the tile's first {len(tile)} sizes apply to this shape")
        axes = (1, 0) if case.params.get("layout") == "ji" else tuple(range(len(tile)))
        return cls(
            tuple(shape[axis] for axis in axes),
            tuple(tile[axis] for axis in axes),
            tuple(axes.index(VECTOR_AXES.index(letter)) for letter in case.loop_order),
            axes,
        )

    @property
    def counts(self) -> tuple[int, ...]:
        return tuple(map(ceil_div, self.shape, self.tile))

    def count(self, without: int | None = None) -> int:
        return prod(count for axis, count in enumerate(self.counts) if axis != without)

    def joined(self, count: int) -> "Grid":
        """The same tiles in the same order, with the last `count` axes as one.

        The tile must span all of those axes but the first.
        """
        shape, tile = ((*sizes[:-count], prod(sizes[-count:])) for sizes in (self.shape, self.tile))
        order = tuple(axis for axis in self.order if axis < len(shape))
        return Grid(shape, tile, order, tuple(range(len(shape))))

    def stored(self, tensor: View) -> View:
        return tensor.permute(self.logical_axes)

    def position(self, number: Int, without: int | None = None) -> list[Int]:
        """Which tile, along each axis, the loops reach at step `number`."""
        counts = [1 if axis == without else self.counts[axis] for axis in self.order]
        digits = dict(zip(self.order, unravel(number, counts), strict=True))
        return [digits[axis] for axis in range(len(self.shape))]

    def region(self, position: Sequence[Int]) -> tuple[list[Int], list[Int]]:
        """The starts and extents of a tile."""
        starts = [index * size for index, size in zip(position, self.tile, strict=True)]
        return starts, list(map(clipped, starts, self.tile, self.shape))


class _Started(Exception):
    """A kernel has placed its buffers and come to its first piece of work."""


class _Unfinished(Builder):
    def tasks(self, *_: Any, **__: Any) -> NoReturn:
        raise _Started

    copy = tasks


class VectorKernel(TiledKernel):
    """A kernel that walks a `Grid` of its input on the vector cores."""

    tile_form = VECTOR_TILE
    max_auto_tiles = 60
    core_kind = "vector"
    burst_axes = 1  # how many of the last axes some copy runs along

    def loop_axes(self, rank: int) -> str:
        return VECTOR_AXES[:rank]

    def tiled_shape(self, case: Case) -> Shape:
        """The shape that the kernel's tile cuts up."""
        return case.shape

    def needs_whole_rows(self, case: Case) -> bool:
        """Whether it refuses a tile that does not span the last axis."""
        return False

    def joined_axes(self, case: Case, chip: Profile) -> int:
        """Along how many of the last axes, at most, one burst can run."""
        length, dtype = self.row_length(case), self.narrowest_dtype(case)
        is_padded = length % rules.block_elements(dtype) and not self.packs_rows(case, chip)
        return 1 if is_padded else len(case.shape)

    def row_length(self, case: Case) -> int:
        return self.tiled_shape(case)[0 if case.params.get("layout") == "ji" else -1]

    def narrowest_dtype(self, case: Case) -> str:
        dtypes = (operand.dtype for operand in self.op.inputs(case) + self.op.outputs(case))
        return min(dtypes, key=lambda dtype: DTYPES[dtype].size_bytes)

    def works_in_float32(self, case: Case) -> bool:
        return is_widened(case.dtype)

    def packs_rows(self, case: Case, chip: Profile) -> bool:
        """Whether a tile of several whole rows holds them with no gaps, if it has the room."""
        length, dtype = self.row_length(case), self.narrowest_dtype(case)
        return may_pack(case, chip, length, dtype, self.works_in_float32(case))

    def fuses_steps(self, case: Case, chip: Profile) -> bool:
        return False

    def gathers_packed_rows(self, case: Case) -> bool:
        """False if its arithmetic takes several rows as one."""
        return True

    def reduces_rows(self, case: Case) -> bool:
        """Whether it reduces the axis along which elements are neighbours."""
        row_axis = 0 if case.params.get("layout") == "ji" else -1
        return bool(case.params.get("axis") == row_axis)

    def auto_tiles(self, case: Case, chip: Profile) -> list[Tile]:
        """The tiles that fit with padded rows, which every toolchain can lay out."""
        return super().auto_tiles(with_padded_rows(case), chip)

    def tile_count(self, case: Case) -> int:
        return prod(map(ceil_div, self.tiled_shape(case), case.tile))

    def repairs(self, case: Case) -> Iterator[Tile]:
        block = rules.block_elements(case.dtype)
        shape, rank = self.tiled_shape(case), len(case.shape)
        tile = list(map(min, ((1,) * rank + case.tile)[-max(rank, len(case.tile)) :], shape))
        shortest = shape[-1] if self.needs_whole_rows(case) else block
        while True:
            if self.needs_whole_rows(case):
                tile[-1] = shape[-1]
            elif tile[-1] < shape[-1]:
                tile[-1] = min(max(1, round(tile[-1] / block)) * block, shape[-1])
            yield tuple(tile)
            axis = max(range(rank - 1), key=tile.__getitem__, default=-1)
            if tile[axis] == 1 or axis == -1:
                if tile[-1] <= shortest:
                    return
                axis = -1
            tile[axis] = ceil_div(tile[axis], 2)

    def candidate_tiles(self, case: Case, profile: Profile) -> Iterator[Tile]:
        """Tiles with long bursts, from those that fill UB down to those that feed every core."""
        element_bytes = DTYPES[case.dtype].size_bytes
        block = rules.block_elements(case.dtype)
        axes = (1, 0) if case.params.get("layout") == "ji" else tuple(range(len(case.shape)))
        shape = tuple(self.tiled_shape(case)[axis] for axis in axes)
        most = profile.ub_bytes // (2 * element_bytes)
        share = ceil_div(prod(shape), profile.vector_cores)
        ideal = min(most // 4, max(share, profile.line_bytes))

        def sizes(axis: int) -> list[int]:
            total = shape[axis]
            if axis == len(shape) - 1 and self.needs_whole_rows(case):
                return [total]
            multiple = block if axes[axis] == len(shape) - 1 else 1
            even = [ceil_div(total, parts) for parts in (1, 2, 3, profile.vector_cores)]
            powers = [1 << power for power in range(most.bit_length())]
            return sorted({min(round_up(size, multiple), total) for size in even + powers})

        def cost(tile: Shape) -> float:
            short_bursts = sum(
                max(0, log2(min(shape[axis], 4 * profile.line_bytes) / tile[axis]))
                ** self.burst_axes
                for axis in range(-self.burst_axes, 0)
            )
            tiles = prod(map(ceil_div, shape, tile))
            idle = round_up(tiles, profile.vector_cores) * prod(tile) / prod(shape)
            split = self.rereads_rows(case, [tile[axis] for axis in axes])
            return abs(log2(prod(tile) / ideal)) + short_bursts / 2 + log2(idle) + 3 * split

        tiles = [t for t in product(*map(sizes, range(len(shape)))) if prod(t) <= most]
        tiles = tiles or [(*[1] * (len(shape) - 1), shape[-1])]  # a row too long, to be refused
        return (tuple(tile[axis] for axis in axes) for tile in sorted(tiles, key=cost))

    def forecaster(self, case: Case, chip: Profile) -> Callable[[Configurations], Forecast]:
        return partial(forecast, self, case, chip.in_core_cycles)

    def preview(self, case: Case, chip: Profile, is_own_tile: bool = False) -> str | None:
        """A vector kernel has met the rules once it has placed its buffers, so it stops there."""
        builder = _Unfinished(chip, case.params["dispatch"])
        try:
            self._emitted(builder, case)
        except RuleViolation:
            return None
        except _Started:
            pass
        is_risky = is_own_tile and rules.reaches_reserved_ub(chip, builder.allocations)
        return None if is_risky else repr(case)

    def rereads_rows(self, case: Case, tile: Sequence[int]) -> bool:
        """Whether this tile makes the kernel read its input more than once."""
        return False
