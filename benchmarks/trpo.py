"""TRPO against sb3-contrib's. Both have 10 CG iterations, a damping of 0.1 and a KL of 0.01."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.logger import Logger

from benchmarks.measure import Row, first_call, seconds
from benchmarks.peers import POLICY_ONLY, Spaces
from benchmarks.steps import step
from netspec.optimizers import FiniteDifferenceHvp

SETTINGS = {"cg_max_steps": 10, "cg_damping": 0.1, "target_kl": 0.01, "device": "cpu", "seed": 0}


def their_step(samples: int) -> Callable[[], None]:
    sizes = {"n_steps": samples, "batch_size": samples, "n_critic_updates": 0}
    model = TRPO("MlpPolicy", Spaces(), policy_kwargs=POLICY_ONLY, **sizes, **SETTINGS)
    model.set_logger(Logger(None, []))
    start = model.policy.parameters_to_vector()
    rng = np.random.default_rng(0)
    buffer = model.rollout_buffer
    buffer.observations[:] = rng.normal(size=(samples, 1, 17))
    buffer.advantages[:] = rng.normal(size=(samples, 1))
    with torch.no_grad():
        actions, _, log_probs = model.policy(torch.as_tensor(buffer.observations[:, 0]))
    buffer.actions[:, 0] = actions.numpy()
    buffer.log_probs[:, 0] = log_probs.numpy()
    buffer.full = True

    def run() -> None:
        model.policy.load_from_vector(start.copy())
        model.train()

    return run


def rows() -> Iterator[Row]:
    for samples in (5000, 50_000):
        times = seconds(step(samples), their_step(samples), rounds=5, at_least=0.6)
        work = f"one TRPO step, {samples:,} samples"
        yield Row(work, "sb3-contrib, policy update only", *times, faster=3)
    times = seconds(step(50, 100), step(50, 100, hvp_approach=FiniteDifferenceHvp()), rounds=3)
    yield Row("one TRPO step, GRU, 50 x 100 steps", "`FiniteDifferenceHvp`", *times, faster=1.5)
    first = first_call("step(5000)")
    yield Row("first TRPO step, TensorFlow imported", "a budget of 3 s", first, 3, within=1)
