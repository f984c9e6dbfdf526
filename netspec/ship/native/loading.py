"""Loads a library that was just built into this process, and leaves nothing of it on disk.

    with build_folder() as folder:
        ...  # write `folder / "model.so"`
        library = load(folder / "model.so")

Most systems let a loaded file be deleted at once. Windows and NFS do not. There the folder goes
when the library is unloaded, or else when this process has ended, however it ends.
"""

import _ctypes
import contextlib
import ctypes
import json
import os
import shutil
import subprocess
import sys
import tempfile
import weakref
from collections.abc import Iterator
from pathlib import Path

# Its input ends when this process does. The system may take a moment longer to release the files.
_CLEANER = """
import json, os, shutil, sys, time
folders = [json.loads(line) for line in sys.stdin]
for _ in range(100):
    for folder in folders:
        shutil.rmtree(folder, ignore_errors=True)
    if not any(map(os.path.exists, folders)):
        break
    time.sleep(0.1)
"""

_cleaners: list[subprocess.Popen[bytes]] = []  # two threads may each start one; the first counts


@contextlib.contextmanager
def build_folder() -> Iterator[Path]:
    """A new temporary folder, which is removed as soon as the system allows."""
    folder = Path(tempfile.mkdtemp(prefix="netspec-")).absolute()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
        if folder.exists():
            _remove_after_exit(folder)


def load(binary: Path) -> ctypes.PyDLL:
    """The library in a `build_folder`. It is unloaded once nothing refers to it.

    The garbage collector does that before it runs any `__del__`, which might still call the code.
    So the library's `is_loaded`, a C int, says whether it is there.
    """
    try:
        library = ctypes.PyDLL(str(binary))
    except OSError:
        if not hasattr(os, "memfd_create"):
            raise
        library = _load_from_memory(binary)
    is_loaded = vars(library)["is_loaded"] = ctypes.c_int(1)
    unload = weakref.finalize(library, _unload, library._handle, is_loaded, binary.parent)
    unload.atexit = False  # another thread, or an exit handler, may still be acting then
    return library


def _load_from_memory(binary: Path) -> ctypes.PyDLL:
    """Linux runs no code from a folder that is mounted `noexec`, but does from a file in memory."""
    with open(os.memfd_create("netspec"), "wb") as memory:
        memory.write(binary.read_bytes())
        memory.flush()
        # The loader knows a library by its path, and a descriptor's number is soon used again.
        link = binary.with_stem("in-memory")
        link.symlink_to(f"/proc/self/fd/{memory.fileno()}")
        return ctypes.PyDLL(str(link))


def _unload(handle: int, is_loaded: ctypes.c_int, folder: Path) -> None:
    is_loaded.value = 0
    close = "FreeLibrary" if hasattr(_ctypes, "FreeLibrary") else "dlclose"
    getattr(_ctypes, close)(handle)
    shutil.rmtree(folder, ignore_errors=True)


def _remove_after_exit(folder: Path) -> None:
    if getattr(sys, "frozen", False):  # `sys.executable` is then the user's program
        return
    with contextlib.suppress(OSError):  # a file left over is no reason to fail
        if not _cleaners:
            _cleaners.append(_start_cleaner())
        pipe = _cleaners[0].stdin
        if pipe:
            pipe.write(f"{json.dumps(str(folder))}\n".encode())


def _start_cleaner() -> subprocess.Popen[bytes]:
    """A small process that outlives this one, and that Ctrl-C does not reach."""
    return subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANER],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd=Path(sys.executable).parent,  # Windows cannot delete a process's working directory
        start_new_session=True,
        creationflags=getattr(subprocess, "CREATE_NO_WINDOW", 0),
    )
