"""The room that PyPTO's compiler needs in UB for one tile of an operation.

The compiler spills between operations, so only the tiles of its largest single instruction must fit
together. These sizes are those of the graphs that PyPTO 0.2.0 dumps. A tile here is already clipped
to its tensor, and its sizes are numbers, or a search's arrays.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from math import prod

from farm.device_sim import Profile, isa
from farm.device_sim.dtypes import ELEMENT_TYPES
from farm.kernels.sizes import Numbers, either, larger, padded, parts, smaller
from farm.kernels.targets.target import Limit

Sizes = Sequence[Numbers]
Instruction = dict[str, Numbers]  # the bytes of each of its buffers, by their role
Room = Callable[[Sizes], list[Instruction]]  # the instructions of an operation, for a tile

_VECTOR_BYTES = 256  # what one repeat of a vector instruction covers
_TRANSPOSED_ROWS = 16
_SORTED_RUN = 32

COMPARISONS = frozenset({"eq", "ne", "lt", "le", "gt", "ge", "greater"})
# The compiler casts bfloat16 to float32 around all operations but these.
_TAKE_BFLOAT16 = frozenset({"exp2", "expm1", "round", "signbit", "isfinite", "hypot"})
# Around these it casts float16 too.
_ONLY_FLOAT32 = frozenset(
    {"log", "log2", "log10", "log1p", "rsqrt", "ceil", "floor", "trunc", "pow", "cbrt", "sin"}
    | {"cos", "sigmoid", "softmax", "rms_norm", "remainder", "fmod", "ceil_div", "prod", "var"}
)
# Most results take an operand's buffer. These operations hold further tiles: so many if all of
# their operands are tensors, and so many if one is a number.
_FURTHER_TILES = {
    **dict.fromkeys(("div", "bitwise_and", "bitwise_or"), (0, 1)),
    **dict.fromkeys(("reciprocal", "rsqrt", "sigmoid", "round", "exp2", "triu", "tril"), (1, 1)),
    **dict.fromkeys(("remainder", "fmod", "copysign", "bitwise_xor", "rms_norm"), (1, 1)),
    **dict.fromkeys(("softmax", "log1p", "log2", "log10"), (1, 1)),
    **dict.fromkeys(("sin", "cos", "cbrt"), (2, 2)),
    "pow": (2, 0),
}
_SCRATCH_BYTES = {
    "where": 12448,
    "logical_not": 20768,
    "logical_and": 1248,
    "log1p": 12448,
    "hypot": 8192,
    "signbit": 24576,
    "isfinite": 24576,
    **dict.fromkeys(("sign", "round", "exp2", "expm1"), isa.BLOCK_BYTES),
    **dict.fromkeys(COMPARISONS, 12800),
}
_NARROW_SCRATCH_BYTES = {"where": 8352, "logical_not": 12576}  # for elements of two bytes


def tile_bytes(tile: Sizes, dtype: str) -> Numbers:
    """Each row starts on a 32 B block."""
    return prod(tile[:-1]) * padded(tile[-1] * ELEMENT_TYPES[dtype].size_bytes, isa.BLOCK_BYTES)


def working_dtype(name: str, dtype: str) -> str:
    if dtype == "bfloat16" and name not in _TAKE_BFLOAT16:
        return "float32"
    return "float32" if dtype == "float16" and name in _ONLY_FLOAT32 else dtype


def cast_room(tile: Sizes, dtype: str, to: str, keeps_inputs: bool = False) -> list[Instruction]:
    is_in_place = (
        ELEMENT_TYPES[dtype].size_bytes == ELEMENT_TYPES[to].size_bytes and not keeps_inputs
    )
    return [{"input": tile_bytes(tile, dtype), "result": tile_bytes(tile, to) * (not is_in_place)}]


def elementwise_room(
    name: str,
    tile: Sizes,
    dtype: str,
    tensors: int = 1,
    *,
    has_number: bool = False,
    gives_mask: bool = False,
    keeps_inputs: bool = False,
) -> list[Instruction]:
    """A broadcast operand fills a whole tile. `tensors` does not count the mask of a `where`.

    With `keeps_inputs`, every operand has another reader, so the result needs its own buffer.
    """
    working = working_dtype(name, dtype)
    size_bytes, mask_bytes = tile_bytes(tile, working), tile_bytes(tile, "bool")
    further = max(_FURTHER_TILES.get(name, (0, 0))[has_number], keeps_inputs or not tensors)
    scratch: Numbers = _SCRATCH_BYTES.get(name, 0)
    if ELEMENT_TYPES[working].size_bytes == 2:
        scratch = _NARROW_SCRATCH_BYTES.get(name, scratch)
        if name in ("exp2", "expm1", "round"):  # they widen into scratch of their own
            scratch, further = tile_bytes(tile, "float32") * (1 + (name == "exp2")), name == "round"
    if name in COMPARISONS:
        scratch = scratch + tile[-1] * 5 // 8
    own = {
        "mask": mask_bytes * (name in ("where", "log1p")),
        "inputs" if tensors > 1 else "input": tensors * size_bytes,
        "result": mask_bytes if gives_mask else min(further, 1) * size_bytes,
        "scratch": scratch + max(further - 1, 0) * size_bytes,
    }
    return [own, *(cast_room(tile, dtype, working) if working != dtype else ())]


def reduction_room(name: str, tile: Sizes, dtype: str, axis: int, length: int) -> list[Instruction]:
    """The tiles along the axis are combined in pairs, and the last one that is left is reduced."""
    widening = cast_room(tile, dtype, working_dtype(name, dtype))
    dtype, size = working_dtype(name, dtype), tile[axis]
    whole = tile_bytes(tile, dtype)

    def along(count: Numbers) -> Numbers:
        return tile_bytes([*tile[:axis], count, *tile[axis + 1 :]], dtype)

    if axis == len(tile) - 1:
        # A short last tile is as wide as the others, unless it is just one block.
        second = either(tile_bytes([length - size], dtype) > isa.BLOCK_BYTES, whole, along(1))
        rows, row_bytes = tile[-2] if axis else 1, tile_bytes([size], dtype)
        folded_bytes = larger(1, row_bytes // (2 * _VECTOR_BYTES)) * _VECTOR_BYTES
        scratch = either(row_bytes > _VECTOR_BYTES, rows * folded_bytes, isa.BLOCK_BYTES)
        scratch = rows * row_bytes if name == "prod" else scratch
    else:
        second = along(smaller(size, length - size))
        scratch = tile_bytes([parts(size, 2), tile[-1]], dtype) * (name == "sum")
    pair = {"first tile": whole, "next tile": second, "their combination": whole}
    return [
        {role: size_bytes * (size < length) for role, size_bytes in pair.items()},
        {"input": whole, "result": along(1), "scratch": scratch},
        *widening,
    ]


def transpose_room(tile: Sizes, dtype: str, low: int, high: int) -> list[Instruction]:
    """Only a transpose of the last axis computes. Any other is a copy with other strides."""
    if high < len(tile) - 1:
        return [{"input": tile_bytes(tile, dtype)}]
    matrices, rows, columns = prod([*tile[:low], *tile[low + 1 : -1]]), tile[low], tile[-1]
    shapes = {
        "input": (rows, columns),
        "result": (columns, rows),
        "scratch": (padded(rows, _TRANSPOSED_ROWS), columns),
    }
    return [{role: matrices * tile_bytes(shape, dtype) for role, shape in shapes.items()}]


def sort_room(tile: Sizes, dtype: str) -> list[Instruction]:
    """Each value is sorted together with its index."""
    pairs = 2 * padded(tile[-1], _SORTED_RUN)
    shapes = {"input": tile, "result": [*tile[:-1], pairs], "scratch": [pairs]}
    return [{role: tile_bytes(shape, dtype) for role, shape in shapes.items()}]


def need_bytes(instructions: Sequence[Instruction]) -> Numbers:
    most: Numbers = 0
    for buffers in instructions:
        most = larger(most, sum(buffers.values()))
    return most


def _smaller_tile(room: Room, tile: Sequence[int], chip: Profile) -> list[int] | None:
    """The first tile that fits, as its axes are halved from the outermost in."""
    sizes = list(tile)
    for axis in range(len(sizes)):
        least = isa.BLOCK_BYTES if axis == len(sizes) - 1 else 1  # this keeps any dtype aligned
        while sizes[axis] > least:
            sizes[axis] = padded(sizes[axis] // 2, least)
            if need_bytes(room(sizes)) <= chip.ub_bytes:
                return sizes
    return None


def ub_limit(name: str, room: Room, tile: Sizes, chip: Profile) -> Limit:
    instructions = room(tile)

    def reason() -> str:
        buffers = max(instructions, key=lambda each: sum(each.values()))
        items = " + ".join(f"{role} {size} B" for role, size in buffers.items() if size)
        fitting = _smaller_tile(room, tile, chip)
        return (
            f"UB needs {need_bytes(instructions)} B for {name} on a tile of {list(tile)} ({items}) "
            f"but holds {chip.ub_bytes} B: "
            + (f"try the tile {fitting}" if fitting else "take a smaller view of its input")
        )

    return Limit("ub_capacity", need_bytes(instructions) <= chip.ub_bytes, reason)
