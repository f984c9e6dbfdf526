import json

import onnx
import pytest

import netspec
from netspec.cli import main
from netspec.engine import c_math
from netspec.export import onnx as writer
from tests.table import make


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    netspec.save(make("categorical_gru"), "model", {"steps": 3})
    return tmp_path


def test_each_form_is_checked_and_says_so(saved, capsys):
    assert main(["export", "model", "-o", "x.onnx"]) == main(["export", "model", "-o", "x.h", "--name", "walker"]) == 0
    assert capsys.readouterr().out.count(", checked against NumPy") == 2
    assert {x.key: json.loads(x.value) for x in onnx.load("x.onnx").metadata_props}["metadata"] == {"steps": 3}
    assert "int walker_act(" in (saved / "x.h").read_text()


def test_without_a_compiler_it_says_that_it_did_not_check(saved, capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert main(["export", "model", "-o", "x.h"]) == 0
    assert capsys.readouterr().out == "wrote x.h, not checked, since there is no C compiler\n"


@pytest.mark.parametrize("output", ["x.h", "x.onnx"])
def test_a_wrong_export_is_not_put_in_place(output, saved, capsys, monkeypatch):
    netspec.save(make("deterministic"), "model")
    monkeypatch.setitem(c_math.EXPRESSIONS, "add", "({} - {})")
    monkeypatch.setitem(writer._OPERATORS, "add", "Sub")
    (saved / output).write_text("old")
    assert main(["export", "model", "-o", output]) == 1
    assert "but NumPy gives" in capsys.readouterr().err
    assert (saved / output).read_text() == "old"


def test_a_directory_is_a_saved_model_whatever_its_name(saved):
    (saved / "x.onnx").mkdir()
    assert main(["export", "model", "-o", "x.onnx"]) == 0
    assert (saved / "x.onnx" / "saved_model.pb").exists()
    assert main(["export", "model", "-o", "x.onnx", "--name", "a"]) == 1
