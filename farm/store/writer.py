"""Write one run. Each run has its own files, so runs can share a store."""

import json
import platform
import secrets
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from datetime import datetime, timedelta
from functools import partial
from importlib.metadata import version
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import pyarrow as pa
import pyarrow.parquet as pq

from farm.store import eras, reuse, sources
from farm.store.folder import Folder, WriteError, write_parquet
from farm.store.live import LiveRun
from farm.store.schema import (
    MEMBER_SCHEMA,
    PLAN_SCHEMA,
    RESULT_SCHEMA,
    RUN_SCHEMA,
    TOTAL_SCHEMA,
    Planned,
)
from farm.store.sql import connect

FLUSH_INTERVAL_S = 3.0
FLUSH_ROWS = 20_000

_COLUMNS = frozenset(RESULT_SCHEMA.names)
_LIBRARIES = ("numpy", "numba", "torch", "ray", "duckdb", "pyarrow")


class RunWriter:
    """Made by `Store.start_run`. Leaving its `with` block keeps every appended row; only
    `finish()` marks the run as finished. Write failures raise FarmError."""

    def __init__(
        self,
        folder: Folder,
        job: str,
        text: str,
        path: Path | None,
        planned: int,
        after_ns: int,
        remarks: Mapping[str, Sequence[str]],  # by column
        has_counts: bool = False,
        export_of: str | None = None,
    ) -> None:
        self.run_id = secrets.token_hex(5)
        self._folder = folder
        self._job = job
        self._last_ns = after_ns
        with _saying_how_to_resume():
            folder.create()
        self._lock = ExitStack()
        self._lock.enter_context(folder.submitting())
        self._earlier_parts = set(folder.listing("results"))
        self._index = reuse.PartIndex()
        self._resumed = folder.reading(lambda: reuse.interrupted_runs(folder.files("runs"), job))
        self._unwritten: list[dict[str, Any]] = []
        self._parts = 0
        self._members: list[tuple[int, str, str]] = []  # not yet written
        self._member_parts = 0
        self._flushed_at_s = time.monotonic()
        versions = {"python": platform.python_version()} | {n: version(n) for n in _LIBRARIES}
        self._run: dict[str, Any] = {
            "run_id": self.run_id,
            "job": job,
            "started_at": self._now(),
            "finished": False,
            "planned": planned,
            "farm_version": version("npu-farm"),
            "versions": json.dumps(versions),
            "job_path": str(path.absolute()) if path else None,
            "job_text": text,
            **{column: list(texts) for column, texts in remarks.items()},
            "has_counts": has_counts,
            "export_of": export_of,
            "changed_kernels": [],
        }
        try:
            with _saying_how_to_resume():
                self.live = self._lock.enter_context(LiveRun(folder, self.run_id))
            self._write_run()
        except WriteError:
            self._lock.close()  # or the caller could not remove a run to make room
            raise

    def __enter__(self) -> "RunWriter":
        return self

    def __exit__(self, *exception: object) -> None:
        with self._lock:
            self.flush()

    def append(self, row: Mapping[str, Any]) -> None:
        """Add a result, by column name. A later row for the same trial supersedes it."""
        if not _COLUMNS.issuperset(row):
            raise ValueError(f"not in the schema: {sorted(set(row) - _COLUMNS)}")
        stamp = {"run_id": self.run_id, "job": self._job, "recorded_ns": self._next_ns()}
        self._unwritten.append({"reused": False, **row, **stamp})
        self.flush_if_due()

    def write_plan(self, problems: Iterable[Planned]) -> None:
        """Record each sweep's problems, before any result."""
        rows = ((*problem, position, self.run_id) for position, problem in enumerate(problems))

        def fill(file: BinaryIO) -> None:
            with pq.ParquetWriter(file, PLAN_SCHEMA) as writer:
                while batch := list(islice(rows, FLUSH_ROWS)):
                    writer.write_table(_table(batch, PLAN_SCHEMA))

        with _saying_how_to_resume():
            self._folder.write(f"plans/{self.run_id}.parquet", fill)

    def write_sources(self, files: Iterable[sources.SourceFile]) -> None:
        """Record the users' files that the run's trials will run, before any result."""
        with _saying_how_to_resume():
            sources.write(self._folder, self.run_id, files)

    def add_member(self, sweep_index: int, trial_id: str) -> None:
        """Record that this sweep names this trial, of a problem that another sweep names too."""
        self._members.append((sweep_index, trial_id, self.run_id))
        if len(self._members) >= FLUSH_ROWS:
            self._write_members()

    def write_totals(self, totals: pa.Table) -> None:
        self._write(f"totals/{self.run_id}", totals.cast(TOTAL_SCHEMA))

    def reuse_rows(self, sweeps: Mapping[str, str], *, verify: bool) -> pa.Table:
        """Copy into this run what `Store.reusable_rows` finds, and return the same.

        `sweeps` maps each fingerprint to its sweep's label. A call writes one part, so pass
        thousands at a time.
        """
        if not self._earlier_parts:
            return reuse.NOTHING
        return self._folder.reading(lambda: self._reuse(sweeps, verify))

    def traced_rows(self, fingerprints: Collection[str], *, verify: bool) -> list[dict[str, Any]]:
        """As `Store.traced_rows`, among the rows that were there before this run."""

        def read() -> list[dict[str, Any]]:
            with connect() as connection:
                parts = self._earlier()
                return reuse.find_traced(
                    connection, self._index, parts, fingerprints, verify=verify
                )

        return self._folder.reading(read) if self._earlier_parts else []

    def last_traced_rows(self, source_digests: Collection[str]) -> list[dict[str, Any]]:
        """A few rows of each user's kernel with one of these digests, from its last run before."""

        def read() -> list[dict[str, Any]]:
            with connect() as connection:
                return eras.last_rows(connection, self._earlier(), source_digests)

        return self._folder.reading(read) if self._earlier_parts and source_digests else []

    def note_change(self, op: str, kernel: str, source_digest: str) -> None:
        """Record that something which this kernel or op reads has changed since its last run."""
        self._run["changed_kernels"].append(f"{op}|{kernel}|{source_digest}")
        self._write_run()

    def _earlier(self) -> list[Path]:
        return [part for part in self._folder.files("results") if part in self._earlier_parts]

    def _reuse(self, sweeps: Mapping[str, str], verify: bool) -> pa.Table:
        with connect() as connection:
            found = reuse.find(
                connection, self._index, self._earlier(), list(sweeps), self._resumed, verify=verify
            )
            if not len(found):
                return found
            labels = [sweeps[fingerprint] for fingerprint in found["fingerprint"].to_pylist()]
            rows = reuse.copies(connection, found, labels, self.run_id, self._job, self._next_ns())
        self._last_ns += len(rows)
        self._write_part(rows)
        return found

    def flush_if_due(self) -> None:
        """Call this while waiting too, so that a slow trial holds no finished row back."""
        waited_s = time.monotonic() - self._flushed_at_s
        if len(self._unwritten) >= FLUSH_ROWS or waited_s >= FLUSH_INTERVAL_S:
            self.flush()

    def flush(self) -> None:
        """Make the appended rows durable and visible to queries."""
        self._write_members()
        if self._unwritten:
            self._write_part(pa.Table.from_pylist(self._unwritten, RESULT_SCHEMA))
            self._unwritten = []
        self._flushed_at_s = time.monotonic()

    def finish(self, planned: int | None = None) -> None:
        """Record that every trial has its result. A script or search is counted only now."""
        if planned is not None:
            self._run["planned"] = planned
        self.flush()
        self._run |= {"finished": True, "finished_at": self._now()}
        self._write_run()

    def _next_ns(self) -> int:
        """The time, but always after all that is stored, even if the clock was set back."""
        self._last_ns = max(time.time_ns(), self._last_ns + 1)
        return self._last_ns

    def _now(self) -> datetime:
        return datetime(1970, 1, 1) + timedelta(microseconds=self._next_ns() // 1000)

    def _write_run(self) -> None:
        self._write(f"runs/{self.run_id}", pa.Table.from_pylist([self._run], RUN_SCHEMA))

    def _write_members(self) -> None:
        if self._members:
            stem = f"members/{self.run_id}-{self._member_parts:06}"
            self._write(stem, _table(self._members, MEMBER_SCHEMA))
            self._members, self._member_parts = [], self._member_parts + 1

    def _write_part(self, table: pa.Table) -> None:
        self._write(f"results/{self.run_id}-{self._parts:06}", table)
        self._parts += 1

    def _write(self, stem: str, table: pa.Table) -> None:
        with _saying_how_to_resume():
            self._folder.write(f"{stem}.parquet", partial(write_parquet, table))


def _table(rows: Sequence[Sequence[Any]], schema: pa.Schema) -> pa.Table:
    return pa.table(dict(zip(schema.names, zip(*rows, strict=True), strict=True)), schema)


@contextmanager
def _saying_how_to_resume() -> Iterator[None]:
    try:
        yield
    except WriteError as error:
        raise WriteError(
            f"{error}\nThe rows stored so far are kept. Free some space or make the store writable;"
            "\nto resume, repeat the command (without --force)."
        ) from None
