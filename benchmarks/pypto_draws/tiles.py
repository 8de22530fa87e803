"""Random shapes and tiles. About half of the tiles are within a factor of two of a limit."""

from math import prod
from random import Random

FLOATS = ("float32", "float16", "bfloat16")
WIDTHS = (30, 64, 100, 128, 256, 384, 512, 768, 1000, 1024, 1536, 2048, 4096, 5120, 8192)
MOST_ELEMENTS = 1 << 18
MOST_TILES = 96  # more would only make the compiler slow


def vector_shape(random: Random, rank: int = 2) -> list[int]:
    width = random.choice(WIDTHS)
    outer = [random.choice((1, 2, 3, 4, 8)) for _ in range(rank - 2)]
    rows = max(1, round(MOST_ELEMENTS * random.choice((0.25, 0.5, 1)) / width / prod(outer)))
    return [*outer, min(rows, 1024), width] if rank > 1 else [width * 32]


def vector_tile(random: Random, shape: list[int]) -> list[int]:
    """Half are powers of two. The last size is sometimes a whole row, and seldom unaligned."""
    while True:
        is_round, kind = random.random() < 0.5, random.random()
        left = 2 ** random.uniform(*random.choice([(10, 17), (13.5, 15.7)]))
        if kind < 0.25:
            last = shape[-1]
        elif kind < 0.3:
            last = random.randrange(4, shape[-1] + 4, 2)
        else:
            last = (
                2 ** random.randint(5, 16)
                if is_round
                else 32 * random.randint(1, 1 + shape[-1] // 28)
            )
        tile, left = [last], left / min(last, shape[-1])
        for size in reversed(shape[:-1]):
            own = max(1, min(size, round(left)))
            tile.insert(0, 2 ** (own.bit_length() - 1) if is_round else own)
            left /= tile[0]
        if prod(-(-size // part) for size, part in zip(shape, tile, strict=True)) <= MOST_TILES:
            return tile


def product_shape(random: Random) -> list[int]:
    """m, k and n."""
    sizes = ((1, 16, 100, 256, 512), (64, 200, 512, 1024, 2048), (48, 128, 256, 320, 512))
    return [random.choice(each) for each in sizes]


def cube_tile(random: Random, shape: list[int]) -> list[list[int]]:
    while True:
        l0_sizes = [
            random.choice((16, 32, 48, 64, 64, 96, 128, 128, 192, 256, 256, 512)) for _ in "mkn"
        ]
        if random.random() < 0.04:
            l0_sizes[random.randrange(3)] = random.choice((8, 24, 40, 100))
        factors = ((1, 1, 2), (1, 2, 4, 8), (1, 1, 2))
        tile = [[l0, l0 * random.choice(each)] for l0, each in zip(l0_sizes, factors, strict=True)]
        if random.random() < 0.15:
            tile[1].append(l0_sizes[1] * random.choice((1, 2, 3, 4)))
        if prod(-(-size // l0) for size, l0 in zip(shape, l0_sizes, strict=True)) <= MOST_TILES:
            return tile
