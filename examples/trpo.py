"""Trust region policy optimization (Schulman et al., 2015), for any stochastic policy.

With --checkpoints it resumes where it stopped. Under `mpirun -n 2`, each rank collects its share of
every batch.
"""

import os
from pathlib import Path

import common
import gymnasium as gym
import numpy as np

import netspec
from netspec import ops, rl
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL


def trpo_optimizer(
    policy: netspec.policies.Policy, max_kl: float, comm: object = None, backend: str | None = None
) -> ConjugateGradientOptimizer:
    def dist_info(params: ops.Array, batch: dict) -> dict:
        return policy.dist_info_sym(batch["observations"], batch["agent_infos"], params=params)

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        old = batch["agent_infos"]
        new = dist_info(params, batch)
        ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], old, new)
        return -ops.sum(ratio * batch["advantages"] * batch["valids"]) / ops.sum(batch["valids"])

    mean_kl = MeanKL(dist_info, policy.distribution)
    optimizer = ConjugateGradientOptimizer(cg_iters=10, reg_coeff=0.01, backend=backend)
    optimizer.update_opt(loss, policy, leq_constraint=(mean_kl, max_kl), comm=comm)
    return optimizer


def main() -> None:
    parser = common.parser(__doc__, spec=None, env="Pendulum-v1", steps=400_000)
    parser.add_argument("--batch", type=int, default=5000, help="steps for each update")
    parser.add_argument("--discount", type=float, default=0.99)
    parser.add_argument("--max-kl", type=float, default=0.02)
    parser.add_argument("--checkpoints", type=Path, help="a directory to save in and resume from")
    parser.add_argument("--backend", choices=["tensorflow", "torch", "jax"], help="for gradients")
    args = parser.parse_args()

    comm = None
    if {"PMI_SIZE", "OMPI_COMM_WORLD_SIZE"} & set(os.environ):  # mpirun has started it
        from mpi4py import MPI

        comm = MPI.COMM_WORLD
    rank = comm.Get_rank() if comm else 0
    ranks = comm.Get_size() if comm else 1

    envs = gym.make_vec(args.env, num_envs=5)
    is_continuous = isinstance(envs.single_action_space, gym.spaces.Box)
    default_spec = common.SPECS / ("gaussian_mlp.yaml" if is_continuous else "cartpole.yaml")
    policy = netspec.build(args.spec or default_spec, env_spec=envs, seed=args.seed)
    inputs = policy.observation_space.flat_dim + 1  # the baseline adds the time
    regressor_spec = common.SPECS / "deterministic_regressor.yaml"
    regressor = netspec.build(
        regressor_spec, input_shape=inputs, seed=args.seed, backend=args.backend
    )
    baseline = rl.RegressorBaseline(regressor)  # every rank fits its own

    steps = 0
    checkpoints = netspec.Checkpoints(args.checkpoints) if args.checkpoints else None
    if checkpoints:
        start = checkpoints.restore_or_initialize(policy=policy, baseline=baseline)
        steps = start.step
        if start.restored:
            print(f"Resumed at step {steps}.")
        else:
            print("No checkpoint yet: starting afresh.")
    optimizer = trpo_optimizer(policy, args.max_kl, comm, args.backend)

    with rl.Log(args.steps, args.logdir, quiet=rank > 0) as log:
        while steps < args.steps:
            # Seeds follow from the step, so a resumed run sees what an unbroken one would.
            seed = int(np.random.default_rng([args.seed, rank, steps]).integers(2**31))
            policy.reseed(seed)
            paths = rl.collect(envs, policy, args.batch // ranks, seed=seed)
            rl.add_advantages(paths, baseline, args.discount, gae_lambda=0.95)
            batch = rl.pad_paths(paths) if policy.recurrent else rl.concat_paths(paths)
            result = optimizer.optimize(batch)
            baseline.fit(paths)

            observations = np.concatenate([path["observations"] for path in paths])
            if policy.to_spec().get("normalize_observations"):
                policy.update_normalizer(observations, comm=comm)
            steps += comm.allreduce(len(observations)) if comm else len(observations)
            log(steps, mean_return=common.mean_return(paths), kl=result.constraint)
            if checkpoints and rank == 0:
                checkpoints.save(steps, policy=policy, baseline=baseline)

    if rank == 0:
        common.finish(policy, args)


if __name__ == "__main__":
    main()
