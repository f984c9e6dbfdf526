"""PPO (Schulman et al., 2017); or with --mdpo, MDPO (Tomar et al., 2022).

The spec is of an `actor` and a `value` function; or of a policy alone, which gets a value head.
"""

import common
import gymnasium as gym

import netspec
from netspec import ops, rl

DISCOUNT = 0.99
GAE_LAMBDA = 0.95
SCALE = common.ValueHead.SCALE
BATCH = 2048
EPOCHS = 5
MINIBATCH = 256


def add_returns_and_advantages(agent: netspec.Models, segment: dict) -> None:
    if "value" in agent:
        values = SCALE * agent["value"].get_value(segment["observations"])
        next_values = SCALE * agent["value"].get_value(segment["next_observations"])
    else:
        values, next_values = (SCALE * head for head in rl.head_values(agent["actor"], segment))
    ends = {key: segment[key] for key in ("terminated", "truncated")}
    advantages = rl.gae(segment["rewards"], values, DISCOUNT, GAE_LAMBDA, next_values, **ends)
    valid = advantages[segment["valids"] > 0]
    segment["returns"] = advantages + values
    segment["advantages"] = (advantages - valid.mean()) / (valid.std() + 1e-8)


def main() -> None:
    parser = common.parser(__doc__, "ppo.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument("--mdpo", action="store_true", help="penalize the KL in place of clipping")
    parser.add_argument("--learning-rate", type=float, default=1e-3, help="Adam's at the start")
    parser.add_argument("--num-envs", type=int, default=64, help=f"they share each {BATCH} steps")
    args = parser.parse_args()
    length = max(1, BATCH // args.num_envs)

    envs = gym.make_vec(args.env, num_envs=args.num_envs)
    agent = common.actor_and_value(args, envs)
    policy = agent["actor"]
    collector = rl.Collector(envs, policy, seed=args.seed)
    distribution = policy.distribution

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        observations = batch["observations"]
        advantages = batch["advantages"]
        old = batch["agent_infos"]  # with a recurrent policy's memory
        new = policy.dist_info_sym(observations, old, params=params)
        if "value" in agent:
            values = agent["value"].get_value_sym(observations, params)
        else:
            values = policy.head_sym("value", observations, old, params=params)[..., 0]
        ratio = distribution.likelihood_ratio_sym(batch["actions"], old, new)
        if args.mdpo:
            gain = ratio * advantages - distribution.kl_sym(new, old) / batch["remaining"]
        else:
            clip = 0.2 * batch["remaining"]
            gain = ops.minimum(ratio * advantages, ops.clip(ratio, 1 - clip, 1 + clip) * advantages)
        losses = 0.5 * ops.square(values - batch["returns"] / SCALE) - gain
        return ops.sum(losses * batch["valids"]) / ops.sum(batch["valids"])

    # A recurrent policy's rows are whole sequences.
    rows = max(1, MINIBATCH // length) if policy.recurrent else MINIBATCH
    optimizer = netspec.optimizers.FirstOrderOptimizer(
        max_epochs=EPOCHS, batch_size=rows, max_grad_norm=0.5, seed=args.seed
    )
    optimizer.update_opt(loss, agent)
    schedule = rl.PolynomialSchedule(1, 0.05, args.steps)

    with rl.Log(args.steps, args.logdir) as log:
        for steps in range(0, args.steps, args.num_envs * length):
            segment = collector.collect(length)
            add_returns_and_advantages(agent, segment)

            batch = segment if policy.recurrent else rl.flatten_segment(segment)
            remaining = schedule(steps)
            step_size = args.learning_rate * remaining
            optimizer.optimize(batch | {"remaining": remaining}, step_size=step_size)
            agent.update_normalizer(segment["observations"][segment["valids"] > 0])
            if len(collector.episode_returns):
                log(steps + args.num_envs * length, mean_return=collector.episode_returns.mean())

    common.finish(policy, args)


if __name__ == "__main__":
    main()
