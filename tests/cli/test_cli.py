import json
import pickle
from xml.etree import ElementTree

import gymnasium as gym
import numpy as np
import pytest

import netspec
from netspec.cli import main
from netspec.cli.plots import heat_map
from tests.helpers import ROOT, assert_close, run_python
from tests.table import dense, graph, make

SPECS = ROOT / "examples/specs"


@pytest.fixture
def command(capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(*args, status=0):
        assert main(list(map(str, args))) == status
        out, err = capsys.readouterr()
        assert len(err.splitlines()) == status
        return err if status else out

    return run


def test_build_spec_summary_and_run(command):
    command(
        "build",
        SPECS / "cartpole.yaml",
        "-o",
        "model",
        "--set",
        "hidden_sizes=(8, 4)",
        "--set",
        "name=007",
    )
    policy = netspec.load("model")
    assert (policy.name, policy.get_param_shapes()[2]) == ("007", (8, 4))
    assert command("spec", "model") == policy.to_yaml()
    assert (
        command("summary", "model") == policy.summary() + '\n\nmetadata:\n  env_id: "CartPole-v1"\n'
    )
    assert policy.summary().splitlines()[3].split() == [
        "prob_network/hidden_0",
        "dense",
        "observations",
        "(None,",
        "8)",
        "40",
    ]
    returns = [
        len(
            netspec.rl.rollout(gym.make("CartPole-v1"), policy, deterministic=True, seed=i)[
                "rewards"
            ]
        )
        for i in range(3)
    ]
    assert f"mean return {np.mean(returns):.1f} " in command(
        "run", "model", "--env", "CartPole-v1", "--episodes", 3, "--deterministic"
    )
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


def test_names_stay_text_in_tables_and_pictures(command):
    name = "[red]$\\frac{$ <b>&\x1b[2J"
    netspec.save(netspec.build(graph([2], dense(1, name=name))), "model")
    assert name.replace("\x1b", "\\x1b") in command("summary", "model")
    command("plot", "model", "-o", "graph.svg")
    assert ElementTree.parse("graph.svg").getroot().tag.endswith("svg")


@pytest.mark.parametrize(
    "name",
    [
        "gaussian_gru",
        "categorical_mlp",
        "continuous_q",
        "discrete_q",
        "BernoulliMLPRegressor",
        "GRUNetwork",
    ],
)
def test_plots(command, tmp_path, name):
    netspec.save(make(name), "model")
    for more in ([], ["--axes", 0, 1]):
        command("plot", "model", "-o", "picture.png", *more)
        assert (tmp_path / "picture.png").read_bytes().startswith(b"\x89PNG")


def test_a_heat_map_has_x_across_and_y_up():
    policy = make("squashed")
    image = heat_map.draw(policy, [2, 0], None, 1, None).axes[0].images[0]
    assert image.origin == "lower"
    assert_close(image.get_array()[0, -1], policy.act([-1, 0, 1], deterministic=True)[1])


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
    wanted = "rich tensorflow rich pyyaml pyyaml cloudpickle gymnasium onnx rich"
    assert (
        " ".join(line.partition("install it with: pip install ")[2] for line in (first, *rest))
        == wanted
    )
