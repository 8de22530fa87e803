"""The points of blocks as one SQL query. Columns that start with `_` are hidden from `where`.

A query takes tens of milliseconds however few its points are, and a job may have thousands of
blocks. So blocks that differ only in their values share a query, in which `_product_at` tells
them apart.

`_*_at` columns are positions, which give the order. A shape or a tile travels as its sizes joined
by commas, the same text whether it was listed, proposed by the op or part of a grid.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Sized
from functools import cached_property
from itertools import product
from typing import Any

import duckdb
import numpy as np
import pyarrow as pa

from farm.jobs import where
from farm.jobs.block import Block
from farm.jobs.grids import Grid
from farm.ops.case import Case, Shape
from farm.ops.tile_forms import Tile, TileForm

MAX_POINTS = 100_000_000
MAX_AUTO_SEARCHES = 10_000

_PROBLEM = "_product_at, device, _device_at, _shape, _shape_at, kernel, _kernel_at, _problem_at"
_SETTING = "_setting_at, _problem_key, _configuration_key"
_JOIN_PLAIN_SETTINGS = (
    "JOIN (FROM settings WHERE _configuration_key = '') USING (_product_at, _problem_at)"
)


def tile_key(form: TileForm, tile: Tile) -> str:
    sizes = form.sizes(tile) if tile else {}
    return ",".join(map(str, tile if len(tile) > len(sizes) else sizes.values()))


def tile_of(form: TileForm, key: str) -> Tile:
    if not key:  # a user's kernel keeps its own, and one on the AI CPU has none
        return ()
    sizes, axes = [int(size) for size in key.split(",")], form.all_axes
    if len(sizes) > len(axes):  # a vector tile of too high a rank, for the rules to refuse
        return tuple(sizes)
    return form.from_sizes(dict(zip(axes, sizes, strict=False)))


def shapes_of(block: Block) -> Iterable[Shape]:
    return block.shapes.points() if isinstance(block.shapes, Grid) else block.shapes


def _tile_columns(form: TileForm, tiles: Sequence[Tile]) -> dict[str, Any]:
    sizes = [form.sizes(tile) if tile else {} for tile in tiles]
    columns = {a: pa.array([s.get(a) for s in sizes], pa.int64()) for a in form.all_axes}
    return columns | {"_tile": pa.array([tile_key(form, tile) for tile in tiles], pa.string())}


def query(connection: duckdb.DuckDBPyConnection, products: Mapping[int, "CrossProduct"]) -> str:
    """The points that `where` and `sample` keep, valid until the next call.

    The products must have the same `form`. Their keys become the column `_product_at`.
    """
    first = next(iter(products.values()))
    for name in first.factors.tables:
        tables = [product.factors.tables[name] for product in products.values()]
        owners = np.repeat(list(products), [len(table) for table in tables])
        joined = pa.concat_tables(tables).combine_chunks()
        connection.register("factor", joined.append_column("_product_at", pa.array(owners)))
        # DuckDB orders the joins well only if it has statistics, which it keeps for its own tables.
        connection.execute(f"CREATE OR REPLACE TABLE {_quoted(name)} AS FROM factor")
    points = first.factors.joined
    if first.block.where is not None:
        points = f"(FROM {points} WHERE {where.condition(connection, first.block, points)})"
    return first.narrowed(points)


class CrossProduct:
    """Holds the block's factors, so that `auto` tiles are proposed only once."""

    def __init__(self, block: Block, seed: int) -> None:
        self.block = block
        self.seed = seed
        self._auto_tiles: dict[tuple[int, int, int], pa.Table] = {}
        self._check_points(_size(block.shapes), "shapes")
        contexts = len(block.devices) * _size(block.shapes) * len(block.settings)
        if block.tiles:
            tiles = contexts * _size(block.tiles)
        else:
            self._propose_tiles(contexts)
            tiles = sum(map(len, self._auto_tiles.values()))
        self.points = tiles * len(block.kernels) * len(block.loop_orders)  # before any is dropped
        if block.tiles:
            self._check_points(self.points, "tiles")

    @cached_property
    def factors(self) -> "_Factors":
        return _Factors(self.block, list(self._auto_tiles.values()))

    @cached_property
    def form(self) -> Hashable:
        """Equal for products whose queries have the same text, over tables of the same types."""
        block, tables = self.block, self.factors.tables
        schemas = [
            (name, *table.schema.names, *table.schema.types) for name, table in tables.items()
        ]
        text = self.narrowed(self.factors.joined)
        return block.op.name, block.where, block.is_measured, text, *schemas

    def narrowed(self, points: str) -> str:
        """Applies `sample` to the points, and gives each problem the baselines that it needs."""
        block = self.block
        untiled = [name for name, kernel in block.kernels.items() if not kernel.takes_tile]
        if untiled and block.like.takes_tile:
            points = self._once_per_problem(points, untiled)
        if block.sample is not None:
            points = f"""(SELECT * FROM {points} QUALIFY row_number() OVER (
                PARTITION BY _product_at, _device_at, _shape_at, _problem_at
                ORDER BY md5_number(concat_ws(
                    '|', '{self.seed}', kernel, _tile, loop_order, _configuration_key))
            ) <= {block.sample})"""
        return self._with_baselines(points) if block.like.runs_as_written else points

    def _once_per_problem(self, points: str, kernels: Sequence[str]) -> str:
        """These kernels have nothing to sweep, so all of a problem's points become one."""
        order, listed = self.block.natural_order, f"kernel IN {list(kernels)}"
        return f"""(SELECT {_PROBLEM}, {_SETTING}, _tile, _tile_at, loop_order, _order_at
            FROM {points} WHERE NOT {listed}
            UNION ALL
            SELECT {_PROBLEM}, {_SETTING}, '', -1, '{order}', -1
            FROM (SELECT DISTINCT {_PROBLEM} FROM {points} WHERE {listed})
            {_JOIN_PLAIN_SETTINGS})"""

    def _with_baselines(self, points: str) -> str:
        """Adds the kernel as written to each problem that has a point."""
        order = f"'{self.block.natural_order}'"  # some order of the op's own letters
        return f"""(WITH swept AS MATERIALIZED (
                SELECT {_PROBLEM}, {_SETTING}, _tile, _tile_at, loop_order, _order_at FROM {points})
            FROM swept WHERE _tile <> '' OR _configuration_key <> '' OR loop_order <> {order}
            UNION ALL
            SELECT {_PROBLEM}, {_SETTING}, '', -1, {order}, -1
            FROM (SELECT DISTINCT {_PROBLEM} FROM swept)
            {_JOIN_PLAIN_SETTINGS})"""

    def _propose_tiles(self, contexts: int) -> None:
        block = self.block
        if contexts > MAX_AUTO_SEARCHES:
            raise block.error(
                "tiles",
                f"auto tiles for {contexts:,} combinations of device, shape, dtype and params; "
                f"the limit is {MAX_AUTO_SEARCHES:,}, so list the tiles or give a grid",
            )
        for (device_at, device), (shape_at, shape), (setting_at, setting) in product(
            enumerate(block.devices.values()),
            enumerate(shapes_of(block)),
            enumerate(block.settings),
        ):
            case = Case(shape, setting.dtype, setting.params, (), block.natural_order)
            tiles = list(dict.fromkeys(block.like.auto_tiles(case, device.chip)))
            if not tiles:
                raise block.error(
                    "tiles",
                    f"no tile is legal for {list(shape)} {setting.dtype} on {device.name} with "
                    "these params; give one tile to see the reason",
                )
            context = {"_device_at": device_at, "_shape_at": shape_at, "_setting_at": setting_at}
            columns = {
                name: pa.array([at] * len(tiles), pa.int64()) for name, at in context.items()
            }
            columns["_tile_at"] = pa.array(range(len(tiles)), pa.int64())
            table = pa.table(_tile_columns(block.like.tile_form, tiles) | columns)
            self._auto_tiles[device_at, shape_at, setting_at] = table

    def _check_points(self, count: int, key: str) -> None:
        if count > MAX_POINTS:
            raise self.block.error(
                key,
                f"the sweep has at least {count:,} points before `where` and `sample`; "
                f"the limit is {MAX_POINTS:,}, so use coarser steps",
            )


class _Factors:
    """A small table for each factor of a block, and the SQL that joins them into its points."""

    def __init__(self, block: Block, auto_tiles: Sequence[pa.Table]) -> None:
        self.block = block
        self.tables: dict[str, pa.Table] = {}
        self._add("devices", {"device": _texts(block.devices)}, "_device_at")
        self._add("kernels", {"kernel": _texts(block.kernels)}, "_kernel_at")
        self._add("orders", {"loop_order": _texts(block.loop_orders)}, "_order_at")
        self._add_settings()
        shapes, tiles = self._add_shapes(), self._add_tiles(auto_tiles)
        common = _joined(["devices", shapes, "(FROM settings WHERE _swept)", "kernels", "orders"])
        context = "" if block.tiles else ", _device_at, _shape_at, _setting_at"
        self.joined = f"(FROM {common} JOIN {tiles} USING (_product_at{context}))"

    def _add(self, name: str, columns: Mapping[str, Any], position: str, stride: int = 1) -> None:
        rows = len(next(iter(columns.values())))
        self.tables[name] = pa.table({**columns, position: np.arange(rows) * stride})

    def _add_grid(self, name: str, grid: Grid) -> str:
        """A subquery with each axis that the grid sets, its key `_name` and its `_name_at`."""
        stride = grid.size
        for axis, values in grid.values.items():
            stride //= len(values)
            sizes = {axis: pa.array(values, pa.int64())}
            self._add(f"{name}_{axis}", sizes, f"_{name}_{axis}_at", stride)
        position = " + ".join(f"_{name}_{axis}_at" for axis in grid.values)
        columns = ", ".join(
            f"{_quoted(given)} AS {_quoted(axis)}" for axis, given in grid.source.items()
        )
        key = f"concat_ws(',', {', '.join(map(_quoted, grid.source.values()))})"
        return f"""(SELECT {columns}, {key} AS _{name}, {position} AS _{name}_at, _product_at
            FROM {_joined([f"{name}_{axis}" for axis in grid.values])})"""

    def _add_settings(self) -> None:
        block, settings = self.block, self.block.settings
        problems = [f"{setting.dtype}|{setting.problem_key}" for setting in settings]
        positions = {problem: at for at, problem in enumerate(dict.fromkeys(problems))}
        columns: dict[str, Any] = {
            "dtype": _texts(setting.dtype for setting in settings),
            "_problem_key": _texts(problems),
            "_problem_at": np.array([positions[problem] for problem in problems]),
            "_configuration_key": _texts(setting.configuration_key for setting in settings),
            "_swept": np.array([setting.swept for setting in settings]),
        }
        if block.where is not None:  # nothing else reads the params
            for name in block.like.params:
                values = [setting.typed[name] for setting in settings]
                columns[where.param_name(block, name)] = where.param_column(values)
        self._add("settings", columns, "_setting_at")

    def _add_shapes(self) -> str:
        op, shapes = self.block.op, self.block.shapes
        axes = op.shape_axes(self.block.rank)
        if isinstance(shapes, Grid):
            source = self._add_grid("shape", shapes)
        else:
            columns = dict(zip(axes, np.array(list(shapes), np.int64).T, strict=True))
            keys = _texts(",".join(map(str, shape)) for shape in shapes)
            self._add(source := "shapes", {**columns, "_shape": keys}, "_shape_at")
        names = ", ".join(
            f"{_quoted(axis) if axis in axes else 'NULL::BIGINT'} AS {_quoted(name)}"
            for axis, name in where.shape_names(self.block).items()
        )
        sizes = ", ".join(map(_quoted, axes))
        return f"(SELECT [{sizes}] AS shape, {names}, _shape, _shape_at, _product_at FROM {source})"

    def _add_tiles(self, auto_tiles: Sequence[pa.Table]) -> str:
        form, tiles = self.block.like.tile_form, self.block.tiles
        if isinstance(tiles, Grid):
            unset = [axis for axis in form.all_axes if axis not in tiles.source]
            nulls = "".join(f", NULL::BIGINT AS {axis}" for axis in unset)
            return f"(SELECT *{nulls} FROM {self._add_grid('tile', tiles)})"
        if tiles:
            self._add("tiles", _tile_columns(form, tiles), "_tile_at")
        else:
            self.tables["tiles"] = pa.concat_tables(auto_tiles)
        return "tiles"


def _joined(relations: Sequence[str]) -> str:
    """The cross product of the relations' rows, within each product."""
    return relations[0] + "".join(f" JOIN {other} USING (_product_at)" for other in relations[1:])


def _texts(values: Iterable[str]) -> pa.Array:
    """Arrow is slow to infer a type."""
    return pa.array(list(values), pa.string())


def _size(factor: Grid | Sized) -> int:
    return factor.size if isinstance(factor, Grid) else len(factor)


def _quoted(name: str) -> str:
    """A user's axis may be named like a word of SQL. As a Python name, it holds no quote."""
    return f'"{name}"'
