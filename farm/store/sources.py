"""The files of users' kernels and ops, as each run found them.

A run lists its files under `sources/`, by the `source_digest` of the rows that ran them. The bytes
are under `contents/`, where all runs share them. They are stored by their hash, so bytes that have
been damaged count as missing, and the next run that has the file stores it again.
"""

import hashlib
import logging
import secrets
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from farm.store.folder import Folder, WriteError, write_parquet
from farm.store.schema import CONTENT_SCHEMA, SOURCE_SCHEMA
from farm.store.sql import connect, scan

_FILE_BYTES = 16 * 2**20  # of contents, in one Parquet file
_IS_INTACT = "sha256(content) = content_digest"


class SourceFile(NamedTuple):
    source_digest: str
    part: str  # kernel or op
    position: int  # 0 is the file that the job names, and the rest are its imports
    file: str  # relative to the job
    module: str
    content: bytes


def view(folder: Folder) -> str:
    """The SQL of the view `sources`. A file that is not UTF-8 has its other bytes escaped."""
    listed = scan(folder.files("sources"), SOURCE_SCHEMA)
    contents = scan(folder.files("contents"), CONTENT_SCHEMA)
    return f"""
SELECT source_digest, part, position, file,
       coalesce(try(decode(content)), content::VARCHAR) AS text, module, content_digest, content
FROM (SELECT DISTINCT * EXCLUDE (run_id) FROM {listed})
LEFT JOIN (SELECT DISTINCT ON (content_digest) * FROM {contents} WHERE {_IS_INTACT})
USING (content_digest) ORDER BY source_digest, part, position
"""


def write(folder: Folder, run_id: str, files: Iterable[SourceFile]) -> None:
    """The contents go first, so that no list names bytes that were never stored."""
    digest_of = cache(lambda content: hashlib.sha256(content).hexdigest())
    contents, listed = {}, []
    for file in files:
        contents[digest_of(file.content)] = file.content
        listed.append(
            file._asdict() | {"run_id": run_id, "content_digest": digest_of(file.content)}
        )
    if not listed:
        return
    for digest in folder.reading(partial(_already_stored, folder, list(contents))):
        del contents[digest]
    for batch in _batches(contents.items()):
        _write_contents(folder, pa.table(list(zip(*batch, strict=True)), schema=CONTENT_SCHEMA))
    table = pa.Table.from_pylist(listed, SOURCE_SCHEMA)
    folder.write(f"sources/{run_id}.parquet", partial(write_parquet, table))


def drop_unlisted(folder: Folder) -> None:
    """Delete the contents that no run lists. Only upkeep may, since it keeps submissions out."""
    listed, held = folder.reading(partial(_listed_and_held, folder))
    if any(file.parent.name == "sources" for file in folder.damaged):
        return  # that list may yet be restored
    for path, digests in held.items():
        if listed.issuperset(digests):
            continue
        if kept := listed.intersection(digests):
            table = pq.ParquetFile(path).read().filter(pc.field("content_digest").isin(kept))
            try:
                _write_contents(folder, table)
            except WriteError as error:  # removing a run must work on a full disk
                logging.getLogger("farm").warning(
                    "warning: %s; some source that no run needs stays until `farm compact`", error
                )
                continue
        folder.delete([path])


def _already_stored(folder: Folder, digests: Sequence[str]) -> list[str]:
    with connect() as connection:
        query = f"""
            SELECT DISTINCT content_digest FROM {scan(folder.files("contents"), CONTENT_SCHEMA)}
            WHERE content_digest IN (SELECT unnest(?::VARCHAR[])) AND {_IS_INTACT}
        """
        return [digest for (digest,) in connection.execute(query, [digests]).fetchall()]


def _listed_and_held(folder: Folder) -> tuple[set[str], dict[Path, list[str]]]:
    """The digests that runs list, and those that each file of contents holds."""
    lists = scan(folder.files("sources"), SOURCE_SCHEMA)
    contents = scan(folder.files("contents"), CONTENT_SCHEMA, with_filename=True)
    with connect() as connection:
        listed = connection.execute(f"SELECT DISTINCT content_digest FROM {lists}").fetchall()
        # Reading the bytes makes a damaged file show here, and not while it is being copied.
        query = f"SELECT filename, list(content_digest), max(content) FROM {contents} GROUP BY ALL"
        held = {Path(name): digests for name, digests, _ in connection.execute(query).fetchall()}
    return {digest for (digest,) in listed}, held


def _batches(contents: Iterable[tuple[str, bytes]]) -> Iterator[list[tuple[str, bytes]]]:
    batch, size_bytes = [], 0
    for digest, content in contents:
        batch.append((digest, content))
        if (size_bytes := size_bytes + len(content)) >= _FILE_BYTES:
            yield batch
            batch, size_bytes = [], 0
    if batch:
        yield batch


def _write_contents(folder: Folder, table: pa.Table) -> None:
    folder.write(f"contents/{secrets.token_hex(8)}.parquet", partial(write_parquet, table))
