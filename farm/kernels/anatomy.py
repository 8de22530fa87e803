"""How a user's kernel became its Program, which lets an explanation speak of their source."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from farm.device_sim.source_lines import Line
from farm.ops.tile_forms import Tile


@dataclass(frozen=True)
class Tiling:
    """A call of a tile setter, with the tile that it put in force."""

    line: Line
    kind: str  # vector or cube
    tile: Tile


@dataclass(frozen=True)
class Tiled:
    """The largest op that a setter's tile cuts. A product's shape is m, k and n."""

    shape: tuple[int, ...]
    dtype: str
    count: int  # of ops with that shape: the turns of a loop, times the matrices of a batch
    params: Mapping[str, bool] = field(default_factory=dict)  # a product's transposes
    reduces_rows: bool = False  # some op under the setter reduces its last axis
    splits_k: bool = False


@dataclass(frozen=True)
class Stretch:
    """The code from `address` up to the next stretch, and the tasks that are counted for it."""

    address: int
    tiling: Tiling | None  # None for work whose tile the user does not choose
    tasks: int


@dataclass(frozen=True)
class Spill:
    """What one line computes, and passes on through global memory."""

    line: Line
    name: str
    size_bytes: int  # over all turns of its loops; in a Triton kernel, for one turn
    why: str


@dataclass(frozen=True)
class ScalarLoop:
    """An op for which the scalar unit goes through a tile, one element at a time."""

    line: Line
    why: str
    is_access: bool  # a load, a store or an atomic


@dataclass(frozen=True)
class Blocking:
    """What the compiler has made of a Triton kernel."""

    multibuffer: bool  # the launch's option
    is_single_buffered: bool  # it asked for more buffers, but fits only so
    scalar_loops: tuple[ScalarLoop, ...]


@dataclass(frozen=True)
class Anatomy:
    """A kernel that places its own tiles has neither stretches nor spills."""

    stretches: tuple[Stretch, ...] = ()
    spills: tuple[Spill, ...] = ()
    blocking: Blocking | None = None
    tiled: Mapping[Tiling, Tiled] = field(default_factory=dict)

    @property
    def tasks(self) -> int:
        return sum(stretch.tasks for stretch in self.stretches)
