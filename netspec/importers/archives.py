"""The members of a zip, checked and never more than a limit."""

import contextlib
import os
import zipfile
from collections.abc import Iterator
from typing import Any, BinaryIO

from netspec.core.errors import printable, show
from netspec.importers.streams import Budget, Unreadable


class Archive:
    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        # zipfile makes an object of every 46 bytes of the directory. Its search for that reads up to 64 KiB.
        metered: Any = _Metered(file, Budget(budget.left // 64 + (1 << 17), "bytes of directory"))
        with _damage():
            self._zip, self._budget = zipfile.ZipFile(metered), budget
        metered.read = file.read
        self.names = set(self._zip.namelist())
        if min((info.header_offset for info in self._zip.infolist()), default=0):
            raise Unreadable("it is truncated")  # so that zipfile took a zip inside it for the whole

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise Unreadable(f"it is damaged: it lacks the member {show(name)}")
        info = self._zip.getinfo(name)
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # zipfile bounds no other's output
            raise Unreadable(f"its member {show(name)} is neither stored nor deflated; zip it again in the usual way")
        self._budget.spend(info.file_size)
        with _damage(), self._zip.open(info) as member:
            data = member.read(info.file_size + 1)
        if len(data) != info.file_size:
            raise Unreadable(f"it is damaged: its member {show(name)} is cut short")
        return data


class _Metered:
    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        self._file, self._budget, self._size = file, budget, file.seek(0, os.SEEK_END)
        self.seek, self.tell, self.seekable = file.seek, file.tell, file.seekable

    def read(self, count: int = -1) -> bytes:
        self._budget.spend(self._size - self.tell() if count < 0 else count)
        return self._file.read(count)


@contextlib.contextmanager
def _damage() -> Iterator[None]:
    try:
        yield
    except Unreadable:
        raise
    except Exception as error:  # zipfile lets through those of struct, zlib, the codecs and the file
        raise Unreadable(f"it is truncated or damaged: {printable(str(error))[:200]}") from error
