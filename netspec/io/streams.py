"""A caller's binary file object in the place of a path. It is never closed, and need not seek."""

import errno
import io
import os
from typing import IO, Any

from netspec.core.errors import NetspecError, expected, printable, show
from netspec.support.paths import Path, to_path

File = Path | IO[bytes] | io.IOBase

_CHUNK_BYTES = 1 << 20


def to_file(file: Any, method: str) -> Any:
    """Checks a caller's argument: a path, as text, or a file object that can "read" or "write"."""
    if isinstance(file, str | bytes | os.PathLike):
        return to_path(os.fsdecode(file))
    if not hasattr(file, method):
        raise expected("a path or a binary file object", file)
    if isinstance(file, io.TextIOBase) or getattr(file, "encoding", None):
        raise NetspecError(
            f"{name_of(file)} is open in text mode; open it with '{method[0]}b', or use io.BytesIO"
        )
    return file


def name_of(file: Any) -> str:
    """What a message calls a path or a file object."""
    name = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    if name and isinstance(name, str | os.PathLike):
        return printable(os.fspath(name))
    return printable(f"<{type(file).__name__}>")


def read_up_to(file: Any, size: int, start: bytes = b"") -> bytes:
    """`start` and what the file gives next, `size` bytes in all at most."""
    data = io.BytesIO()
    data.write(start)
    # In chunks, since one `read` may give less than it is asked for, or allocate all of that.
    while data.tell() < size:
        chunk = file.read(min(size - data.tell(), _CHUNK_BYTES))
        if not chunk:
            break
        data.write(chunk)
    return data.getvalue()


def write_all(file: Any, data: bytes) -> None:
    """Writes all of `data`, and flushes."""
    try:
        if isinstance(file, io.RawIOBase):
            _write_in_parts(file, data)
        else:
            file.write(data)
        if hasattr(file, "flush"):
            file.flush()
    except (ValueError, TypeError) as error:
        raise NetspecError(
            f"{name_of(file)} is not open for writing bytes: {show(error)}"
        ) from error


def _write_in_parts(file: io.RawIOBase, data: bytes) -> None:
    """An unbuffered file may take only a part at a time."""
    rest = memoryview(data)
    while rest:
        count = file.write(rest)
        if not count:
            raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN), name_of(file))
        rest = rest[count:]
