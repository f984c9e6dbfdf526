"""Imitation from ten expert episodes: behaviour cloning, then GAIL (Ho and Ermon, 2016)."""

from pathlib import Path

import common
import gymnasium as gym
import numpy as np
from trpo import trpo_optimizer

import netspec
from netspec import ops, rl


def demonstrate(expert_file: Path, env_id: str) -> dict:
    """The steps of ten of the expert's episodes."""
    open_expert = netspec.build if expert_file.suffix == ".yaml" else netspec.load
    expert = open_expert(expert_file)
    paths = [rl.rollout(gym.make(env_id), expert, deterministic=True, seed=i) for i in range(10)]
    return rl.concat_paths(paths)


def clone_behaviour(policy: netspec.policies.Policy, demonstrations: dict) -> None:
    def loss(params: ops.Array, batch: dict) -> ops.Array:
        info = policy.dist_info_sym(batch["observations"], params=params)
        return -ops.mean(policy.distribution.log_likelihood_sym(batch["actions"], info))

    optimizer = netspec.optimizers.FirstOrderOptimizer(
        learning_rate=3e-3, max_epochs=10, batch_size=128, seed=0
    )
    optimizer.update_opt(loss, policy)
    optimizer.optimize(demonstrations)


def main() -> None:
    parser = common.parser(__doc__, "cartpole.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument(
        "--expert",
        type=Path,
        default=common.SPECS / "cartpole_expert.yaml",
        help="a spec or a saved policy",
    )
    parser.add_argument("--no-cloning", action="store_true", help="start from random weights")
    parser.add_argument(
        "--linear", action="store_true", help="match feature means in place of a discriminator"
    )
    args = parser.parse_args()

    envs = gym.make_vec(args.env, num_envs=8)
    rng = np.random.default_rng(args.seed)
    envs.reset(seed=args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed)
    if policy.recurrent:
        parser.error("this example shuffles single steps, so it needs a feed-forward policy")
    demonstrations = demonstrate(args.expert, args.env)
    if not args.no_cloning:
        clone_behaviour(policy, demonstrations)

    def pairs(steps: dict) -> np.ndarray:
        return np.hstack([steps["observations"], policy.action_space.flatten_n(steps["actions"])])

    theirs = pairs(demonstrations)
    spec = common.SPECS / "bernoulli_regressor.yaml"
    discriminator = netspec.build(spec, input_shape=theirs.shape[1], seed=args.seed)

    def features(xs: np.ndarray) -> np.ndarray:
        scaled = np.tanh((xs - theirs.mean(0)) / (3 * theirs.std(0) + 1e-8))
        return np.hstack([scaled, scaled**2])

    def learn_reward(ours: np.ndarray) -> np.ndarray:
        if args.linear:
            # The unit weights that best tell their mean features from ours (Abbeel and Ng, 2004).
            gap = features(theirs).mean(0) - features(ours).mean(0)
            rewards = features(ours) @ gap / (np.linalg.norm(gap) + 1e-8)
            return rewards - rewards.min()  # were it negative, ending an episode would pay
        is_expert = np.repeat([0, 1], len(ours))
        discriminator.fit(np.vstack([ours, rng.choice(theirs, len(ours))]), is_expert)
        return ops.softplus(discriminator.dist_info(ours)["logits"][:, 0])  # -log(1 - D)

    optimizer = trpo_optimizer(policy, max_kl=0.01)
    baseline = rl.LinearFeatureBaseline()
    steps = 0
    with rl.Log(args.steps, args.logdir) as log:
        while steps < args.steps:
            paths = rl.collect(envs, policy, n_steps=4000)
            score = common.mean_return(paths)  # the policy never learns from this true reward
            rewards = learn_reward(pairs(rl.concat_paths(paths)))
            ends = np.cumsum([len(path["rewards"]) for path in paths])
            for path, learned in zip(paths, np.split(rewards, ends[:-1]), strict=True):
                path["rewards"] = learned
            rl.add_advantages(paths, baseline, discount=0.995, gae_lambda=0.97)
            optimizer.optimize(rl.concat_paths(paths))
            baseline.fit(paths)
            steps += len(rewards)
            log(steps, mean_return=score, learned_reward=rewards.mean())

    common.finish(policy, args)


if __name__ == "__main__":
    main()
