"""The exploration strategies."""

import pickle

import numpy as np
import pytest

import netspec
from netspec import EnvSpec, rl
from netspec.policies import DeterministicMLPPolicy
from netspec.q_functions import DiscreteMLPQFunction
from netspec.spaces import Box
from tests.helpers import BOX, CHOICE, assert_equal, normal, randomize


def test_epsilon_greedy_follows_its_schedule():
    q = randomize(DiscreteMLPQFunction(CHOICE))
    strategy = netspec.build(
        {
            "type": "epsilon_greedy",
            "epsilon": {"type": "PiecewiseSchedule", "boundaries": 5, "values": [0.4, 0]},
            "seed": 0,
        }
    )
    best = q.act(np.ones(3))
    for step, share in [(5, 0.7), (6, 1)]:
        actions = [strategy.get_action(step, np.ones(3), q) for _ in range(2000)]
        assert np.mean(np.array(actions) == best) == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize(
    ("strategy", "variance", "correlation"),
    [
        (rl.GaussianNoise(0.1, seed=0), 0.01, 0),
        (rl.OrnsteinUhlenbeckNoise(0.1, theta=0.6, dt=0.5, seed=0), 0.005 / (1 - 0.7**2), 0.7),
    ],
)
def test_action_noise_has_its_variance_and_memory(strategy, variance, correlation):
    env_spec = EnvSpec(BOX.observation_space, Box(-1, 1, 40))
    policy = DeterministicMLPPolicy(env_spec, output_W_init=0)
    actions = np.array([strategy.get_action(0, np.ones(3), policy) for _ in range(500)])
    assert actions.var() == pytest.approx(variance, rel=0.05)
    covariance = np.mean(actions[1:] * actions[:-1])
    assert covariance / actions.var() == pytest.approx(correlation, abs=0.03)
    clipped = strategy.clone(sigma=1e6).get_action(0, np.ones(3), policy)
    assert_equal(np.abs(clipped), np.ones(40))


def test_parameter_noise_holds_for_an_episode_and_finds_its_distance():
    policy = DeterministicMLPPolicy(BOX, hidden_sizes=[], output_nonlinearity=None)
    xs = normal(50, 3)
    strategy = rl.ParameterNoise(1.0, target_distance=0.1, adaptation=1.05, seed=0)
    before = policy.get_param_values()
    first = strategy.get_action(0, xs[0], policy)
    assert_equal(strategy.get_action(1, xs[0], policy), first)
    strategy.reset()
    assert (strategy.get_action(2, xs[0], policy) != first).all()
    distances = [strategy.adapt(policy, xs) for _ in range(300)]
    assert np.median(distances[100:]) == pytest.approx(0.1, rel=0.1)
    assert_equal(policy.get_param_values(), before)


@pytest.mark.parametrize(
    "cls", [rl.EpsilonGreedy, rl.GaussianNoise, rl.OrnsteinUhlenbeckNoise, rl.ParameterNoise]
)
def test_exploration_pickles_mid_episode(cls):
    policy = DeterministicMLPPolicy(BOX)
    strategy = netspec.from_yaml(cls(seed=0).to_yaml())
    strategy.get_action(0, np.ones(3), policy)
    twin = pickle.loads(pickle.dumps(strategy))
    for t in range(20):
        expected = strategy.get_action(t, np.ones(3), policy)
        assert_equal(twin.get_action(t, np.ones(3), policy), expected)
