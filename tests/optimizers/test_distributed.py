"""Real MPI and real Ray, on this machine's loopback."""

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


def mpirun(*args):
    command = [
        Path(sys.executable).with_name("mpirun"),
        "-n",
        "2",
        "-iface",
        "lo",
        sys.executable,
        *map(str, args),
    ]
    done = subprocess.run(command, capture_output=True, text=True, timeout=240, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_two_ranks_take_one_process_s_step_and_a_nan_hangs_nobody():
    assert mpirun("-m", "tests.optimizers.mpi_ranks").count("done") == 2


def test_trpo_under_mpirun(tmp_path):
    assert (
        mpirun(
            "examples/trpo.py", "--steps", 2000, "--batch", 1000, "--output", tmp_path / "policy"
        ).count("Mean return")
        == 1
    )


def busy_workers_under(ancestor):
    for entry in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            pid = (
                int(entry.name)
                if (entry / "cmdline").read_bytes().startswith(b"ray::Worker.returns")
                else 0
            )
            while pid > 1 and pid != ancestor:
                pid = int(Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[1])
            if pid == ancestor:
                yield int(entry.name)


@pytest.mark.slow
def test_ray_solves_cartpole(tmp_path):
    assert (
        float(run_python(ROOT / "examples/ray_es.py", "--output", tmp_path / "policy").split()[-1])
        >= 475
    )


def test_ray_learns_alike_with_one_worker_or_with_two_of_which_one_is_killed(tmp_path):
    script = ROOT / "examples/ray_es.py"
    printed = run_python(script, "--steps", 4, "--workers", 1, "--output", tmp_path / "one")
    assert "imported TensorFlow: 0." in printed
    command = [
        sys.executable,
        script,
        "--steps",
        "4",
        "--workers",
        "2",
        "--output",
        tmp_path / "two",
    ]
    with subprocess.Popen(command) as process:
        while not (workers := list(busy_workers_under(process.pid))):
            assert process.poll() is None
            time.sleep(0.05)
        os.kill(workers[0], signal.SIGKILL)
        assert process.wait(240) == 0
    assert_equal(*(netspec.load(tmp_path / name).get_param_values() for name in ("one", "two")))
