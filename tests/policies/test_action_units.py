"""One unit for actions: a bounded output spans its Box."""

import pickle

import gymnasium as gym
import jax
import numpy as np
import onnxruntime
import pytest
import tensorflow as tf
import torch
from scipy import integrate, stats

import netspec
from netspec import EnvSpec, NetspecError, SpecError, rl
from netspec.distributions import SquashedGaussian
from netspec.policies import DeterministicMLPPolicy, GaussianGRUPolicy, GaussianMLPPolicy, MLPPolicy
from netspec.spaces import Box, Dict, Discrete
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize

LOW = np.float32([2, -3])
HIGH = np.float32([10, -2])
TANH = {"type": "nonlinearity", "nonlinearity": "tanh"}


def acting_in(low=LOW, high=HIGH, dtype="float32"):
    return EnvSpec(BOX.observation_space, Box(low, high, 2, dtype))


def ending_in(*layers):
    return [{"type": "dense", "num_units": 2}, *layers]


STEER_AND_GAS = [
    {"type": "input", "name": "seen"},
    {"type": "dense", "num_units": 1, "nonlinearity": "tanh", "name": "steer"},
    {"type": "dense", "num_units": 1, "nonlinearity": "sigmoid", "name": "gas", "incoming": "seen"},
    {"type": "concat", "incoming": ["steer", "gas"]},
]


@pytest.mark.parametrize(
    ("cls", "options", "least"),
    [
        (DeterministicMLPPolicy, {}, -1),
        (DeterministicMLPPolicy, {"output_nonlinearity": "sigmoid"}, 0),
        (DeterministicMLPPolicy, {"prob_network": ending_in(TANH, "dropout", "flatten")}, -1),
        (DeterministicMLPPolicy, {"prob_network": ending_in({"type": "op", "op": "tanh"})}, -1),
        (DeterministicMLPPolicy, {"prob_network": STEER_AND_GAS}, np.array([-1, 0])),
        (GaussianMLPPolicy, {"output_nonlinearity": "tanh"}, -1),
        (GaussianMLPPolicy, {"squash": True}, -1),
        (GaussianGRUPolicy, {"squash": True}, -1),
        (MLPPolicy, {"squash": True}, -1),
    ],
)
def test_a_bounded_output_spans_the_box(cls, options, least):
    policy = randomize(cls(acting_in(), **options))
    xs = normal(5, 3)
    unit = randomize(cls(BOX, rescale_actions=False, **options)).get_actions(
        xs, deterministic=True
    )[0]
    expected = LOW + (unit - least) / (1 - least) * (HIGH - LOW)
    population = policy.population([policy.get_param_values(trainable=True)] * 5)
    for actor in (policy, population):
        actions = actor.get_actions(xs, deterministic=True)[0]
        assert_close(actions, expected)
        assert_equal(actor.env_action(actions), actions)


@pytest.mark.parametrize("nonlinearity", ["tanh", "sigmoid"])
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_saturated_action_is_in_the_box(nonlinearity, dtype):
    for low, width in np.random.default_rng(0).uniform([-3, 0], 3, (20, 2)):
        policy = DeterministicMLPPolicy(
            acting_in(low, low + width, dtype),
            hidden_sizes=[],
            output_nonlinearity=nonlinearity,
            output_b_init=[-99, 99],
        )
        action = policy.get_action(np.zeros(3))[0]
        assert policy.action_space.contains(action)
        assert_close(action, np.array([low, low + width]))


@pytest.mark.parametrize(
    ("low", "high", "options"),
    [
        (-np.inf, np.inf, {}),
        (0, np.inf, {}),
        (np.finfo(np.float32).min, np.finfo(np.float32).max, {}),
        (-2, 2, {"output_nonlinearity": "softmax"}),
        (2, 10, {"prob_network": ending_in(TANH, {"type": "rescale", "scale": 2, "offset": 5})}),
        (-2, 2, {"prob_network": ending_in(TANH, {"type": "clip", "low": 0})}),
    ],
)
def test_other_outputs_keep_their_range(low, high, options):
    policy = randomize(DeterministicMLPPolicy(acting_in(low, high), **options))
    assert_equal(
        policy.get_actions(normal(5, 3)),
        policy.clone(rescale_actions=False).get_actions(normal(5, 3)),
    )


@pytest.mark.parametrize(
    ("cls", "env_spec", "options"),
    [
        (DeterministicMLPPolicy, acting_in([-1, 1], [1, np.inf]), {}),
        (DeterministicMLPPolicy, acting_in(-5, -1), {"output_nonlinearity": "relu"}),
        (
            GaussianMLPPolicy,
            acting_in(),
            {"mean_network": ending_in(TANH, {"type": "rescale", "scale": -2})},
        ),
        (
            MLPPolicy,
            EnvSpec(BOX.observation_space, Dict({"a": Box(1, np.inf, 1)})),
            {"squash": True},
        ),
    ],
)
def test_an_output_that_cannot_reach_the_box_is_refused(cls, env_spec, options):
    with pytest.raises(SpecError, match="always clipped"):
        cls(env_spec, **options)
    with pytest.warns(UserWarning, match="always clipped"):
        assert cls(env_spec, rescale_actions=False, **options).to_spec()["rescale_actions"] is False


def test_a_squashed_density_is_that_of_the_action():
    family = GaussianMLPPolicy(
        EnvSpec(BOX.observation_space, Box(2, 10, 1)), squash=True
    ).distribution
    info = {"mean": np.array([0.3]), "log_std": np.array([-0.5])}

    def density(action):
        unit = (action - 6) / 4
        return stats.norm.pdf(np.arctanh(unit), 0.3, np.exp(-0.5)) / (1 - unit**2) / 4

    for action in (2.5, 6.0, 9.9):
        assert_close(np.exp(family.log_likelihood(np.array([action]), info)), density(action))
    assert_close(
        family.entropy(info), integrate.quad(lambda x: -density(x) * np.log(density(x)), 2, 10)[0]
    )
    for convert, seed in [
        (tf.constant, 0),
        (torch.tensor, 0),
        (jax.numpy.array, jax.random.key(0)),
    ]:
        tensors = {key: convert(np.float32(x)) for key, x in info.items()}
        action, log_likelihood = family.sample_with_log_likelihood_sym(tensors, seed)
        assert_close(np.exp(np.asarray(log_likelihood)), density(float(action[0])), 1e-4)
        assert_close(family.log_likelihood_sym(action, tensors), log_likelihood, 1e-4)


def test_ratios_average_one_at_the_bound_of_a_box_far_from_zero():
    family = SquashedGaussian(1, low=1000, high=1001)
    old = {
        "mean": np.full((50_000, 1), 5, np.float32),
        "log_std": np.zeros((50_000, 1), np.float32),
    }
    new = old | {"mean": old["mean"] - 0.5}
    assert_close(family.likelihood_ratio(family.sample(old, 0), old, new).mean(), 1.0, 0.01)


def test_an_entry_with_equal_bounds_is_a_constant():
    policy = GaussianMLPPolicy(acting_in([2, 5], [10, 5]), squash=True, seed=0)
    action, info = policy.get_action(normal(3))
    first = {key: x[:1] for key, x in info.items()}
    assert action[1] == 5
    assert_close(
        policy.distribution.log_likelihood(action, info),
        SquashedGaussian(1, 2, 10).log_likelihood(action[:1], first),
    )


def test_a_stretched_mean_keeps_its_std_in_the_units_of_the_box():
    policy = GaussianMLPPolicy(acting_in(), output_nonlinearity="tanh", init_std=0.2, seed=0)
    actions, info = policy.get_actions(np.zeros((5000, 3)))
    assert_close([actions.mean(0), actions.std(0)], [np.array([6, -2.5]), np.full(2, 0.2)], 0.01)
    assert_close(policy.dist_info_sym(np.zeros((5000, 3), np.float32)), info)


def test_each_box_of_a_dict_is_spanned():
    acted = Dict({"move": Box(2, 10, 1), "tool": Discrete(3), "turn": Box(-1, 0, 1)})
    policy = randomize(MLPPolicy(EnvSpec(BOX.observation_space, acted), squash=True))
    own = policy.clone(rescale_actions=True)
    for each in (policy, own):
        each.reseed(0)
    action, info = policy.get_action(normal(3))
    unit = own.get_action(normal(3))[0]
    assert_close(action, own.env_action(unit))
    expected = own.distribution.log_likelihood(unit, info) - np.log(4 * 0.5)
    assert_close(policy.distribution.log_likelihood(action, info), expected, 1e-3)


def test_the_previous_action_and_exports_are_in_the_same_units(tmp_path):
    policy = randomize(GaussianGRUPolicy(acting_in(), hidden_dim=3, squash=True))
    compiled = policy.clone().compile()
    netspec.export_onnx(policy, tmp_path / "policy.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "policy.onnx")
    state = np.zeros((1, 5), np.float32)
    previous = np.zeros(2)
    for x in normal(3, 3):
        action, info = policy.get_action(x, deterministic=True)
        shipped, state = session.run(
            ["action", "next_state"], {"observations": x[None], "state": state}
        )
        assert_close(
            [info["prev_action"], shipped[0], compiled.act(x, True)], [previous, action, action]
        )
        previous = action


def test_noise_is_in_the_units_of_the_box():
    policy = DeterministicMLPPolicy(acting_in())
    noise = rl.GaussianNoise(0.1, seed=0)
    actions = np.array([noise.get_action(0, np.zeros(3), policy) for _ in range(500)])
    assert_close([actions.mean(0), actions.std(0)], [np.array([6, -2.5]), np.full(2, 0.1)], 0.01)
    assert policy.action_space.contains(rl.EpsilonGreedy(1).get_action(0, np.zeros(3), policy))


@pytest.mark.parametrize("options", [{"squash": True}, {"output_nonlinearity": "tanh"}])
def test_a_live_policy_adopts_a_stored_setting(options):
    def built(rescale):
        return randomize(
            GaussianMLPPolicy(acting_in(-2, 3), hidden_sizes=[], rescale_actions=rescale, **options)
        )

    policy = built(None).compile()
    family = policy.distribution
    variables = policy.get_params()
    mean = jax.jit(lambda xs: policy.dist_info_sym(xs)["mean"])
    noise = rl.ParameterNoise(1e-9)
    x = normal(3)
    for rescale in (None, False, True, None):
        policy._adopt_settings({"rescale_actions": rescale})
        expected = built(rescale)
        action, info = expected.get_action(x, deterministic=True)
        assert policy.to_spec() == expected.to_spec()
        assert_close(
            [policy.get_action(x, True), policy.act(x, True)],
            [(action, info), expected.act(x, True)],
        )
        assert_close([mean(x[None])[0], noise.get_action(0, x, policy)], [info["mean"], action])
        assert_equal(
            family.log_likelihood(action, info), expected.distribution.log_likelihood(action, info)
        )
        assert pickle.loads(pickle.dumps(family)) == expected.distribution
    assert policy.get_params()[0] is variables[0]


def test_what_was_made_in_the_old_unit_does_not_go_on_in_the_new():
    policy = DeterministicMLPPolicy(acting_in(-2, 2))
    population = policy.population([policy.get_param_values()])
    traced = tf.function(policy.get_action_sym)
    before = traced(normal(1, 3))
    with pytest.raises(NetspecError, match="traced this one already"):
        policy._adopt_settings({"rescale_actions": False})
    assert_close(policy.get_actions(normal(1, 3))[0], before)
    del traced
    policy._adopt_settings({"rescale_actions": False})
    assert_close(policy.get_actions(normal(1, 3))[0], before / 2)
    with pytest.raises(NetspecError, match="make the population again"):
        population.get_actions(normal(1, 3))


def unit_pendulum():
    env = gym.make("Pendulum-v1", max_episode_steps=3)
    return gym.wrappers.RescaleAction(env, np.float32(-1), np.float32(1))


def test_a_policy_does_not_run_in_another_box():
    bare = gym.make("Pendulum-v1", max_episode_steps=3)
    envs = gym.make_vec("Pendulum-v1", 2)
    policy = randomize(DeterministicMLPPolicy(unit_pendulum()))
    for call in (
        lambda: rl.evaluate(bare, policy),
        lambda: rl.rollout(bare, policy),
        lambda: rl.collect(envs, policy, 1),
        lambda: rl.Collector(envs, policy).collect(1),
        lambda: rl.rollout(unit_pendulum(), DeterministicMLPPolicy(bare)),
    ):
        with pytest.raises(
            NetspecError, match="the policy acts in Box.*but the environment takes Box"
        ):
            call()
    wrapped = rl.evaluate(unit_pendulum(), policy, 1, seed=0)
    assert_close(
        rl.evaluate(bare, policy.clone(env_spec=bare, rescale_actions=True), 1, seed=0), wrapped
    )
    policy.env_action = lambda action: 2 * action
    assert_close(rl.evaluate(bare, policy, 1, seed=0), wrapped)


def test_a_box_without_bounds_suits_any_other():
    bare = gym.make("Pendulum-v1", max_episode_steps=3)
    unbounded = gym.wrappers.ClipAction(bare)
    policy = randomize(GaussianMLPPolicy(bare))
    expected = rl.evaluate(bare, policy, 1, seed=0)
    assert_close(rl.evaluate(unbounded, policy, 1, seed=0), expected)
    assert_close(rl.evaluate(bare, policy.clone(env_spec=unbounded), 1, seed=0), expected)


def test_weights_are_not_copied_into_another_unit():
    raw = randomize(DeterministicMLPPolicy(acting_in(-HIGH - 20, HIGH + 20), rescale_actions=False))
    spanning = DeterministicMLPPolicy(raw.env_spec)
    before = spanning.get_param_values()
    for target, source in [(spanning, raw), (raw, spanning)]:
        with pytest.raises(NetspecError, match="the same weights would give other actions"):
            target.copy_params_from(source)
    assert_equal(spanning.get_param_values(), before)
    alike = DeterministicMLPPolicy(raw.env_spec, rescale_actions=False)
    alike.copy_params_from(raw)
    assert_equal(alike.act(np.ones(3)), raw.act(np.ones(3)))
    narrower = DeterministicMLPPolicy(raw.env_spec, hidden_sizes=[32, 4])
    assert "prob_network/hidden_0/W" not in narrower.copy_params_from(raw)
