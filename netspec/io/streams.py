"""A caller's binary file object, in the place of a path. It is never closed, and need not seek."""

import errno
import io
import os
from typing import IO, Any

from netspec.core.errors import NetspecError, expected, printable, show
from netspec.support.paths import Path, to_path

File = Path | IO[bytes] | io.IOBase


def to_file(file: Any, method: str) -> Any:
    """A path as text, or a file object that has `method`."""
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
    return printable(
        os.fspath(name)
        if name and isinstance(name, str | os.PathLike)
        else f"<{type(file).__name__}>"
    )


def read_up_to(file: Any, size: int, start: bytes = b"") -> bytes:
    """`start` and what follows, `size` bytes at most. One `read` may give less, or allocate all that is asked."""
    data = io.BytesIO()
    data.write(start)
    while data.tell() < size and (chunk := file.read(min(size - data.tell(), 1 << 20))):
        data.write(chunk)
    return data.getvalue()


def write_all(file: Any, data: bytes) -> None:
    """Writes and flushes. An unbuffered file may take only a part at a time."""
    try:
        if isinstance(file, io.RawIOBase):
            rest = memoryview(data)
            while rest:
                if not (count := file.write(rest)):
                    raise BlockingIOError(errno.EAGAIN, os.strerror(errno.EAGAIN), name_of(file))
                rest = rest[count:]
        else:
            file.write(data)
        if hasattr(file, "flush"):
            file.flush()
    except (ValueError, TypeError) as error:
        raise NetspecError(
            f"{name_of(file)} is not open for writing bytes: {show(error)}"
        ) from error
