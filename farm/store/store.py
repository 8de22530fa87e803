"""A folder of results."""

import os
import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from farm.errors import InputError, unknown_word
from farm.store import reuse, upkeep
from farm.store.folder import Folder
from farm.store.schema import RESULT_SCHEMA, RUN_SCHEMA
from farm.store.sql import UnreadableError, connect, scan
from farm.store.views import DEFINITIONS, VIEWS
from farm.store.writer import RunWriter

_MISTAKES = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)


class _QueryError(UnreadableError, InputError):
    """The query is at fault, unless a file proves to be damaged."""


class Store:
    """The store at `path`, else $FARM_STORE, else ./farm-results. Only a run creates it."""

    def __init__(self, path: str | Path | None = None) -> None:
        chosen = path or os.environ.get("FARM_STORE") or "farm-results"
        self.path = Path(os.path.expanduser(chosen)).absolute()
        self._folder = Folder(self.path)
        self._folder.check_format()

    @property
    def damaged(self) -> list[Path]:
        """The files that have been found damaged and left out so far."""
        return self._folder.damaged

    def query(self, sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> pa.Table:
        """Run SQL over the views, with values for its `?` or `$name` placeholders.

        Returns the last statement's rows. Bad SQL raises InputError.
        """
        return self._folder.reading(lambda: self._query(sql, params))

    def _query(self, sql: str, params: Sequence[Any] | Mapping[str, Any]) -> pa.Table:
        with connect() as connection:
            self._create_views(connection)
            try:
                if not connection.extract_statements(sql):
                    raise InputError(f"the query is empty. Views: {', '.join(VIEWS)}")
                rows = connection.sql(sql, params=params or None)
                return pa.table({}) if rows is None else _with_plain_integers(rows.to_arrow_table())
            except _MISTAKES as error:
                raise InputError(_explain(error)) from None
            except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
                raise _QueryError(_explain(error)) from None

    def resolve_run(self, name: str = "latest") -> str:
        """The id of the run named by an id, a unique prefix, `latest` or `latest~N`."""
        ids = self._folder.reading(self._run_ids)
        if not ids:
            raise InputError(f"the store {self.path} has no runs yet")
        word = name.strip().lower()
        if latest := re.fullmatch(r"latest(?:~([0-9]{1,9}))?", word):
            back = int(latest[1] or 0)
            if back >= len(ids):
                raise InputError(f"no run {name!r}: the oldest is latest~{len(ids) - 1}")
            return ids[back]
        matches = [run_id for run_id in ids if word and run_id.startswith(word)]
        if len(matches) > 1:
            raise InputError(f"{name!r} could be any of the runs {', '.join(matches[:10])}")
        if not matches:
            raise InputError(unknown_word("run", name, ["latest", "latest~N", *ids[:5]]))
        return matches[0]

    def reusable(
        self, fingerprints: Collection[str], *, verify: bool, job: str | None = None
    ) -> dict[str, str]:
        """The status of each fingerprint that need not run again. Writes nothing.

        With `verify`, an unchecked row does not count. A call scans the store's fingerprints, so
        pass tens of thousands at a time. Measured rows count only if `job` was interrupted.
        """

        def read() -> dict[str, str]:
            parts = self._folder.files("results")
            if not parts:
                return {}
            resumed = reuse.interrupted_runs(self._folder.files("runs"), job)
            return reuse.statuses(reuse.find(parts, list(fingerprints), resumed, verify=verify))

        return self._folder.reading(read)

    def start_run(
        self, job: str, *, text: str, planned: int, path: Path | None = None
    ) -> RunWriter:
        """Record a new run of the job with this name, text, number of trials and file."""
        return RunWriter(
            self._folder, job, text, path, planned, self._folder.reading(self._newest_ns)
        )

    def remove_run(self, name: str) -> str:
        """Delete the run with this name, and return its id."""
        run_id = self.resolve_run(name)
        if "latest" in name.lower() and any(f.parent.name == "runs" for f in self.damaged):
            raise InputError(f"a damaged run's file leaves {name!r} in doubt; give the run's id")
        with self._folder.upkeep():
            upkeep.remove_run(self._folder, run_id)
        return run_id

    def compact(self) -> tuple[int, int]:
        """Merge small parts, and return how many files there were before and after."""
        self.resolve_run()  # a mistyped path is no store
        with self._folder.upkeep():
            before = len(self._folder.listing("results"))
            upkeep.compact(self._folder)
            return before, len(self._folder.listing("results"))

    def _run_ids(self) -> list[str]:
        with connect() as connection:
            runs = scan(self._folder.files("runs"), RUN_SCHEMA)
            rows = connection.execute(f"SELECT run_id FROM {runs} ORDER BY started_at DESC, run_id")
            return [str(run_id) for (run_id,) in rows.fetchall()]

    def _newest_ns(self) -> int:
        with connect() as connection:
            results = scan(self._folder.files("results"), RESULT_SCHEMA)
            runs = scan(self._folder.files("runs"), RUN_SCHEMA)
            [(newest_ns,)] = connection.execute(
                f"""SELECT greatest(0, (SELECT max(recorded_ns) FROM {results}),
                                    (SELECT epoch_ns(max(started_at)) + 1000 FROM {runs}))"""
            ).fetchall()
        return int(newest_ns)

    def _create_views(self, connection: duckdb.DuckDBPyConnection) -> None:
        # Parts are listed before runs: a run's file is written first, so no row lacks its run.
        results = scan(self._folder.files("results"), RESULT_SCHEMA)
        runs = scan(self._folder.files("runs"), RUN_SCHEMA)
        connection.execute("CREATE SCHEMA stored")
        connection.execute(f"CREATE VIEW stored.results AS {results}")
        connection.execute(f"CREATE VIEW stored.runs AS {runs}")
        for name, definition in DEFINITIONS.items():
            connection.execute(f"CREATE VIEW {name} AS {definition}")


def _explain(error: Exception) -> str:
    if missing := re.search(r'Table with name "?(.*?)"? does not exist', str(error)):
        return unknown_word("view", missing[1], VIEWS)
    return f"the query failed: {str(error).strip()}"


def _with_plain_integers(table: pa.Table) -> pa.Table:
    """DuckDB sums integers into 128 bits, which would reach Python as Decimal."""
    for index, column in enumerate(table.schema):
        if column.type == pa.decimal128(38, 0):
            with suppress(pa.ArrowInvalid):
                table = table.set_column(index, column.name, table.column(index).cast(pa.int64()))
    return table
