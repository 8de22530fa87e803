"""How a user's kernel became its Program, which lets an explanation speak of their source."""

from dataclasses import dataclass

from farm.device_sim.source_lines import Line
from farm.ops.tile_forms import Tile


@dataclass(frozen=True)
class Tiling:
    """A call of a tile setter, with the tile that it put in force."""

    line: Line
    kind: str  # vector or cube
    tile: Tile


@dataclass(frozen=True)
class Stretch:
    """The code from `address` up to the next stretch, which runs as so many tasks."""

    address: int
    tiling: Tiling | None  # None for work whose tile the user does not choose
    tasks: int


@dataclass(frozen=True)
class Spill:
    """What one line computes, and passes on through global memory."""

    line: Line
    name: str
    size_bytes: int  # over all turns of its loops
    why: str


@dataclass(frozen=True)
class Anatomy:
    """A kernel that places its own tiles has neither stretches nor spills."""

    stretches: tuple[Stretch, ...] = ()
    spills: tuple[Spill, ...] = ()
