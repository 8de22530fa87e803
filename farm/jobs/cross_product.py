"""The points of one block that `where` and `sample` keep.

A point is one integer, whose digits are its positions among the block's devices, shapes, settings,
kernels, tiles and loop orders. Sorted points are therefore in the job's order, and millions of
them fit in a small array.
"""

from collections.abc import Iterator, Sequence
from itertools import product
from math import prod

import numpy as np
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from farm.jobs import where
from farm.jobs.block import Block, Choice, Setting
from farm.jobs.grids import Grid, size_of, tile_of
from farm.ops.case import Case, Configurations, Shape
from farm.ops.tile_forms import Tile, size_rows
from farm.search.space import row_hashes
from farm.source_kernels import kernel_for

MAX_POINTS = 100_000_000
MAX_TRIALS = 10_000_000
MAX_AUTO_SEARCHES = 10_000

_CHUNK_POINTS = 250_000  # their columns are in memory together
_CHUNK_TRIALS = 10_000  # these are in memory as Python objects
_DEVICE, _SHAPE, _SETTING, _KERNEL, _TILE, _ORDER = range(6)
# The first position among the tiles is kept for a kernel that runs as it is: with no tile, and in
# the natural loop order.
_AS_IT_IS = 0


class CrossProduct:
    def __init__(self, block: Block, seed: int, connection: Connection) -> None:
        """Raises InputError for a bad `where`, or for too many points."""
        self.block, self._seed = block, seed
        self._check_size(size_of(block.shapes), "shapes")
        contexts = (len(block.devices), size_of(block.shapes), len(block.settings))
        # A context is a device, a shape and a setting. Each has a run of `tiles`, which is all of
        # them unless they are automatic.
        if tiles := block.tiles:
            size = prod(contexts) * len(block.kernels) * size_of(tiles) * len(block.loop_orders)
            self._check_size(size, "tiles")
            self._tile_starts = np.broadcast_to(0, prod(contexts))
            self._tile_counts = np.broadcast_to(most_tiles := size_of(tiles), prod(contexts))
        else:
            proposed = list(_auto_tiles(block, prod(contexts)))
            tiles = tuple(tile for run in proposed for tile in run)
            self._tile_counts = np.array([len(run) for run in proposed])
            self._tile_starts = self._tile_counts.cumsum() - self._tile_counts
            most_tiles = int(self._tile_counts.max())
        self._tiles = tiles if isinstance(tiles, Grid) else size_rows(block.like.tile_form, tiles)
        shapes = block.shapes
        self._shapes = shapes if isinstance(shapes, Grid) else np.array(list(shapes), np.int64)
        self._orders = (*block.loop_orders, block.natural_order)
        self._lengths = (*contexts, len(block.kernels), 1 + most_tiles, len(block.loop_orders))
        self._base_settings = _base_settings(block.settings)
        self.points = self._kept(connection)

    def choices(self, points: np.ndarray) -> Iterator[Choice]:
        block, form = self.block, self.block.like.tile_form
        for chunk in _chunks(points, _CHUNK_TRIALS):
            yield from zip(
                self._values(list(block.devices), chunk, _DEVICE),
                map(tuple, self._shape_sizes(chunk).tolist()),
                self._values(block.settings, chunk, _SETTING),
                self._values(list(block.kernels), chunk, _KERNEL),
                (tile_of(form, tuple(sizes)) for sizes in self._tile_sizes(chunk).tolist()),
                self._values(self._orders, chunk, _ORDER),
                strict=True,
            )

    def problems(self) -> Iterator[tuple[str, Shape, Setting]]:
        """The device, the shape and one setting of each problem that has a point."""
        return (choice[:3] for choice in self.choices(np.unique(self._problem_of(self.points))))

    def shapes_by_setting(self) -> Iterator[tuple[Setting, np.ndarray]]:
        """The same problems, as one setting and a row of sizes for each of its shapes."""
        problems = np.unique(self._problem_of(self.points))
        problems = problems[np.argsort(self._at(problems, _SETTING), kind="stable")]
        numbers, starts = np.unique(self._at(problems, _SETTING), return_index=True)
        for number, group in zip(numbers, np.split(problems, starts)[1:], strict=True):
            yield self.block.settings[number], self._shape_sizes(group)

    def trial_hashes(self, points: np.ndarray) -> Iterator[np.ndarray]:
        """In chunks. Points of any two products have the same hash if they are the same trial."""
        block = self.block
        names = {
            _DEVICE: [f"{device}|{block.op.name}|{block.rank}" for device in block.devices],
            _SETTING: [f"{s.dtype}|{s.problem_key}|{s.configuration_key}" for s in block.settings],
            _KERNEL: block.kernels,
            _ORDER: self._orders,
        }
        hashes = {axis: np.array([hash(name) for name in names[axis]]) for axis in names}
        for chunk in _chunks(points, _CHUNK_POINTS):
            # Leading zeros leave a hash unchanged, so the zeros that pad a tile are put first.
            sizes = [*self._tile_sizes(chunk).T[::-1], *self._shape_sizes(chunk).T]
            yield row_hashes([*sizes, *(hashes[axis][self._at(chunk, axis)] for axis in hashes)])

    def _kept(self, connection: Connection) -> np.ndarray:
        block, size = self.block, prod(self._lengths)
        is_swept = np.array([setting.swept for setting in block.settings])
        parts, may_shrink = [], block.sample or block.untiled_kernels
        for start in range(0, size, _CHUNK_POINTS):
            stop = min(start + _CHUNK_POINTS, size)
            points = np.arange(start, stop, dtype=np.min_scalar_type(size))
            tile = self._at(points, _TILE)
            is_listed = (tile != _AS_IT_IS) & (tile <= self._tile_counts[self._context(points)])
            points = points[is_listed & is_swept[self._at(points, _SETTING)]]
            if block.where is not None and len(points):
                points = points[self._meet_where(connection, points)]
            parts.append(self._sampled(connection, self._with_untiled_once(points)))
            if not may_shrink and sum(map(len, parts)) > MAX_TRIALS:
                break  # the job will be refused, and the rest would only take memory
        points = np.concatenate(parts)
        if len(parts) > 1 and may_shrink:
            points = self._sampled(connection, np.unique(points))  # a problem may span two chunks
        return self._with_baselines(points) if block.like.runs_as_written else points

    def _meet_where(self, connection: Connection, points: np.ndarray) -> np.ndarray:
        block, settings = self.block, self._at(points, _SETTING)
        choices = {
            "device": (list(block.devices), self._at(points, _DEVICE)),
            "kernel": (list(block.kernels), self._at(points, _KERNEL)),
            "dtype": ([setting.dtype for setting in block.settings], settings),
            "loop_order": (self._orders, self._at(points, _ORDER)),
        }
        for name in block.like.params:
            values = [setting.typed[name] for setting in block.settings]
            choices[where.param_name(block, name)] = values, settings
        each = Configurations(self._tile_sizes(points), choices)
        return where.keeps(connection, block, self._shape_sizes(points), each)

    def _with_untiled_once(self, points: np.ndarray) -> np.ndarray:
        """A kernel with no tile has nothing to sweep, so its points of a problem become one."""
        if not (untiled := self.block.untiled_kernels):
            return points
        is_untiled = np.isin(list(self.block.kernels), untiled)[self._at(points, _KERNEL)]
        return np.union1d(points[~is_untiled], self._as_it_is(points[is_untiled]))

    def _with_baselines(self, points: np.ndarray) -> np.ndarray:
        """Adds the kernel as written to each problem that has a point."""
        block, baselines = self.block, self._as_it_is(points)
        if block.tiles == ((),) and block.natural_order in block.loop_orders:
            # The sweep itself names the baseline, as its only tile in the natural order.
            swept = baselines + self._stride(_TILE) + block.loop_orders.index(block.natural_order)
            points = np.setdiff1d(points, swept)
        return np.union1d(points, baselines)

    def _sampled(self, connection: Connection, points: np.ndarray) -> np.ndarray:
        """The texts that are hashed must never change, or a job would name other trials."""
        block = self.block
        if block.sample is None:
            return points
        keys = [setting.configuration_key for setting in block.settings]
        sizes = {
            f"size{number}": pa.array(column, mask=column == 0)
            for number, column in enumerate(self._tile_sizes(points).T)
        }
        columns = {
            "point": points,
            "problem": self._problem_of(points),
            "kernel": pa.array(list(block.kernels)).take(self._at(points, _KERNEL)),
            "loop_order": pa.array(self._orders).take(self._at(points, _ORDER)),
            "params": pa.array(keys).take(self._at(points, _SETTING)),
        }
        connection.register("points", pa.table(columns | sizes))
        tile = f"concat_ws(',', {', '.join(sizes)})"
        draw = f"md5_number(concat_ws('|', '{self._seed}', kernel, {tile}, loop_order, params))"
        return connection.sql(
            f"""SELECT point FROM points
                QUALIFY row_number() OVER (PARTITION BY problem ORDER BY {draw}) <= {block.sample}
                ORDER BY point"""
        ).fetchnumpy()["point"]

    def _problem_of(self, points: np.ndarray) -> np.ndarray:
        """For each point, that of its problem's first kernel as it is, with no param chosen."""
        settings = self._at(points, _SETTING)
        contexts = self._context(points) - settings + self._base_settings[settings]
        return contexts * self._stride(_SETTING)

    def _as_it_is(self, points: np.ndarray) -> np.ndarray:
        """One point for each problem and kernel among these, in which nothing is chosen."""
        kernels = self._at(points, _KERNEL) * self._stride(_KERNEL)
        return np.unique(self._problem_of(points) + kernels)

    def _stride(self, axis: int) -> int:
        return prod(self._lengths[axis + 1 :])

    def _at(self, points: np.ndarray, axis: int) -> np.ndarray:
        """Each point's position on one axis."""
        positions = points // self._stride(axis) % self._lengths[axis]
        if axis == _ORDER:  # the last of `_orders` is the natural one
            positions[self._at(points, _TILE) == _AS_IT_IS] = len(self._orders) - 1
        return positions

    def _context(self, points: np.ndarray) -> np.ndarray:
        return points // self._stride(_SETTING)

    def _values(self, values: Sequence, points: np.ndarray, axis: int) -> Iterator:
        return map(values.__getitem__, self._at(points, axis).tolist())

    def _shape_sizes(self, points: np.ndarray) -> np.ndarray:
        return self._shapes[self._at(points, _SHAPE)]

    def _tile_sizes(self, points: np.ndarray) -> np.ndarray:
        """A row for each point, padded with zeros. One with no tile has only zeros."""
        tile = self._at(points, _TILE)
        sizes = self._tiles[self._tile_starts[self._context(points)] + np.maximum(tile, 1) - 1]
        sizes[tile == _AS_IT_IS] = 0
        return sizes

    def _check_size(self, count: int, key: str) -> None:
        if count > MAX_POINTS:
            raise self.block.error(
                key,
                f"the sweep has at least {count:,} points before `where` and `sample`; "
                f"the limit is {MAX_POINTS:,}, so use coarser steps",
            )


def _auto_tiles(block: Block, contexts: int) -> Iterator[list[Tile]]:
    """The kernel's proposals for each device, shape and setting in turn."""
    if contexts > MAX_AUTO_SEARCHES:
        raise block.error(
            "tiles",
            f"auto tiles for {contexts:,} combinations of device, shape, dtype and params; "
            f"the limit is {MAX_AUTO_SEARCHES:,}, so list the tiles or give a grid",
        )
    for device, shape, setting in product(block.devices.values(), block.shapes, block.settings):
        case = Case(shape, setting.dtype, setting.params, (), block.natural_order)
        proposed = kernel_for(block.like, case).auto_tiles(case, device.chip)
        if not (tiles := list(dict.fromkeys(proposed))):
            raise block.error(
                "tiles",
                f"no tile is legal for {list(shape)} {setting.dtype} on {device.name} with "
                "these params; give one tile to see the reason",
            )
        yield tiles


def _base_settings(settings: Sequence[Setting]) -> np.ndarray:
    """For each setting, its problem's setting that chooses no param, or else its first."""
    bases: dict[tuple[str, str], int] = {}
    for number, setting in enumerate(settings):
        problem = setting.dtype, setting.problem_key
        if problem not in bases or not setting.configuration_key:
            bases[problem] = number
    return np.array([bases[setting.dtype, setting.problem_key] for setting in settings])


def _chunks(points: np.ndarray, size: int) -> Iterator[np.ndarray]:
    return (points[start : start + size] for start in range(0, len(points), size))
