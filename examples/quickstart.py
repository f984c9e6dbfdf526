"""Trains a policy from YAML on CartPole by TRPO, and scores its pickle in a new process."""

import argparse
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np
from rich.progress import Progress

import netspec
from netspec import ops, rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL

SPEC = Path(__file__).parent / "specs" / "cartpole.yaml"


def train(policy: netspec.policies.Policy, iterations: int, seed: int) -> None:
    def dist_info(params: ops.Array, batch: dict) -> dict:
        return policy.dist_info_sym(batch["observations"], batch["agent_infos"], params=params)

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        old = batch["agent_infos"]
        new = dist_info(params, batch)
        ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], old, new)
        return -ops.sum(ratio * batch["advantages"] * batch["valids"]) / ops.sum(batch["valids"])

    mean_kl = MeanKL(dist_info, policy.distribution)
    optimizer = ConjugateGradientOptimizer()
    optimizer.update_opt(loss=loss, target=policy, leq_constraint=(mean_kl, 0.01))
    baseline = rl.LinearFeatureBaseline()
    envs = gym.make_vec("CartPole-v1", num_envs=16)

    with Progress() as progress:
        line = progress.add_task("TRPO", total=iterations)
        for iteration in range(iterations):
            paths = rl.collect(envs, policy, n_steps=5000, seed=seed if iteration == 0 else None)
            rl.add_advantages(paths, baseline, discount=0.99, gae_lambda=0.97)
            baseline.fit(paths)
            optimizer.optimize(rl.pad_paths(paths) if policy.recurrent else rl.concat_paths(paths))
            score = np.mean([path["rewards"].sum() for path in paths])
            progress.update(line, advance=1, description=f"TRPO, batch return {score:3.0f}")


def evaluate(file: Path, seed: int) -> None:
    policy = pickle.loads(file.read_bytes())
    env = gym.make("CartPole-v1")
    paths = [rl.rollout(env, policy, deterministic=True, seed=seed + i) for i in range(20)]
    returns = [path["rewards"].sum() for path in paths]
    with_or_without = "with" if "tensorflow" in sys.modules else "without"
    print(f"Reloaded in a new process, {with_or_without} TensorFlow.")
    print(f"Mean return: {np.mean(returns):.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--iterations", type=int, default=50)
    parser.add_argument("--evaluate", type=Path, metavar="PICKLE", help="only score this policy")
    args = parser.parse_args()
    if args.evaluate:
        evaluate(args.evaluate, args.seed)
        return

    policy = netspec.build(SPEC, seed=args.seed)
    train(policy, args.iterations, args.seed)
    with tempfile.TemporaryDirectory() as directory:
        file = Path(directory) / "policy.pkl"
        file.write_bytes(pickle.dumps(policy))
        command = [sys.executable, __file__, "--evaluate", file, "--seed", str(args.seed)]
        subprocess.run(command, check=True)


if __name__ == "__main__":
    main()
