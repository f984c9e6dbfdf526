"""The ONNX file: its numbers, the names of its inputs and outputs, and its metadata."""

import json

import numpy as np
import onnx
import pytest
import tensorflow as tf

import netspec
from netspec import EnvSpec
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy
from netspec.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple
from tests.helpers import BOX, assert_close, normal, randomize
from tests.ship.shipping import Hundredfold, episode, onnx_session, run_onnx
from tests.table import MODELS, make


def first_state(session, rows):
    """The feed that starts an episode, which is empty for a model with no state."""
    states = [x for x in session.get_inputs() if x.name == "state"]
    return {x.name: np.zeros((rows, x.shape[1]), np.float32) for x in states}


@pytest.mark.parametrize("name", MODELS)
def test_every_model_agrees_with_numpy(name, tmp_path):
    model = make(name)
    session = onnx_session(model, tmp_path)
    for rows in (1, 7):
        state = first_state(session, rows)
        for step in episode(model, rows):
            feeds = {key.replace("/", "_"): x for key, x in step.inputs.items()}
            outputs = run_onnx(session, feeds | state)
            if state:
                state["state"] = outputs.pop("next_state")
            for key, expected in step.outputs.items():
                found = outputs[key] if isinstance(key, str) else list(outputs.values())[key]
                assert_close(found, expected)
                assert found.dtype == expected.dtype


def test_the_parts_of_an_observation_and_names_that_are_taken(tmp_path):
    pair = Tuple([MultiDiscrete([2, 3], [1, -1]), MultiBinary(2)])
    space = Dict({"state": Box(-1, 1, ()), "mean": Discrete(3, 5), "a b": pair})
    env_spec = EnvSpec(space, BOX.action_space)
    policy = randomize(GaussianGRUPolicy(env_spec, hidden_dim=3, heads={"value": 1}))
    feeds = {
        "observations_state": np.float32([0.5, 0.5]),
        "observations_mean": np.array([6, 8]),
        "a b_0": np.array([[2, -1]] * 2),
        "a b_1": np.array([[1, 0]] * 2),
        "state": np.zeros((2, 5), np.float32),
    }
    found = run_onnx(onnx_session(policy, tmp_path), feeds)
    assert list(found) == ["action", "mean", "log_std", "head_value", "next_state"]

    observation = {"state": 0.5, "mean": 6, "a b": ([2, -1], [1, 0])}
    sequence = space.flatten(observation)[None, None]
    value = policy.head("value", sequence, {"prev_action": np.zeros((1, 1, 2))})
    assert_close(found["action"][0], policy.act(observation, deterministic=True))
    assert_close(found["head_value"][0], value[0, 0])
    assert np.isnan(found["mean"][1]).all()  # 8 is no choice


def test_work_on_the_parameters_alone_is_folded(tmp_path):
    onnx_session(make("weight_norm"), tmp_path)
    nodes = onnx.load(tmp_path / "model.onnx").graph.node
    assert [node.op_type for node in nodes] == ["MatMul", "Mul", "Add", "Tanh"]


def test_the_spec_and_the_metadata(tmp_path):
    model = make("squashed")
    session = onnx_session(model, tmp_path, metadata={"return": np.float32(1.5)})
    properties = session.get_modelmeta().custom_metadata_map
    assert json.loads(properties["metadata"]) == {"return": 1.5}
    assert netspec.build(json.loads(properties["spec"])).to_spec() == model.to_spec()


def test_a_critic_s_own_sym_method_is_followed(tmp_path):
    critic = Hundredfold(BOX)
    feeds = {"observations": normal(4, 3), "actions": normal(4, 2)}
    found = run_onnx(onnx_session(critic, tmp_path), feeds)["q"]
    assert_close(found / 100, critic.get_qval(*feeds.values()))


@pytest.mark.parametrize("dtype", ["int8", "int32", "uint32", "int64", "uint64"])
def test_an_integer_box_of_the_full_range_does_not_wrap(dtype, tmp_path):
    space = Box(-np.inf, np.inf, 5, dtype)
    outputs = [-1e30, -2.6, 100.4, 1e19, 1e30]
    policy = GaussianMLPPolicy(
        EnvSpec(BOX.observation_space, space), output_W_init="zeros", output_b_init=outputs
    )
    action = policy.act(normal(3), deterministic=True)
    found = run_onnx(onnx_session(policy, tmp_path), {"observations": normal(1, 3)})["action"]
    assert action[[0, 2, 4]].tolist() == [space.low[0], 100, space.high[0]]
    assert (found[0].tolist(), found.dtype) == (action.tolist(), action.dtype)
    if dtype == "int32":
        netspec.export_saved_model(policy, tmp_path / "saved")
        served = tf.saved_model.load(str(tmp_path / "saved"))
        assert served.act(normal(1, 3))["action"].numpy().tolist() == [action.tolist()]
        assert policy.compile().act(normal(3), deterministic=True).tolist() == action.tolist()


def names_in(session):
    return [[x.name for x in side] for side in (session.get_inputs(), session.get_outputs())]


def test_outputs_are_chosen_then_renamed_and_the_next_state_stays(tmp_path):
    policy = make("gaussian_lstm")
    rename = {"observations": "v0", "action": "mean", "mean": "action", "state": "memory"}
    session = onnx_session(
        policy, tmp_path, rename=rename, outputs=["mean", "action"], batch_size=2
    )
    assert names_in(session) == [["v0", "memory"], ["action", "mean", "next_state"]]
    assert {x.shape[0] for x in session.get_inputs() + session.get_outputs()} == {2}
    [step] = episode(policy, 2, steps=1)
    feeds = {"v0": step.inputs["observations"], "memory": np.zeros((2, 8), np.float32)}
    found = run_onnx(session, feeds)
    assert_close([found["mean"], found["action"]], [step.outputs["action"], step.outputs["mean"]])


@pytest.mark.parametrize("name", ["categorical_lstm", "gaussian_gru", "gaussian_mlp"])
def test_a_split_state_starts_with_zeros_and_has_the_entries_of_get_state(name, tmp_path):
    policy = make(name)
    session = onnx_session(policy, tmp_path, split_state=True)
    state = {x.name: np.zeros((3, x.shape[1]), np.float32) for x in session.get_inputs()[1:]}
    for step in episode(policy, 3):
        found = run_onnx(session, step.inputs | state)
        state = {key: found[f"next_{key}"] for key in state}
        assert_close({key: found[key] for key in step.outputs}, step.outputs)
    assert list(state) == [key.replace("/", "_") for key in policy.get_state()]


@pytest.mark.parametrize(
    ("options", "problem"),
    [
        ({"rename": {"actions": "a"}}, "rename: unknown input or output 'actions'; did you mean"),
        ({"rename": {"action": "mean"}}, "'action' and 'mean' would both be named 'mean'"),
        ({"rename": {"next_state": "state"}}, "'state' and 'next_state' would both be named"),
        ({"rename": {"action": ""}}, "rename.action: expected a name"),
        ({"rename": {"action": "\udcff"}}, "a name that UTF-8 can hold"),
        ({"rename": ["action"]}, "rename: expected a mapping"),
        ({"outputs": ["observations"]}, "outputs: unknown output 'observations'"),
        ({"outputs": ["action", "action"]}, "each output once"),
        ({"outputs": ["next_state"]}, "an output beside the episode's state"),
        ({"outputs": []}, "outputs: expected a list of at least 1"),
        ({"batch_size": 0}, "batch_size: expected a positive integer"),
        ({"split_state": "h"}, "split_state: expected"),
    ],
)
def test_an_option_that_does_not_fit_writes_nothing(options, problem, tmp_path):
    with pytest.raises(netspec.NetspecError, match=problem):
        netspec.export_onnx(make("gaussian_lstm"), tmp_path / "x.onnx", **options)
    assert not list(tmp_path.iterdir())
