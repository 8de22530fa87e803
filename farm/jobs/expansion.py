"""Count a job's trials and stream them, without ever holding them all in Python."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import groupby
from operator import itemgetter
from typing import Any

import duckdb
import pyarrow as pa

from farm.base.allowance import usable_memory_bytes
from farm.devices.trial import Trial
from farm.jobs import identity, where
from farm.jobs.block import Block
from farm.jobs.cross_product import CrossProduct, tile_of
from farm.jobs.small_products import Row, SmallProducts
from farm.ops.case import Case
from farm.ops.tile_forms import Tile, TileForm, tile_text

MAX_TRIALS = 10_000_000

# A query takes as long as listing this many points in Python.
SMALL_POINTS = 2_000

_MOST_SQL_BYTES = 4 * 10**9
_FETCH_ROWS = 10_000
_MOST_RECENT_KEYS = 200_000
_KEY = "concat_ws('|', device, _shape, _problem_key, kernel, _tile, loop_order, _configuration_key)"


def count(products: Sequence[CrossProduct]) -> int:
    """The number of distinct trials. Raises InputError for a bad `where`, or too many."""
    total = 0
    kept: dict[Any, int] = {}
    with sandbox() as connection:
        selection = _Selection(connection, products)
        for product in products:
            block = product.block
            try:
                own, new = selection.count(product)
                total += new
                if total > MAX_TRIALS:
                    raise block.file.error(
                        block.keys,
                        f"this brings the job to {total:,} trials; the limit is {MAX_TRIALS:,}, "
                        "so narrow it with `where` or `sample`",
                    )
            except duckdb.Error as error:
                raise where.cannot_evaluate(block, error) from None
            kept[block.keys] = kept.get(block.keys, 0) + own
    for block in (product.block for product in products):
        if not kept[block.keys]:
            raise block.error("where", f"{block.where!r} is true for no trial of this sweep")
    return total


def trials(products: Sequence[CrossProduct], seed: int) -> Iterator[Trial]:
    with sandbox() as connection:
        selection = _Selection(connection, products)
        for product in products:
            yield from trials_at(product.block, selection.rows(product), seed)


class Listing:
    """Lists a product's own points, whether or not another product has them too."""

    def __init__(self, connection: duckdb.DuckDBPyConnection) -> None:
        self._connection = connection
        self._small = SmallProducts(connection)

    def rows(self, product: CrossProduct) -> Iterable[Row]:
        if product.points <= SMALL_POINTS:
            return self._small.rows(product)
        return _rows(self._connection, product.query(self._connection))

    def settings(self, product: CrossProduct) -> Iterable[tuple[str, str, int]]:
        """Each device, shape's key and setting's number that has a point, in order."""
        if product.points <= SMALL_POINTS:
            return dict.fromkeys(row[:3] for row in self._small.rows(product))
        return _fetched(
            self._connection,
            f"""SELECT device, _shape, _setting_at FROM {product.query(self._connection)}
                GROUP BY ALL ORDER BY min(_device_at), min(_shape_at), _setting_at""",
        )


@contextmanager
def listing() -> Iterator[Listing]:
    with sandbox() as connection:
        yield Listing(connection)


def _rows(connection: duckdb.DuckDBPyConnection, points: str) -> Iterator[Row]:
    return _fetched(
        connection,
        f"""SELECT device, _shape, _setting_at, kernel, _tile, loop_order FROM {points}
            ORDER BY _device_at, _shape_at, _setting_at, _kernel_at, _tile_at, _order_at""",
    )


def _fetched(connection: duckdb.DuckDBPyConnection, sql: str) -> Iterator[Any]:
    connection.execute(sql)
    while rows := connection.fetchmany(_FETCH_ROWS):
        yield from rows


class _Selection:
    """Gives a trial that several sweeps name to the first of them.

    The keys of a family's trials are in a table, but for those of the latest small products.
    """

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, products: Sequence[CrossProduct]
    ) -> None:
        self._connection = connection
        self._small = SmallProducts(connection)
        self._last = {_family(product.block): product.block for product in products}
        self._tables: set[str] = set()
        self._recent_keys: dict[str, set[str]] = {family: set() for family in self._last}

    def count(self, product: CrossProduct) -> tuple[int, int]:
        """How many trials the product has, and how many of them no earlier one has."""
        if product.points <= SMALL_POINTS:
            rows = self._small.rows(product)
            return len(rows), len(self._claim(product.block, rows))
        points = product.query(self._connection)
        own = new = _count(self._connection, points)
        if own <= MAX_TRIALS:
            if (unseen := self._unseen(product.block, points)) != points:
                new = _count(self._connection, unseen)
            self._remember(product.block, points)
        return own, new

    def rows(self, product: CrossProduct) -> Iterator[Row]:
        """The product's trials that no earlier one has."""
        if product.points <= SMALL_POINTS:
            yield from self._claim(product.block, self._small.rows(product))
            return
        points = product.query(self._connection)
        yield from _rows(self._connection, self._unseen(product.block, points))
        self._remember(product.block, points)

    def _claim(self, block: Block, rows: list[Row]) -> list[Row]:
        """Those of a small product's rows that are new, which are then remembered."""
        family = _family(block)
        recent = self._recent_keys[family]
        new = {key: row for row in rows if (key := _key(block, row)) not in recent}
        if new and family in self._tables:
            seen = f"FROM {family} WHERE _seen IN (SELECT unnest(?))"
            for (key,) in self._connection.execute(seen, [list(new)]).fetchall():
                del new[key]
        recent.update(new)
        if len(recent) > _MOST_RECENT_KEYS:
            self._store_recent_keys(family)
        return list(new.values())

    def _store_recent_keys(self, family: str) -> None:
        if recent := self._recent_keys[family]:
            self._connection.register("recent", pa.table({"key": list(recent)}))
            self._insert(family, "FROM recent")
            recent.clear()

    def _unseen(self, block: Block, points: str) -> str:
        self._store_recent_keys(family := _family(block))
        if family not in self._tables:
            return points
        return f"(SELECT * FROM {points} ANTI JOIN {family} ON {_KEY} = _seen)"

    def _remember(self, block: Block, points: str) -> None:
        if block is not self._last[family := _family(block)]:
            self._insert(family, f"SELECT {_KEY} FROM {self._unseen(block, points)}")

    def _insert(self, family: str, keys: str) -> None:
        self._connection.execute(f"CREATE TABLE IF NOT EXISTS {family} (_seen VARCHAR)")
        self._connection.execute(f"INSERT INTO {family} {keys}")
        self._tables.add(family)


def _key(block: Block, row: Row) -> str:
    """The same text as _KEY."""
    device, shape, setting_at, kernel, tile, order = row
    its = block.settings[setting_at]
    problem = f"{device}|{shape}|{its.dtype}|{its.problem_key}"
    return f"{problem}|{kernel}|{tile}|{order}|{its.configuration_key}"


def _family(block: Block) -> str:
    """Only blocks of one op and rank can share a trial."""
    return f"seen_{block.op.name.encode().hex()}_{block.rank}"


@contextmanager
def sandbox() -> Iterator[duckdb.DuckDBPyConnection]:
    """A database that can reach no file, network, extension or Python variable."""
    memory_bytes = min(_MOST_SQL_BYTES, usable_memory_bytes() // 2)
    with duckdb.connect() as connection:
        connection.execute(
            f"""SET enable_progress_bar = false; SET python_enable_replacements = false;
               SET autoinstall_known_extensions = false; SET autoload_known_extensions = false;
               SET temp_directory = ''; SET memory_limit = '{memory_bytes}B';
               SET enable_external_access = false; SET lock_configuration = true"""
        )
        try:
            yield connection
        except RuntimeError as error:
            if isinstance(error.__cause__, KeyboardInterrupt):  # DuckDB wraps Ctrl-C
                raise error.__cause__ from None
            raise


def _count(connection: duckdb.DuckDBPyConnection, points: str) -> int:
    return int(connection.execute(f"SELECT count(*) FROM {points}").fetchall()[0][0])


@lru_cache(maxsize=1 << 17)
def _tile(form: TileForm, key: str) -> tuple[Tile, str]:
    tile = tile_of(form, key)
    return tile, tile_text(tile)


def trials_at(block: Block, rows: Iterable[tuple[Any, ...]], seed: int) -> Iterator[Trial]:
    """A row is a device, a shape's key, a setting's number, a kernel, a tile's key, an order."""
    op, like = block.op, block.like
    circumstances = {
        (device.name, kernel.name): identity.circumstances(
            kernel.digest, device.digest, seed, block.rtol, block.atol
        )
        for device in block.devices.values()
        for kernel in block.kernels.values()
    }
    form, user = like.tile_form, None if like.is_built_in else like
    baseline_order = block.natural_order if like.runs_as_written else None
    for (device, shape_key, setting_at), group in groupby(rows, itemgetter(0, 1, 2)):
        shape, setting = tuple(map(int, shape_key.split(","))), block.settings[setting_at]
        dtype, params = setting.dtype, setting.configuration_key
        problem = base = identity.problem_id(device, op.name, shape, dtype, setting.problem_key)
        if setting.base_key != setting.problem_key:
            base = identity.problem_id(device, op.name, shape, dtype, setting.base_key)
        for _, _, _, kernel, tile_key, order in group:
            tile, text = _tile(form, tile_key)
            trial_id = base_trial_id = identity.trial_id(problem, kernel, text, order, params)
            if base != problem:
                base_trial_id = identity.trial_id(base, kernel, text, order, params)
            yield Trial(
                trial_id=trial_id,
                problem_id=problem,
                base_trial_id=base_trial_id,
                fingerprint=identity.fingerprint(trial_id, circumstances[device, kernel]),
                sweep=block.label,
                device=device,
                op=op.name,
                kernel=kernel,
                case=Case(shape, dtype, setting.params, tile, order),
                seed=seed,
                rtol=block.rtol,
                atol=block.atol,
                timeout_s=block.timeout_s,
                user=user,
                as_written=not (tile or params) and order == baseline_order,
            )
