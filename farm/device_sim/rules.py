"""What a device refuses before anything runs."""

from collections.abc import Sequence
from math import lcm, prod

from farm.base.errors import FarmError
from farm.device_sim import isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.device_sim.profile import Profile
from farm.device_sim.program import Allocation, Tensor
from farm.device_sim.scalars import ceil_div

# PyPTO's advice: past this many tile expressions its compiler may give up.
TILE_EXPRESSION_GUIDELINE = 18_000
MAX_BLOCKS = 65_535  # the launcher counts them in 16 bits


class RuleViolation(FarmError):
    """The device's rules refuse a kernel. `rule` names which."""

    def __init__(self, rule: str, message: str) -> None:
        super().__init__(rule, message)
        self.rule = rule

    def __str__(self) -> str:
        return str(self.args[1])


def check_capacity(profile: Profile, memory: str, allocations: Sequence[Allocation]) -> None:
    needed = max(tile.address + tile.size_bytes for tile in allocations)
    if needed > profile.capacity_bytes(memory):
        items = " + ".join(
            f"{tile.name} {f'{tile.slots} x ' if tile.slots > 1 else ''}{tile.slot_bytes} B"
            for tile in allocations
        )
        raise RuleViolation(
            f"{memory}_capacity",
            f"{memory.upper()} needs {needed} B ({items}) "
            f"but holds {profile.capacity_bytes(memory)} B",
        )


def reaches_reserved_ub(profile: Profile, allocations: Sequence[Allocation]) -> bool:
    ends = (tile.address + tile.size_bytes for tile in allocations if tile.memory == "ub")
    return max(ends, default=0) > profile.safe_ub_bytes


def reserved_ub_warnings(profile: Profile, allocations: Sequence[Allocation]) -> list[str]:
    if not reaches_reserved_ub(profile, allocations):
        return []
    return [
        f"its tiles reach the top {(profile.ub_bytes - profile.safe_ub_bytes) / 1024:g} KiB of UB, "
        "which some toolchains reserve: on a board, the result may be NaN"
    ]


def check_placement(profile: Profile, tile: Allocation) -> None:
    where = f"{tile.name} at {tile.address:#x} in {tile.memory.upper()}"
    multiple = isa.ADDRESS_ALIGNMENT_BYTES[tile.memory]
    if tile.address < 0 or tile.address % multiple:
        nearest = max(0, round(tile.address / multiple) * multiple)
        raise RuleViolation(
            "address_alignment", f"{where} is not aligned to {multiple} B; {nearest:#x} is"
        )
    if (end := tile.address + tile.size_bytes) > profile.capacity_bytes(tile.memory):
        raise RuleViolation(
            f"{tile.memory}_capacity",
            f"{where} takes {tile.size_bytes} B and ends at {end} B, "
            f"but the buffer holds {profile.capacity_bytes(tile.memory)} B",
        )


def check_device_memory(profile: Profile, tensors: Sequence[Tensor]) -> None:
    needed = sum(tensor.size_bytes for tensor in tensors if tensor.copy_of is None)
    if needed > profile.memory_bytes:
        items = " + ".join(f"{tensor.name} {tensor.size_bytes} B" for tensor in tensors)
        raise RuleViolation(
            "memory_capacity",
            f"device memory needs {needed} B ({items}) but holds {profile.memory_bytes} B",
        )


def check_block_count(blocks: int) -> None:
    if blocks > MAX_BLOCKS:
        raise RuleViolation(
            "block_count",
            f"the launch has {blocks:,} blocks, and the limit is {MAX_BLOCKS:,}: use larger tiles",
        )


def block_elements(dtype: str) -> int:
    return isa.BLOCK_BYTES // ELEMENT_TYPES[dtype].size_bytes


def clip_vector_tile(tile: Sequence[int], shape: Sequence[int], dtype: str) -> tuple[int, ...]:
    """The tile that takes effect: its leading entries, each no larger than its axis."""
    if len(tile) < len(shape):
        raise RuleViolation(
            "tile_rank",
            f"tile {list(tile)} has rank {len(tile)}, but shape {list(shape)} needs {len(shape)}",
        )
    clipped = tuple(map(min, tile, shape))
    last_bytes = clipped[-1] * ELEMENT_TYPES[dtype].size_bytes
    if last_bytes % isa.BLOCK_BYTES and clipped[-1] < shape[-1]:
        raise RuleViolation(
            "vector_alignment",
            f"the tile's last axis, {clipped[-1]} x {dtype}, is {last_bytes} B; it must be a "
            f"multiple of {isa.BLOCK_BYTES} B or span the whole axis of {shape[-1]}",
        )
    return clipped


def cube_alignments(dtype: str, a_trans: bool) -> tuple[int, int, int]:
    """What the L0 sizes along m, k and n must be multiples of."""
    block = block_elements(dtype)
    fractal = lcm(block, isa.FRACTAL_ROWS)
    return block if a_trans else 1, fractal, fractal


def check_cube_tile(tile: Sequence[Sequence[int]], dtype: str, a_trans: bool) -> None:
    alignments = cube_alignments(dtype, a_trans)
    for axis, (l0, *l1_sizes), multiple in zip("mkn", tile, alignments, strict=True):
        if l0 % multiple:
            why = "32 B, as A is transposed" if axis == "m" else "16 elements and 32 B"
            raise RuleViolation(
                "cube_alignment",
                f"{axis}0 = {l0} must be a multiple of {multiple} for {dtype} ({why})",
            )
        for l1 in l1_sizes:
            if l1 % l0:
                raise RuleViolation(
                    "l0_divides_l1", f"along {axis}, the L0 size {l0} must divide the L1 size {l1}"
                )


def tile_count_warnings(shape: Sequence[int], tile: Sequence[int], inputs: int) -> list[str]:
    tiles = prod(map(ceil_div, shape, tile))
    if tiles * (1 + inputs) < TILE_EXPRESSION_GUIDELINE:
        return []
    return [
        f"{tiles} tiles x (1 + {inputs} inputs) = {tiles * (1 + inputs)} reaches the guideline of "
        f"{TILE_EXPRESSION_GUIDELINE}: PyPTO may fail to compile it"
    ]
