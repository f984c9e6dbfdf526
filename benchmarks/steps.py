"""A trust-region step, PPO's update and their data.

This imports no peer, so that a new process can measure them too.
"""

from collections.abc import Callable

import numpy as np

from benchmarks.measure import ENV_SPEC
from netspec import JointParameterized, ops
from netspec.optimizers import ConjugateGradientOptimizer, FirstOrderOptimizer, MeanKL
from netspec.policies import GaussianGRUPolicy, GaussianMLPPolicy, Policy
from netspec.regressors import DeterministicMLPRegressor


def optimizer_for(policy: Policy, **options: object) -> ConjugateGradientOptimizer:
    def dist_info(params: ops.Array, batch: dict) -> dict:
        return policy.dist_info_sym(batch["observations"], params=params)

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        old = batch["agent_infos"]
        new = dist_info(params, batch)
        ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], old, new)
        return -ops.mean(ratio * batch["advantages"])

    optimizer = ConjugateGradientOptimizer(cg_iters=10, reg_coeff=0.1, **options)
    optimizer.update_opt(loss, policy, (MeanKL(dist_info, policy.distribution), 0.01))
    return optimizer


def step(*leading: int, width: int = 64, **options: object) -> Callable[[], None]:
    """A function that takes one step, from the same start at each call.

    `leading` is `(samples,)` for an MLP, or `(paths, time)` for a GRU.
    """
    if len(leading) == 1:
        policy: Policy = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(width, width), seed=0)
    else:
        policy = GaussianGRUPolicy(ENV_SPEC, hidden_dim=width, state_include_action=False, seed=0)
    start = policy.get_param_values()
    optimizer = optimizer_for(policy, **options)
    batch = batch_for(policy, *leading)

    def run() -> None:
        policy.set_param_values(start)
        if not optimizer.optimize(batch).accepted:
            raise RuntimeError("the step was refused, so its time would mean nothing")

    return run


def batch_for(policy: Policy, *leading: int) -> dict:
    rng = np.random.default_rng(0)
    observations = rng.standard_normal((*leading, 17), np.float32)
    pieces = [policy.dist_info(part) for part in np.array_split(observations, 50)]
    infos = {key: np.concatenate([piece[key] for piece in pieces]) for key in pieces[0]}
    return {
        "observations": observations,
        "agent_infos": infos,
        "actions": policy.distribution.sample(infos, rng),
        "advantages": rng.standard_normal(leading, np.float32),
    }


def critic_for(seed: int = 0) -> DeterministicMLPRegressor:
    return DeterministicMLPRegressor(
        17, 1, hidden_sizes=(64, 64), normalize_inputs=False, normalize_outputs=False, seed=seed
    )


def ppo_optimizer(policy: Policy, critic: DeterministicMLPRegressor) -> FirstOrderOptimizer:
    """SB3's loss and settings: one Adam for both networks, and normalized minibatches."""
    joint = JointParameterized([policy, critic])

    def loss(params: ops.Array, batch: dict) -> ops.Array:
        of_policy, of_critic = joint.split(params)
        old = batch["agent_infos"]
        new = policy.dist_info_sym(batch["observations"], params=of_policy)
        ratio = policy.distribution.likelihood_ratio_sym(batch["actions"], old, new)
        centered = batch["advantages"] - ops.mean(batch["advantages"])
        advantages = centered / (ops.sqrt(ops.mean(ops.square(centered))) + 1e-8)
        surrogate = ops.minimum(ratio * advantages, ops.clip(ratio, 0.8, 1.2) * advantages)
        errors = critic.predict_sym(batch["observations"], of_critic)[:, 0] - batch["returns"]
        return -ops.mean(surrogate) + 0.5 * ops.mean(ops.square(errors))

    optimizer = FirstOrderOptimizer(
        learning_rate=3e-4, max_epochs=10, batch_size=64, tolerance=0, max_grad_norm=0.5, seed=0
    )
    optimizer.update_opt(loss, joint)
    return optimizer


def ppo_update() -> Callable[[], None]:
    policy = GaussianMLPPolicy(ENV_SPEC, hidden_sizes=(64, 64), seed=0)
    optimizer = ppo_optimizer(policy, critic_for())
    batch = batch_for(policy, 2048)
    batch["returns"] = batch["advantages"][::-1]

    def run() -> None:
        if not optimizer.optimize(batch).accepted:
            raise RuntimeError("the update was refused, so its time would mean nothing")

    return run
