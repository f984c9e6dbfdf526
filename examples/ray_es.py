"""Evolution strategies (Salimans et al., 2017) on Ray actors. Nothing here imports TensorFlow.

The policy travels once. Then each generation sends one vector and some seeds, and gets returns.
"""

import os
import site
import sys
import tempfile
from pathlib import Path
from unittest import mock

import common
import gymnasium as gym
import numpy as np

import netspec
from netspec import rl

# Ray reads these as it is imported: no usage statistics, and a cluster started here listens on
# loopback alone.
os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
if not any(argument.startswith("--address") for argument in sys.argv):
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
import ray

PAIRS = 24
SIGMA = 0.2
LEARNING_RATE = 0.1


def noise(seed: int, size: int) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal(size)


# A worker keeps nothing between calls, so Ray can restart one that dies and repeat its call.
@ray.remote(max_restarts=-1, max_task_retries=-1)
class Worker:
    def __init__(self, policy: netspec.policies.Policy, env_id: str) -> None:
        self.policy = policy
        self.env = gym.make(env_id)

    def returns(self, theta: np.ndarray, seeds: list[int]) -> list[list[float]]:
        """For each seed, the returns with its noise added and subtracted, from one first state."""
        pairs = []
        for seed in seeds:
            shift = SIGMA * noise(seed, theta.size)
            pairs.append([self.episode(theta + shift, seed), self.episode(theta - shift, seed)])
        return pairs

    def episode(self, theta: np.ndarray, seed: int) -> float:
        self.policy.set_param_values(theta, trainable=True)
        return rl.evaluate(self.env, self.policy, episodes=1, seed=seed)[0]

    def has_tensorflow(self) -> bool:
        return "tensorflow" in sys.modules


def start_local_ray(workers: int, home: Path) -> None:
    """Starts Ray on loopback, with no dashboard and no usage statistics."""
    # Even with statistics off, Ray asks the cloud providers' metadata addresses where it is
    # running, unless it finds a cluster file in the home directory. So its processes get a home
    # that has an empty one.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    with mock.patch.dict(
        os.environ, HOME=str(home), USERPROFILE=str(home), PYTHONUSERBASE=site.getuserbase()
    ):
        ray.init(
            "local",
            num_cpus=workers,
            include_dashboard=False,
            _node_ip_address="127.0.0.1",
            logging_level="error",
        )


def main() -> None:
    parser = common.parser(__doc__, "cartpole_small.yaml", "CartPole-v1", steps=25)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--address", help="of a Ray cluster; by default, one is started here")
    args = parser.parse_args()

    policy = netspec.build(args.spec, env_spec=args.env, seed=args.seed)
    rng = np.random.default_rng(args.seed)
    theta = policy.get_param_values(trainable=True)
    with tempfile.TemporaryDirectory() as home, rl.Log(args.steps, args.logdir) as log:
        if args.address:
            ray.init(args.address)
        else:
            start_local_ray(args.workers, Path(home))
        workers = [Worker.remote(policy, args.env) for _ in range(args.workers)]
        for generation in range(args.steps):
            seeds = rng.integers(2**31, size=PAIRS)
            shared = ray.put(theta)
            shares = np.array_split(seeds, len(workers))
            calls = [
                worker.returns.remote(shared, share.tolist())
                for worker, share in zip(workers, shares, strict=True)
            ]
            returns = np.array([pair for result in ray.get(calls) for pair in result])
            gains = (returns[:, 0] - returns[:, 1]) / (returns.std() + 1e-8)
            directions = [noise(seed, theta.size) for seed in seeds]
            theta = theta + LEARNING_RATE / (PAIRS * SIGMA) * gains @ directions
            log(generation + 1, mean_return=returns.mean())
        loaded = sum(ray.get([worker.has_tensorflow.remote() for worker in workers]))
        ray.shutdown()

    print(f"Workers that imported TensorFlow: {loaded}.")
    policy.set_param_values(theta, trainable=True)
    common.finish(policy, args)


if __name__ == "__main__":
    main()
