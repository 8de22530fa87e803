"""How short rows lie in UB, so that neither copies nor the vector unit take them one at a time.

UB normally starts each row on a 32 B block, so a copy needs a burst for each row that is not whole
blocks. *Packed* rows keep no gaps: a tile of them is one burst, and the vector unit gathers them
into its float32 tiles. If the rows are reduced and very short, it lays them *across* its lanes, one
row to a lane, and a few plain steps then reduce them all at once.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from math import prod

from farm.device_sim import Builder, Profile, TileSpec, rules
from farm.device_sim.dtypes import DTYPES
from farm.device_sim.scalars import ceil_div
from farm.device_sim.views import Buffer, dense_strides
from farm.ops.case import Case, Shape

_KEEPS_PADDING = "keeps_padding"


def with_padded_rows(case: Case) -> Case:
    """The same case, for which a kernel pads every row as it does under PyPTO."""
    return replace(case, params={**case.params, _KEEPS_PADDING: True})


def may_pack(case: Case, chip: Profile, length: int, dtype: str, is_widened: bool) -> bool:
    """Whether rows of this length are worth packing. `dtype` is that of the narrowest tensor.

    Rows that are whole blocks where they are worked on need no gathering. Others repay it if they
    are shorter than a sector, which L2 would have to read before it could write each one.
    """
    if case.params["dispatch"] == "pypto" or _KEEPS_PADDING in case.params:
        return False
    is_free = length % rules.block_elements("float32" if is_widened else case.dtype) == 0
    return is_free or length * DTYPES[dtype].size_bytes < chip.l2_sector_bytes


def turning_cycles(chip: Profile, length: int) -> float:
    """What it costs to lay one row across the lanes, and to put it back."""
    return 2 * ceil_div(length, rules.block_elements("float32")) * chip.gather_block_cycles


def lanes(chip: Profile) -> int:
    return chip.repeat_bytes // DTYPES["float32"].size_bytes


@dataclass(frozen=True)
class RowLayout:
    """The tiles that a kernel gets for the rows that it asked for."""

    specs: tuple[TileSpec, ...]
    is_packed: bool = False
    is_changed: bool = False  # the tiles take other room than with padded rows
    across: frozenset[str] = frozenset()  # the names of the tiles that lie across the lanes

    @classmethod
    def of(
        cls,
        builder: Builder,
        case: Case,
        shape: Shape,
        tile: Shape,
        specs: Sequence[TileSpec],
        wide: Sequence[TileSpec] = (),
        reduces_rows: bool = False,
    ) -> "RowLayout":
        """`wide` are the float32 tiles that the kernel can work in, whether or not `specs` has
        them. A tile that fits only with padded rows keeps those."""
        chip, length, padded = builder.profile, shape[-1], cls(tuple(specs))
        moved = [spec for spec in specs if spec.streamed and spec.shape[-1] == length]
        if not moved or _run_length(shape, tile) <= length:
            return padded
        narrowest = min((spec.dtype for spec in moved), key=lambda name: DTYPES[name].size_bytes)
        missing = [spec for spec in wide if spec not in specs]
        if not may_pack(case, chip, length, narrowest, is_widened=bool(wide) and not missing):
            return padded
        is_across = (
            reduces_rows
            and prod(tile[:-1]) >= lanes(chip)
            and turning_cycles(chip, length) < chip.vector_reduce_cycles
        )
        packed = [replace(spec, packed=True) if spec in moved else spec for spec in specs]
        if is_across or length % rules.block_elements(moved[0].dtype):
            packed += missing
        is_changed = is_across or length % rules.block_elements(narrowest) > 0
        across = frozenset(spec.name for spec in wide if is_across)
        layout = cls(tuple(packed), True, is_changed, across)
        slots = case.params["buffers"]
        # If padded rows do not fit either, their refusal names the tiles that were asked for.
        return layout if layout._fits(chip, 1 if slots == "auto" else slots) else padded

    def _placed(self) -> list[TileSpec]:
        return [
            replace(spec, shape=(spec.shape[-1], prod(spec.shape[:-1])))
            if spec.name in self.across
            else spec
            for spec in self.specs
        ]

    def _fits(self, chip: Profile, slots: int) -> bool:
        sizes = (spec.slot_bytes("ub") * (slots if spec.streamed else 1) for spec in self._placed())
        return sum(sizes) <= chip.safe_ub_bytes

    def buffers(self, builder: Builder, case: Case) -> dict[str, Buffer]:
        """Place the tiles. Each is indexed by row and then by column, however it lies."""
        builder.lanes_take_rows = bool(self.across)
        slots = case.params["buffers"]
        if slots == "auto" and self.is_changed and not self._fits(builder.profile, 2):
            slots = 1  # the builder would let a second slot reach UB's reserved top
        placed = builder.buffers("ub", self._placed(), slots)
        return {
            spec.name: _turned(buffer, spec.shape) if spec.name in self.across else buffer
            for spec, buffer in zip(self.specs, placed, strict=True)
        }


def _run_length(shape: Shape, tile: Shape) -> int:
    """How many of a tile's elements lie side by side in the tensor."""
    run = 1
    for whole, size in zip(shape[::-1], tile[::-1], strict=True):
        run *= size
        if size < whole:
            break
    return run


def _turned(buffer: Buffer, shape: Shape) -> Buffer:
    strides = (*dense_strides(shape[:-1]), buffer.strides[0])
    return replace(buffer, allocation=replace(buffer.allocation, shape=shape), strides=strides)
