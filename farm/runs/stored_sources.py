"""Users' files on their way into a store, and back out of it."""

import os
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path

from farm.base.errors import InputError
from farm.base.text import printable
from farm.jobs.job import Job
from farm.runs.naming import Row, is_users
from farm.store.sources import SourceFile
from farm.store.store import Store
from farm.user_code.kernel import UserKernel
from farm.user_code.own_op import OwnOp
from farm.user_code.sources import MAX_SOURCE_BYTES, Module, Reference, Source

Parts = Mapping[str, Source]  # the files of a row's `kernel`, and of its `op` if that is a user's

_FILES = """
SELECT source_digest, part, module, file, content FROM sources
WHERE source_digest IN (SELECT unnest(?::VARCHAR[]))
QUALIFY bool_and(content IS NOT NULL) OVER (PARTITION BY source_digest)
ORDER BY source_digest, part, position
"""


def source_files(job: Job) -> Iterator[SourceFile]:
    """The files that the job's trials will run."""
    kernels = {block.like.digest: block.like for block in job.blocks if not block.like.is_built_in}
    for digest, kernel in kernels.items():
        assert isinstance(kernel, UserKernel)
        parts = {"kernel": kernel.reference.source}
        if isinstance(kernel.op, OwnOp):
            parts["op"] = kernel.op.definition.source
        for part, source in parts.items():
            for position, module in enumerate(source.modules):
                yield SourceFile(digest, part, position, module.file, module.name, module.content)


def stored_parts(store: Store, digests: Collection[str], job_path: Path) -> dict[str, Parts]:
    """By `source_digest`, for those whose files are all in the store."""
    folder, found = os.path.abspath(job_path.parent), dict[str, dict[str, Source]]()
    rows = store.query(_FILES, [list(digests)]).to_pylist()
    for (digest, part), files in groupby(rows, itemgetter("source_digest", "part")):
        modules = tuple(Module(row["module"], row["file"], row["content"]) for row in files)
        if any("\0" in folder + module.file for module in modules):
            raise InputError(f"the store {store.path} is damaged: a file's name holds a null byte")
        found.setdefault(digest, {})[part] = Source(folder, modules)
    return dict(found)


def references(row: Row, parts: Parts) -> dict[str, Reference]:
    """The row's kernel and op, by their names."""
    return {
        row[part]: Reference(source, row[part].rpartition(":")[2]) for part, source in parts.items()
    }


def changed_files(parts: Parts) -> list[str]:
    """The files that are no longer beside the job as they were stored."""
    changed = (
        module.file
        for source in parts.values()
        for module in source.modules
        if not module.is_folder and _content(Path(source.folder, module.file)) != module.content
    )
    return list(dict.fromkeys(changed))


def files_of(store: Store, row: Row) -> list[Module]:
    """The files that a row ran, with its kernel's first. `row` also has its run's job."""
    path = Path(row["job_path"] or "job.yaml")
    if row["op"] == "script":
        return [Module("", path.name, (row["job_text"] or "").encode())]
    if not is_users(row):
        raise InputError(
            f"trial {row['trial_id']} ran a built-in kernel, whose source is the farm's own"
        )
    if not (parts := stored_parts(store, [row["source_digest"]], path).get(row["source_digest"])):
        raise InputError(
            f"the store lacks the source of {printable(row['kernel'])}: an earlier release made "
            f"run {row['run_id']}, or a file of the store is damaged. Submit the job again"
        )
    modules = (module for source in parts.values() for module in source.modules)
    return list({module.file: module for module in modules if not module.is_folder}.values())


def write_files(modules: Sequence[Module], job_folder: Path, folder: Path) -> list[Path]:
    """Write the files under `folder`, placed among themselves as they were, and replace none.

    If some were outside the job's folder, `folder` stands for the nearest one that held them all.
    """
    were = [Path("/", os.path.abspath(job_folder / module.file).lstrip("/")) for module in modules]
    job_folder = Path("/", os.path.abspath(job_folder).lstrip("/"))
    root = os.path.commonpath([job_folder, *(path.parent for path in were)])
    files = {
        folder / was.relative_to(root): m.content for was, m in zip(were, modules, strict=True)
    }
    for path, content in files.items():
        if not Path(os.path.realpath(path)).is_relative_to(os.path.realpath(folder)):
            raise InputError(f"a link leads {printable(str(path))} out of {folder}")
        if os.path.lexists(path) and _content(path) != content:
            raise InputError(f"{printable(str(path))} exists and differs; name another folder")
    for path, content in files.items():
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content)
        except OSError as error:
            raise InputError(f"cannot write {printable(str(path))}: {error.strerror}") from None
    return list(files)


def _content(path: Path) -> bytes | None:
    """None unless it is a plain file that can be read."""
    try:
        is_plain = path.is_file() and path.stat().st_size <= MAX_SOURCE_BYTES
        return path.read_bytes() if is_plain else None
    except OSError:
        return None
