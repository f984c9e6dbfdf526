"""PPO (Schulman et al., 2017) as a plain PyTorch loop, with the policy as an `nn.Module`."""

import common
import gymnasium as gym
import torch

import netspec
from netspec import rl

DISCOUNT = 0.99
EPOCHS = 5
MINIBATCH = 256


def main() -> None:
    parser = common.parser(__doc__, "cartpole_value_head.yaml", "CartPole-v1", steps=200_000)
    parser.add_argument("--device", default="cpu", help="where it trains; it acts on the CPU")
    args = parser.parse_args()
    torch.manual_seed(args.seed)

    envs = gym.make_vec(args.env, num_envs=8)
    envs.reset(seed=args.seed)
    policy = netspec.build(args.spec, env_spec=envs, seed=args.seed, heads={"value": 1})
    if policy.recurrent:
        parser.error("this example shuffles single steps, so it needs a feed-forward policy")

    module = netspec.to_torch(policy).to(args.device)  # the policy acts with what this learns
    adam = torch.optim.Adam(module.parameters())
    distribution = policy.distribution

    def loss(batch: dict, clip: float) -> torch.Tensor:
        outputs = module(batch["observations"])
        log_likelihoods = distribution.log_likelihood_sym(batch["actions"], outputs)
        ratio = (log_likelihoods - batch["log_likelihoods"]).exp()
        advantages = batch["advantages"]
        gain = torch.minimum(ratio * advantages, ratio.clamp(1 - clip, 1 + clip) * advantages)
        values = outputs["value"][:, 0]
        return (0.5 * (values - batch["returns"] / common.ValueHead.SCALE) ** 2 - gain).mean()

    steps = 0
    with rl.Log(args.steps, args.logdir) as log:
        while steps < args.steps:
            paths = rl.collect(envs, policy, n_steps=2000)
            rl.add_advantages(paths, common.ValueHead(policy), DISCOUNT, gae_lambda=0.95)
            data = rl.concat_paths(paths)
            old = data.pop("agent_infos")
            data["log_likelihoods"] = distribution.log_likelihood(data["actions"], old)
            tensors = {name: torch.tensor(x, device=args.device) for name, x in data.items()}

            remaining = 1 - 0.95 * steps / args.steps
            adam.param_groups[0]["lr"] = 1e-3 * remaining
            for _ in range(EPOCHS):
                for rows in torch.randperm(len(data["rewards"])).split(MINIBATCH):
                    minibatch = {name: tensor[rows] for name, tensor in tensors.items()}
                    adam.zero_grad()
                    loss(minibatch, clip=0.2 * remaining).backward()
                    torch.nn.utils.clip_grad_norm_(module.parameters(), 0.5)
                    adam.step()

            if policy.to_spec()["normalize_observations"]:
                policy.update_normalizer(data["observations"])
            steps += len(data["rewards"])
            log(steps, mean_return=common.mean_return(paths))

    common.finish(policy, args)


if __name__ == "__main__":
    main()
