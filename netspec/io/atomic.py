"""Writing a file so that a reader sees the old one or the new one, whatever happens."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

SCRATCH_PREFIX = ".netspec-"


@contextmanager
def scratch_beside(path: Path) -> Iterator[Path]:
    """A new directory on the same file system as `path`, removed afterwards."""
    try:
        scratch = Path(tempfile.mkdtemp(prefix=SCRATCH_PREFIX, dir=path.parent))
    except OSError as error:
        raise type(error)(error.errno, error.strerror, str(path)) from None
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Gives a path to write. If the block ends well, that file is synced and takes the place of `path`."""
    target = Path(os.path.realpath(path))  # through a link, as `open` would write
    with scratch_beside(target) as scratch:
        draft = scratch / target.name
        draft.touch()
        mode = stat.S_IMODE((target if target.is_file() else draft).stat().st_mode)
        yield draft
        _sync(draft, os.O_RDWR)
        draft.chmod(mode)
        os.replace(draft, target)
    if os.name == "posix":
        _sync(target.parent, os.O_RDONLY)


def _sync(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
