"""The shapes and the tiles of a sweep, each given as a list or as a grid."""

from collections.abc import Collection, Iterator, Mapping, Sequence, Sized
from dataclasses import dataclass
from functools import lru_cache
from itertools import product
from math import prod
from typing import Any

import numpy as np

from farm.base.errors import InputError, unknown_word
from farm.base.yaml_file import Keys, YamlFile
from farm.jobs.values import items, size_axis, sizes
from farm.ops.base import Op
from farm.ops.case import Shape
from farm.ops.tile_forms import Tile, TileForm

MAX_LISTED = 100_000
MAX_SLOT_TILES = 100_000


@dataclass(frozen=True)
class Grid:
    """Every combination of some axes' values. They may be too many to list."""

    values: Mapping[str, tuple[int, ...]]  # by axis, outermost first
    source: Mapping[str, str]  # every axis of a point -> the given axis that sets it

    @property
    def size(self) -> int:
        return prod(map(len, self.values.values()))

    def __iter__(self) -> Iterator[tuple[int, ...]]:
        return product(*self.values.values())

    def __getitem__(self, positions: np.ndarray) -> np.ndarray:
        """A row of sizes for the point at each position, with a column for each of `source`."""
        digits = np.unravel_index(positions, [len(values) for values in self.values.values()])
        given = {n: np.take(self.values[n], at) for n, at in zip(self.values, digits, strict=True)}
        return np.column_stack([given[name] for name in self.source.values()])

    def probes(self) -> Iterator[tuple[int, ...]]:
        """The few shapes that the op validates: the corners, and odd sizes, which some refuse."""
        yield from product(*({min(values), max(values)} for values in self.values.values()))
        yield tuple(next((n for n in sizes if n % 2), sizes[0]) for sizes in self.values.values())

    def tiles(self, form: TileForm) -> Iterator[Tile]:
        named = (dict(zip(self.values, point, strict=True)) for point in self)
        return map(form.from_sizes, named)


Shapes = Grid | Mapping[Shape, Keys]  # of one rank; a listed shape keeps its place in the file
Tiles = Grid | tuple[Tile, ...]


def size_of(factor: Grid | Sized) -> int:
    """How many shapes or tiles there are. A grid may have more than `len` can return."""
    return factor.size if isinstance(factor, Grid) else len(factor)


@lru_cache(maxsize=1 << 17)
def tile_of(form: TileForm, padded_sizes: tuple[int, ...]) -> Tile:
    """The tile in a row of sizes. All zeros mean no tile, as for a kernel that keeps its own."""
    sizes = tuple(filter(None, padded_sizes))
    if not sizes or len(sizes) > len(form.all_axes):  # the rules will refuse too high a rank
        return sizes
    return form.from_sizes(dict(zip(form.all_axes, sizes, strict=False)))


def read_shapes(file: YamlFile, keys: Keys, value: Any, op: Op) -> dict[int, Shapes]:
    """The distinct shapes, by rank."""
    if isinstance(value, dict):
        grid = _shape_grid(file, keys, value, op)
        return {len(grid.values): grid}
    entries = items(file, keys, value)
    if not any(isinstance(entry, list | dict) for _, entry in entries):
        entries = [(keys, [entry for _, entry in entries])]
    listed: list[tuple[Keys, Shape]] = []
    for place, entry in entries:
        if isinstance(entry, dict):
            grid = _shape_grid(file, place, entry, op)
            _check_listed(file, place, len(listed) + grid.size)
            listed += [(place, shape) for shape in grid]
            continue
        shape = sizes(file, place, entry, op.smallest_size)
        if not isinstance(shape, list) or any(isinstance(size, list) for size in shape):
            raise file.error(place, f"a shape is a list of sizes, such as [8, 256]; got {entry}")
        listed.append((place, tuple(shape)))
    by_rank: dict[int, dict[Shape, Keys]] = {}
    for place, shape in listed:
        by_rank.setdefault(len(shape), {}).setdefault(shape, place)
    return dict(by_rank)


def split_shapes(shapes: Shapes, names: Sequence[str], by: Collection[str]) -> list[Shapes]:
    """Split the shapes into parts that agree on the axes `by`. `names` are all of the axes."""
    if isinstance(shapes, Grid):
        choices = [
            [(size,) for size in sizes] if name in by else [sizes]
            for name, sizes in shapes.values.items()
        ]
        parts = (dict(zip(shapes.values, sizes, strict=True)) for sizes in product(*choices))
        return [Grid(values, shapes.source) for values in parts]
    listed: dict[Shape, dict[Shape, Keys]] = {}
    for shape, place in shapes.items():
        key = tuple(size for name, size in zip(names, shape, strict=False) if name in by)
        listed.setdefault(key, {})[shape] = place
    return list(listed.values())


def read_tiles(file: YamlFile, keys: Keys, value: Any, form: TileForm) -> Tiles | None:
    """The distinct tiles, or None for `auto`."""
    entries = items(file, keys, value)
    if len(entries) == 1 and isinstance(text := entries[0][1], str) and not text.isdigit():
        if text.strip().lower() == "auto":
            return None
        raise file.error(keys, unknown_word("value", text, ["auto"]) + ", a list or a grid")
    if isinstance(value, dict):
        return _tile_grid(file, keys, value, form)
    if _is_one_tile(entries, form):
        entries = [(keys, [entry for _, entry in entries])]
    tiles: list[Tile] = []
    for place, entry in entries:
        if isinstance(entry, dict):
            grid = _tile_grid(file, place, entry, form)
            _check_listed(file, place, len(tiles) + grid.size)
            tiles += grid.tiles(form)
        else:
            entry_sizes = sizes(file, place, entry)
            with file.blame(place):
                tiles.append(form.parse(entry_sizes))
    return tuple(dict.fromkeys(tiles))


def read_slot(file: YamlFile, keys: Keys, value: Any, form: TileForm) -> tuple[Tile, ...]:
    tiles = read_tiles(file, keys, value, form)
    if tiles is None:
        raise file.error(keys, "a slot has no auto tiles; list them or give a grid")
    if not isinstance(tiles, Grid):
        return tiles
    if tiles.size > MAX_SLOT_TILES:
        raise file.error(keys, f"a slot holds at most {MAX_SLOT_TILES:,} tiles")
    return tuple(dict.fromkeys(tiles.tiles(form)))


def _is_one_tile(entries: list[tuple[Keys, Any]], form: TileForm) -> bool:
    """Whether the list is nested no deeper than a single tile is."""
    a_tile = form.from_sizes(dict.fromkeys(form.all_axes, 1))
    return all(_depth(entry) < _depth(a_tile) for _, entry in entries)


def _depth(value: Any) -> float:
    if isinstance(value, dict):
        return float("inf")
    return 1 + max(map(_depth, value), default=0) if isinstance(value, list | tuple) else 0


def _shape_grid(file: YamlFile, keys: Keys, given: dict[str, Any], op: Op) -> Grid:
    forms = [op.shape_axes(rank) for rank in op.ranks]
    _check_axes(file, keys, given, tuple(dict.fromkeys(name for form in forms for name in form)))
    form = next((form for form in forms if set(given) <= set(form)), forms[-1])
    if set(form) != set(given):
        raise file.error(keys, f"the grid has {', '.join(given)} but needs {', '.join(form)}")
    values = {name: size_axis(file, (*keys, name), given[name], op.smallest_size) for name in form}
    return Grid(values, {name: name for name in form})


def _tile_grid(file: YamlFile, keys: Keys, given: dict[str, Any], form: TileForm) -> Grid:
    axes = form.all_axes
    _check_axes(file, keys, given, axes)
    names = [name for name in axes if name in given]
    # One tile with a different size on each given axis shows how the form fills in the others.
    with file.blame(keys):
        try:
            probe = form.from_sizes({name: n for n, name in enumerate(names, 1)})
        except KeyError as missing:
            raise InputError(f"the grid lacks the axis {missing}") from None
    source = {name: names[n - 1] for name, n in form.sizes(probe).items()}
    if any(source.get(name) != name for name in names):
        raise file.error(keys, f"the grid lacks the axis {min(set(source) - set(given))!r}")
    return Grid({name: size_axis(file, (*keys, name), given[name]) for name in names}, source)


def _check_axes(file: YamlFile, keys: Keys, given: dict[str, Any], axes: tuple[str, ...]) -> None:
    if not given:
        raise file.error(keys, f"the grid is empty. Its axes: {', '.join(axes)}")
    for name in given:
        if name not in axes:
            raise file.error((*keys, name), unknown_word("axis", name, axes))


def _check_listed(file: YamlFile, keys: Keys, count: int) -> None:
    if count > MAX_LISTED:
        raise file.error(
            keys, f"a list holds at most {MAX_LISTED:,} entries; give this grid a sweep of its own"
        )
