"""What the command refuses to write over."""

import os
from pathlib import Path

import pytest

from tests.cli.inputs import SPEC

pytestmark = pytest.mark.usefixtures("input_files")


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
