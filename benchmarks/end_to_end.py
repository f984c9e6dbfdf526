"""Whole iterations on HalfCheetah against SB3's. Both have 5 environments and a 64-64 critic."""

from collections.abc import Callable, Iterator
from functools import partial

import gymnasium as gym
from sb3_contrib import TRPO
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env

from benchmarks import ppo, trpo
from benchmarks.measure import Row, seconds
from benchmarks.steps import critic_for, optimizer_for, ppo_optimizer
from netspec import ops, rl
from netspec.optimizers import FirstOrderOptimizer
from netspec.policies import GaussianMLPPolicy, Policy
from netspec.regressors import DeterministicMLPRegressor

ENV = "HalfCheetah-v5"
ENVS = 5
LENGTH = 1000
BATCH_KEYS = ("observations", "actions", "agent_infos", "advantages", "returns")


def sampler() -> tuple[Policy, DeterministicMLPRegressor, Callable[[], dict]]:
    envs = gym.make_vec(ENV, ENVS)
    critic = critic_for()
    policy = GaussianMLPPolicy(envs, hidden_sizes=(64, 64), seed=0).compile()
    collector = rl.Collector(envs, policy, seed=0)

    def sample() -> dict:
        segment = collector.collect(LENGTH)
        values = critic.predict(segment["observations"])[..., 0]
        next_values = critic.predict(segment["next_observations"])[..., 0]
        ends = {key: segment[key] for key in ("terminated", "truncated")}
        advantages = rl.gae(segment["rewards"], values, 0.99, 0.95, next_values, **ends)
        segment["returns"] = advantages + values
        segment["advantages"] = (advantages - advantages.mean()) / advantages.std()
        batch = rl.flatten_segment(segment)
        return {key: batch[key] for key in BATCH_KEYS}

    return policy, critic, sample


def our_trpo() -> Callable[[], None]:
    policy, critic, sample = sampler()

    def critic_loss(params: ops.Array, batch: dict) -> ops.Array:
        values = critic.predict_sym(batch["observations"], params)[:, 0]
        return ops.mean(ops.square(values - batch["returns"]))

    optimizer = optimizer_for(policy)
    adam = FirstOrderOptimizer(max_epochs=10, batch_size=125, tolerance=0)
    adam.update_opt(critic_loss, critic)

    def iterate() -> None:
        batch = sample()
        optimizer.optimize(batch)
        adam.optimize(batch)

    return iterate


def our_ppo() -> Callable[[], object]:
    policy, critic, sample = sampler()
    optimizer = ppo_optimizer(policy, critic)
    return lambda: optimizer.optimize(sample())


def rows() -> Iterator[Row]:
    sizes = {"n_steps": LENGTH, "batch_size": 125, "n_critic_updates": 10}
    their_trpo = TRPO("MlpPolicy", make_vec_env(ENV, ENVS), **sizes, **trpo.SETTINGS)
    their_ppo = PPO("MlpPolicy", make_vec_env(ENV, ENVS), **ppo.SETTINGS | {"n_steps": LENGTH})
    for name, ours, model in [("TRPO", our_trpo(), their_trpo), ("PPO", our_ppo(), their_ppo)]:
        theirs = partial(model.learn, ENVS * LENGTH, reset_num_timesteps=False)
        times = seconds(ours, theirs, rounds=5)
        yield Row(f"{name} on HalfCheetah, 5,000 samples end to end", "SB3", *times, faster=2.5)
