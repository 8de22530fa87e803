"""A folder of results."""

import os
import re
import secrets
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import itemgetter
from pathlib import Path
from typing import Any, Protocol, TypeVar

import duckdb
import pyarrow as pa
from duckdb import DuckDBPyConnection as Connection

from farm.base.errors import InputError, unknown_word
from farm.base.source import digest
from farm.store import live, reuse, sources, standings, totals, upkeep
from farm.store.eras import IS_TRACED
from farm.store.folder import Folder, span, write_parquet
from farm.store.schema import (
    COMPILATION_SCHEMA,
    COMPILED_CODE,
    DISPATCH_SCHEMA,
    RESULT_SCHEMA,
    RUN_SCHEMA,
    TOTAL_SCHEMA,
)
from farm.store.sql import UnreadableError, connect, literal, scan
from farm.store.standings import IS_VERDICT
from farm.store.views import DEFINITIONS, VIEWS, superseded_in
from farm.store.writer import RunWriter

T = TypeVar("T")
Params = Sequence[Any] | Mapping[str, Any]

# With these words, a query can reach a view without naming it.
_CATALOG_WORDS = r"\b(show|describe|pragma|information_schema|duckdb_|sqlite_|pg_|query)"
_MISTAKES = (duckdb.ParserException, duckdb.CatalogException, duckdb.BinderException)


class Ask(Protocol):
    def __call__(self, sql: str, params: Params = ()) -> pa.Table: ...


class _QueryError(UnreadableError, InputError):
    """The query is at fault, unless a file proves to be damaged."""


class Store:
    """The store at `path`, else $FARM_STORE, else ./farm-results. Only a run creates it."""

    def __init__(self, path: str | Path | None = None) -> None:
        chosen = path or os.environ.get("FARM_STORE") or "farm-results"
        self.path = Path(os.path.expanduser(chosen)).absolute()
        self._folder = Folder(self.path)
        self._folder.check_format()
        self._index = reuse.PartIndex()

    @property
    def damaged(self) -> list[Path]:
        """The files that have been found damaged and left out so far."""
        return self._folder.damaged

    @property
    def logs(self) -> Path:
        """The folder of detached runs' warnings and errors."""
        return self.path / "logs"

    def query(self, sql: str, params: Params = ()) -> pa.Table:
        """Run SQL over the views, with values for its `?` or `$name` placeholders.

        Returns the last statement's rows. Bad SQL raises InputError.
        """
        return self._examine(None, _named_in(sql), lambda ask: ask(sql, params))

    def examine(self, run_id: str, read: Callable[[Ask], T]) -> T:
        """Call `read` with a function like `query`, whose calls share their tables and rows.

        It has the views `history` and `runs` of this run alone, and opens no other run's parts.
        """
        return self._examine(run_id, ("history", "runs"), read)

    def standings(self, run_id: str | None, read: Callable[[Ask], T]) -> T:
        """Like `examine`, with the `standings` of one run, or of the store if `run_id` is None."""
        return self._examine(run_id, ["results"] * (run_id is None) + ["standings"], read)

    def _examine(self, run_id: str | None, views: Sequence[str], read: Callable[[Ask], T]) -> T:
        ranks = "standings" in views or any(
            "checked.results" in DEFINITIONS.get(name, "") for name in views
        )

        def attempt() -> T:
            with connect() as connection:
                parts = self._open_files(connection, run_id, with_verdicts=ranks)
                if run_id and "standings" in views:
                    for name, rows in totals.sources(self._folder, parts, run_id).items():
                        connection.execute(f"CREATE VIEW {name} AS FROM {rows}")
                for name in views:
                    if name == "standings":
                        _define_standings(connection, run_id)
                    elif name == "totals":
                        connection.execute(
                            f"CREATE VIEW totals AS {totals.view(self._folder, parts)}"
                        )
                    elif name == "sources":
                        connection.execute(f"CREATE VIEW sources AS {sources.view(self._folder)}")
                    else:
                        connection.execute(f"CREATE VIEW {name} AS {DEFINITIONS[name]}")
                return read(partial(_query, connection))

        return self._folder.reading(attempt)

    def resolve_run(self, name: str = "latest") -> str:
        """The id of the run named by an id, a unique prefix, `latest` or `latest~N`.

        `latest` passes over the runs that exports made, since the user never submitted those.
        """
        export_of = self._folder.reading(self._exported_runs)
        if not (ids := list(export_of)):
            raise InputError(f"the store {self.path} has no runs yet")
        word = name.strip().lower()
        if latest := re.fullmatch(r"latest(?:~([0-9]{1,9}))?", word):
            ids = [run_id for run_id in ids if not export_of[run_id]] or ids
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

    def reusable_rows(
        self, fingerprints: Collection[str], *, verify: bool, job: str | None = None
    ) -> pa.Table:
        """The stored rows of the trials that need not run again. Pass thousands at a time.

        With `verify`, an unchecked row does not count. Measured rows count only if `job` was
        interrupted.
        """

        def read() -> pa.Table:
            parts = self._folder.files("results")
            if not parts:
                return reuse.NOTHING
            resumed = reuse.interrupted_runs(self._folder.files("runs"), job)
            with connect() as connection:
                wanted = list(fingerprints)
                return reuse.find(connection, self._index, parts, wanted, resumed, verify=verify)

        return self._folder.reading(read)

    def traced_rows(self, fingerprints: Collection[str], *, verify: bool) -> list[dict[str, Any]]:
        """The rows that these trials of users' kernels keep, if tracing again bears them out."""

        def read() -> list[dict[str, Any]]:
            with connect() as connection:
                parts = self._folder.files("results")
                return reuse.find_traced(
                    connection, self._index, parts, fingerprints, verify=verify
                )

        return self._folder.reading(read)

    def start_run(
        self,
        job: str,
        *,
        text: str,
        planned: int,
        path: Path | None = None,
        notes: Sequence[str] = (),
        left_out: Sequence[str] = (),
        untimed: Sequence[str] = (),
        has_counts: bool = False,
        export_of: str | None = None,
    ) -> RunWriter:
        """Record a new run of the job with this name, text, number of trials and file.

        Its summary will show `notes` and `left_out`, and with `has_counts` lead with its step.
        The `untimed` layers leave that step incomplete.
        `export_of` is the id of the run whose export needs these trials.
        """
        after_ns = self._folder.reading(self._newest_ns)
        remarks = {"notes": notes, "left_out": left_out, "untimed": untimed}
        return RunWriter(
            self._folder, job, text, path, planned, after_ns, remarks, has_counts, export_of
        )

    def settle(self, run: RunWriter) -> None:
        """Fix an ending run's totals, by the verdicts that the store holds now."""
        run.flush()
        others = (span(part).run_id != run.run_id for part in self._folder.listing("results"))
        if any(others) or self._folder.listing("compilations"):
            run.write_totals(self._totals_now(run.run_id))

    def _totals_now(self, run_id: str) -> pa.Table:
        return self.standings(run_id, lambda ask: ask(totals.of_standings("standings")))

    def record_compilations(self, run_id: str, verdicts: Sequence[Mapping[str, Any]]) -> None:
        """Store compilers' verdicts on trials of a run, except those that stand already.

        They go when that run is removed. Its totals follow a refusal, or the end of one.
        """
        states = self.examine(run_id, lambda ask: ask("FROM runs"))["state"].to_pylist()
        if not states:  # its trials were not kept either
            return
        stored = self.query("FROM compilations").to_pylist()
        code_of = itemgetter(*COMPILED_CODE)
        newest = {code_of(row): row for row in stored}
        now_ns = max([time.time_ns(), *(row["recorded_ns"] + 1 for row in stored[-1:])])
        new, has_refusals = list[dict[str, Any]](), False
        for verdict in verdicts:
            earlier = newest.get(code_of(verdict), {"compiled": True})
            has_refusals |= not (earlier["compiled"] and verdict["compiled"])
            if any(earlier.get(name) != verdict[name] for name in ("compiled", "compiler")):
                new.append({**verdict, "run_id": run_id, "recorded_ns": now_ns + len(new)})
        with self._folder.submitting():
            if new:
                rows = pa.Table.from_pylist(new, COMPILATION_SCHEMA)
                name = f"compilations/{run_id}.{secrets.token_hex(8)}.parquet"
                self._folder.write(name, partial(write_parquet, rows))
            if has_refusals and states != ["running"]:  # or else it settles as it ends
                rows = self._totals_now(run_id).cast(TOTAL_SCHEMA)
                self._folder.write(f"totals/{run_id}.parquet", partial(write_parquet, rows))

    def record_dispatch(self, run_id: str, topic: str, ranges: Sequence[Mapping[str, Any]]) -> None:
        """Keep a dispatch table of a run, in place of an earlier one on the same `topic`."""
        numbered = [{**row, "run_id": run_id, "position": at} for at, row in enumerate(ranges)]
        rows = pa.Table.from_pylist(numbered, DISPATCH_SCHEMA)
        stored = [row for row in self.dispatches(run_id) if row["command"] == ranges[0]["command"]]
        if stored != rows.to_pylist():
            with self._folder.submitting():
                name = f"dispatches/{run_id}.{digest(topic)[:16]}.parquet"
                self._folder.write(name, partial(write_parquet, rows))

    def dispatches(self, run_id: str) -> list[dict[str, Any]]:
        """The ranges of the run's dispatch tables, one table after another."""

        def read() -> list[dict[str, Any]]:
            files = [f for f in self._folder.files("dispatches") if f.name.startswith(f"{run_id}.")]
            if not files:
                return []
            with connect() as connection:
                sql = f"FROM {scan(files, DISPATCH_SCHEMA)} ORDER BY command, position"
                return _query(connection, sql).to_pylist()

        return self._folder.reading(read)

    def cancel(self, run_id: str) -> bool:
        """Ask a run to stop, and wait until its rows are stored. False if it was not running."""
        return live.cancel(self._folder, run_id)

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

    def _exported_runs(self) -> dict[str, str | None]:
        """Each run's `export_of`, by id and newest first."""
        with connect() as connection:
            runs = scan(self._folder.files("runs"), RUN_SCHEMA)
            sql = f"SELECT run_id, export_of FROM {runs} ORDER BY started_at DESC, run_id"
            return dict(connection.execute(sql).fetchall())

    def _newest_ns(self) -> int:
        with connect() as connection:
            results = scan(self._folder.files("results"), RESULT_SCHEMA)
            runs = scan(self._folder.files("runs"), RUN_SCHEMA)
            [(newest_ns,)] = connection.execute(
                f"""SELECT greatest(0, (SELECT max(recorded_ns) FROM {results}),
                                    (SELECT epoch_ns(max(started_at)) + 1000 FROM {runs}))"""
            ).fetchall()
        return int(newest_ns)

    def _open_files(
        self, connection: Connection, run_id: str | None, with_verdicts: bool
    ) -> list[Path]:
        """Returns the parts of `stored.results`."""
        # Parts are listed before runs: a run's file is written first, so no row lacks its run.
        parts, only = self._folder.files("results"), ""
        connection.execute("CREATE SCHEMA stored; CREATE SCHEMA checked")
        compilations = scan(self._folder.files("compilations"), COMPILATION_SCHEMA)
        connection.execute(f"CREATE VIEW stored.compilations AS FROM {compilations}")
        if with_verdicts:
            # `checked.results` has every run's verdicts and traced rows. Most parts hold none, and
            # are left out.
            wanted = f"{IS_VERDICT} OR {IS_TRACED}"
            rows = scan(parts, RESULT_SCHEMA, with_filename=True)
            found = connection.execute(f"SELECT DISTINCT filename FROM {rows} WHERE {wanted}")
            rows = scan(sorted(Path(name) for (name,) in found.fetchall()), RESULT_SCHEMA)
            connection.execute(f"CREATE VIEW checked.results AS FROM {rows} WHERE {wanted}")
            runs = scan(self._folder.files("runs"), RUN_SCHEMA)
            connection.execute(f"CREATE VIEW checked.runs AS FROM {runs}")
        if run_id is not None:
            parts = [part for part in parts if span(part).run_id == run_id or span(part).first < 0]
            only = f"WHERE run_id = {literal(run_id)}"
        results, runs = scan(parts, RESULT_SCHEMA), scan(self._folder.files("runs"), RUN_SCHEMA)
        connection.execute(f"CREATE VIEW stored.results AS FROM {results} {only}")
        # The order matters: list the runs' files, test their locks, and only then read the files.
        # Otherwise a run that starts or finishes meanwhile would look interrupted.
        runs = live.with_states(runs, self._folder)
        connection.execute(f"CREATE VIEW stored.runs AS FROM ({runs}) {only}")
        return parts


def _define_standings(connection: Connection, run_id: str | None) -> None:
    if run_id is None:
        connection.execute(f"CREATE VIEW standings AS {standings.OF_STORE}")
        return
    connection.execute(
        f"""CREATE TABLE superseded AS {superseded_in("stored.results")};
        CREATE VIEW history AS FROM stored.results ANTI JOIN superseded USING (recorded_ns);
        {standings.DEFINE_FOR_RUN}"""
    )


def _named_in(sql: str) -> list[str]:
    """The views that a query may need. Defining them all takes longer than most queries."""
    if re.search(_CATALOG_WORDS, sql.lower()):
        return list(VIEWS)
    return [name for name in VIEWS if name in ("history", "results") or name in sql.lower()]


def _query(connection: Connection, sql: str, params: Params = ()) -> pa.Table:
    try:
        if not connection.extract_statements(sql):
            raise InputError(f"the query is empty. Views: {', '.join(VIEWS)}")
        rows = connection.sql(sql, params=params or None)
        return pa.table({}) if rows is None else _with_plain_integers(rows.to_arrow_table())
    except _MISTAKES as error:
        raise InputError(_explain(error)) from None
    except (duckdb.Error, pa.ArrowException, OSError, UnicodeError) as error:
        raise _QueryError(_explain(error)) from None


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
