"""Writing a file so that a reader sees the old one or the new one, whatever happens.

The new file is written in a scratch directory beside the target, synced, and renamed over it.
"""

import errno
import os
import shutil
import stat
import tempfile
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from netspec.core.errors import NetspecError, printable
from netspec.support import paths

SCRATCH_PREFIX = ".netspec-"

_PATIENCE_SECONDS = 10.0  # for a reader to close a file
_POLL_SECONDS = 0.005

# How network, FUSE and FAT file systems say that they do not sync, or keep no modes.
_UNSUPPORTED = {
    errno.EINVAL,
    errno.ENOSYS,
    errno.ENOTSUP,
    errno.EOPNOTSUPP,
    errno.EBADF,
    errno.EROFS,
    errno.EPERM,
    errno.EACCES,
}


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new directory on the same file system as `path`, removed afterwards.

    A failure to write in it names `path`, since the user does not know the directory.
    """
    try:
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=path.parent))
    except OSError as error:
        raise _naming(path, error) from None
    try:
        yield scratch
    except OSError as error:
        is_elsewhere = error.filename and not Path(str(error.filename)).is_relative_to(scratch)
        if is_elsewhere or not error.strerror:
            raise
        raise _naming(path, error) from error
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def replacing(path: paths.Path) -> Iterator[Path]:
    """Gives a path to write. If the block ends well, that file takes the place of `path`.

    It gets the permissions of the file that it replaces, or else those of any new file.
    """
    path = paths.to_path(path)
    target = Path(os.path.realpath(path))  # through a link, as `open` would write
    _require_replaceable(path, target)
    with scratch_beside(target) as scratch:
        draft = scratch / target.name
        draft.touch()
        status = target.stat() if target.is_file() else draft.stat()
        yield draft
        _sync(draft, os.O_RDWR)
        with _if_supported():
            draft.chmod(stat.S_IMODE(status.st_mode))
        try:
            move(draft, target)
        except OSError:
            with _if_supported():
                draft.chmod(stat.S_IRUSR | stat.S_IWUSR)  # Windows deletes no read-only file
            raise
    try:
        _sync(target.parent, os.O_RDONLY)
    except OSError as error:
        warnings.warn(
            f"{printable(path)} is written, but may not survive a crash: {error.strerror}",
            stacklevel=3,
        )


def write_whole(path: paths.Path, content: bytes) -> None:
    """Replaces the file at `path` with `content`, at once or not at all."""
    with replacing(path) as draft:
        draft.write_bytes(content)


def move(source: Path, target: Path) -> None:
    """`os.replace`. Windows refuses that while anyone has either file open, so this waits."""
    deadline = time.monotonic() + _PATIENCE_SECONDS
    while True:
        try:
            return os.replace(source, target)
        except PermissionError as error:
            if error.errno == errno.EPERM:  # as for another user's file, which no wait changes
                raise
            if time.monotonic() >= deadline:
                problem = "Another program keeps the file open, or it is read-only"
                raise PermissionError(errno.EACCES, problem, str(source)) from error
        time.sleep(_POLL_SECONDS)


def _naming(path: Path, error: OSError) -> OSError:
    return type(error)(error.errno, error.strerror, str(path))


def _require_replaceable(path: str, target: Path) -> None:
    """Raises if something other than a regular file is at `path`, whose real path is `target`."""
    if target.is_dir():
        raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), path)
    for place in (path, target):  # a shell's pipe, /dev/fd/63, has no real path
        if os.path.exists(place) and not os.path.isfile(place):
            raise NetspecError(
                f"{printable(path)} is a pipe, a device or a socket; write to a regular file"
            )


def _sync(path: Path, flags: int) -> None:
    with _if_supported():  # Windows does not open a directory
        descriptor = os.open(path, flags)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _if_supported() -> Iterator[None]:
    """Skips the rest of the block if the file system cannot do what it asks."""
    try:
        yield
    except OSError as error:
        if error.errno not in _UNSUPPORTED:
            raise
