"""The members of a zip, or of the folder that it was unpacked to: checked, and never more than a limit."""

import contextlib
import copy
import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from netspec.core.errors import printable, show
from netspec.importers.pickles.streams import Budget, Unreadable

_FOLDER_DEPTH = 5  # enough for an unpacked zip inside an unpacked zip, each in a folder of its own
_FOLDER_ENTRIES = 20_000


@dataclass
class Members:
    """Files by name, with "/" after each folder."""

    names: set[str]
    fetch: Callable[[str], bytes]

    def read(self, name: str) -> bytes:
        if name not in self.names:
            raise Unreadable(f"it is damaged: it lacks the member {show(name)}")
        return self.fetch(name)

    def inside(self, folder: str) -> "Members":
        """Those under `folder`, which is empty or ends in "/"."""
        names = {name.removeprefix(folder) for name in self.names if name.startswith(folder)}
        return Members(names, lambda name: self.fetch(folder + name))

    def folders_with(self, file: str) -> list[str]:
        """The folders that hold a file of this name, as `inside` takes them."""
        return sorted(name.removesuffix(file) for name in self.names if name.split("/")[-1] == file)


def members_of_zip(file: BinaryIO, budget: Budget) -> Members:
    # zipfile makes an object of every 46 bytes of the directory. Its search for that reads up to 64 KiB.
    metered: Any = _Metered(file, Budget(budget.left // 64 + (1 << 17), "bytes of directory"))
    with _damage():
        archive = zipfile.ZipFile(metered)
    metered.read = file.read
    if min((info.header_offset for info in archive.infolist()), default=0):
        raise Unreadable("it is truncated")  # so that zipfile took a zip inside it for the whole
    # PyTorch can be told to skip the checksums, and then writes 0 for every member.
    has_checksums = any(info.CRC for info in archive.infolist())

    def fetch(name: str) -> bytes:
        info = copy.copy(archive.getinfo(name))
        if info.compress_type not in (
            zipfile.ZIP_STORED,
            zipfile.ZIP_DEFLATED,
        ):  # zipfile bounds no other's output
            raise Unreadable(
                f"its member {show(name)} is neither stored nor deflated; zip it again in the usual way"
            )
        if not has_checksums:
            del info.CRC  # zipfile then checks none
        budget.spend(info.file_size)
        with _damage(), archive.open(info) as member:
            data = member.read(info.file_size + 1)
        if len(data) != info.file_size:
            raise Unreadable(f"it is damaged: its member {show(name)} is cut short")
        return data

    return Members(set(archive.namelist()), fetch)


def members_of_folder(path: str, budget: Budget) -> Members:
    names: set[str] = set()
    entries = 0
    for parent, folders, files in os.walk(path):
        place = Path(parent).relative_to(path)
        entries += len(folders) + len(files)
        if entries > _FOLDER_ENTRIES:
            raise Unreadable(
                f"it is a folder of over {_FOLDER_ENTRIES:,} files, so no unpacked model"
            )
        if len(place.parts) == _FOLDER_DEPTH:
            folders.clear()
        names.update((place / file).as_posix() for file in files if Path(parent, file).is_file())

    def fetch(name: str) -> bytes:
        size = os.path.getsize(os.path.join(path, name))
        budget.spend(size)
        with open(os.path.join(path, name), "rb") as file:
            return file.read(size)

    return Members(names, fetch)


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
    except (
        Exception
    ) as error:  # zipfile lets through those of struct, zlib, the codecs and the file
        raise Unreadable(f"it is truncated or damaged: {printable(str(error))[:200]}") from error
