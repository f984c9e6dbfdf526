"""What the tests give the command to read."""

import contextlib
import os
import threading

import netspec
from tests.helpers import ROOT

SPECS = ROOT / "examples/specs"
SNAPSHOT = ROOT / "tests/data/reference/gaussian_mlp.pkl"
SPEC = "type: MLP\ninput_shape: 2\noutput_dim: 1\nhidden_sizes: [3]\nseed: 0\n"
MODEL = netspec.from_yaml(SPEC)


@contextlib.contextmanager
def piped(chunks):
    """A path such as a shell's process substitution gives."""
    reading, writing = os.pipe()

    def feed():
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.writelines(chunks)

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
        feeder.join()
