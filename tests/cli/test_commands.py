"""The commands together: their output, their errors, and what they need installed."""

import contextlib
import io
import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec.cli import main
from tests.cli.inputs import MODEL, SPECS
from tests.helpers import run_python
from tests.table import make


def test_build_spec_summary_and_run(command):
    settings = ["--set", "hidden_sizes=(8, 4)", "--set", "name=007"]
    command("build", SPECS / "cartpole.yaml", "-o", "model", *settings)
    policy = netspec.load("model")
    assert policy.name == "007"
    assert policy.get_param_shapes()[2] == (8, 4)
    assert command("spec", "model") == policy.to_yaml()
    metadata = '\n\nmetadata:\n  env_id: "CartPole-v1"\n'
    assert command("summary", "model") == policy.summary() + metadata
    row = " ".join(policy.summary().splitlines()[3].split())
    assert row == "prob_network/hidden_0 dense observations (None, 8) 40"

    env = gym.make("CartPole-v1")
    paths = [netspec.rl.rollout(env, policy, deterministic=True, seed=i) for i in range(3)]
    mean_return = np.mean([len(path["rewards"]) for path in paths])
    printed = command("run", "model", "--env", "CartPole-v1", "--episodes", 3, "--deterministic")
    assert f"mean return {mean_return:.1f} " in printed
    assert "mean return" in command("run", SPECS / "discrete_q.yaml", "--env", "CartPole-v1")
    assert "(None, 5)" in command(
        "summary", SPECS / "network.yaml", "--set", "layers.2.num_units=5"
    )
    command("export", "model", "-o", "exported")
    assert json.loads(command("schema")) == netspec.json_schema()


def test_errors_are_one_line(command, tmp_path):
    (tmp_path / "bad.yaml").write_text("type: MLP\noutput_dim: 0\n")
    cartpole = SPECS / "cartpole.yaml"
    for args, message in [
        (
            ["check", cartpole, "bad.yaml", cartpole],
            "bad.yaml, line 2: output_dim: expected a positive integer",
        ),
        (["summary", "absent"], "absent: No such file"),
        (["run", cartpole, "--env", "Pendulum-v1"], "observation_space is Box"),
        (["run", cartpole, "--env", "Nope-v0"], "cannot make 'Nope-v0'"),
        (["run", SPECS / "mlp.yaml", "--env", "CartPole-v1"], "cannot work on a MLP"),
        (["build", cartpole, "-o", "no/such/file"], "No such file"),
        (["build", cartpole, "-o", "x", "--set", "a.b=1"], "no such place"),
        (["plot", cartpole, "-o", "x.png", "--axes", 0, 9], "from 0 to 3"),
        (["plot", cartpole, "-o", "x.doc"], "png, svg, pdf"),
        (["check", cartpole, "--plugin", "absent_module"], "cannot import the plugin"),
    ]:
        assert message in command(*args, status=1)


@pytest.mark.parametrize("encoding", ["cp1252", "ascii", "utf-8"])
def test_any_output_encoding(command, encoding):
    def printed(*args):
        out = io.TextIOWrapper(io.BytesIO(), encoding, write_through=True)
        with contextlib.redirect_stdout(out):
            assert main(args) == 0
        return out.buffer.getvalue()

    name = "é層🙂"
    layers = [
        {"type": "input", "shape": [None, 2], "name": name},
        {"type": "dense", "num_units": 1},
    ]
    model = netspec.build({"type": "Network", "layers": layers})
    netspec.save(model, "層")
    escaped = {"cp1252": r"é\u5c64\U0001f642", "ascii": r"\xe9\u5c64\U0001f642"}
    shown = escaped.get(encoding, name)
    assert printed("summary", "層").decode(encoding).splitlines()[2].split()[:2] == [shown, "input"]
    assert printed("check", "層").endswith(b": ok, Network\n")
    assert printed("build", "層", "-o", "層2").startswith(b"wrote ")
    run = printed("run", str(SPECS / "cartpole.yaml"), "--env", "CartPole-v1", "--episodes", "1")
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


def test_check_and_summary_need_no_tensorflow_and_no_weights():
    code = """
        import glob, sys
        from netspec.cli import main
        specs = glob.glob(sys.argv[1] + "/*.yaml")
        assert not main(["check", *specs]) and not any(main(["summary", spec]) for spec in specs)
        assert not main(["summary", sys.argv[1] + "/mlp.yaml", "--set", "hidden_sizes=[1e6, 1e6]", "--max-params", "1e13"])
        print("tensorflow" in sys.modules)
    """
    assert run_python(code, SPECS).endswith("False\n")


def test_with_only_numpy_and_safetensors_a_policy_acts_and_the_rest_says_what_to_install(tmp_path):
    netspec.save(make("gaussian_gru"), tmp_path / "policy")
    code = """
        import pickle, sys
        sys.modules.update(dict.fromkeys("onnx tensorflow scipy yaml rich pydantic cloudpickle threadpoolctl gymnasium".split()))
        import netspec, netspec.cli
        sys.stderr = sys.stdout
        print(netspec.load(sys.argv[1]).act([0, 0, 0]).shape, netspec.cli.main(["summary", sys.argv[1]]))
        policy = netspec.load(sys.argv[1])
        for attempt in (
            lambda: netspec.regressors.DeterministicMLPRegressor(1, 1).fit([0], [0]),
            policy.summary,
            policy.to_yaml,
            lambda: netspec.from_yaml("type: MLP"),
            lambda: pickle.dumps(netspec.MLP(1, hidden_nonlinearity=lambda x: x)),
            lambda: policy.clone(env_spec="Pendulum-v1"),
            lambda: netspec.export_onnx(policy, sys.argv[1] + ".onnx"),
            lambda: netspec.rl.Log(1),
        ):
            try:
                attempt()
            except ImportError as error:
                print(error)
    """
    first, second, *rest = run_python(code, tmp_path / "policy").splitlines()
    assert second == "(2,) 1"
    wanted = "rich scipy rich pyyaml pyyaml cloudpickle gymnasium onnx rich"
    assert (
        " ".join(line.partition("install it with: pip install ")[2] for line in (first, *rest))
        == wanted
    )
