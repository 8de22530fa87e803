"""The files of a store: where they are, and how one appears whole or not at all."""

import fcntl
import json
import logging
import os
import re
import secrets
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, NamedTuple, TypeVar

import pyarrow as pa
import pyarrow.parquet as pq

from farm.base.errors import FarmError, InputError
from farm.store.schema import FORMAT_VERSION
from farm.store.sql import UnreadableError

T = TypeVar("T")

# A dictionary of these would only cost time, as each row has a value of its own.
_UNIQUE_COLUMNS = ("trial_id", "base_trial_id", "fingerprint", "recorded_ns")

# The folders of Parquet files.
KINDS = (
    *("results", "members", "plans", "totals", "sources", "contents", "compilations"),
    *("dispatches", "runs"),
)

# The files that this process found damaged, each as it was then, so that each is named once.
_damaged: dict[Path, tuple[int, int] | None] = {}


class WriteError(FarmError):
    """The disk is full, read-only or failing. What was stored before is whole."""


class Span(NamedTuple):
    """The numbers of the parts that a file holds; -1 for a file with a name of another form."""

    run_id: str
    first: int
    last: int


def span(part: Path) -> Span:
    if match := re.fullmatch(r"([0-9a-f]+)-([0-9]{6,})(?:-([0-9]{6,}))?", part.stem):
        return Span(match[1], int(match[2]), int(match[3] or match[2]))
    return Span(part.stem, -1, -1)


def write_parquet(table: pa.Table, file: BinaryIO) -> None:
    repeating = [name for name in table.column_names if name not in _UNIQUE_COLUMNS]
    pq.write_table(table, file, use_dictionary=repeating)


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def _marker(self) -> Path:
        return self.root / "store.json"

    def check_format(self) -> None:
        try:
            version = int(json.loads(self._marker.read_bytes())["format"])
        except FileNotFoundError:
            return
        except NotADirectoryError:
            raise InputError(f"the store {self.root} is not a folder") from None
        except OSError as error:
            raise InputError(f"cannot read the store {self.root}: {error.strerror}") from None
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{self._marker} is damaged: it names no store format") from None
        if version > FORMAT_VERSION:
            raise InputError(
                f"the store {self.root} has format {version}, and this release reads up to "
                f"{FORMAT_VERSION}: upgrade npu-farm, or use another store"
            )

    def create(self) -> None:
        self.check_format()
        if not self._marker.exists():
            text = json.dumps({"format": FORMAT_VERSION}) + "\n"
            self.write(self._marker.name, lambda file: file.write(text.encode()))

    @property
    def damaged(self) -> list[Path]:
        """The files that reading has shown to be damaged, and that have not changed since."""
        found = [file for file in list(_damaged) if file.parent.parent == self.root]
        return [file for file in found if os.path.lexists(file) and _state(file) == _damaged[file]]

    def files(self, kind: str) -> list[Path]:
        """The files to read: no damaged one, and no part that a merged one holds."""
        spans = {file: span(file) for file in set(self.listing(kind)) - set(self.damaged)}
        files = []
        reach: dict[str, int] = {}
        for file in sorted(spans, key=lambda file: (*spans[file][:2], -spans[file].last)):
            run_id, first, last = spans[file]
            if first < 0 or last > reach.get(run_id, -1):
                files.append(file)
                reach[run_id] = last
        return files

    def reading(self, read: Callable[[], T]) -> T:
        """Call `read`, with no file deleted meanwhile; and again, if a damaged one stopped it."""
        with self._locked("runs", fcntl.LOCK_SH):
            try:
                return read()
            except UnreadableError:
                if not self.find_damage():
                    raise
                return read()

    def find_damage(self) -> bool:
        """Read every file through, and name those that fail. True if there is a new one."""
        files = {file for kind in KINDS for file in self.listing(kind)} - set(self.damaged)
        found = False
        for file in sorted(files):
            try:
                with pq.ParquetFile(file) as opened:
                    for batch in opened.iter_batches():
                        batch.validate(full=True)
            except (pa.ArrowException, OSError, UnicodeError) as error:
                found, _damaged[file] = True, _state(file)
                cause = "cannot be opened" if isinstance(error, PermissionError) else "is damaged"
                logging.getLogger("farm").warning(
                    "warning: %s %s, so its rows are left out; restore or delete it", file, cause
                )
        return found

    @contextmanager
    def submitting(self) -> Iterator[None]:
        with self._locked(".", fcntl.LOCK_SH):
            yield

    @contextmanager
    def upkeep(self) -> Iterator[None]:
        """Keep submissions and other upkeep out. Queries go on."""
        with self._locked(".", fcntl.LOCK_EX | fcntl.LOCK_NB):
            yield

    def delete(self, files: Sequence[Path]) -> None:
        """In order, once the queries that may have listed them have ended."""
        if not files:
            return
        with self._locked("runs", fcntl.LOCK_EX):
            try:
                for parent in {file.parent for file in files}:
                    with suppress(FileNotFoundError), _opened(parent) as opened:
                        os.fsync(opened)  # a merged part's name must outlast a power cut
                for file in files:
                    file.unlink(missing_ok=True)
            except OSError as error:
                raise FarmError(f"cannot delete from {self.root}: {error.strerror}") from None

    @contextmanager
    def _locked(self, name: str, mode: int) -> Iterator[None]:
        """Locking a folder needs no right to write, and ends with the process."""
        with ExitStack() as stack:
            try:
                fcntl.flock(stack.enter_context(_opened(self.root / name)), mode)
            except BlockingIOError:
                raise FarmError(
                    f"a submission, rm or compact is using {self.root}; try again when it ends"
                ) from None
            except OSError as error:
                # A shared lock only holds off upkeep, which cannot lock such a folder either.
                if mode != fcntl.LOCK_SH:
                    raise FarmError(f"cannot lock {self.root}: {error.strerror}") from None
            yield

    def listing(self, kind: str) -> list[Path]:
        """The whole Parquet files under one of KINDS, but for hidden ones."""
        self.check_format()
        try:
            names = os.listdir(self.root / kind)
        except FileNotFoundError:
            return []
        except OSError as error:
            raise InputError(f"cannot read {self.root / kind}: {error.strerror}") from None
        whole = (name for name in names if name.endswith(".parquet") and name[0] != ".")
        return [self.root / kind / name for name in sorted(whole)]

    def drafts(self) -> list[Path]:
        """Files being written; during upkeep, what killed writers left."""
        return [file for kind in KINDS for file in self.root.glob(f"{kind}/.*.draft")]

    def write(self, name: str, fill: Callable[[BinaryIO], object]) -> None:
        target = self.root / name
        draft = target.with_name(f".{secrets.token_hex(8)}.draft")
        try:
            target.parent.mkdir(parents=True, exist_ok=True)
            with draft.open("wb") as file:
                fill(file)
                file.flush()
                os.fsync(file.fileno())
            draft.replace(target)
        except OSError as error:
            cause = error.strerror or error
            raise WriteError(f"cannot write to the store {self.root}: {cause}") from None
        finally:
            with suppress(OSError):
                draft.unlink()


@contextmanager
def _opened(folder: Path) -> Iterator[int]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _state(file: Path) -> tuple[int, int] | None:
    try:
        status = file.stat()
    except OSError:
        return None
    return status.st_size, status.st_ctime_ns
