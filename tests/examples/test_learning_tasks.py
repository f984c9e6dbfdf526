"""A masked policy and one with mixed actions learn, by TRPO. `pytest -s -m slow` on this file prints the results."""

import gymnasium as gym
import numpy as np
import pytest

from netspec import rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.policies import MLPPolicy
from tests.helpers import surrogate
from tests.policies.workshop import Workshop

pytestmark = pytest.mark.slow


class MaskedTaxi(gym.Wrapper):
    def __init__(self):
        super().__init__(gym.make(max(name for name in gym.registry if name.startswith("Taxi-"))))
        self.observation_space = gym.spaces.Dict(
            state=self.env.observation_space, legal=gym.spaces.MultiBinary(6)
        )

    def reset(self, **options):
        state, info = self.env.reset(**options)
        self.legal = info["action_mask"]
        return {"state": state, "legal": self.legal}, {}

    def step(self, action):
        assert self.legal[action]
        state, *middle, info = self.env.step(action)
        self.legal = info["action_mask"]
        return {"state": state, "legal": self.legal}, *middle, {}


def returns_before_and_after(make_env, policy, iterations, steps, max_kl):
    def score():
        return rl.evaluate(make_env(), policy, 100, deterministic=False, seed=10**6).mean()

    before = score()
    dist_info, loss = surrogate(policy)
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), max_kl))
    envs = gym.vector.SyncVectorEnv([make_env] * 16)
    baseline = rl.LinearFeatureBaseline()
    for i in range(iterations):
        paths = rl.collect(envs, policy, steps, seed=16 * i)
        rl.add_advantages(paths, baseline)
        optimizer.optimize(rl.concat_paths(paths))
    after = score()
    print(np.round([before, after], 2))
    return before, after


def test_a_masked_policy_never_takes_an_illegal_action_on_taxi_and_learns():
    policy = MLPPolicy(MaskedTaxi(), action_mask="legal", hidden_sizes=(), seed=0)
    before, after = returns_before_and_after(MaskedTaxi, policy, 60, 4000, 0.05)
    assert before < -150 < -20 < after


def test_a_task_that_needs_both_parts_of_the_action():
    policy = MLPPolicy(Workshop(), rescale_actions=True, seed=0)
    before, after = returns_before_and_after(Workshop, policy, 50, 500, 0.03)
    assert before < 1 / 3 < 0.8 < after  # guessing either part gives a third at most
