"""Real MPI, on this machine's loopback."""

import subprocess
import sys
from pathlib import Path

from tests.helpers import ROOT


def test_two_ranks_take_one_process_s_step_hang_on_no_error_and_run_trpo(tmp_path):
    """All checks share one start of the ranks, each of which must import TensorFlow."""
    mpirun = [Path(sys.executable).with_name("mpirun"), "-n", "2", "-iface", "lo"]
    rank = [sys.executable, "-m", "tests.optimizers.mpi_ranks", tmp_path / "policy"]
    done = subprocess.run([*mpirun, *rank], capture_output=True, text=True, timeout=400, cwd=ROOT)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("all checks passed") == 2
    assert done.stdout.count("Mean return") == 1  # only the first rank of the example reports
