import json

import numpy as np
import onnx
import onnxruntime
import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec, NetspecError
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from tests.helpers import BOX, assert_close, normal, randomize, run_python
from tests.ship.shipping import episode
from tests.table import MODELS, make


def exported(model, folder, **options):
    netspec.export_onnx(model, path := folder / "model.onnx", **options)
    onnx.checker.check_model(path, full_check=True)
    return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])


def run(session, feeds):
    return dict(zip((y.name for y in session.get_outputs()), session.run(None, feeds), strict=True))


@pytest.mark.parametrize("name", MODELS)
def test_every_model_agrees_with_numpy(name, tmp_path):
    session = exported(model := make(name), tmp_path)
    for rows in (1, 7):
        state = {
            x.name: np.zeros((rows, x.shape[1]), np.float32)
            for x in session.get_inputs()
            if x.name == "state"
        }
        for inputs, expected in episode(model, rows):
            found = run(session, {key.replace("/", "_"): x for key, x in inputs.items()} | state)
            state = state and {"state": found.pop("next_state")}
            for key, wanted in expected.items():
                given = found[key] if isinstance(key, str) else list(found.values())[key]
                assert_close(given, wanted)
                assert given.dtype == wanted.dtype


def test_the_parts_of_an_observation_and_names_that_are_taken(tmp_path):
    pair = Tuple([MultiDiscrete([2, 3], [1, -1]), MultiBinary(2)])
    space = Dict({"state": Box(-1, 1, ()), "mean": Discrete(3, 5), "a b": pair})
    policy = randomize(
        GaussianGRUPolicy(EnvSpec(space, BOX.action_space), hidden_dim=3, heads={"value": 1})
    )
    session = exported(policy, tmp_path)
    feeds = {
        "observations_state": np.float32([0.5, 0.5]),
        "observations_mean": np.array([6, 8]),
        "a b_0": np.array([[2, -1]] * 2),
        "a b_1": np.array([[1, 0]] * 2),
        "state": np.zeros((2, 5), np.float32),
    }
    found, observation = run(session, feeds), {"state": 0.5, "mean": 6, "a b": ([2, -1], [1, 0])}
    assert list(found) == ["action", "mean", "log_std", "head_value", "next_state"]
    value = policy.head(
        "value", space.flatten(observation)[None, None], {"prev_action": np.zeros((1, 1, 2))}
    )
    assert_close(
        [found["action"][0], found["head_value"][0]], [policy.act(observation, True), value[0, 0]]
    )
    assert np.isnan(found["mean"][1]).all()  # 8 is no choice


def test_work_on_the_parameters_alone_is_folded(tmp_path):
    exported(make("weight_norm"), tmp_path)
    assert [x.op_type for x in onnx.load(tmp_path / "model.onnx").graph.node] == [
        "MatMul",
        "Mul",
        "Add",
        "Tanh",
        "Identity",
    ]


def test_the_spec_and_the_metadata(tmp_path):
    model = make("squashed")
    notes = (
        exported(model, tmp_path, metadata={"return": np.float32(1.5)})
        .get_modelmeta()
        .custom_metadata_map
    )
    assert json.loads(notes["metadata"]) == {"return": 1.5}
    assert netspec.build(json.loads(notes["spec"])).to_spec() == model.to_spec()


@pytest.mark.parametrize("export", [netspec.export_onnx, netspec.export_c])
def test_a_failed_export_leaves_the_old_file(export, tmp_path):
    (path := tmp_path / "old").write_text("old")
    with pytest.raises(NetspecError, match="the layer 'mean_network/hidden_0' cannot be exported"):
        export(GaussianMLPPolicy(BOX, hidden_nonlinearity=lambda x: np.arctan(x)), path)
    with pytest.raises(NetspecError, match="expected a policy, critic"):
        export(BOX, path)
    assert [x.read_text() for x in tmp_path.iterdir()] == ["old"]


def test_no_framework_is_imported(tmp_path):
    code = """
        import sys, netspec
        policy = netspec.policies.CategoricalLSTMPolicy("CartPole-v1").compile()
        netspec.export_onnx(policy, sys.argv[1])
        netspec.export_c(policy, sys.argv[1])
        print({"tensorflow", "torch", "jax"} & sys.modules.keys())
    """
    assert run_python(code, tmp_path / "model") == "set()\n"


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_box_of_the_full_range_does_not_wrap(dtype, tmp_path):
    space = Box(-np.inf, np.inf, 5, dtype)
    outputs = [-1e30, -2.6, 100.4, 1e19, 1e30]
    policy = GaussianMLPPolicy(
        EnvSpec(BOX.observation_space, space), output_W_init="zeros", output_b_init=outputs
    )
    action = policy.act(normal(3), deterministic=True)
    found = run(exported(policy, tmp_path), {"observations": normal(1, 3)})["action"]
    assert action[[0, 2, 4]].tolist() == [space.low[0], 100, space.high[0]]
    assert (found[0].tolist(), found.dtype) == (action.tolist(), action.dtype)
    if dtype == "int32":
        netspec.export_saved_model(policy, tmp_path / "saved")
        served = tf.saved_model.load(str(tmp_path / "saved"))
        assert served.act(normal(1, 3))["action"].numpy().tolist() == [action.tolist()]
        assert policy.compile().act(normal(3), deterministic=True).tolist() == action.tolist()
