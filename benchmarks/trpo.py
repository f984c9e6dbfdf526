"""TRPO against sb3-contrib's, with 10 CG iterations, a damping of 0.1 and a KL of 0.01 on both sides."""

from collections.abc import Callable, Iterator

import gymnasium as gym
import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.logger import Logger

from benchmarks.measure import Row, new_process, seconds
from benchmarks.peers import POLICY_ONLY, Spaces
from benchmarks.steps import optimizer_for, step
from netspec import rl
from netspec.optimizers import FiniteDifferenceHvp, FirstOrderOptimizer
from netspec.policies import GaussianMLPPolicy
from netspec.regressors import DeterministicMLPRegressor

SETTINGS = {"cg_max_steps": 10, "cg_damping": 0.1, "target_kl": 0.01, "device": "cpu", "seed": 0}


def their_step(samples: int) -> Callable[[], None]:
    model = TRPO(
        "MlpPolicy",
        Spaces(),
        n_steps=samples,
        batch_size=samples,
        n_critic_updates=0,
        policy_kwargs=POLICY_ONLY,
        **SETTINGS,
    )
    model.set_logger(Logger(None, []))
    buffer, rng, start = model.rollout_buffer, np.random.default_rng(0), model.policy.parameters_to_vector()
    buffer.observations[:], buffer.advantages[:] = rng.normal(size=(samples, 1, 17)), rng.normal(size=(samples, 1))
    with torch.no_grad():
        actions, _, log_probs = model.policy(torch.as_tensor(buffer.observations[:, 0]))
    buffer.actions[:, 0], buffer.log_probs[:, 0], buffer.full = actions.numpy(), log_probs.numpy(), True

    def run() -> None:
        model.policy.load_from_vector(start.copy())
        model.train()

    return run


def end_to_end(iterations: int = 4) -> Row:
    """Five environments for 1,000 steps, a step, and ten epochs of Adam on a 64-64 critic in minibatches of 125."""
    theirs = TRPO(
        "MlpPolicy", make_vec_env("HalfCheetah-v5", 5), n_steps=1000, batch_size=125, n_critic_updates=10, **SETTINGS
    )
    envs = gym.make_vec("HalfCheetah-v5", 5)
    policy, adam = (
        GaussianMLPPolicy(envs, hidden_sizes=(64, 64), seed=0),
        FirstOrderOptimizer(max_epochs=10, batch_size=125, tolerance=0),
    )
    baseline = rl.RegressorBaseline(DeterministicMLPRegressor(18, 1, hidden_sizes=(64, 64), optimizer=adam))
    optimizer = optimizer_for(policy)

    def ours() -> None:
        paths = rl.collect(envs, policy, 5000)
        rl.add_advantages(paths, baseline, 0.99, 0.95)
        optimizer.optimize(rl.concat_paths(paths))
        baseline.fit(paths)

    times = seconds(ours, lambda: theirs.learn(5000, reset_num_timesteps=False), rounds=iterations)
    return Row("TRPO on HalfCheetah, 5,000 samples end to end", "sb3-contrib", *times, faster=2)


def rows() -> Iterator[Row]:
    for samples in (5000, 50_000):
        times = seconds(step(samples), their_step(samples), rounds=5, at_least=0.6)
        yield Row(f"one TRPO step, {samples:,} samples", "sb3-contrib, policy update only", *times, faster=3)
    times = seconds(step(50, 100), step(50, 100, hvp_approach=FiniteDifferenceHvp()), rounds=3)
    yield Row("one TRPO step, GRU, 50 x 100 steps", "`FiniteDifferenceHvp`", *times, faster=1.5)
    code = "import tensorflow, time, benchmarks.steps as s; run = s.step(5000); t = time.perf_counter(); run()"
    first = float(new_process(code + "; print(time.perf_counter() - t)"))
    yield Row("first TRPO step, TensorFlow imported", "a budget of 2 s", first, 2, within=1)
    yield end_to_end()
