"""Lists a small block's points in Python, as its query would. A job may have thousands of blocks,
and a query takes tens of milliseconds however few its points are."""

from collections.abc import Iterator
from hashlib import md5
from itertools import compress, product
from typing import Any, NamedTuple

import duckdb
import pyarrow as pa

from farm.jobs import where
from farm.jobs.block import Block
from farm.jobs.cross_product import (
    CrossProduct,
    setting_columns,
    shapes_of,
    tile_columns,
    tile_key,
    tile_of,
)
from farm.jobs.grids import Grid

# A device, a shape's key, a setting's number, a kernel, a tile's key and a loop order.
Row = tuple[str, str, int, str, str, str]


class _Point(NamedTuple):
    """Points sort into the order of their trials."""

    device_at: int
    shape_at: int
    setting_at: int
    kernel_at: int
    tile_at: int
    order_at: int
    tile: str
    loop_order: str


class SmallProducts:
    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._conditions: dict[object, str] = {}  # checking one takes longer than applying it

    def rows(self, its: CrossProduct) -> list[Row]:
        """The points that `where` and `sample` keep, in order."""
        block, points = its.block, list(_points(its))
        if block.where is not None:
            if its.kept_by_where is None:
                its.kept_by_where = self._kept_by_where(block, points)
            points = list(compress(points, its.kept_by_where))
        if block.like.takes_tile:
            tiled = [kernel.takes_tile for kernel in block.kernels.values()]
            once = _baselines(block, [point for point in points if not tiled[point.kernel_at]])
            points = [point for point in points if tiled[point.kernel_at]] + once
        if block.sample is not None:
            points = _sample(block, points, its.seed)
        if block.like.runs_as_written:
            points = [p for p in points if not _is_baseline(block, p)] + _baselines(block, points)
        devices, kernels = list(block.devices), list(block.kernels)
        shapes = [",".join(map(str, shape)) for shape in shapes_of(block)]
        return [
            (devices[device_at], shapes[shape_at], setting_at, kernels[kernel_at], tile, order)
            for device_at, shape_at, setting_at, kernel_at, _, _, tile, order in sorted(points)
        ]

    def _kept_by_where(self, block: Block, points: list[_Point]) -> bytes:
        table = _table(block, points)
        key = block.where, block.is_measured, *table.schema.names, *table.schema.types
        if key not in self._conditions:
            self._connection.register("points", table)
            self._conditions[key] = where.condition(self._connection, block, "points")
        # DuckDB's time grows with the columns, so it gets only those that the condition may name.
        text = f"_at {self._conditions[key].lower()}"
        named = [at for at, name in enumerate(table.column_names) if name.lower() in text]
        self._connection.register("points", table.select(named))
        kept = self._connection.execute(f"SELECT _at FROM points WHERE {self._conditions[key]}")
        flags = bytearray(len(points))
        for (at,) in kept.fetchall():
            flags[at] = True
        return bytes(flags)


def _points(its: CrossProduct) -> Iterator[_Point]:
    block, form = its.block, its.block.like.tile_form
    tiles = block.tiles.tiles(form) if isinstance(block.tiles, Grid) else block.tiles or ()
    keys = [tile_key(form, tile) for tile in tiles]
    shapes = [at for at, _ in enumerate(shapes_of(block))]
    swept = [at for at, setting in enumerate(block.settings) if setting.swept]
    for context in product(range(len(block.devices)), shapes, swept):
        for kernel_at, (tile_at, tile), (order_at, order) in product(
            range(len(block.kernels)),
            enumerate(keys or its.auto_tile_keys(*context)),
            enumerate(block.loop_orders),
        ):
            yield _Point(*context, kernel_at, tile_at, order_at, tile, order)


def _table(block: Block, points: list[_Point]) -> pa.Table:
    """What `where` sees of each point."""
    devices, kernels, listed = list(block.devices), list(block.kernels), list(shapes_of(block))
    shapes = [listed[point.shape_at] for point in points]
    sizes = dict(zip(block.op.shape_axes(block.rank), zip(*shapes, strict=True), strict=True))
    settings_at = pa.array([point.setting_at for point in points], pa.int64())
    settings = pa.table(setting_columns(block)).take(settings_at)
    form = block.like.tile_form
    columns: dict[str, Any] = {
        "device": pa.array([devices[point.device_at] for point in points], pa.string()),
        "shape": pa.array(shapes, pa.list_(pa.int64())),
        **{
            name: pa.array(sizes.get(axis, [None] * len(points)), pa.int64())
            for axis, name in where.shape_names(block).items()
        },
    }
    later = {
        "kernel": pa.array([kernels[point.kernel_at] for point in points], pa.string()),
        "loop_order": pa.array([point.loop_order for point in points], pa.string()),
        **tile_columns(form, [tile_of(form, point.tile) for point in points]),
        "_at": pa.array(range(len(points)), pa.int64()),
    }
    # A user's param may be named like another column, so the names are not merged in a dict.
    names = [*columns, *settings.column_names, *later]
    return pa.table([*columns.values(), *settings.columns, *later.values()], names=names)


def _problem(block: Block, setting_at: int) -> tuple[str, str]:
    return block.settings[setting_at].dtype, block.settings[setting_at].problem_key


def _is_baseline(block: Block, point: _Point) -> bool:
    chosen = point.tile or block.settings[point.setting_at].configuration_key
    return not chosen and point.loop_order == block.natural_order


def _baselines(block: Block, points: list[_Point]) -> list[_Point]:
    """For each problem and kernel of these points, the point at which nothing is chosen."""
    settings = enumerate(block.settings)
    plain = {_problem(block, at): at for at, its in settings if not its.configuration_key}
    places = {
        (point.device_at, point.shape_at, plain[_problem(block, point.setting_at)], point.kernel_at)
        for point in points
    }
    return [_Point(*place, -1, -1, "", block.natural_order) for place in places]


def _sample(block: Block, points: list[_Point], seed: int) -> list[_Point]:
    kernels = list(block.kernels)

    def lot(point: _Point) -> int:
        chosen = block.settings[point.setting_at].configuration_key
        text = f"{seed}|{kernels[point.kernel_at]}|{point.tile}|{point.loop_order}|{chosen}"
        return int.from_bytes(md5(text.encode(), usedforsecurity=False).digest(), "little")

    problems: dict[object, list[_Point]] = {}
    for point in sorted(points, key=lot):
        problem = point.device_at, point.shape_at, _problem(block, point.setting_at)
        problems.setdefault(problem, []).append(point)
    return [point for its in problems.values() for point in its[: block.sample]]
