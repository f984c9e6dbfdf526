"""The command's files and streams: outputs, pipes, plugins and encodings."""

import contextlib
import io
import itertools
import os
import pickle
import shutil
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import netspec
from netspec.cli import main
from netspec.specs import limits
from tests.helpers import ROOT

SPEC = "type: MLP\ninput_shape: 2\noutput_dim: 1\nhidden_sizes: [3]\nseed: 0\n"
MODEL = netspec.from_yaml(SPEC)
SNAPSHOT = ROOT / "tests/data/reference/gaussian_mlp.pkl"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, forget_names):
    """Runs in a home directory with a spec, a saved file, a pickle and a snapshot. Gives the output, or the one error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("s.yaml").write_text(SPEC)
    Path("m.pkl").write_bytes(pickle.dumps(MODEL))
    netspec.save(MODEL, "m.safetensors")
    shutil.copy(SNAPSHOT, "old.pkl")

    def run(*args, status=0, warnings=0):
        assert main(list(map(str, args))) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == status + warnings
        return err or out

    yield run
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__") if module else "").startswith(str(tmp_path)):
            del sys.modules[name]


def files():
    return {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}


@pytest.mark.parametrize(
    "args",
    [
        ["build", "s.yaml"],
        ["build", "m.pkl", "--trust-pickle"],
        ["import", "old.pkl"],
        ["plot", "m.safetensors"],
        ["export", "m.safetensors"],
    ],
    ids=" ".join,
)
def test_an_output_that_is_the_input_is_refused(command, args):
    name = args[1]
    os.symlink(name, "soft.png")
    os.link(name, "hard.png")
    os.symlink(".", "here")
    before = files()
    for output in (
        name,
        f"./{name}",
        f"~/{name}",
        f"{name}/",
        f"no/../{name}",
        f"here/{name}",
        "soft.png",
        "hard.png",
    ):
        assert "is the input" in command(*args, f"--output={output}", status=1)
    assert files() == before


def test_neither_a_plugin_nor_another_spec_is_written_over(command):
    for name, text in {
        "mine.py": "",
        "other.yml": "type: [",
        "other.json": '{"type": "MLP"}',
        "other": SPEC,
    }.items():
        Path(name).write_text(text)
    before = files()
    for plugin in ("mine", "./mine.py"):
        assert "is the input" in command(
            "build", "m.safetensors", "--plugin", plugin, "-o", "mine.py", status=1
        )
    for args in (["build", "s.yaml"], ["build", "m.safetensors"], ["import", "old.pkl"]):
        for output in ("other.yml", "other.json", "other"):
            assert f"{output} looks like a spec" in command(*args, "-o", output, status=1)
    assert files() == before


def test_a_saved_file_is_rewritten_in_place_and_replaced_under_any_name(command):
    before = files()
    command("build", "m.safetensors", "-o", "m.safetensors")
    assert files() == before
    Path("empty.yaml").touch()
    for output in ("empty.yaml", "empty.yaml", "m.pkl"):
        command("build", "~/s.yaml", f"--output=~/{output}")
        assert Path(output).read_bytes() == Path("m.safetensors").read_bytes()


@contextlib.contextmanager
def piped(chunks):
    """A path such as a shell's process substitution gives."""
    reading, writing = os.pipe()

    def feed():
        with contextlib.suppress(BrokenPipeError), open(writing, "wb") as pipe:
            pipe.writelines(chunks)

    (feeder := threading.Thread(target=feed)).start()
    try:
        yield f"/dev/fd/{reading}"
    finally:
        os.close(reading)
        feeder.join()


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
            netspec.save(
                netspec.load(path), path, netspec.read_metadata(path)["source"] | {"file": None}
            )
    assert Path("from_pipe").read_bytes() == Path("from_file").read_bytes()
    with piped([data[:20]]) as path:
        assert command(
            verb, path, *options[:1] * (name == "m.pkl"), "-o", "x", status=1
        ).startswith(f"error: {path}")


def test_a_long_spec_on_standard_input():
    arguments = [sys.executable, "-m", "netspec", "check", "/dev/stdin"]
    done = subprocess.run(
        arguments, input=SPEC + "# more\n" * 20_000, capture_output=True, text=True, cwd=ROOT
    )
    assert (done.stdout, done.stderr) == ("/dev/stdin: ok, MLP\n", "")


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


PLUGIN = "import netspec\n\n@netspec.register\ndef doubled(x):\n    return 2 * x\n"


@pytest.mark.parametrize(
    "plugin",
    ["mine", "mine.py", "./mine.py", "a b/mine.py", "{}/mine.py", "~/mine.py", "a b/json.py"],
)
def test_a_plugin_is_a_module_or_a_file(command, tmp_path, plugin):
    os.mkdir("a b")
    Path("a b/beside.py").touch()
    Path("mine.py").write_text(PLUGIN + "print('loaded')")
    for name in ("mine", "json"):
        Path(f"a b/{name}.py").write_text(
            PLUGIN + "import beside, json\nprint(json.loads('\"loaded\"'))"
        )
    option = f"--plugin={plugin.format(tmp_path)}"
    assert (
        command("check", "s.yaml", "--set", "hidden_nonlinearity=doubled", option, option)
        == "loaded\ns.yaml: ok, MLP\n"
    )


def test_a_pickle_finds_its_class_in_a_plugin_file(command):
    os.mkdir("code")
    Path("code/mine.py").write_text(
        "import netspec\n\ndef make():\n    return netspec.build('s.yaml')\n"
    )
    Path("m.pkl").write_bytes(b"cmine\nmake\n)R.")
    assert (
        command("check", "m.pkl", "--trust-pickle", "--plugin", "code/mine.py")
        == "m.pkl: ok, MLP\n"
    )


@pytest.mark.parametrize("plugin", ["mine", "./mine.py"])
@pytest.mark.parametrize(
    ("code", "message"),
    [
        ("\nraise RuntimeError('two\\nlines')", "mine.py, line 2: RuntimeError: two\\nlines"),
        ("\ndef f(:", "(mine.py, line 2)"),
        ("import absent_module", "line 1: ModuleNotFoundError: No module named 'absent_module'"),
        ("raise SystemExit(0)", "line 1: SystemExit"),
        (
            "import netspec\n@netspec.register\nclass Mine(netspec.Serializable):\n  def __init__(self, **_): 1 / 0",
            "failed: mine.py, line 4: ZeroDivisionError",
        ),
    ],
)
def test_an_error_in_a_plugin_is_one_line(command, plugin, code, message):
    Path("mine.py").write_text(code)
    Path("s.yaml").write_text("type: Mine")
    error = command("check", "s.yaml", "--plugin", plugin, status=1)
    assert (message in error, f"the plugin {plugin!r}" in error) == (True, True)


@pytest.mark.parametrize("plugin", ["./absent.py", "absent.py", "./", "", ".mine"])
def test_a_plugin_that_is_not_there_is_one_line(command, plugin):
    assert f"cannot import the plugin {plugin!r}" in command("schema", "--plugin", plugin, status=1)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-8"])
def test_any_output_encoding(command, encoding):
    def printed(*args):
        with contextlib.redirect_stdout(
            io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        ) as out:
            assert main(args) == 0
        return out.buffer.getvalue()

    name = "é層🙂"
    layers = [
        {"type": "input", "shape": [None, 2], "name": name},
        {"type": "dense", "num_units": 1},
    ]
    netspec.save(model := netspec.build({"type": "Network", "layers": layers}), "層")
    shown = {"cp1252": r"é\u5c64\U0001f642", "ascii": r"\xe9\u5c64\U0001f642", "utf-8": name}[
        encoding
    ]
    assert printed("summary", "層").decode(encoding).splitlines()[2].split()[:2] == [shown, "input"]
    assert printed("check", "層").endswith(b": ok, Network\n")
    assert printed("build", "層", "-o", "層2").startswith(b"wrote ")
    run = printed(
        "run", str(ROOT / "examples/specs/cartpole.yaml"), "--env", "CartPole-v1", "--episodes", "1"
    )
    assert run.decode(encoding).split()[3] == ("+/-" if encoding == "ascii" else "±")
    Path("again.yaml").write_bytes(printed("spec", "層"))
    assert netspec.build("again.yaml").to_spec() == model.to_spec()


def test_a_summary_adds_only_ascii_to_the_names():
    layers = [
        {"type": "input", "shape": [None, 2], "name": "x" * 500},
        {"type": "dense", "num_units": 1},
    ]
    assert netspec.build({"type": "Network", "layers": layers}).summary().isascii()
    assert set(MODEL.summary().splitlines()[1]) == {"-"}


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


def test_a_summary_shows_as_its_table_and_a_joint_one_has_each_member_s_layers():
    members = [netspec.MLP(n, input_shape=3, hidden_sizes=[]) for n in (1, 2)]
    summary = netspec.JointParameterized(
        [members[0], netspec.JointParameterized(members[1:])]
    ).summary()
    assert isinstance(summary, str)
    assert repr(summary) == summary  # which is what a prompt, IPython and Jupyter show
    *_, first, _, second, totals = map(str.split, summary.splitlines())
    assert first == ["0/output", "dense", "0/input", "(None,", "1)", "4"]
    assert second == ["1/0/output", "dense", "1/0/input", "(None,", "2)", "8"]
    assert totals == ["JointParameterized:", "12", "parameters,", "12", "trainable"]
