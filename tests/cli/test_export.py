"""`netspec export`."""

import json
import subprocess

import onnx
import pytest

import netspec
from netspec.cli import main
from netspec.ship.c import math as c_math
from netspec.ship.onnx import translate
from netspec.ship.targets import TARGETS, Target
from netspec.spaces import Box, Discrete
from tests.helpers import run_python
from tests.table import make


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    netspec.save(make("categorical_gru"), "model", {"steps": 3})
    return tmp_path


def test_each_form_is_checked_and_says_so(saved, capsys):
    assert main(["export", "model", "-o", "x.onnx"]) == 0
    assert main(["export", "model", "-o", "x.h", "--name", "walker"]) == 0
    assert capsys.readouterr().out.count(", checked against NumPy") == 2
    properties = {entry.key: entry.value for entry in onnx.load("x.onnx").metadata_props}
    assert json.loads(properties["metadata"]) == {"steps": 3}
    assert "int walker_act(" in (saved / "x.h").read_text()


def test_without_a_compiler_it_says_that_it_did_not_check(saved, capsys, monkeypatch):
    monkeypatch.setenv("CC", "no-such-cc")
    assert main(["export", "model", "-o", "x.h"]) == 0
    first_line = capsys.readouterr().out.splitlines()[0]
    assert first_line == "wrote x.h, not checked, since there is no C compiler"


@pytest.mark.parametrize(
    ("weights", "flash"),
    [
        ("float32", 4 * (600 + 33)),
        ("float16", 1200 + 4 * 33),
        ("int8", 600 + 8 * 33),
        ("external", 0),
    ],
)
def test_each_form_of_weights_is_checked_and_its_memory_is_printed(weights, flash, saved, capsys):
    netspec.save(netspec.MLP(3, input_shape=17, hidden_sizes=[30], seed=0), "model", {"steps": 3})
    assert main(["export", "model", "-o", "x.h", "--weights", weights]) == 0
    printed = capsys.readouterr().out
    assert ", checked against NumPy" in printed
    assert f"flash: {flash:,} bytes" in printed
    assert "RAM: " in printed
    assert ("largest error: " in printed) == (weights in ("float16", "int8"))
    assert r'"{\"steps\":3}"' in (saved / "x.h").read_text()


@pytest.mark.parametrize("output", ["x.h", "x.onnx"])
def test_a_wrong_export_is_not_put_in_place(output, saved, capsys, monkeypatch):
    netspec.save(make("deterministic"), "model")
    monkeypatch.setitem(c_math.EXPRESSIONS, "add", "({} - {})")
    monkeypatch.setitem(translate._OPERATORS, "tanh", "Sin")
    (saved / output).write_text("old")
    assert main(["export", "model", "-o", output]) == 1
    assert "but NumPy gives" in capsys.readouterr().err
    assert (saved / output).read_text() == "old"


def test_a_header_that_reports_failure_is_not_put_in_place(saved, capsys, monkeypatch):
    monkeypatch.setitem(c_math.EXPRESSIONS, "less_equal", "(float)({} > {})")  # in every check
    assert main(["export", "model", "-o", "x.h"]) == 1
    assert "a step fails on an input that NumPy accepts" in capsys.readouterr().err
    assert not (saved / "x.h").exists()


def test_the_help_lists_the_table_of_targets(capsys, monkeypatch):
    monkeypatch.setitem(TARGETS, ".dot", Target("graphviz"))
    with pytest.raises(SystemExit):
        main(["export", "--help"])
    text = " ".join(capsys.readouterr().out.split())
    assert ".h (a C header), .bin (the weights for a header without them), .onnx (an " in text
    assert ", .dot. Any other path becomes a Saved" in text


def test_the_other_commands_do_not_import_the_targets():
    code = """
        import sys
        from netspec.cli.parser import make_parser
        make_parser().format_help()
        make_parser().parse_args(["check", "x"])
        print("netspec.ship" in sys.modules)
    """
    assert run_python(code) == "False\n"


def test_a_directory_is_a_saved_model_whatever_its_name(saved, capsys):
    (saved / "x.onnx").mkdir()
    assert main(["export", "model", "-o", "x.onnx"]) == 0
    assert capsys.readouterr().out == "wrote x.onnx, a SavedModel directory\n"
    assert (saved / "x.onnx" / "saved_model.pb").exists()
    assert main(["export", "model", "-o", "x.onnx", "--name", "a"]) == 1


def test_a_greedy_critic_with_huge_bounds_is_checked_and_its_header_fails_on_nan(saved, capsys):
    critic = netspec.q_functions.DiscreteMLPQFunction(
        netspec.EnvSpec(Box(-3e38, 3e38, 2), Discrete(2)), seed=0
    )
    netspec.save(critic, "model")
    assert main(["export", "model", "-o", "x.h"]) == 0
    assert ", checked against NumPy" in capsys.readouterr().out
    (saved / "main.c").write_text(
        '#include "x.h"\nint main(void) { static policy_context c; float x[2] = {0, NAN}, y[3]; return policy_predict(&c, x, y); }'
    )
    subprocess.run(["cc", "main.c", "-lm"], check=True)
    assert subprocess.run("./a.out").returncode == 1


def test_a_header_is_replaced_where_only_numpy_is_installed(saved):
    code = """
        import sys
        sys.modules.update(dict.fromkeys(["yaml", "tensorflow", "rich"]))
        from netspec.cli import main
        sys.stderr = sys.stdout
        print([main(["export", "model", "-o", name]) for name in ("x.h", "x.h", "x")])
    """
    *_, error, statuses = run_python(code).splitlines()
    assert statuses == "[0, 0, 1]"
    assert "is a SavedModel" in error


def test_the_options_of_an_onnx_file_are_checked_too(saved, capsys):
    options = ["--rename", "z=obs", "--outputs", "prob", "--batch-size", "2", "--split-state"]
    assert main(["export", "model", "-o", "x.onnx", *options]) == 0
    assert ", checked against NumPy" in capsys.readouterr().out
    graph = onnx.load("x.onnx").graph
    assert [graph.input[0].name, graph.input[-1].name] == ["obs", "prev_action"]
    assert [graph.output[0].name, graph.output[-1].name] == ["prob", "next_prev_action"]
    assert graph.input[0].type.tensor_type.shape.dim[0].dim_value == 2


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["x.h", "--batch-size", "2"], "--batch-size is for an ONNX file"),
        (["x.onnx", "--weights", "int8"], "--weights is for a C header"),
        (["x.h", "--weights", "int4"], "one of float32, float16, int8, external"),
        (["folder", "--split-state"], "--split-state is for an ONNX file"),
        (["x.onnx", "--rename", "z"], "expected --rename OLD=NEW"),
        (["x.onnx", "--rename", "z=b", "--rename", "z=c"], "once for each name"),
        (["x.onnx", "--outputs", "probs"], "did you mean 'prob'?"),
    ],
)
def test_a_wrong_option_writes_nothing(arguments, problem, saved, capsys):
    assert main(["export", "model", "-o", *arguments]) == 1
    assert problem in capsys.readouterr().err
    assert [path.name for path in saved.iterdir()] == ["model"]
