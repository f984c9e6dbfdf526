"""The example on real Ray, on this machine's loopback."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

import netspec
from tests.helpers import ROOT, assert_equal, run_python

SCRIPT = ROOT / "examples/ray_es.py"


def descends_from(pid, ancestor):
    while pid > 1 and pid != ancestor:
        after_name = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2]
        pid = int(after_name.split()[1])
    return pid == ancestor


def busy_workers_under(ancestor):
    """The ids of the workers, among that process's descendants, that are running episodes."""
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):  # it has ended meanwhile
            is_busy = (entry / "cmdline").read_bytes().startswith(b"ray::Worker.returns")
            if is_busy and descends_from(int(entry.name), ancestor):
                yield int(entry.name)


@pytest.mark.slow
def test_ray_solves_cartpole(tmp_path):
    printed = run_python(SCRIPT, "--output", tmp_path / "policy")
    assert float(printed.split()[-1]) >= 475


def test_ray_learns_alike_with_one_worker_or_with_two_of_which_one_is_killed(tmp_path):
    printed = run_python(SCRIPT, "--steps", 4, "--workers", 1, "--output", tmp_path / "one")
    assert "imported TensorFlow: 0." in printed
    arguments = ["--steps", "4", "--workers", "2", "--output", tmp_path / "two"]
    with subprocess.Popen([sys.executable, SCRIPT, *arguments]) as process:
        while not (workers := list(busy_workers_under(process.pid))):
            assert process.poll() is None
            time.sleep(0.05)
        os.kill(workers[0], signal.SIGKILL)
        assert process.wait(240) == 0
    assert_equal(*(netspec.load(tmp_path / name).get_param_values() for name in ("one", "two")))
