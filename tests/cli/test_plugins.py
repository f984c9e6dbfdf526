"""The user's modules that `--plugin` names."""

import os
from pathlib import Path

import pytest

pytestmark = pytest.mark.usefixtures("input_files")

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
    assert message in error
    assert f"the plugin {plugin!r}" in error


@pytest.mark.parametrize("plugin", ["./absent.py", "absent.py", "./", "", ".mine"])
def test_a_plugin_that_is_not_there_is_one_line(command, plugin):
    assert f"cannot import the plugin {plugin!r}" in command("schema", "--plugin", plugin, status=1)
