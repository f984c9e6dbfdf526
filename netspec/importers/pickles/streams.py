"""The bytes of a snapshot, decompressed as they are read and never more than a limit."""

import contextlib
import io
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

from netspec.core.errors import NetspecError, show
from netspec.io.container import load_error
from netspec.support.paths import Path


class Unreadable(NetspecError):
    """Something is wrong with the file. The caller adds its name."""


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns what goes wrong with a file into a `LoadError` that names it."""
    try:
        yield
    except Unreadable as error:
        raise load_error(path, str(error)) from error
    except OSError as error:
        raise load_error(
            path, f"cannot read {show(str(error.filename))}: {error.strerror}"
        ) from error


class Budget:
    def __init__(self, limit: int, what: str) -> None:
        self.left = limit
        self._problem = (
            f"it holds more than the limit of {limit:,} {what}; raise max_bytes to allow that"
        )

    def spend(self, amount: int) -> None:
        self.left -= amount
        if self.left < 0:
            raise Unreadable(self._problem)


class Stream:
    """A plain file, or one that joblib compressed with zlib, gzip, bz2 or xz."""

    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        self._budget, head = budget, file.read(32)
        # joblib 0.9: "ZF", a hexadecimal length padded with spaces, then zlib, whose first byte is an x.
        file.seek(head.find(b"x", 4) if head.startswith(b"ZF0x") and b"x" in head[4:] else 0)
        decompressor = _decompressor(head)
        self._compressed = decompressor is not None
        self._file = (
            io.BufferedReader(_Inflated(file, decompressor), 1 << 16) if decompressor else file
        )

    def read(self, count: int) -> bytes:
        if count < 0:
            raise Unreadable("it is damaged: a length is negative")
        self._budget.spend(count)
        data = self._file.read(count)
        if len(data) < count:
            raise Unreadable("it is truncated")
        return data

    def readline(self) -> bytes:
        line = self._file.readline(self._budget.left + 1)
        self._budget.spend(len(line))
        if not line.endswith(b"\n"):
            raise Unreadable("it is truncated")
        return line

    def rest(self) -> bytes:
        data = self._file.read(self._budget.left + 1)
        self._budget.spend(len(data))
        return data

    def finish(self) -> None:
        """Reads a compressed file to its end, where its checksum is."""
        while self._compressed and (data := self._file.read(1 << 20)):
            self._budget.spend(len(data))


def _decompressor(head: bytes) -> Any:
    if head.startswith((b"x", b"ZF0x", b"\x1f\x8b")):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # either header
    if head.startswith(b"BZh"):
        import bz2

        return bz2.BZ2Decompressor()
    if head.startswith((b"\xfd7zXZ", b"]\0\0")):
        import lzma

        return lzma.LZMADecompressor(memlimit=128 << 20)
    return None


class _Inflated(io.RawIOBase):
    def __init__(self, file: BinaryIO, decompressor: Any) -> None:
        self._file, self._decompressor = file, decompressor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        state = self._decompressor
        while not state.eof:
            pending = getattr(state, "unconsumed_tail", b"")
            hungry = getattr(state, "needs_input", not pending)
            source = self._file.read(1 << 16) if hungry else pending
            try:
                data = state.decompress(source, min(len(buffer), 1 << 20))
            except Exception as error:  # each library has its own
                raise Unreadable(f"it is damaged: {error}") from error
            if data:
                buffer[: len(data)] = data
                return len(data)
            if hungry and not source and not state.eof:
                raise Unreadable("it is truncated")
        return 0
