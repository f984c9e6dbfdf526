"""PPO (Schulman et al., 2017) as a plain PyTorch loop. The policy is a YAML spec, and its weights are one tensor."""

import common
import gymnasium as gym
import torch

import netspec
from netspec import rl

DISCOUNT, EPOCHS, MINIBATCH = 0.99, 5, 256


def main() -> None:
    parser = common.parser(__doc__, "cartpole_value_head.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument(
        "--device", default="cpu", help="where PyTorch trains; the policy acts on the CPU"
    )
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    envs = gym.make_vec(args.env, num_envs=8)
    envs.reset(seed=args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed, heads={"value": 1})
    if policy.recurrent:
        parser.error("this example shuffles single steps, so it needs a feed-forward policy")

    theta = torch.nn.Parameter(
        torch.tensor(policy.get_param_values(trainable=True), device=args.device)
    )
    adam, steps = torch.optim.Adam([theta]), 0

    def loss(batch: dict, clip: float) -> torch.Tensor:
        params = policy.params_from(theta, trainable=True)
        new = policy.dist_info_sym(batch["observations"], params=params)
        ratio = (
            policy.distribution.log_likelihood_sym(batch["actions"], new) - batch["log_likelihoods"]
        ).exp()
        gain = torch.minimum(
            ratio * batch["advantages"], ratio.clamp(1 - clip, 1 + clip) * batch["advantages"]
        )
        values = policy.head_sym("value", batch["observations"], params=params)[:, 0]
        return (0.5 * (values - batch["returns"] / common.ValueHead.SCALE) ** 2 - gain).mean()

    with rl.Log(args.steps, args.logdir) as log:
        while steps < args.steps:
            paths = rl.collect(envs, policy, n_steps=2000)
            rl.add_advantages(paths, common.ValueHead(policy), DISCOUNT, gae_lambda=0.95)
            data = rl.concat_paths(paths)
            data["log_likelihoods"] = policy.distribution.log_likelihood(
                data["actions"], data.pop("agent_infos")
            )
            tensors = {
                name: torch.tensor(array, device=args.device) for name, array in data.items()
            }

            remaining = 1 - 0.95 * steps / args.steps
            adam.param_groups[0]["lr"] = 1e-3 * remaining
            for _ in range(EPOCHS):
                for rows in torch.randperm(len(data["rewards"])).split(MINIBATCH):
                    adam.zero_grad()
                    loss(
                        {name: tensor[rows] for name, tensor in tensors.items()}, 0.2 * remaining
                    ).backward()
                    torch.nn.utils.clip_grad_norm_([theta], 0.5)
                    adam.step()

            policy.set_param_values(
                theta, trainable=True
            )  # from here on it acts with the new weights, in NumPy
            if policy.to_spec()["normalize_observations"]:
                policy.update_normalizer(data["observations"])
            steps += len(data["rewards"])
            log(steps, mean_return=common.mean_return(paths))

    common.finish(policy, args)


if __name__ == "__main__":
    main()
