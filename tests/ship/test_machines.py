"""`compile()` with other compilers and on other systems, which are mostly simulated."""

import ctypes
import os
import platform
import re
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from netspec import NetspecError
from netspec.ship.native import compiler
from tests.helpers import assert_close, normal, run_python
from tests.table import make

# It is no C++, which has no `restrict`.
ANSWER = "int answer(int *restrict unused) { return 42; }"


def wrapper(path, refused="none"):
    """A compiler that lacks the flags which match `refused`, and logs its arguments."""
    path.parent.mkdir(exist_ok=True)
    path.write_text(
        f"""#!/bin/sh
        echo "$@" >> "$0.log"
        for word; do
          shift
          case "$word" in
            {refused}) echo "unknown option $word" >&2; exit 1;;
            -mcpu=*|-Wl,--export-all-symbols) ;;
            *) set -- "$@" "$word";;
          esac
        done
        exec {shutil.which("cc")} -fPIC "$@"
        """
    )
    path.chmod(0o755)
    return path


def last_arguments(program):
    return Path(f"{program}.log").read_text().splitlines()[-1].split()


def require(*programs):
    if not all(map(shutil.which, programs)):
        pytest.skip(f"it needs {', '.join(programs)}")


def assert_becomes_empty(folder):
    for _ in range(600):
        if not any(folder.iterdir()):
            return
        time.sleep(0.05)
    pytest.fail(f"left over: {list(folder.iterdir())}")


@pytest.mark.parametrize(
    "command",
    ["g++", "clang", *(pytest.param(x, marks=pytest.mark.slow) for x in ("clang++", "ccache cc"))],
)
def test_a_policy_acts_the_same_with_each_compiler(command, monkeypatch, tmp_path):
    require(*command.split())
    monkeypatch.setenv("CC", command)
    monkeypatch.setenv("CCACHE_DIR", str(tmp_path))
    expected = make("gaussian_mlp").get_actions(normal(7, 3))
    assert_close(make("gaussian_mlp").compile().get_actions(normal(7, 3)), expected)


def test_fast_math_in_cc_hides_no_nan_and_leaves_the_process_its_tiny_numbers():
    code = """
        import os
        import numpy as np
        import netspec
        os.environ["CC"] = "cc -Ofast -ffast-math"
        policy = netspec.policies.GaussianMLPPolicy("Pendulum-v1", seed=0).compile()
        try:
            policy.act(np.float32([np.nan, 0, 0]))
        except netspec.NetspecError:
            print(np.float32(1e-38) / np.float32(100))
    """
    assert float(run_python(code)) > 0


@pytest.mark.parametrize(
    ("system", "folder", "form"),
    [
        ("Linux", "my tools", "{}"),
        ("Linux", "my tools", "env '{}' -g"),
        ("Windows", r"Program Files\O'Neil #1", "{}"),
        ("Windows", r"Program Files\\bin", '"{}" -g'),
        ("Windows", r"O'Neil\bin", "{} -g"),
    ],
)
def test_cc_may_be_any_path(system, folder, form, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "system", lambda: system)
    monkeypatch.setenv("CC", form.format(wrapper(tmp_path / folder / "gcc")))
    assert compiler.library(ANSWER).answer(None) == 42


def test_gcc_serves_where_there_is_no_cc(tmp_path, monkeypatch):
    wrapper(tmp_path / "gcc")
    monkeypatch.delenv("CC", raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert compiler.compiler() == ("gcc",)


@pytest.mark.parametrize("command", ["cl", "CL.EXE /nologo", "sccache cl", "clang-cl"])
def test_microsofts_compiler_is_refused(command, monkeypatch):
    monkeypatch.setenv("CC", command)
    with pytest.raises(NetspecError, match="Microsoft's cl.*MinGW"):
        make("gaussian_mlp").compile()


def test_a_compiler_that_cannot_start_is_named(tmp_path, monkeypatch):
    (tmp_path / "cc").touch(0o755)
    monkeypatch.setenv("CC", str(tmp_path / "cc"))
    with pytest.raises(NetspecError, match="cannot start the C compiler"):
        compiler.library(ANSWER)


@pytest.mark.parametrize(
    ("machine", "flag"),
    [("AMD64", "-march=native"), ("ARM64", "-mcpu=native"), ("aarch64", "-mcpu=native")],
)
def test_each_processor_gets_its_flag(machine, flag, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "machine", lambda: machine)
    monkeypatch.setenv("CC", str(wrapper(tmp_path / "cc", refused="-mprefer*")))
    assert compiler.library(ANSWER).answer(None) == 42
    assert [x for x in last_arguments(tmp_path / "cc") if x.startswith("-m")] == [flag]


def test_only_the_flags_that_a_compiler_lacks_are_left_out(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(wrapper(tmp_path / "cc", refused="-m*|-ffp*")))
    assert compiler.library(ANSWER).answer(None) == 42
    assert "-fno-math-errno" in last_arguments(tmp_path / "cc")
    with pytest.raises(NetspecError, match="(?s)failed: .*nonsense"):
        compiler.library("nonsense")


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="it is for Linux")
def test_a_temporary_folder_that_is_mounted_noexec(tmp_path, monkeypatch):
    class Refusing(ctypes.PyDLL):
        def __init__(self, path):
            if Path(path).resolve().is_relative_to(tmp_path):
                raise OSError(f"{path}: failed to map segment from shared object")
            super().__init__(path)

    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setattr(ctypes, "PyDLL", Refusing)
    libraries = [compiler.library(f"int noexec(void) {{ return {n}; }}") for n in range(3)]
    assert [library.noexec() for library in libraries] == [0, 1, 2]
    assert not list(tmp_path.iterdir())


def test_a_library_that_cannot_be_deleted_while_loaded_goes_later(tmp_path):
    """As on Windows, which also has `FreeLibrary` in place of `dlclose`."""
    code = f"""
        import _ctypes, gc, os, tempfile
        from netspec.ship.native import compiler

        def unlink(name, real=os.unlink, dir_fd=None):
            path = os.path.join(os.readlink(f"/proc/self/fd/{{dir_fd}}"), name)
            if path in open("/proc/self/maps").read():
                raise PermissionError(13, "Access is denied")
            real(path)

        tempfile.tempdir = {str(tmp_path)!r}
        os.unlink = unlink
        _ctypes.FreeLibrary = _ctypes.dlclose
        del _ctypes.dlclose
        kept = compiler.library("int one(void) {{ return 1; }}")
        compiler.library("int two;")
        print(len(os.listdir(tempfile.tempdir)))
        compiler._build_and_load.cache_clear()
        gc.collect()
        print(len(os.listdir(tempfile.tempdir)), kept.one(), flush=True)
        os._exit(0)  # with no exit handlers, as if killed
    """
    assert run_python(code).split() == ["2", "1", "1"]
    assert_becomes_empty(tmp_path)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="it is for x86")
def test_gcc_for_win64_moves_no_vector_that_must_be_aligned(tmp_path):
    require("gcc", "objdump")
    spills = """
        typedef float Vector __attribute__((vector_size(64)));
        void other(void);
        Vector spill(Vector x) { other(); return x + x; }
    """

    def aligned_moves(*flags):
        command = ["gcc", "-O2", "-mavx512f", *flags, "-xc", "-c", "-", "-o", tmp_path / "a.o"]
        subprocess.run(command, input=compiler._PRELUDE + spills, text=True, check=True)
        listing = subprocess.check_output(["objdump", "-d", tmp_path / "a.o"], text=True)
        return re.findall(r"vmov(?:ap|dqa)", listing)

    assert aligned_moves()
    assert not aligned_moves("-D_WIN64")


@pytest.mark.slow
def test_on_windows_under_wine(tmp_path):
    """`NETSPEC_WINDOWS_PYTHON` names a `python.exe` with NumPy, safetensors, PyYAML, cloudpickle,
    rich and threadpoolctl. MinGW's gcc is in a folder of `WINEPATH`, or in `CC`.
    """
    require("wine")
    if not (python := os.environ.get("NETSPEC_WINDOWS_PYTHON")):
        pytest.skip("it needs NETSPEC_WINDOWS_PYTHON")
    temporary = tmp_path / "my temp"
    temporary.mkdir()
    code = (
        "import runpy, sys, tempfile; _, root, tempfile.tempdir = sys.argv; sys.path.insert(0, root); "
        "sys.argv[1:] = ['.']; runpy.run_path(root + '/tests/ship/elsewhere.py', run_name='__main__')"
    )
    command = ["wine", python, "-c", code, f"Z:{Path(__file__).parents[2]}", f"Z:{temporary}"]
    done = subprocess.run(command, cwd=tmp_path, input="", capture_output=True, text=True)
    assert "checked against NumPy as compiled C" in done.stdout, done.stderr
    assert "all is well" in done.stdout, done.stderr
    assert_becomes_empty(temporary)
