"""Builds C source with the system's compiler, and loads it into this process.

Kernels are built here, and so is an exported header, to check it.
"""

import _ctypes
import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
import tempfile
import weakref
from pathlib import Path

from netspec.core.errors import NetspecError, printable, show

# None of these changes a result by more than rounding, and NaN and infinity keep their meaning.
_FLAGS = "-fno-math-errno -fno-trapping-math -ffp-contract=fast -fPIC -shared"
_IS_X86 = platform.machine() == "x86_64"
_FOR_THIS_CPU = "-march=native -mprefer-vector-width=512" if _IS_X86 else "-mcpu=native"

# These two passes move a matrix product's sums out of their registers. They are turned off in the
# source, because other compilers would refuse them as flags.
_FOR_GCC = """\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-loop-unroll-and-jam", "no-tree-loop-distribute-patterns")
#endif
"""


def compiler() -> tuple[str, ...] | None:
    """The command in `CC`, else `cc`; or None if that is not installed."""
    command = _command()
    return command if shutil.which(command[0]) else None


def library(source: str, effort: str = "-O3") -> ctypes.PyDLL:
    """Builds and loads `source`. It leaves no file, and is unloaded once nothing refers to it.

    Its functions keep the interpreter's lock, which is quicker for calls as short as a step.
    """
    command = compiler()
    if not command:
        raise NetspecError(
            f"compiling needs a C compiler, and {show(_command()[0])} is not on the PATH; "
            "install one (apt install gcc, or xcode-select --install on macOS), or name yours in CC"
        )
    return _build_and_load(command, source, effort)


def _command() -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get("CC", "")) or ["cc"])
    except ValueError as error:
        raise NetspecError(f"CC is not a command: {error}") from None


@functools.lru_cache(8)  # models of one form have one source, whatever their parameters
def _build_and_load(command: tuple[str, ...], source: str, effort: str) -> ctypes.PyDLL:
    name = show(command[0])
    with tempfile.TemporaryDirectory() as folder:
        source_file = Path(folder, "model.c")
        binary = Path(folder, "model.so")
        source_file.write_text(_FOR_GCC + source)
        flags = [effort, *_FLAGS.split(), *_FOR_THIS_CPU.split()]
        arguments = [*command, *flags, str(source_file), "-o", str(binary), "-lm"]
        done = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
        if done.returncode:
            complaint = printable(done.stderr.strip()[-1000:])
            raise NetspecError(f"the C compiler {name} failed: {complaint}")
        try:
            loaded = ctypes.PyDLL(str(binary))
        except OSError as error:
            raise NetspecError(f"cannot load what {name} built: {printable(str(error))}") from error
    unload = weakref.finalize(loaded, _ctypes.dlclose, loaded._handle)
    unload.atexit = False  # another thread, or an exit handler, may still be acting then
    return loaded
