"""Building C source into this process, with the system's compiler."""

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
_FLAGS = "-O3 -fno-math-errno -fno-trapping-math -funroll-loops -fPIC -shared"
_FOR_THIS_CPU = {"x86_64": "-march=native -mprefer-vector-width=512"}.get(
    platform.machine(), "-mcpu=native"
)

# These two passes move a product's sums out of their registers. Other compilers would refuse them as flags.
_FOR_GCC = """\
#if defined(__GNUC__) && !defined(__clang__)
#pragma GCC optimize("no-loop-unroll-and-jam", "no-tree-loop-distribute-patterns")
#endif
"""


def compiler() -> tuple[str, ...] | None:
    """The command in `CC`, else `cc`, if it is installed."""
    command = _command()
    return command if shutil.which(command[0]) else None


def _command() -> tuple[str, ...]:
    try:
        return tuple(shlex.split(os.environ.get("CC", "")) or ["cc"])
    except ValueError as error:
        raise NetspecError(f"CC is not a command: {error}") from None


def library(source: str) -> ctypes.PyDLL:
    """It is unloaded once nothing refers to it, and no file is left. Its calls keep the interpreter's lock."""
    if not (command := compiler()):
        raise NetspecError(
            f"compiling needs a C compiler, and {show(_command()[0])} is not on the PATH; install one "
            "(apt install gcc, or xcode-select --install on macOS), or name yours in CC"
        )
    return _built(command, source)


@functools.lru_cache(8)  # policies of one form have one source, whatever their parameters
def _built(command: tuple[str, ...], source: str) -> ctypes.PyDLL:
    with tempfile.TemporaryDirectory() as folder:
        code, binary = Path(folder, "model.c"), Path(folder, "model.so")
        code.write_text(_FOR_GCC + source)
        arguments = [
            *command,
            *_FLAGS.split(),
            *_FOR_THIS_CPU.split(),
            str(code),
            "-o",
            str(binary),
            "-lm",
        ]
        done = subprocess.run(arguments, capture_output=True, text=True, errors="replace")
        if done.returncode:
            raise NetspecError(
                f"the C compiler {show(command[0])} failed: {printable(done.stderr.strip()[-1000:])}"
            )
        try:
            loaded = ctypes.PyDLL(str(binary))
        except OSError as error:
            raise NetspecError(
                f"cannot load what {show(command[0])} built: {printable(str(error))}"
            ) from error
    weakref.finalize(loaded, _ctypes.dlclose, loaded._handle).atexit = False
    return loaded
