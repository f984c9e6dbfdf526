"""PPO's clipped surrogate (Schulman et al., 2017) with a value head; or with --mdpo, MDPO's (Tomar et al., 2022)."""

import common
import gymnasium as gym

import netspec
from netspec import ops, rl

DISCOUNT = 0.99


def main() -> None:
    parser = common.parser(__doc__, "cartpole_value_head.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument("--mdpo", action="store_true", help="penalize the KL in place of clipping")
    args = parser.parse_args()

    envs = gym.make_vec(args.env, num_envs=8)
    envs.reset(seed=args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed, heads={"value": 1})
    if policy.recurrent:
        parser.error("this example shuffles single steps, so it needs a feed-forward policy")
    distribution = policy.distribution

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        old, new = batch["agent_infos"], policy.dist_info_sym(batch["observations"], params=params)
        ratio, advantages = distribution.likelihood_ratio_sym(batch["actions"], old, new), batch["advantages"]
        if args.mdpo:
            gain = ratio * advantages - distribution.kl_sym(new, old) / batch["remaining"]
        else:
            clip = 0.2 * batch["remaining"]
            gain = ops.minimum(ratio * advantages, ops.clip(ratio, 1 - clip, 1 + clip) * advantages)
        values = policy.head_sym("value", batch["observations"], params=params)[:, 0]
        return ops.mean(0.5 * ops.square(values - batch["returns"] / common.ValueHead.SCALE) - gain)

    optimizer = netspec.optimizers.FirstOrderOptimizer(max_epochs=5, batch_size=256, max_grad_norm=0.5, seed=args.seed)
    optimizer.update_opt(loss, policy)
    remaining, steps = rl.PolynomialSchedule(1, 0.05, args.steps), 0

    with rl.Log(args.steps, args.logdir) as log:
        while steps < args.steps:
            paths = rl.collect(envs, policy, n_steps=2000)
            rl.add_advantages(paths, common.ValueHead(policy), DISCOUNT, gae_lambda=0.95)
            batch = rl.concat_paths(paths) | {"remaining": remaining(steps)}
            optimizer.optimize(batch, step_size=1e-3 * remaining(steps))
            if policy.to_spec()["normalize_observations"]:
                policy.update_normalizer(batch["observations"])
            steps += len(batch["rewards"])
            log(steps, mean_return=common.mean_return(paths))

    common.finish(policy, args)


if __name__ == "__main__":
    main()
