"""Whole iterations on HalfCheetah against SB3's. Both sides step five environments, with a 64-64 critic."""

from collections.abc import Callable, Iterator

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

ENV, ENVS, LENGTH = "HalfCheetah-v5", 5, 1000


def sampler() -> tuple[Policy, DeterministicMLPRegressor, Callable[[], dict]]:
    envs, critic = gym.make_vec(ENV, ENVS), critic_for()
    policy = GaussianMLPPolicy(envs, hidden_sizes=(64, 64), seed=0).compile()
    collector = rl.Collector(envs, policy, seed=0)

    def sample() -> dict:
        segment = collector.collect(LENGTH)
        values, next_values = (
            critic.predict(segment[key])[..., 0] for key in ("observations", "next_observations")
        )
        ends = {key: segment[key] for key in ("terminated", "truncated")}
        advantages = rl.gae(segment["rewards"], values, 0.99, 0.95, next_values, **ends)
        segment |= {
            "returns": advantages + values,
            "advantages": (advantages - advantages.mean()) / advantages.std(),
        }
        batch = rl.flatten_segment(segment)
        return {
            key: batch[key]
            for key in ("observations", "actions", "agent_infos", "advantages", "returns")
        }

    return policy, critic, sample


def our_trpo() -> Callable[[], None]:
    policy, critic, sample = sampler()
    optimizer, adam = (
        optimizer_for(policy),
        FirstOrderOptimizer(max_epochs=10, batch_size=125, tolerance=0),
    )
    adam.update_opt(
        lambda p, b: ops.mean(
            ops.square(critic.predict_sym(b["observations"], p)[:, 0] - b["returns"])
        ),
        critic,
    )

    def iterate() -> None:
        optimizer.optimize(batch := sample())
        adam.optimize(batch)

    return iterate


def our_ppo() -> Callable[[], object]:
    policy, critic, sample = sampler()
    optimizer = ppo_optimizer(policy, critic)
    return lambda: optimizer.optimize(sample())


def rows() -> Iterator[Row]:
    theirs = {
        "TRPO": TRPO(
            "MlpPolicy",
            make_vec_env(ENV, ENVS),
            n_steps=LENGTH,
            batch_size=125,
            n_critic_updates=10,
            **trpo.SETTINGS,
        ),
        "PPO": PPO("MlpPolicy", make_vec_env(ENV, ENVS), **ppo.SETTINGS | {"n_steps": LENGTH}),
    }
    for (name, model), ours in zip(theirs.items(), (our_trpo(), our_ppo()), strict=True):
        times = seconds(
            ours,
            lambda model=model: model.learn(ENVS * LENGTH, reset_num_timesteps=False),
            rounds=5,
        )
        yield Row(f"{name} on HalfCheetah, 5,000 samples end to end", "SB3", *times, faster=2.5)
