"""The command's input: pickles, pipes and `--set`."""

import itertools
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import netspec
from netspec.specs import limits
from tests.cli.inputs import SPEC, piped
from tests.helpers import ROOT, assert_close
from tests.table import make

pytestmark = pytest.mark.usefixtures("input_files")


class Marker:
    def __reduce__(self):
        return open, ("marker", "w")


@pytest.mark.parametrize("protocol", [0, 2, 5])
@pytest.mark.parametrize("name", ["a.pkl", "a.yaml", "a.safetensors"])
def test_nothing_is_unpickled_without_trust(command, tmp_path, protocol, name):
    (tmp_path / name).write_bytes(pickle.dumps(Marker(), protocol))
    for args in (
        ["check"],
        ["summary"],
        ["spec"],
        ["run", "--env", "CartPole-v1"],
        ["export", "-o", "x"],
        ["plot", "-o", "x.png"],
        ["build", "-o", "x"],
    ):
        command(*args, name, status=1)
    assert not (tmp_path / "marker").exists()


def test_a_trusted_pickle_becomes_a_saved_file(command, tmp_path):
    (tmp_path / "a.pkl").write_bytes(pickle.dumps(make("MLP")))
    assert "--trust-pickle" in command("build", "a.pkl", "-o", "a", status=1)
    command("build", "a.pkl", "-o", "a", "--trust-pickle")
    assert_close(netspec.load("a").get_param_values(), make("MLP").get_param_values())


@pytest.mark.parametrize(
    "args",
    [
        ["build", "s.yaml"],
        ["build", "s.yaml", "--set", "hidden_sizes.0=5"],
        ["build", "m.safetensors"],
        ["build", "m.pkl", "--trust-pickle"],
        ["import", "old.pkl"],
    ],
    ids=" ".join,
)
def test_a_pipe_reads_as_a_file_and_its_errors_name_it(command, args):
    verb, name, *options = args
    data = Path(name).read_bytes()
    command(*args, "-o", "from_file")
    with piped([data]) as path:
        command(verb, path, *options, "-o", "from_pipe")
    if args[0] == "import":  # the metadata has the source's name
        for path in ("from_pipe", "from_file"):
            source = netspec.read_metadata(path)["source"] | {"file": None}
            netspec.save(netspec.load(path), path, source)
    assert Path("from_pipe").read_bytes() == Path("from_file").read_bytes()
    trust = ["--trust-pickle"] if name == "m.pkl" else []
    with piped([data[:20]]) as path:
        assert command(verb, path, *trust, "-o", "x", status=1).startswith(f"error: {path}")


def test_a_long_spec_on_standard_input():
    arguments = [sys.executable, "-m", "netspec", "check", "/dev/stdin"]
    done = subprocess.run(
        arguments, input=SPEC + "# more\n" * 20_000, capture_output=True, text=True, cwd=ROOT
    )
    assert done.stdout == "/dev/stdin: ok, MLP\n"
    assert done.stderr == ""


def test_an_endless_stream_ends_at_a_limit(command, monkeypatch):
    monkeypatch.setattr(limits, "HEADER_BYTES", 1000)
    for start, (verb, *options), message in [
        (b"# ", ["check"], "larger than the limit of 4 MB"),
        (b"\x80", ["check"], "--trust-pickle"),
        (b"\x01\0\0\0\0\0\0\0{", ["check", "--max-params", 10], "raise --max-params"),
        (b"\x80", ["import", "-o", "x", "--max-bytes", 1000], "raise --max-bytes"),
    ]:
        with piped(itertools.chain([start], itertools.repeat(b"y" * 65536))) as path:
            assert message in command(verb, path, *options, status=1)


def test_a_key_with_no_value_is_refused_unless_it_is_set(command):
    error = command("build", "s.yaml", "-o", "m", "--set", "hidden_nonlinearity=", status=1)
    assert error.startswith("error: s.yaml: hidden_nonlinearity: this key has no value")
    assert not Path("m").exists()
    command("check", "s.yaml", "--set", "hidden_nonlinearity=null", "--set", "name=")
    Path("s.yaml").write_text(
        "type: Network\nlayers:\n- {type: input, shape: [~, 2]}\n- {type: dense, num_units: 1, b: }"
    )
    for options in ([], ["--set", "layers.1.num_units=2"]):
        assert command("check", "s.yaml", *options, status=1).startswith(
            "error: s.yaml, line 4: layers[1].b: "
        )
    assert "layers[1].W: " in command(
        "check", "s.yaml", "--set", "layers.1={type: dense, W: }", status=1
    )
    command("check", "s.yaml", "--set", "layers.-1.b=null")
