"""A pipe as a file, for the readers that seek."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from netspec.core.errors import LoadError, printable
from netspec.io.container import load_error


@contextmanager
def as_regular_file(stream: BinaryIO, head: bytes, limit: int, option: str) -> Iterator[str]:
    """The path of a regular file with all of `stream`: its own, or that of a temporary copy.

    Args:
        head: What has been read from the stream already.
        limit: The most bytes to copy, since a pipe may never end.
        option: The command's option that raises the limit, for the message.
    """
    if os.path.isfile(stream.name):
        yield stream.name
        return
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "piped")
        with open(path, "wb") as copy:
            copy.write(head)
            while chunk := stream.read(1 << 20):
                if copy.tell() + len(chunk) > limit:
                    raise load_error(
                        stream.name, f"it is above the limit of {limit:,} bytes; raise {option}"
                    )
                copy.write(chunk)
        try:
            yield path
        except LoadError as error:  # the user knows the pipe's name, not the copy's
            message = str(error).replace(printable(path), printable(stream.name))
            raise type(error)(message) from error
