"""CMA-ES (pycma) on CartPole, without TensorFlow.

A whole generation acts at once, one member in each environment.
"""

import argparse
from pathlib import Path

import cma
import gymnasium as gym
import numpy as np

import netspec

SPEC = Path(__file__).parent / "specs" / "cartpole_small.yaml"


def returns_of(
    population: netspec.policies.Population, envs: gym.vector.VectorEnv, seed: int
) -> np.ndarray:
    """Each member's return over one episode."""
    observations, _ = envs.reset(seed=seed)
    population.reset()
    returns = np.zeros(len(population))
    running = np.ones(len(population), bool)
    while running.any():
        actions, _ = population.get_actions(observations, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(population.env_action(actions))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--spec", type=Path, default=SPEC)
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--generations", type=int, default=30)
    args = parser.parse_args()

    envs = gym.make_vec(args.env, num_envs=32)
    rng = np.random.default_rng(args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed)
    # To pycma, seed 0 means none.
    options = {"popsize": envs.num_envs, "seed": args.seed + 1, "verbose": -9}
    search = cma.CMAEvolutionStrategy(policy.get_param_values(trainable=True), 0.5, options)
    for generation in range(args.generations):
        thetas = search.ask()
        population = policy.population(thetas)
        seeds = rng.integers(2**31, size=3)
        returns = np.mean([returns_of(population, envs, int(seed)) for seed in seeds], axis=0)
        search.tell(thetas, list(-returns))
        print(f"generation {generation + 1}: mean {returns.mean():.0f}, best {returns.max():.0f}")

    policy.set_param_values(search.result.xfavorite, trainable=True)
    paths = netspec.rl.collect(envs, policy, n_steps=1, deterministic=True)
    print(f"Mean return: {np.mean([path['rewards'].sum() for path in paths]):.1f}")


if __name__ == "__main__":
    main()
