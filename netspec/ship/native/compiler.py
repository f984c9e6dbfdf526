"""Builds C source with the system's compiler, which takes GCC's options, for this process.

Kernels are built here, and so is an exported header, to check it.
"""

import ctypes
import functools
import os
import platform
import shlex
import shutil
import subprocess
from collections.abc import Sequence
from pathlib import Path, PureWindowsPath

from netspec.core.errors import NetspecError, printable, show
from netspec.ship.native.loading import build_folder, load

Command = tuple[str, ...]

_USUAL_NAMES = ("cc", "gcc", "clang")
_OF_MICROSOFT = {"cl", "clang-cl"}
_X86 = {"x86_64", "amd64", "x86", "i386", "i686"}
_HOW_TO_INSTALL = (
    "install one (apt install gcc, xcode-select --install on macOS, or MinGW-w64 on Windows), "
    "or name yours in CC"
)

# None of these changes a result by more than rounding, and NaN and infinity keep their meaning.
_FOR_ARITHMETIC = ("-fno-math-errno", "-fno-trapping-math", "-ffp-contract=fast")
# These would drop the tests for NaN, and make the whole process round tiny numbers to 0.
_NEVER = {"-Ofast", "-ffast-math", "-ffinite-math-only", "-funsafe-math-optimizations"}

_PRELUDE = r"""
#if __FINITE_MATH_ONLY__
#error "this compiler assumes that there is no NaN; name one without -ffast-math in CC"
#endif
#ifdef _MSC_VER
#error "this compiler builds for Microsoft's linker; name MinGW-w64's gcc or clang in CC"
#endif
#if defined(__GNUC__) && !defined(__clang__)
#if __GNUC__ >= 8
/* These two passes move a matrix product's sums out of their registers. */
#pragma GCC optimize("no-loop-unroll-and-jam", "no-tree-loop-distribute-patterns")
#endif
#if defined(_WIN64) && defined(__AVX__)
/* GCC aligns the stack only to 16 bytes there, yet spills wider vectors with moves that need more
 * (its bug 54412). So the assembler gets the unaligned moves, which are as fast, by those names. */
#define NETSPEC_RENAME(from, to) __asm__(".macro " #from " x:vararg\n" #to " \\x\n.endm");
NETSPEC_RENAME(vmovaps, vmovups)
NETSPEC_RENAME(vmovapd, vmovupd)
NETSPEC_RENAME(vmovdqa, vmovdqu)
NETSPEC_RENAME(vmovdqa32, vmovdqu32)
NETSPEC_RENAME(vmovdqa64, vmovdqu64)
#endif
#endif
"""


def compiler() -> Command | None:
    """The command in `CC`, else the first usual compiler; or None if that is not installed."""
    command = _command()
    return command if shutil.which(command[0]) else None


def library(source: str, effort: str = "-O3") -> ctypes.PyDLL:
    """Builds and loads `source`. It leaves no file, and is unloaded once nothing refers to it.

    Its functions keep the interpreter's lock, which is quicker for calls as short as a step.
    """
    command = _command()
    if any(PureWindowsPath(word).stem.lower() in _OF_MICROSOFT for word in command[:2]):
        raise NetspecError(
            "CC names a compiler with the options of Microsoft's cl, and compiling needs those of "
            "gcc or clang; name MinGW-w64's gcc or clang in CC"
        )
    if not compiler():
        raise NetspecError(
            f"compiling needs a C compiler, and {show(command[0])} is not on the PATH; "
            + _HOW_TO_INSTALL
        )
    return _build_and_load(command, source, effort)


def _command() -> Command:
    text = os.environ.get("CC", "").strip()
    if not text:
        return (next(filter(shutil.which, _USUAL_NAMES), _USUAL_NAMES[0]),)
    if shutil.which(text):  # a path, which may have spaces
        return (text,)
    words = shlex.shlex(text, posix=True)
    words.whitespace_split = True
    words.commenters = ""
    if platform.system() == "Windows":  # where a backslash or an apostrophe is part of a path
        words.escape = ""
        words.quotes = '"'
    try:
        return tuple(word for word in words if word not in _NEVER) or (text,)
    except ValueError as error:
        raise NetspecError(f"CC is not a command: {error}") from None


@functools.lru_cache(8)  # models of one form have one source, whatever their parameters
def _build_and_load(command: Command, source: str, effort: str) -> ctypes.PyDLL:
    name = show(command[0])
    text = _PRELUDE + source
    wanted = _optional_flags()
    with build_folder() as folder:
        binary = folder / "model.so"
        done = _build(command, [effort, *wanted], text, binary)
        if done.returncode and (known := _known_flags(command, wanted)) != wanted:
            done = _build(command, [effort, *known], text, binary)
        if done.returncode:
            complaint = printable(done.stdout.strip()[-1000:])
            raise NetspecError(f"the C compiler {name} failed: {complaint}")
        try:
            return load(binary)
        except OSError as error:
            raise NetspecError(
                f"cannot load what {name} built ({printable(str(error))}); "
                "CC must name a compiler for this machine"
            ) from error


def _optional_flags() -> tuple[str, ...]:
    """Those that make the code faster. A compiler may lack any of them."""
    if platform.machine().lower() in _X86:
        return (*_FOR_ARITHMETIC, "-march=native", "-mprefer-vector-width=512")
    return (*_FOR_ARITHMETIC, "-mcpu=native")


@functools.cache
def _known_flags(command: Command, flags: tuple[str, ...]) -> tuple[str, ...]:
    """Those with which the compiler builds a trivial library."""
    with build_folder() as folder:
        trials = [_build(command, [flag], "int number;\n", folder / "trial.so") for flag in flags]
    return tuple(flag for flag, done in zip(flags, trials, strict=True) if not done.returncode)


def _library_flags() -> list[str]:
    """Those that make a library which this process can load."""
    if platform.system() == "Windows":
        return [
            "-shared",
            "-static-libgcc",  # Python does not look for a library's own DLLs on the PATH
            "-Wl,--export-all-symbols",
            "-fno-asynchronous-unwind-tables",  # GCC before 8.4 writes wrong ones for AVX-512
        ]
    return ["-shared", "-fPIC"]


def _build(
    command: Command, flags: Sequence[str], source: str, binary: Path
) -> subprocess.CompletedProcess[str]:
    source_file = binary.with_suffix(".c")
    source_file.write_text(source, encoding="utf-8")
    program = shutil.which(command[0]) or command[0]  # Windows would try only the suffix `.exe`
    as_c = ["-x", "c", str(source_file)]  # g++ would take it for C++
    arguments = [*flags, *_library_flags(), *as_c, "-o", str(binary), "-lm"]
    try:
        return subprocess.run(
            [program, *command[1:], *arguments],
            env=_environment_for(program),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        problem = f"cannot start the C compiler {show(command[0])}: {error.strerror}"
        raise NetspecError(problem) from error


def _environment_for(program: str) -> dict[str, str]:
    """MinGW's gcc starts programs that need the DLLs beside it, and look for them on the PATH."""
    environment = dict(os.environ)
    if platform.system() == "Windows":
        folders = [os.path.dirname(program), environment.get("PATH", "")]
        environment["PATH"] = os.pathsep.join(folders)
    return environment
