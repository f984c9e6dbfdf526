"""Gives the members of a zip, or the files of the folder that it was unpacked to, as `Members`.

PyTorch's and stable-baselines3's files are zips, and their importers need not know whether one was
unpacked. A member is read only when it is asked for, and its size is first charged to a `Budget`,
which raises once the file has asked for more than `max_bytes`.
"""

import contextlib
import copy
import os
import zipfile
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, cast

from netspec.core.errors import show
from netspec.importers.guards import Budget, Unreadable, refusing_damage
from netspec.io.container import looks_like_zip

_FOLDER_DEPTH = 5  # enough for an unpacked zip inside an unpacked zip, each in a folder of its own
_FOLDER_ENTRIES = 20_000
# With any other compression, one read of zipfile's may unpack far more than it was asked for.
_BOUNDED_COMPRESSIONS = (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)


@dataclass
class Members:
    """The files of a zip or a folder.

    Attributes:
        names: Their paths, with "/" after each folder.
        fetch: Reads the file of one of those names.
    """

    names: set[str]
    fetch: Callable[[str], bytes]

    def read(self, name: str) -> bytes:
        """The content of a member. It raises `Unreadable` if there is none of that name."""
        if name not in self.names:
            raise Unreadable(f"it is damaged: it lacks the member {show(name)}")
        return self.fetch(name)

    def inside(self, folder: str) -> "Members":
        """The members under `folder`, with names relative to it. `folder` is "" or ends in "/"."""
        names = {name.removeprefix(folder) for name in self.names if name.startswith(folder)}
        return Members(names, lambda name: self.fetch(folder + name))

    def folders_with(self, file: str) -> list[str]:
        """The folders that directly hold a file of this name, such as "a/b/". The top one is ""."""
        return sorted(name.removesuffix(file) for name in self.names if name.split("/")[-1] == file)


@contextlib.contextmanager
def opened_members(path: str, max_bytes: int) -> Iterator[Members | None]:
    """The members of the zip or folder at `path`, or None if it is any other file."""
    budget = Budget(max_bytes, "bytes")
    if os.path.isdir(path):
        yield _members_of_folder(path, budget)
        return
    with open(path, "rb") as file:
        is_zip = looks_like_zip(file.read(4))
        yield members_of_zip(file, budget) if is_zip else None


def members_of_zip(file: BinaryIO, budget: Budget) -> Members:
    """The members of an open zip. Reading one checks its length and its checksum."""
    archive = _open_zip(file, budget)
    first_offset = min((info.header_offset for info in archive.infolist()), default=0)
    if first_offset != 0:  # the end is missing, and zipfile took a zip inside it for the whole
        raise Unreadable("it is truncated")
    # PyTorch can be told to skip the checksums, and then writes 0 for every member.
    has_checksums = any(info.CRC for info in archive.infolist())

    def fetch(name: str) -> bytes:
        info = copy.copy(archive.getinfo(name))  # a copy, since its checksum may be deleted below
        if info.compress_type not in _BOUNDED_COMPRESSIONS:
            raise Unreadable(
                f"its member {show(name)} is neither stored nor deflated; "
                "zip it again in the usual way"
            )
        if not has_checksums:
            del info.CRC  # without this attribute, zipfile skips the check
        budget.spend(info.file_size)
        with _refusing_zip_damage(), archive.open(info) as member:
            content = member.read(info.file_size + 1)  # zipfile checks the checksum at the end
        if len(content) != info.file_size:
            raise Unreadable(f"it is damaged: its member {show(name)} is cut short")
        return content

    return Members(set(archive.namelist()), fetch)


def _open_zip(file: BinaryIO, budget: Budget) -> zipfile.ZipFile:
    """Parses a zip's directory, unless that is too large for `budget`."""
    # zipfile makes an object of every 46 bytes of the directory, and reads up to 64 KiB to find it.
    directory_budget = Budget(budget.left // 64 + (1 << 17), "bytes of directory")
    metered = _MeteredFile(file, directory_budget)
    with _refusing_zip_damage():
        archive = zipfile.ZipFile(cast(BinaryIO, metered))
    metered.budget = None  # members are paid for by their unpacked size
    return archive


def _refusing_zip_damage() -> contextlib.AbstractContextManager[None]:
    """Turns every exception inside the block into `Unreadable`.

    No narrower type will do, since zipfile lets through the errors of struct, zlib and the codecs.
    """
    return refusing_damage("it is truncated or damaged", quote_error=True, errors=(Exception,))


class _MeteredFile:
    """A file that charges each read to `budget`. Setting `budget` to None ends the charging."""

    def __init__(self, file: BinaryIO, budget: Budget) -> None:
        self.budget: Budget | None = budget
        self.seek = file.seek
        self.tell = file.tell
        self.seekable = file.seekable
        self._file = file
        self._size = file.seek(0, os.SEEK_END)

    def read(self, count: int = -1) -> bytes:
        if self.budget is not None:
            self.budget.spend(self._size - self.tell() if count < 0 else count)
        return self._file.read(count)


def _members_of_folder(path: str, budget: Budget) -> Members:
    """The regular files under `path`, down to a few levels."""
    names: set[str] = set()
    entry_count = 0
    for parent, subfolders, files in os.walk(path):
        entry_count += len(subfolders) + len(files)
        if entry_count > _FOLDER_ENTRIES:
            raise Unreadable(
                f"it is a folder of over {_FOLDER_ENTRIES:,} files, so no unpacked model"
            )
        folder = Path(parent).relative_to(path)
        if len(folder.parts) == _FOLDER_DEPTH:
            subfolders.clear()  # so that `os.walk` goes no deeper
        names.update((folder / file).as_posix() for file in files if Path(parent, file).is_file())

    def fetch(name: str) -> bytes:
        member_path = os.path.join(path, name)
        size = os.path.getsize(member_path)
        budget.spend(size)
        with open(member_path, "rb") as file:
            return file.read(size)

    return Members(names, fetch)
