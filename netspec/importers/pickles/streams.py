"""The bytes of a pickle, decompressed as they are read and charged to a `Budget`."""

import io
import zlib
from typing import Any, BinaryIO

from netspec.importers.guards import Budget, Unreadable

# joblib 0.9 wrote this, a hexadecimal length padded with spaces, and then zlib's stream.
_OLD_JOBLIB_MAGIC = b"ZF0x"
_ZLIB_MAGIC = b"x"
_GZIP_MAGIC = b"\x1f\x8b"
_BZ2_MAGIC = b"BZh"
_XZ_MAGIC = b"\xfd7zXZ"
_LZMA_MAGIC = b"]\0\0"

_INPUT_CHUNK = 1 << 16
_OUTPUT_CHUNK = 1 << 20
_HEAD_BYTES = 32  # enough for any magic above, and for all of joblib 0.9's header


class Stream:
    """Reads a plain file, or one that joblib compressed with zlib, gzip, bz2 or xz.

    A read that would pass the end of the file or of `budget` raises `Unreadable`.
    """

    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        head = file.read(_HEAD_BYTES)
        file.seek(_start_of_content(head))
        decompressor = _decompressor_for(head)
        self._budget = budget
        self._is_compressed = decompressor is not None
        self._file = file
        if decompressor is not None:
            self._file = io.BufferedReader(_Decompressed(file, decompressor), _INPUT_CHUNK)

    def read(self, count: int) -> bytes:
        """Exactly `count` bytes."""
        if count < 0:
            raise Unreadable("it is damaged: a length is negative")
        self._budget.spend(count)
        data = self._file.read(count)
        if len(data) < count:
            raise Unreadable("it is truncated")
        return data

    def readline(self) -> bytes:
        """One whole line, with its newline."""
        line = self._file.readline(self._budget.left + 1)  # one byte too many makes `spend` raise
        self._budget.spend(len(line))
        if not line.endswith(b"\n"):
            raise Unreadable("it is truncated")
        return line

    def read_to_end(self) -> bytes:
        data = self._file.read(self._budget.left + 1)  # one byte too many makes `spend` raise
        self._budget.spend(len(data))
        return data

    def verify_checksum(self) -> None:
        """Reads a compressed file to its end, where the decompressor checks its checksum."""
        if not self._is_compressed:
            return
        while data := self._file.read(_OUTPUT_CHUNK):
            self._budget.spend(len(data))


def _start_of_content(head: bytes) -> int:
    """The offset just past joblib 0.9's header, or 0 if the file has none."""
    if not head.startswith(_OLD_JOBLIB_MAGIC):
        return 0
    return max(head.find(_ZLIB_MAGIC, len(_OLD_JOBLIB_MAGIC)), 0)


def _decompressor_for(head: bytes) -> Any:
    """A zlib, bz2 or lzma decompressor for a file that starts with `head`; None if it is plain."""
    if head.startswith((_ZLIB_MAGIC, _OLD_JOBLIB_MAGIC, _GZIP_MAGIC)):
        return zlib.decompressobj(zlib.MAX_WBITS | 32)  # 32: take zlib's header or gzip's
    # bz2 and lzma are imported late, since Python may have been built without them.
    if head.startswith(_BZ2_MAGIC):
        import bz2

        return bz2.BZ2Decompressor()
    if head.startswith((_XZ_MAGIC, _LZMA_MAGIC)):
        import lzma

        return lzma.LZMADecompressor(memlimit=128 << 20)
    return None


class _Decompressed(io.RawIOBase):
    """A compressed file's content, as a raw file. It never inflates more than it is asked for."""

    def __init__(self, file: BinaryIO, decompressor: Any) -> None:
        self._file = file
        self._decompressor = decompressor

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        """Fills the start of `buffer`, and gives the number of bytes: 0 only at the end."""
        decompressor = self._decompressor
        while not decompressor.eof:
            # zlib hands back the input that it has not used. bz2 and lzma keep it, and say so.
            unused = getattr(decompressor, "unconsumed_tail", b"")
            needs_input = getattr(decompressor, "needs_input", not unused)
            compressed = self._file.read(_INPUT_CHUNK) if needs_input else unused
            try:
                data = decompressor.decompress(compressed, min(len(buffer), _OUTPUT_CHUNK))
            except Exception as error:  # each library has its own
                raise Unreadable(f"it is damaged: {error}") from error
            if data:
                buffer[: len(data)] = data
                return len(data)
            if needs_input and not compressed and not decompressor.eof:
                raise Unreadable("it is truncated")
        return 0
