"""PPO's clipped surrogate (Schulman et al., 2017) with a value head; or with --mdpo, MDPO's (Tomar et al., 2022).

The spec may be of any stochastic policy: feed-forward or recurrent, with or without an action mask.
"""

import collections

import common
import gymnasium as gym
import numpy as np

import netspec
from netspec import ops, rl

DISCOUNT, GAE_LAMBDA, SCALE = 0.99, 0.95, common.ValueHead.SCALE
BATCH, EPOCHS, MINIBATCH = 2048, 5, 256


def main() -> None:
    parser = common.parser(__doc__, "cartpole_value_head.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument("--mdpo", action="store_true", help="penalize the KL in place of clipping")
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="Adam's at the start")
    parser.add_argument(
        "--num-envs", type=int, default=64, help=f"they share each batch of {BATCH} steps"
    )
    args = parser.parse_args()
    length = max(1, BATCH // args.num_envs)

    envs = gym.make_vec(args.env, num_envs=args.num_envs)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed, heads={"value": 1})
    collector, distribution = rl.Collector(envs, policy, seed=args.seed), policy.distribution

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        old, advantages = batch["agent_infos"], batch["advantages"]
        memory = {key: batch[key] for key in ("resets", "initial_state") if policy.recurrent}
        new = policy.dist_info_sym(batch["observations"], old, params=params, **memory)
        values = policy.head_sym("value", batch["observations"], old, params=params, **memory)[
            ..., 0
        ]
        ratio = distribution.likelihood_ratio_sym(batch["actions"], old, new)
        if args.mdpo:
            gain = ratio * advantages - distribution.kl_sym(new, old) / batch["remaining"]
        else:
            clip = 0.2 * batch["remaining"]
            gain = ops.minimum(ratio * advantages, ops.clip(ratio, 1 - clip, 1 + clip) * advantages)
        losses = 0.5 * ops.square(values - batch["returns"] / SCALE) - gain
        return ops.sum(losses * batch["valids"]) / ops.sum(batch["valids"])

    rows = (
        max(1, MINIBATCH // length) if policy.recurrent else MINIBATCH
    )  # a recurrent policy's rows are sequences
    optimizer = netspec.optimizers.FirstOrderOptimizer(
        max_epochs=EPOCHS, batch_size=rows, max_grad_norm=0.5, seed=args.seed
    )
    optimizer.update_opt(loss, policy)
    remaining, recent = rl.PolynomialSchedule(1, 0.05, args.steps), collections.deque(maxlen=30)

    with rl.Log(args.steps, args.logdir) as log:
        for steps in range(0, args.steps, args.num_envs * length):
            segment = collector.collect(length)
            values, next_values = (SCALE * x for x in rl.head_values(policy, segment))
            ends = {key: segment[key] for key in ("terminated", "truncated")}
            advantages = rl.gae(
                segment["rewards"], values, DISCOUNT, GAE_LAMBDA, next_values, **ends
            )
            real = segment["valids"] > 0
            segment["returns"] = advantages + values
            segment["advantages"] = (advantages - advantages[real].mean()) / (
                advantages[real].std() + 1e-8
            )

            batch = segment if policy.recurrent else rl.flatten_segment(segment)
            optimizer.optimize(
                batch | {"remaining": remaining(steps)},
                step_size=args.learning_rate * remaining(steps),
            )
            if policy.to_spec()["normalize_observations"]:
                policy.update_normalizer(segment["observations"][real])

            recent.extend(collector.episode_returns)
            log(
                steps + args.num_envs * length,
                **({"mean_return": np.mean(recent)} if recent else {}),
            )

    common.finish(policy, args)


if __name__ == "__main__":
    main()
