"""CMA-ES (pycma) on CartPole: a whole generation acts at once, one member in each environment. No TensorFlow."""

import argparse
from pathlib import Path

import cma
import gymnasium as gym
import numpy as np

import netspec


def returns_of(
    population: netspec.policies.Population, envs: gym.vector.VectorEnv, seed: int
) -> np.ndarray:
    """Each member's return over one episode."""
    observations, _ = envs.reset(seed=seed)
    population.reset()
    returns, running = np.zeros(len(population)), np.ones(len(population), bool)
    while running.any():
        actions, _ = population.get_actions(observations, deterministic=True)
        observations, rewards, terminated, truncated, _ = envs.step(population.env_action(actions))
        returns += rewards * running
        running &= ~(terminated | truncated)
    return returns


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--spec", type=Path, default=Path(__file__).parent / "specs" / "cartpole_small.yaml"
    )
    parser.add_argument("--env", default="CartPole-v1")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--generations", type=int, default=30)
    args = parser.parse_args()

    envs, rng = gym.make_vec(args.env, num_envs=32), np.random.default_rng(args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed)
    options = {
        "popsize": envs.num_envs,
        "seed": args.seed + 1,
        "verbose": -9,
    }  # to pycma, seed 0 means none
    search = cma.CMAEvolutionStrategy(policy.get_param_values(trainable=True), 0.5, options)
    for generation in range(args.generations):
        thetas = search.ask()
        population = policy.population(thetas)
        returns = np.mean(
            [returns_of(population, envs, int(seed)) for seed in rng.integers(2**31, size=3)],
            axis=0,
        )
        search.tell(thetas, list(-returns))
        print(f"generation {generation + 1}: mean {returns.mean():.0f}, best {returns.max():.0f}")

    policy.set_param_values(search.result.xfavorite, trainable=True)
    paths = netspec.rl.collect(envs, policy, n_steps=1, deterministic=True)
    print(f"Mean return: {np.mean([path['rewards'].sum() for path in paths]):.1f}")


if __name__ == "__main__":
    main()
