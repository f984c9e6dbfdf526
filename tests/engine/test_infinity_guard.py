"""Infinite readings, and the legal values far below zero that must not be mistaken for them."""

import gymnasium as gym
import numpy as np
import onnxruntime
import pytest
import torch

import netspec
from netspec import EnvSpec, NetspecError, rl
from netspec.policies import CategoricalMLPPolicy, GaussianLSTMPolicy, GaussianMLPPolicy
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces import Box, Dict, Discrete, MultiBinary
from tests.helpers import BOX, CHOICE, assert_close, assert_equal, normal
from tests.ship.shipping import run_c

BROKEN = np.float32([np.inf, 0.5, 0])


def in_onnx(model, folder, output, **feeds):
    netspec.export_onnx(model, folder / "model.onnx")
    return onnxruntime.InferenceSession(folder / "model.onnx").run([output], feeds)[0]


def test_infinity_does_not_enter_a_cell(tmp_path):
    policy = GaussianLSTMPolicy(BOX, hidden_dim=2, normalize_observations=True, seed=0)
    twin = policy.clone()
    expected = [twin.get_action(normal(3)) for _ in range(2)]
    for actor, wanted in zip([lambda: policy, policy.compile], expected, strict=True):
        with pytest.raises(NetspecError, match="observation holds infinity.*observation_clip"):
            actor().get_action(BROKEN)
        assert_close(policy.get_action(normal(3)), wanted)
    steps = run_c(tmp_path, {"p": policy}, {"p": [BROKEN, normal(3)]})["p"]
    policy.reset()
    assert_close(steps, np.array([[1, 0, 0], [0, *policy.act(normal(3), deterministic=True)]]))
    state = np.zeros((1, 6), np.float32)
    assert np.isnan(in_onnx(policy, tmp_path, "mean", observations=BROKEN[None], state=state)).all()


def test_every_numpy_runner_refuses_it():
    policy = GaussianMLPPolicy(BOX)
    for call in (
        policy.get_actions,
        policy.dist_info,
        policy.population([policy.get_param_values()]).get_actions,
        DiscreteMLPQFunction(CHOICE, hidden_nonlinearity="tanh").get_actions,
        netspec.MLP(1, input_shape=3).predict,
    ):
        with pytest.raises(NetspecError, match="holds infinity"):
            call(-BROKEN[None])


@pytest.mark.parametrize(
    "options",
    [
        {"observation_clip": 5},
        {"feature_network": [{"type": "rescale", "scale": 2}, {"type": "clip", "high": 5}]},
        {"feature_network": [{"type": "slice", "start": 1}]},
    ],
)
def test_a_reading_that_is_bounded_or_dropped_passes(options):
    policy = GaussianMLPPolicy(BOX, **options)
    expected = policy.act(np.float32([100, 0.5, 0]), deterministic=True)
    assert_equal(policy.act(BROKEN, deterministic=True), expected)


def test_minus_infinity_may_be_added_to_logits():
    layers = [
        {"type": "input", "name": "seen"},
        {"type": "dense", "num_units": 2, "name": "scores"},
        {"type": "input", "name": "bonus"},
        {"type": "sum", "incoming": ["scores", "bonus"]},
    ]
    observed = Dict({"seen": BOX.observation_space, "bonus": Box(-np.inf, 0, 2)})
    policy = CategoricalMLPPolicy(EnvSpec(observed, Discrete(2)), prob_network=layers)
    assert policy.act({"seen": normal(3), "bonus": [-np.inf, 0]}) == 1


class Exploding(gym.Env):
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))
    action_space = gym.spaces.Box(-1, 1, (2,))

    def reset(self, seed=None, options=None):
        return normal(3), {}

    def step(self, action):
        return BROKEN, 1.0, True, False, {}


def test_an_infinite_last_observation_does_not_stop_collecting():
    envs = gym.vector.SyncVectorEnv([Exploding])
    policy = GaussianMLPPolicy(envs, heads={"value": 1})
    assert len(rl.collect(envs, policy, 3)) == 3
    assert np.isfinite(rl.head_values(policy, rl.Collector(envs, policy).collect(3))).all()


@pytest.mark.parametrize("cls", [CategoricalMLPPolicy, DiscreteMLPQFunction])
@pytest.mark.parametrize("size", [1e9, 1e35])
def test_a_legal_choice_wins_however_low_its_value(cls, size, tmp_path):
    observed = Dict({"seen": BOX.observation_space, "legal": MultiBinary(3)})
    values = [0, -3 * size, -2 * size]
    model = cls(
        EnvSpec(observed, Discrete(3)), action_mask="legal", hidden_sizes=[], output_b_init=values
    )
    observation = {"seen": np.zeros(3, np.float32), "legal": np.array([0, 1, 1])}
    flat = observed.flatten_n([observation])
    found = [model.act(observation), model.clone().compile().act(observation)]
    found += [
        in_onnx(model, tmp_path, "action", **{key: x[None] for key, x in observation.items()})[0]
    ]
    if cls is DiscreteMLPQFunction:
        found += [model.get_qvals_sym(torch.tensor(flat)).argmax()]
    else:
        found += [model.distribution.sample(model.dist_info(flat))[0]]
        found += [model.distribution.sample_sym(model.dist_info_sym(flat))[0]]
    assert set(map(int, found)) == {2}
