"""TRPO against sb3-contrib's. Both have 10 CG iterations, a damping of 0.1 and a KL of 0.01."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from sb3_contrib import TRPO
from stable_baselines3.common.logger import Logger

from benchmarks.measure import Row, process_seconds, seconds
from benchmarks.peers import POLICY_ONLY, Spaces
from benchmarks.steps import step

BACKENDS = {"tensorflow": "TensorFlow", "torch": "PyTorch", "jax": "JAX"}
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
        ours = [step(samples, backend=backend) for backend in BACKENDS]
        *times, theirs = seconds(*ours, their_step(samples), rounds=5, at_least=0.6)
        for name, time in zip(BACKENDS.values(), times, strict=True):
            work = f"one TRPO step, {samples:,} samples, {name}"
            target = 3 if time == min(times) else None  # it is asked of the best backend
            yield Row(work, "sb3-contrib, policy update only", time, theirs, faster=target)

    steps = [step(50, 100, backend=backend) for backend in BACKENDS]
    in_tensorflow, in_torch, in_jax = seconds(*steps, rounds=3)
    work = "one TRPO step, GRU, 50 x 100 steps"
    yield Row(f"{work}, PyTorch", "TensorFlow", in_torch, in_tensorflow)
    yield Row(f"{work}, JAX", "TensorFlow", in_jax, in_tensorflow, faster=2)

    programs = [f"from benchmarks.steps import step; step(5000, backend={x!r})()" for x in BACKENDS]
    in_tensorflow, in_torch, in_jax = process_seconds(*programs, rounds=3)
    work = "new process: import, one TRPO step"
    yield Row(f"{work}, PyTorch", "TensorFlow", in_torch, in_tensorflow, faster=1)
    yield Row(f"{work}, JAX", "TensorFlow", in_jax, in_tensorflow, faster=1)
