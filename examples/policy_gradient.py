"""REINFORCE (Williams, 1992), or with --actor-critic a learned baseline and GAE.

It takes one gradient step for each batch.
"""

import common
import gymnasium as gym
import numpy as np

import netspec
from netspec import ops, rl


class NoBaseline:
    def predict(self, path: dict) -> np.ndarray:
        return np.zeros(len(path["observations"]))

    def fit(self, paths: list[dict]) -> None:
        pass


def main() -> None:
    parser = common.parser(__doc__, "cartpole.yaml", "CartPole-v1", steps=300_000)
    parser.add_argument("--actor-critic", action="store_true")
    parser.add_argument("--entropy", type=float, default=0.01, help="the entropy bonus's weight")
    args = parser.parse_args()

    envs = gym.make_vec(args.env, num_envs=8)
    envs.reset(seed=args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed)
    if args.actor_critic:
        inputs = policy.observation_space.flat_dim + 1  # the baseline adds the time
        spec = common.SPECS / "deterministic_regressor.yaml"
        baseline = rl.RegressorBaseline(netspec.build(spec, input_shape=inputs, seed=args.seed))
        gae_lambda = 0.95
    else:  # the advantages are then the returns themselves
        baseline = NoBaseline()
        gae_lambda = 1.0

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        info = policy.dist_info_sym(batch["observations"], batch["agent_infos"], params=params)
        gain = policy.distribution.log_likelihood_sym(batch["actions"], info) * batch["advantages"]
        gain += args.entropy * policy.distribution.entropy_sym(info)
        return -ops.sum(gain * batch["valids"]) / ops.sum(batch["valids"])

    optimizer = netspec.optimizers.FirstOrderOptimizer(
        max_epochs=1, batch_size=None, max_grad_norm=0.5
    )
    optimizer.update_opt(loss, policy)
    learning_rate = rl.PolynomialSchedule(0.01, 0.001, args.steps)
    steps = 0

    with rl.Log(args.steps, args.logdir) as log:
        while steps < args.steps:
            paths = rl.collect(envs, policy, n_steps=2000)
            rl.add_advantages(paths, baseline, discount=0.99, gae_lambda=gae_lambda)
            batch = rl.pad_paths(paths) if policy.recurrent else rl.concat_paths(paths)
            optimizer.optimize(batch, step_size=learning_rate(steps))
            baseline.fit(paths)
            steps += int(batch["valids"].sum())
            log(steps, mean_return=common.mean_return(paths))

    common.finish(policy, args)


if __name__ == "__main__":
    main()
