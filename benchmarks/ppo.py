"""PPO against stable-baselines3's and SBX's, which is SB3 in JAX. All three have a 64-64 critic."""

import importlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import stable_baselines3
from stable_baselines3.common.logger import Logger

from benchmarks.measure import Row, first_call, seconds
from benchmarks.peers import Spaces
from benchmarks.steps import ppo_update

SETTINGS = {"n_steps": 2048, "batch_size": 64, "n_epochs": 10, "device": "cpu", "seed": 0}


def import_sbx() -> Any:
    """Its distributions want a second Keras if they see TensorFlow, which they do not use."""
    tensorflow = importlib.import_module("tensorflow")
    sys.modules["tensorflow"] = None
    try:
        return importlib.import_module("sbx")
    finally:
        sys.modules["tensorflow"] = tensorflow


def their_update(library: Any) -> Callable[[], None]:
    model = library.PPO("MlpPolicy", Spaces(), policy_kwargs={"net_arch": [64, 64]}, **SETTINGS)
    model.set_logger(Logger(None, []))
    buffer = model.rollout_buffer
    rng = np.random.default_rng(0)
    for array in (buffer.observations, buffer.actions, buffer.advantages, buffer.returns):
        array[:] = rng.normal(size=array.shape)
    buffer.log_probs[:] = -0.5 * (buffer.actions**2 + np.log(2 * np.pi)).sum(-1)
    buffer.full = True
    return model.train


def rows() -> Iterator[Row]:
    updates = [ppo_update(), their_update(stable_baselines3), their_update(import_sbx())]
    ours, torch, jax = seconds(*updates, rounds=7)
    work = "PPO's update: 2,048 samples, 10 epochs, minibatches of 64"
    yield Row(work, "SB3", ours, torch, faster=6)
    yield Row(work, "SBX", ours, jax, faster=3)
    first = first_call("ppo_update()")
    yield Row("first PPO update, TensorFlow imported", "a budget of 3 s", first, 3, within=1)
