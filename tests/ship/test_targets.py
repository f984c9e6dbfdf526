"""What holds for every kind of exported file, and for the table of them."""

import resource
import sys
import types

import numpy as np
import pytest

import netspec
from netspec import NetspecError
from netspec.cli import main
from netspec.policies import GaussianMLPPolicy
from netspec.ship.checks import Runner, check_export
from netspec.ship.targets import TARGETS, Options, Target, render_export
from tests.helpers import BOX, run_python
from tests.table import make


@pytest.mark.parametrize("export", [netspec.export_onnx, netspec.export_c])
def test_a_failed_export_leaves_the_old_file(export, tmp_path):
    path = tmp_path / "old"
    path.write_text("old")
    with pytest.raises(NetspecError, match="the layer 'mean_network/hidden_0' cannot be exported"):
        export(GaussianMLPPolicy(BOX, hidden_nonlinearity=lambda x: np.arctan(x)), path)
    with pytest.raises(NetspecError, match="expected a policy, critic"):
        export(BOX, path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("export", ["export_onnx", "export_c", "export_saved_model"])
def test_a_failed_write_names_the_file(export, tmp_path):
    write = getattr(netspec, export)
    model = make("MLP")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (100, limits[1]))  # as if the disk were full
    try:
        with pytest.raises(OSError) as failure:
            write(model, tmp_path / "x")
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert failure.value.filename == str(tmp_path / "x")
    assert not list(tmp_path.iterdir())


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


@pytest.mark.parametrize("suffix", TARGETS)
@pytest.mark.parametrize(
    "name",
    [
        "gaussian_mlp",
        "categorical_lstm",
        "mixed",
        "conv",
        "discrete_q",
        "CategoricalMLPRegressor",
        "two_inputs_two_outputs",
    ],
)
def test_every_target_renders_and_agrees_with_numpy_if_it_can_run(name, suffix):
    export = render_export(make(name), suffix, Options())
    assert isinstance(export.content, bytes)
    if hasattr(export.target.module(), "load"):
        assert check_export(export).startswith("checked against NumPy")


EXPORT = ["export", "model", "-o", "x.names"]


@pytest.fixture
def module(tmp_path, monkeypatch):
    """The module of a new target, `.names`, in a folder that holds a saved policy."""
    module = types.ModuleType("names")
    module.render = lambda traced, options: " ".join(traced.program.outputs).encode()
    monkeypatch.setitem(sys.modules, "names", module)
    monkeypatch.setitem(TARGETS, ".names", Target("names"))
    monkeypatch.chdir(tmp_path)
    netspec.save(GaussianMLPPolicy(BOX, seed=0), "model")
    return module


def runner_that_gives(outputs_for):
    """A `load` whose runner gives `outputs_for(the right action)`."""

    def load(export):
        policy = export.traced.model

        def step(inputs):
            actions, _ = policy.get_actions(inputs["observations"], deterministic=True)
            return outputs_for(policy.env_action(actions))

        return Runner("in Python", step)

    return load


def test_the_command_writes_and_checks_a_target_that_is_only_a_module_and_a_row(
    module, tmp_path, capsys
):
    assert main(EXPORT) == 0
    assert (tmp_path / "x.names").read_text() == "action mean log_std"
    assert "not checked, since netspec cannot run such a file" in capsys.readouterr().out

    module.load = runner_that_gives(lambda action: {"action": action})
    assert main(EXPORT) == 0
    assert "checked against NumPy in Python" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("outputs_for", "problem"),
    [
        (lambda action: {}, "a step must give the output 'action', but gave []"),
        (lambda action: {"mean": action}, "must give the output 'action', but gave ['mean']"),
        (lambda action: {"actions": action}, "unknown output 'actions'; did you mean 'action'?"),
        (lambda action: {0: action}, "unknown output 0; expected one of action, mean, log_std"),
        (lambda action: action, "a dict with outputs from ['action', 'mean', 'log_std'], but gave"),
        (lambda action: None, "a step must give a dict"),
        (lambda action: {"action": action[0]}, "'action' has shape (2,), but NumPy gives (1, 2)"),
        (lambda action: {"action": action.T}, "'action' has shape (2, 1), but NumPy gives (1, 2)"),
        (
            lambda action: {"action": action, "mean": np.full((1, 2), 9.0)},
            "in Python, the output 'mean' is [9.0, 9.0]",
        ),
    ],
)
def test_a_runner_that_gives_the_wrong_thing_fails_the_check(
    outputs_for, problem, module, tmp_path, capsys
):
    module.load = runner_that_gives(outputs_for)
    assert main(EXPORT) == 1
    assert problem in capsys.readouterr().err
    assert not (tmp_path / "x.names").exists()


def test_a_suffix_of_another_format_is_not_taken_for_a_saved_model(module, tmp_path, capsys):
    assert main(["export", "model", "-o", "policy.c"]) == 1
    assert "cannot write a .c file. The suffixes are .h (a C header)" in capsys.readouterr().err
    assert not (tmp_path / "policy.c").exists()
