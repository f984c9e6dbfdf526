"""A trust-region step and its data, with no peer in sight, so that new processes can measure it too."""

from collections.abc import Callable

import numpy as np

from benchmarks.measure import ENV_SPEC
from netspec import ops
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy, Policy


def optimizer_for(policy: Policy, **options: object) -> ConjugateGradientOptimizer:
    def dist_info(params: ops.Array, batch: dict) -> dict:
        return policy.dist_info_sym(batch["observations"], params=params)

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        ratio = policy.distribution.likelihood_ratio_sym(
            batch["actions"], batch["agent_infos"], dist_info(params, batch)
        )
        return -ops.mean(ratio * batch["advantages"])

    optimizer = ConjugateGradientOptimizer(cg_iters=10, reg_coeff=0.1, **options)
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), 0.01))
    return optimizer


def step(*leading: int, width: int = 64, **options: object) -> Callable[[], None]:
    """One step from the same start at each call: of an MLP on `(samples,)`, or of a GRU on `(paths, time)`."""
    if len(leading) == 1:
        policy: Policy = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(width, width), seed=0)
    else:
        policy = GaussianGRUPolicy(ENV_SPEC, hidden_dim=width, state_include_action=False, seed=0)
    rng, start, optimizer = np.random.default_rng(0), policy.get_param_values(), optimizer_for(policy, **options)
    observations = rng.standard_normal((*leading, 17), np.float32)
    pieces = [policy.dist_info(part) for part in np.array_split(observations, 50)]
    infos = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    batch = {
        "observations": observations,
        "agent_infos": infos,
        "actions": policy.distribution.sample(infos, rng),
        "advantages": rng.standard_normal(leading, np.float32),
    }

    def run() -> None:
        policy.set_param_values(start)
        if not optimizer.optimize(batch).accepted:
            raise RuntimeError("the step was refused, so its time would mean nothing")

    return run
