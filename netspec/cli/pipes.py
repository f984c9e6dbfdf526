"""A pipe as a file, for the readers that seek."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import BinaryIO

from netspec.core.errors import LoadError, printable
from netspec.io.container import load_error


@contextmanager
def as_file(stream: BinaryIO, head: bytes, limit: int, option: str) -> Iterator[str]:
    """The path of a regular file with all of `stream`, of which `head` has been read. `option` raises the limit."""
    if os.path.isfile(stream.name):
        yield stream.name
        return
    with tempfile.TemporaryDirectory() as folder:
        with open(path := os.path.join(folder, "piped"), "wb") as copy:
            copy.write(head)
            while chunk := stream.read(1 << 20):
                if copy.tell() + len(chunk) > limit:
                    raise load_error(
                        stream.name, f"it is above the limit of {limit:,} bytes; raise {option}"
                    )
                copy.write(chunk)
        try:
            yield path
        except LoadError as error:
            raise type(error)(
                str(error).replace(printable(path), printable(stream.name))
            ) from error
