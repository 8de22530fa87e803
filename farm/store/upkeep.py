"""Removing a run and merging parts. Both can be killed at any point, and run again."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import groupby
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from farm.store.folder import KINDS, Folder, span, write_parquet
from farm.store.sources import drop_unlisted

# Reuse reads the whole of each part that holds a wanted row, so parts stay moderate.
MERGED_ROWS = 50_000


def remove_run(folder: Folder, run_id: str) -> None:
    files = [*folder.root.glob("logs/*"), *folder.root.glob("live/*")]
    files += [file for kind in KINDS for file in folder.listing(kind)]
    own = [file for file in files if file.name.startswith((f"{run_id}-", f"{run_id}."))]
    # The run's own file goes last, so that a removal that was cut short can still name the run.
    last = [file for file in own if file.parent.name == "runs"]
    folder.delete([*folder.drafts(), *(file for file in own if file not in last)])
    drop_unlisted(folder)
    folder.delete(last)


def compact(folder: Folder) -> None:
    """A merged part hides those that it spans from the moment that it appears."""
    folder.find_damage()
    for kind in ("results", "members"):
        _merge(folder, kind)
    drop_unlisted(folder)


def _merge(folder: Folder, kind: str) -> None:
    harmed = {span(part).run_id for part in folder.damaged}
    hidden = set(folder.listing(kind)) - set(folder.files(kind))
    folder.delete([*folder.drafts(), *(part for part in hidden if span(part).run_id not in harmed)])
    parts = [part for part in folder.files(kind) if span(part).first >= 0]
    for run_id, run_parts in groupby(sorted(parts, key=span), lambda part: span(part).run_id):
        if run_id in harmed:
            continue
        for batch in _batches(list(run_parts)):
            if len(batch) > 1:
                tables = [pq.ParquetFile(part).read() for part in batch]
                table = pa.concat_tables(tables, promote_options="default")
                name = f"{run_id}-{span(batch[0]).first:06}-{span(batch[-1]).last:06}"
                folder.write(f"{kind}/{name}.parquet", partial(write_parquet, table))
                folder.delete(batch)  # now, so that a nearly full disk needs room for one file


def _batches(parts: Sequence[Path]) -> Iterator[list[Path]]:
    """Parts with no gap between them: a missing one may yet be restored, and must not be hidden."""
    batch: list[Path] = []
    rows = 0
    for part in parts:
        part_rows = pq.read_metadata(part).num_rows
        if batch and (
            rows + part_rows > MERGED_ROWS or span(part).first != span(batch[-1]).last + 1
        ):
            yield batch
            batch, rows = [], 0
        batch.append(part)
        rows += part_rows
    yield batch
