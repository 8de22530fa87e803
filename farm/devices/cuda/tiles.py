"""The tiles that the Triton kernels accept, and those that `tiles: auto` tries."""

from dataclasses import replace
from math import prod

from farm.kernels.targets.triton import MAX_ELEMENTS, MAX_KEYS
from farm.ops.attention.sizes import Sizes
from farm.ops.case import Case
from farm.ops.tile_forms import Tile
from farm.ops.vector.halves import halved

MAX_BLOCK_ELEMENTS = 2**16  # as many as a multiprocessor has registers
MIN_DOT_SIZE = 16
MAX_STAGES = 8

# Block sizes along m, k and n, and stages.
_MATMUL_BLOCKS = (
    (128, 32, 128, 3),
    (128, 64, 128, 3),
    (128, 64, 256, 3),
    (256, 64, 128, 3),
    (128, 32, 64, 4),
    (64, 32, 128, 4),
    (64, 32, 64, 4),
    (32, 32, 32, 2),
)
_ATTENTION_BLOCKS = ((128, 64), (128, 128), (64, 64), (64, 128), (64, 32), (32, 32))


def _covering(size: int) -> int:
    """The least power of two that is no smaller."""
    return 1 << (size - 1).bit_length()


def _stored_axes(case: Case) -> list[int]:
    """The shape's axes in storage order, the contiguous one first."""
    axes = list(range(len(case.shape)))
    return axes if case.params.get("layout") == "ji" else axes[::-1]


def _filled(case: Case, axes: list[int], elements: int) -> Tile:
    """A tile of at most so many elements, which go to the axes in this order."""
    tile = [1] * len(case.shape)
    for axis in axes:
        tile[axis] = min(_covering(case.shape[axis]), elements // prod(tile))
    return tuple(tile)


def vector_tiles(case: Case) -> list[Tile]:
    sizes = (1024, 256, 512, 2048, 4096, 8192, 16384)
    return list(dict.fromkeys(_filled(case, _stored_axes(case), size) for size in sizes))


def half_tiles(case: Case) -> list[Tile]:
    return vector_tiles(replace(case, shape=halved(case.shape)))


def row_tiles(case: Case) -> list[Tile]:
    """Also tiles that hold as much of a row as they can, since a whole row is read only once."""
    axes = [case.params.get("axis", -1) % len(case.shape), *_stored_axes(case)]
    rows = [_filled(case, list(dict.fromkeys(axes)), size) for size in (4096, 16384, 32768)]
    return list(dict.fromkeys(vector_tiles(case) + rows))


def matmul_tiles(case: Case) -> list[Tile]:
    largest = [max(MIN_DOT_SIZE, _covering(size)) for size in case.shape[-3:]]
    tiles: list[Tile] = []
    for *blocks, stages in _MATMUL_BLOCKS:
        m, k, n = map(min, blocks, largest)
        tiles.append(((m, m), (k, k * stages), (n, n)))
    return list(dict.fromkeys(tiles))


def attention_tiles(case: Case) -> list[Tile]:
    sizes = Sizes.of(case)
    wholes = (sizes.group * sizes.queries, sizes.page_size or sizes.seen_keys)
    largest = [max(MIN_DOT_SIZE, _covering(size)) for size in wholes]
    return list(dict.fromkeys(tuple(map(min, tile, largest)) for tile in _ATTENTION_BLOCKS))


def vector_refusal(case: Case) -> str | None:
    if case.tile and len(case.tile) != len(case.shape):
        return f"tile {list(case.tile)} needs one size for each of {len(case.shape)} axes"
    return _block_refusal(case.tile, case.shape)


def matmul_refusal(case: Case) -> str | None:
    *batches, m, k, n = case.shape
    (m0, m1), (k0, *depths), (n0, n1) = case.tile
    if not case.loop_order.endswith("k"):
        return f"a block sums over k itself, so the order is mnk or nmk, not {case.loop_order}"
    if (m1, n1) != (m0, n0):
        return f"a block has one size along m and one along n: try [{m0}, {m0}] and [{n0}, {n0}]"
    if len(depths) > 1 or depths[0] % k0 or depths[0] > MAX_STAGES * k0:
        return (
            f"k is [block, block × stages] with 1 to {MAX_STAGES} stages, "
            f"such as [{k0}, {3 * k0}], not {[k0, *depths]}"
        )
    return (
        _dot_refusal(m0, k0, n0)
        or _block_refusal((m0, k0), (*batches, m, k))
        or _block_refusal((k0, n0), (*batches, k, n))
        or _block_refusal((m0, n0), (*batches, m, n))
    )


def attention_refusal(case: Case) -> str | None:
    sizes = Sizes.of(case)
    if sizes.keys > MAX_KEYS:
        return f"the kernel takes at most {MAX_KEYS:,} keys"
    for width in (sizes.head_size, sizes.v_size):
        if width != _covering(width):
            return f"a block spans a head, whose size must so be a power of two, not {width}"
    width = max(sizes.head_size, sizes.v_size)
    return (
        _dot_refusal(*case.tile, sizes.head_size, sizes.v_size)
        or _block_refusal(case.tile, (*case.shape[:3], width))
        or _block_refusal((max(case.tile), width), (*sizes.cache_axes, width))
    )


def _dot_refusal(*sizes: int) -> str | None:
    if min(sizes) < MIN_DOT_SIZE:
        return f"Triton multiplies blocks of at least {MIN_DOT_SIZE} a side, not {min(sizes)}"
    return None


def _block_refusal(block: Tile, shape: tuple[int, ...]) -> str | None:
    if prod(shape) > MAX_ELEMENTS:
        return f"a tensor has {prod(shape):,} elements, and the kernel reaches {MAX_ELEMENTS:,}"
    for size in block:
        if size != _covering(size):
            nearest = f"{_covering(size) // 2} or {_covering(size)}"
            return f"Triton's block sizes are powers of two, and {size} is not: try {nearest}"
    if prod(block) > MAX_BLOCK_ELEMENTS:
        return (
            f"block {list(block)} has {prod(block):,} elements, "
            f"and registers hold at most {MAX_BLOCK_ELEMENTS:,}"
        )
    return None
