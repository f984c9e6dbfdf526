"""What holds for every kind of exported file, and for the table of them."""

import sys
import types

import numpy as np
import pytest

import netspec
from netspec import NetspecError
from netspec.cli import main
from netspec.policies import GaussianMLPPolicy
from netspec.ship.checks import Runner
from netspec.ship.targets import TARGETS, Target
from tests.helpers import BOX, run_python


@pytest.mark.parametrize("export", [netspec.export_onnx, netspec.export_c])
def test_a_failed_export_leaves_the_old_file(export, tmp_path):
    path = tmp_path / "old"
    path.write_text("old")
    with pytest.raises(NetspecError, match="the layer 'mean_network/hidden_0' cannot be exported"):
        export(GaussianMLPPolicy(BOX, hidden_nonlinearity=lambda x: np.arctan(x)), path)
    with pytest.raises(NetspecError, match="expected a policy, critic"):
        export(BOX, path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_a_renderer_is_imported_only_when_used_and_a_framework_never(tmp_path):
    code = """
        import sys, netspec
        from netspec.ship.targets import TARGETS
        print([x.module_name for x in TARGETS.values() if x.module_name in sys.modules])
        policy = netspec.policies.CategoricalLSTMPolicy("CartPole-v1", hidden_dim=2).compile()
        netspec.export_onnx(policy, sys.argv[1])
        netspec.export_c(policy, sys.argv[1])
        print({"tensorflow", "torch", "jax"} & sys.modules.keys())
    """
    assert run_python(code, tmp_path / "model") == "[]\nset()\n"


def test_the_command_writes_and_checks_a_target_that_is_only_a_module_and_a_row(
    tmp_path, monkeypatch, capsys
):
    module = types.ModuleType("names")
    module.render = lambda traced, options: " ".join(traced.program.outputs).encode()
    monkeypatch.setitem(sys.modules, "names", module)
    monkeypatch.setitem(TARGETS, ".names", Target("names"))
    monkeypatch.chdir(tmp_path)
    policy = GaussianMLPPolicy(BOX, seed=0)
    netspec.save(policy, "model")
    command = ["export", "model", "-o", "x.names"]

    assert main(command) == 0
    assert (tmp_path / "x.names").read_text() == "action mean log_std"
    assert "not checked, since netspec cannot run such a file" in capsys.readouterr().out

    def right(inputs):
        return {"mean": policy.dist_info(inputs["observations"])["mean"]}

    module.load = lambda export: Runner("in Python", right)
    assert main(command) == 0
    assert "checked against NumPy in Python" in capsys.readouterr().out

    module.load = lambda export: Runner("in Python", lambda inputs: {"mean": np.full(2, 9.0)})
    assert main(command) == 1
    assert "in Python, the output 'mean' is [9.0, 9.0]" in capsys.readouterr().err
