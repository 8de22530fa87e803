"""Files that a user asks for by name. A failed write leaves the earlier file as it was."""

import errno
import os
import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from farm.base.errors import FarmError, InputError

_IRREPLACEABLE = (errno.EACCES, errno.EPERM, errno.EROFS, errno.EBUSY)


def checked_output(path: Path) -> Path:
    """Raises InputError if no file can stand there, which is best known before any slow work."""
    if not os.path.isdir(path.parent):
        raise InputError(f"cannot write {path}: there is no folder {path.parent}")
    if os.path.isdir(path):
        raise InputError(f"cannot write {path}: it is a folder")
    changed = path if os.path.exists(path) else path.parent
    if not is_stream(path) and not os.access(changed, os.W_OK):
        raise InputError(f"cannot write {path}: {changed} is read-only")
    return path


def is_stream(path: Path) -> bool:
    """True for a pipe, a device or a name such as /dev/stdout, none of which may be replaced."""
    if not os.path.exists(path) or os.path.isdir(path):
        return False
    return not os.path.isfile(path) or _descriptor(path) is not None


def write(path: Path, text: str, check: Callable[[Path], object] | None = None) -> None:
    """`check` is given the finished draft, and raises to keep it from replacing the file."""
    content = text.encode(errors="replace")
    checked_output(path)
    try:
        if is_stream(path):
            # Opening /dev/stdout anew would empty the file that the shell has sent it to.
            descriptor = _descriptor(path)
            with open(path if descriptor is None else os.dup(descriptor), "wb") as stream:
                stream.write(content)
            return
        try:
            _replace(path, content, check)
        except OSError as error:
            # The folder may be another user's, or the file may be mounted into a container.
            if error.errno not in _IRREPLACEABLE or not path.exists():
                raise
            _overwrite(path, content)
    except BrokenPipeError:
        raise  # the reader has had enough, which the command does not report
    except OSError as error:
        raise FarmError(f"cannot write {path}: {error.strerror}") from None


def _descriptor(existing: Path) -> int | None:
    """The number of the open file that a name such as /dev/stdout or /dev/fd/3 leads to."""
    while existing.parent.resolve() != Path("/dev/fd").resolve():
        if not existing.is_symlink():
            return None
        existing = existing.parent / existing.readlink()
    return int(existing.name)


def _replace(path: Path, content: bytes, check: Callable[[Path], object] | None) -> None:
    target = Path(os.path.realpath(path))  # a symbolic link stays, and its file is replaced
    with tempfile.TemporaryDirectory(dir=target.parent, prefix=".farm-") as folder:
        draft = Path(folder, path.name)
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())  # some file systems report a full disk only now
        if check:
            check(draft)
        with suppress(FileNotFoundError):
            earlier = target.stat()
            with suppress(OSError):  # a member can keep the group; only root, the owner
                os.chown(draft, -1, earlier.st_gid)
                os.chown(draft, earlier.st_uid, -1)
            shutil.copymode(target, draft)
        draft.replace(target)


def _overwrite(path: Path, content: bytes) -> None:
    """The file is cut only at the end, so putting its earlier content back needs no free space."""

    def put(wanted: bytes) -> None:
        with path.open("r+b") as file:
            file.write(wanted)
            file.truncate()

    earlier = path.read_bytes()
    try:
        put(content)
    except BaseException:
        put(earlier)
        raise
