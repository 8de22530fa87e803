"""Read a file that a user gives, within a limit on its size, and turn its bytes into text."""

from pathlib import Path

from farm.base.errors import InputError

# What Linux, Excel and Chinese Windows write. With more, short texts would be misread.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "gb18030")


def read_bytes(path: Path, max_bytes: int, advice: str) -> bytes:
    """`advice` says what to do about a file that is too large."""
    try:
        with path.open("rb") as file:
            content = file.read(max_bytes + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read the file: {error.strerror}") from None
    if len(content) > max_bytes:
        raise InputError(f"{path}: larger than the limit of {max_bytes >> 20} MiB; {advice}")
    return content


def decoded(content: bytes, source: str | Path) -> str:
    """`source` names where the bytes came from, for messages."""
    import chardet  # commands that read no file start sooner without it

    encoding = chardet.detect(
        content,
        include_encodings=_ENCODINGS,
        no_match_encoding="gb18030",
        max_bytes=len(content) + 1,  # the only Chinese word may be in the last row
    )["encoding"]
    if encoding is None:
        raise InputError(f"{source}: not a text file; it holds binary data or control characters")
    try:
        return content.decode(encoding)
    except UnicodeDecodeError:
        raise InputError(
            f"{source}: not text in UTF-8, UTF-16 or GB18030; save it as UTF-8"
        ) from None
