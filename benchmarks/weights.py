"""A trained policy's size and mean return, with its header's weights in each form.

    netspec import model.zip
    python -m benchmarks.weights model.safetensors Pendulum-v1

The size is that of a whole program for a Cortex-M4. The return is the compiled header's, on this
machine, over the same seeds for each form.
"""

import argparse
import tempfile
from pathlib import Path
from typing import get_args

import gymnasium as gym
import numpy as np

import netspec
from benchmarks.microcontrollers import count
from netspec.ship.c import header
from netspec.ship.targets import Export, Options, Weights, render_export


def episode_return(export: Export, env: gym.Env, seed: int) -> float:
    runner = header.load(export)
    observation, _ = env.reset(seed=seed)
    total = 0.0
    is_over = False
    while not is_over:
        [action] = runner.step({"observations": observation})["action"]
        observation, reward, *ends, _ = env.step(action.astype(env.action_space.dtype)[()])
        total += reward
        is_over = any(ends)
    return total


def flash_and_error(policy, weights: Weights) -> tuple[int, float]:
    x = np.zeros(policy.observation_space.flat_dim)
    definitions = '#include "policy.h"\npolicy_context context;'
    with tempfile.TemporaryDirectory() as name:
        error = netspec.export_c(policy, Path(name, "policy.h"), weights=weights)
        step = "policy_act(&context, x, y)"
        return count(definitions, step, x, policy.action_space.flat_dim, Path(name)).flash, error


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.weights")
    parser.add_argument("file", help="a saved policy, whose observation is a Box")
    parser.add_argument("env", help="a Gymnasium id")
    parser.add_argument("--episodes", type=int, default=100)
    args = parser.parse_args()
    saved = netspec.load(args.file)
    policy = saved["policy"] if isinstance(saved, dict) else saved
    env = gym.make(args.env)

    print("| Weights | Flash, bytes | Largest error | Return |\n|---|---|---|---|")
    for weights in get_args(Weights):
        flash, error = flash_and_error(policy, weights)
        export = render_export(policy, ".h", Options(weights=weights))
        returns = [episode_return(export, env, seed) for seed in range(args.episodes)]
        spread = np.std(returns) / np.sqrt(len(returns))
        print(f"| `{weights}` | {flash:,} | {error:.2g} | {np.mean(returns):.1f} ± {spread:.1f} |")


if __name__ == "__main__":
    main()
