"""A block's points as one SQL query. Columns that start with `_` are hidden from `where`.

`_*_at` columns are positions, which give the order. A shape or a tile travels as its sizes joined
by commas, the same text whether it was listed, proposed by the op or part of a grid.
"""

from collections.abc import Iterable, Mapping, Sequence, Sized
from functools import lru_cache
from itertools import product
from typing import Any

import duckdb
import pyarrow as pa

from farm.jobs import where
from farm.jobs.block import Block
from farm.jobs.grids import Grid
from farm.ops.case import Case, Shape
from farm.ops.tile_forms import Tile, TileForm

MAX_POINTS = 100_000_000
MAX_AUTO_SEARCHES = 10_000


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


def tile_columns(form: TileForm, tiles: Sequence[Tile]) -> dict[str, Any]:
    sizes = [form.sizes(tile) if tile else {} for tile in tiles]
    columns = {a: pa.array([s.get(a) for s in sizes], pa.int64()) for a in form.all_axes}
    return columns | {"_tile": pa.array([tile_key(form, tile) for tile in tiles], pa.string())}


def setting_columns(block: Block) -> dict[str, Any]:
    """What `where` sees of each setting."""
    columns = {"dtype": pa.array([setting.dtype for setting in block.settings], pa.string())}
    for name in block.like.params:
        values = (setting.typed[name] for setting in block.settings)
        columns[where.param_name(block, name)] = _param_column(*values)
    return columns


@lru_cache(maxsize=64, typed=True)
def _param_column(*values: Any) -> pa.Array:
    """Arrow is slow to infer a type, and a job's sweeps mostly list the same values."""
    return where.param_column(list(values))


class CrossProduct:
    """Holds the block's factors, so that `auto` tiles are proposed only once."""

    def __init__(self, block: Block, seed: int) -> None:
        self.block = block
        self.seed = seed
        self.kept_by_where: bytes | None = None  # a small product notes a flag for each point
        self._tables: dict[str, pa.Table] = {}  # made for the first query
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

    def auto_tile_keys(self, device_at: int, shape_at: int, setting_at: int) -> list[str]:
        return list(self._auto_tiles[device_at, shape_at, setting_at]["_tile"].to_pylist())

    def query(self, connection: duckdb.DuckDBPyConnection) -> str:
        """The points that `where` and `sample` keep, valid until another block's query."""
        block = self.block
        if not self._tables:
            self._add_factors()
        for name, table in self._tables.items():
            connection.register(name, table)
        join = "CROSS JOIN" if block.tiles else "NATURAL JOIN"
        points = f"""(SELECT * FROM devices CROSS JOIN {self._shapes}
                      CROSS JOIN (FROM settings WHERE _swept)
                      CROSS JOIN kernels CROSS JOIN orders {join} {self._tiles})"""
        if block.where is not None:
            points = self._filtered(connection, points)
        untiled = [name for name, kernel in block.kernels.items() if not kernel.takes_tile]
        if untiled and block.like.takes_tile:
            points = self._once_per_problem(points, untiled)
        if block.sample is not None:
            points = f"""(SELECT * FROM {points} QUALIFY row_number() OVER (
                PARTITION BY _device_at, _shape_at, _problem_at
                ORDER BY md5_number(concat_ws(
                    '|', '{self.seed}', kernel, _tile, loop_order, _configuration_key))
            ) <= {block.sample})"""
        return self._with_baselines(points) if block.like.runs_as_written else points

    def _once_per_problem(self, points: str, kernels: Sequence[str]) -> str:
        """These kernels have nothing to sweep, so all of a problem's points become one."""
        problem = "device, _device_at, _shape, _shape_at, kernel, _kernel_at, _problem_at"
        setting = "_setting_at, _problem_key, _configuration_key"
        order, listed = self.block.natural_order, f"kernel IN {list(kernels)}"
        return f"""(SELECT {problem}, {setting}, _tile, _tile_at, loop_order, _order_at
            FROM {points} WHERE NOT {listed}
            UNION ALL
            SELECT {problem}, {setting}, '', -1, '{order}', -1
            FROM (SELECT DISTINCT {problem} FROM {points} WHERE {listed})
            JOIN (FROM settings WHERE _configuration_key = '') USING (_problem_at))"""

    def _with_baselines(self, points: str) -> str:
        """Adds the kernel as written to each problem that has a point."""
        problem = "device, _device_at, _shape, _shape_at, kernel, _kernel_at, _problem_at"
        setting = "_setting_at, _problem_key, _configuration_key"
        order = f"'{self.block.natural_order}'"  # some order of the op's own letters
        return f"""(WITH swept AS MATERIALIZED (
                SELECT {problem}, {setting}, _tile, _tile_at, loop_order, _order_at FROM {points})
            FROM swept WHERE _tile <> '' OR _configuration_key <> '' OR loop_order <> {order}
            UNION ALL
            SELECT {problem}, {setting}, '', -1, {order}, -1
            FROM (SELECT DISTINCT {problem} FROM swept)
            JOIN (FROM settings WHERE _configuration_key = '') USING (_problem_at))"""

    def _filtered(self, connection: duckdb.DuckDBPyConnection, points: str) -> str:
        return f"(SELECT * FROM {points} WHERE {where.condition(connection, self.block, points)})"

    def _add_factors(self) -> None:
        self._add("devices", {"device": list(self.block.devices)}, "_device_at")
        self._add("kernels", {"kernel": list(self.block.kernels)}, "_kernel_at")
        self._add("orders", {"loop_order": self.block.loop_orders}, "_order_at")
        self._add_settings()
        self._shapes = self._add_shapes()
        self._tiles = self._add_tiles()

    def _add(self, name: str, columns: Mapping[str, Any], position: str) -> None:
        table = pa.table(dict(columns))
        self._tables[name] = table.append_column(position, pa.array(range(len(table)), pa.int64()))

    def _add_grid(self, name: str, grid: Grid) -> str:
        """A subquery with each axis that the grid sets, its key `_name` and its `_name_at`."""
        position = "0"
        for axis, values in grid.values.items():
            self._add(f"{name}_{axis}", {axis: pa.array(values, pa.int64())}, f"_{name}_{axis}_at")
            position = f"({position}) * {len(values)} + _{name}_{axis}_at"
        columns = ", ".join(
            f"{_quoted(given)} AS {_quoted(axis)}" for axis, given in grid.source.items()
        )
        key = f"concat_ws(',', {', '.join(map(_quoted, grid.source.values()))})"
        tables = ", ".join(f"{name}_{axis}" for axis in grid.values)
        return f"(SELECT {columns}, {key} AS _{name}, {position} AS _{name}_at FROM {tables})"

    def _add_settings(self) -> None:
        settings = self.block.settings
        problems = [f"{setting.dtype}|{setting.problem_key}" for setting in settings]
        positions = {problem: at for at, problem in enumerate(dict.fromkeys(problems))}
        columns = {
            "_problem_key": problems,
            "_problem_at": [positions[problem] for problem in problems],
            "_configuration_key": [setting.configuration_key for setting in settings],
            "_swept": [setting.swept for setting in settings],
        }
        self._add("settings", setting_columns(self.block) | columns, "_setting_at")

    def _add_shapes(self) -> str:
        op, shapes = self.block.op, self.block.shapes
        axes = op.shape_axes(self.block.rank)
        if isinstance(shapes, Grid):
            source = self._add_grid("shape", shapes)
        else:
            columns = dict(zip(axes, map(list, zip(*shapes, strict=True)), strict=True))
            keys = [",".join(map(str, shape)) for shape in shapes]
            self._add(source := "shapes", {**columns, "_shape": keys}, "_shape_at")
        names = ", ".join(
            f"{_quoted(axis) if axis in axes else 'NULL::BIGINT'} AS {_quoted(name)}"
            for axis, name in where.shape_names(self.block).items()
        )
        sizes = ", ".join(map(_quoted, axes))
        return f"(SELECT [{sizes}] AS shape, {names}, _shape, _shape_at FROM {source})"

    def _add_tiles(self) -> str:
        form, tiles = self.block.like.tile_form, self.block.tiles
        if isinstance(tiles, Grid):
            unset = [axis for axis in form.all_axes if axis not in tiles.source]
            nulls = "".join(f", NULL::BIGINT AS {axis}" for axis in unset)
            return f"(SELECT *{nulls} FROM {self._add_grid('tile', tiles)})"
        if tiles:
            self._add("tiles", tile_columns(form, tiles), "_tile_at")
        else:
            self._tables["tiles"] = pa.concat_tables(self._auto_tiles.values()).combine_chunks()
        return "tiles"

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
            table = pa.table(tile_columns(block.like.tile_form, tiles) | columns)
            self._auto_tiles[device_at, shape_at, setting_at] = table

    def _check_points(self, count: int, key: str) -> None:
        if count > MAX_POINTS:
            raise self.block.error(
                key,
                f"the sweep has at least {count:,} points before `where` and `sample`; "
                f"the limit is {MAX_POINTS:,}, so use coarser steps",
            )


def _size(factor: Grid | Sized) -> int:
    return factor.size if isinstance(factor, Grid) else len(factor)


def _quoted(name: str) -> str:
    """A user's axis may be named like a word of SQL. As a Python name, it holds no quote."""
    return f'"{name}"'
