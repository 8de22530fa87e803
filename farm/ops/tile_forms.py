"""How each kind of op spells a tile: as a list, as a grid, and in `where`."""

import json
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from farm.base.errors import InputError

Tile = tuple[Any, ...]  # ints for a vector tile; three tuples of ints for a cube tile
VECTOR_AXES = "ijkl"


def tile_text(tile: Tile) -> str:
    return json.dumps(tile, separators=(",", ":"))


class TileForm(ABC):
    description: str
    kind: str  # which of PyPTO's two setters takes such a tile: vector or cube

    @abstractmethod
    def axes(self, rank: int) -> tuple[str, ...]:
        """The names of a tile's sizes, for a shape of this rank."""

    @property
    def all_axes(self) -> tuple[str, ...]:
        return self.axes(len(VECTOR_AXES))

    @abstractmethod
    def titles(self, shape_axes: Sequence[str]) -> dict[str, str]:
        """For each of `axes`, what it cuts in a shape with these axes, as a chart says it."""

    @abstractmethod
    def parse(self, value: Any) -> Tile:
        """The canonical form of a tile as typed. Legality is for the device's rules to judge."""

    @abstractmethod
    def from_sizes(self, sizes: Mapping[str, int]) -> Tile: ...

    @abstractmethod
    def sizes(self, tile: Tile) -> dict[str, int]: ...


def _sizes(value: Any) -> tuple[int, ...]:
    if not isinstance(value, list | tuple) or not value:
        raise InputError(f"{value!r} is not a list of sizes")
    for size in value:
        if type(size) is bool or not isinstance(size, int) or size < 1:
            raise InputError(f"tile size {size!r} is not a positive whole number")
    return tuple(int(size) for size in value)


class VectorTileForm(TileForm):
    kind = "vector"
    description = "one size per axis, as given to set_vec_tile_shapes: [8, 256]"

    def axes(self, rank: int) -> tuple[str, ...]:
        return tuple(VECTOR_AXES[:rank])

    def titles(self, shape_axes: Sequence[str]) -> dict[str, str]:
        plain = ("batches", "matrices", "rows", "columns") if shape_axes[1:] else ("elements",)
        last_first = zip(reversed(shape_axes), reversed(plain), strict=False)
        cut = [word if name in VECTOR_AXES else name for name, word in last_first][::-1]
        return {axis: f"{what} ({axis})" for axis, what in zip(VECTOR_AXES, cut, strict=False)}

    def parse(self, value: Any) -> Tile:
        return _sizes(value)

    def from_sizes(self, sizes: Mapping[str, int]) -> Tile:
        return tuple(sizes[axis] for axis in VECTOR_AXES if axis in sizes)

    def sizes(self, tile: Tile) -> dict[str, int]:
        return dict(zip(VECTOR_AXES, tile, strict=False))


class NamedTileForm(VectorTileForm):
    """The same few sizes for a shape of any rank, as attention and QR have."""

    def __init__(
        self, names: tuple[str, ...], description: str, mistake: str, cuts: Sequence[str] = ()
    ) -> None:
        """`mistake` ends the message for a tile that has too few sizes, or too many.

        `cuts` says what each size cuts, unless their names do.
        """
        self._names, self.description, self._mistake = names, description, mistake
        self._cuts = cuts or names

    def axes(self, rank: int) -> tuple[str, ...]:
        return self._names

    def titles(self, shape_axes: Sequence[str]) -> dict[str, str]:
        pairs = zip(self._names, self._cuts, strict=True)
        return {name: name if what == name else f"{what} ({name})" for name, what in pairs}

    def parse(self, value: Any) -> Tile:
        if len(tile := _sizes(value)) != len(self._names):
            raise InputError(f"{list(tile)} is {self._mistake}")
        return tile

    def from_sizes(self, sizes: Mapping[str, int]) -> Tile:
        return self.parse([sizes[axis] for axis in self._names if axis in sizes])

    def sizes(self, tile: Tile) -> dict[str, int]:
        return dict(zip(self._names, tile, strict=False))


class CubeTileForm(TileForm):
    """`k1` is A's depth in L1 and, unless `k1b` is given, B's too."""

    kind = "cube"
    description = "[L0, L1] for m, k and n, as given to set_cube_tile_shapes; k may add B's L1"

    def axes(self, rank: int) -> tuple[str, ...]:
        return ("m0", "m1", "k0", "k1", "k1b", "n0", "n1")

    def titles(self, shape_axes: Sequence[str]) -> dict[str, str]:
        levels = {axis: f"{axis[0]} in L{axis[1]} ({axis})" for axis in self.all_axes}
        return levels | {"k1b": "B's k in L1 (k1b)"}

    def parse(self, value: Any) -> Tile:
        nested = isinstance(value, list | tuple) and all(isinstance(v, list | tuple) for v in value)
        if not nested or [len(sizes) for sizes in value] not in ([2, 2, 2], [2, 3, 2]):
            raise InputError(
                f"{value!r} is not a cube tile: give [L0, L1] for m, k and n, "
                "such as [[128, 128], [64, 256], [256, 256]]"
            )
        m, k, n = map(_sizes, value)
        return m, k[:2] if k[1] == k[-1] else k, n

    def from_sizes(self, sizes: Mapping[str, int]) -> Tile:
        m, k, n = ([sizes[f"{axis}0"], sizes.get(f"{axis}1", sizes[f"{axis}0"])] for axis in "mkn")
        return self.parse([m, [*k, sizes.get("k1b", k[1])], n])

    def sizes(self, tile: Tile) -> dict[str, int]:
        m, k, n = tile
        return dict(zip(self.axes(3), (*m, k[0], k[1], k[-1], *n), strict=True))


VECTOR_TILE = VectorTileForm()
CUBE_TILE = CubeTileForm()
TILE_FORMS = {form.kind: form for form in (VECTOR_TILE, CUBE_TILE)}


def size_rows(form: TileForm, tiles: Sequence[Tile]) -> np.ndarray:
    """A row for each tile, with a column for each of the form's axes. Zeros pad a short one."""
    is_nested = [bool(tile) and isinstance(tile[0], tuple) for tile in tiles]
    rows = [
        [*form.sizes(t).values()] if nested else t
        for t, nested in zip(tiles, is_nested, strict=True)
    ]
    width = max(len(form.all_axes), *map(len, rows))
    return np.array([[*row, *[0] * (width - len(row))] for row in rows], np.int64)
