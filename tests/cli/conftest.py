import pickle
import shutil
import sys
from pathlib import Path

import pytest

import netspec
from netspec.cli import main
from tests.cli.inputs import MODEL, SNAPSHOT, SPEC


@pytest.fixture
def command(capsys, tmp_path, monkeypatch, forget_names):
    """Runs the command in an empty home directory. It gives the output, or the one line of error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*args, status=0):
        assert main(list(map(str, args))) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == status
        return err if status else out

    yield run
    for name, module in list(sys.modules.items()):  # forget the plugins
        path = vars(module).get("__file__") if module else ""
        if str(path).startswith(str(tmp_path)):
            del sys.modules[name]


@pytest.fixture
def input_files(command):
    """Puts a spec, its model as a pickle and as a saved file, and a snapshot of rllab's there."""
    Path("s.yaml").write_text(SPEC)
    Path("m.pkl").write_bytes(pickle.dumps(MODEL))
    netspec.save(MODEL, "m.safetensors")
    shutil.copy(SNAPSHOT, "old.pkl")
