"""Count a job's trials and stream them, without ever holding them all in Python."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from itertools import chain, groupby
from operator import itemgetter
from typing import Any

import duckdb

from farm.base.allowance import usable_memory_bytes
from farm.devices.trial import Trial
from farm.jobs import identity, where
from farm.jobs.block import Block
from farm.jobs.cross_product import CrossProduct, query, tile_of
from farm.ops.case import Case
from farm.ops.tile_forms import Tile, TileForm, tile_text

MAX_TRIALS = 10_000_000

_BATCH_POINTS = 200_000  # consecutive products are expanded together, up to this many points
_MOST_SQL_BYTES = 4 * 10**9
_FETCH_ROWS = 10_000
_KEY = """concat_ws(
    '|', _op, device, _shape, _problem_key, kernel, _tile, loop_order, _configuration_key)"""
_COLUMNS = """_product_at, device, _device_at, _shape, _shape_at, _setting_at, _problem_key,
    _configuration_key, kernel, _kernel_at, _tile, _tile_at, loop_order, _order_at"""
_ROWS = """SELECT _product_at, device, _shape, _setting_at, kernel, _tile, loop_order FROM {points}
    ORDER BY _product_at, _device_at, _shape_at, _setting_at, _kernel_at, _tile_at, _order_at"""
_SETTINGS = """SELECT _product_at, device, _shape, _setting_at FROM {points}
    GROUP BY ALL ORDER BY _product_at, min(_device_at), min(_shape_at), _setting_at"""

Batch = list[CrossProduct]
Rows = Iterator[tuple[Any, ...]]


def count(products: Sequence[CrossProduct]) -> int:
    """The number of distinct trials. Raises InputError for a bad `where`, or too many."""
    total = 0
    kept = Counter[Any]()
    with sandbox() as connection:
        selection = _Selection(connection, products)
        for batch in _batches(products):
            try:
                counts = selection.counts(batch)
            except duckdb.Error as error:
                raise where.cannot_evaluate(_block_at_fault(connection, batch), error) from None
            for product, (own, new) in zip(batch, counts, strict=True):
                block = product.block
                kept[block.keys] += own
                total += new
                if total > MAX_TRIALS:
                    raise block.file.error(
                        block.keys,
                        f"this brings the job to {total:,} trials; the limit is {MAX_TRIALS:,}, "
                        "so narrow it with `where` or `sample`",
                    )
    for block in (product.block for product in products):
        if not kept[block.keys]:
            raise block.error("where", f"{block.where!r} is true for no trial of this sweep")
    return total


def trials(products: Sequence[CrossProduct], seed: int) -> Iterator[Trial]:
    """Each trial once, under the first product that has it."""
    with sandbox() as connection:
        selection = _Selection(connection, products)
        for batch in _batches(products):
            points = _points(connection, batch)
            for at, rows in _fetched(connection, _ROWS, selection.unseen(batch, points)):
                yield from trials_at(batch[at].block, rows, seed)
            selection.remember(batch, points)


def own_trials(products: Sequence[CrossProduct], seed: int) -> Iterator[tuple[Block, Trial]]:
    """Each product's trials, whether or not another product has them too."""
    with sandbox() as connection:
        for batch in _batches(products):
            for at, rows in _fetched(connection, _ROWS, _points(connection, batch)):
                block = batch[at].block
                yield from ((block, trial) for trial in trials_at(block, rows, seed))


def kept_settings(products: Sequence[CrossProduct]) -> Iterator[Rows]:
    """For each product in turn: each device, shape's key and setting's number that has a point."""
    with sandbox() as connection:
        for batch in _batches(products):
            found = _fetched(connection, _SETTINGS, _points(connection, batch))
            following = next(found, None)
            for at in range(len(batch)):
                if following and following[0] == at:
                    yield following[1]
                    following = next(found, None)
                else:
                    yield iter(())


def _batches(products: Sequence[CrossProduct]) -> list[Batch]:
    batches: list[Batch] = []
    points = 0
    for product in products:
        points += product.points
        if not batches or points > _BATCH_POINTS:
            batches.append([])
            points = product.points
        batches[-1].append(product)
    return batches


def _points(connection: duckdb.DuckDBPyConnection, batch: Batch) -> str:
    """A relation of the batch's points, valid until the next call. It may repeat a trial."""

    def select(products: dict[int, CrossProduct]) -> str:
        op = batch[min(products)].block.op.name.encode().hex()  # a user's name may hold a quote
        return f"(SELECT '{op}' AS _op, {_COLUMNS} FROM {query(connection, products)})"

    if len(batch) == 1:  # it may be too large to hold
        return select({0: batch[0]})
    by_form: dict[Hashable, dict[int, CrossProduct]] = {}
    for at, product in enumerate(batch):
        by_form.setdefault(product.form, {})[at] = product
    first, *others = by_form.values()
    connection.execute(f"CREATE OR REPLACE TABLE batch AS {select(first)}")
    for products in others:
        connection.execute(f"INSERT INTO batch {select(products)}")
    return "batch"


def _block_at_fault(connection: duckdb.DuckDBPyConnection, batch: Batch) -> Block:
    """DuckDB's error names no block, so the batch is halved until one is left."""
    while len(batch) > 1:
        half = len(batch) // 2
        try:
            _counts(connection, _points(connection, batch[:half]))
            batch = batch[half:]
        except duckdb.Error:
            batch = batch[:half]
    return batch[0].block


def _counts(connection: duckdb.DuckDBPyConnection, points: str) -> Counter[int]:
    found = connection.execute(f"SELECT _product_at, count(*) FROM {points} GROUP BY ALL")
    return Counter(dict(found.fetchall()))


def _fetched(
    connection: duckdb.DuckDBPyConnection, sql: str, points: str
) -> Iterator[tuple[int, Rows]]:
    """The rows of a query that is sorted by `_product_at`, grouped by that first column."""
    connection.execute(sql.format(points=points))
    rows = chain.from_iterable(iter(lambda: connection.fetchmany(_FETCH_ROWS), []))
    for at, group in groupby(rows, itemgetter(0)):
        yield at, map(itemgetter(slice(1, None)), group)


class _Selection:
    """Gives a trial that several sweeps name to the first of them."""

    def __init__(
        self, connection: duckdb.DuckDBPyConnection, products: Sequence[CrossProduct]
    ) -> None:
        self._connection = connection
        self._last = {_family(product): product for product in products}
        self._remembered_families: set[Hashable] = set()
        connection.execute("CREATE TABLE seen (_seen VARCHAR)")

    def counts(self, batch: Batch) -> list[tuple[int, int]]:
        """How many trials each product has, and how many of those no earlier product has."""
        points = _points(self._connection, batch)
        own = new = _counts(self._connection, points)
        if max(own.values(), default=0) <= MAX_TRIALS:
            if (unseen := self.unseen(batch, points)) != points:
                new = _counts(self._connection, unseen)
            self.remember(batch, points)
        return [(own[at], new[at]) for at in range(len(batch))]

    def unseen(self, batch: Batch, points: str) -> str:
        """The batch's points, without those that an earlier product has."""
        families = set(map(_family, batch))
        if families & self._remembered_families:
            points = f"(FROM {points} ANTI JOIN seen ON {_KEY} = _seen)"
        if len(families) < len(batch):
            first = f"min(_product_at) OVER (PARTITION BY {_KEY})"
            points = f"(FROM {points} QUALIFY _product_at = {first})"
        return points

    def remember(self, batch: Batch, points: str) -> None:
        """Stores the batch's keys, if a later batch could have the same trials."""
        families = set(map(_family, batch))
        if not {self._last[family] for family in families} <= set(batch):
            unseen = self.unseen(batch, points)
            self._connection.execute(f"INSERT INTO seen SELECT {_KEY} FROM {unseen}")
            self._remembered_families |= families


def _family(product: CrossProduct) -> Hashable:
    """Only products of one op and rank can share a trial."""
    return product.block.op.name, product.block.rank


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
