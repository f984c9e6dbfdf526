"""The script that wrote `constraint.pkl`, under netspec 0.1.0 at format 2. It is a record: do not run it again."""

from pathlib import Path

import cloudpickle
import numpy as np

from netspec import EnvSpec, ops, policies
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL
from netspec.spaces import Box


def problem():
    spec = EnvSpec(Box(-1, 1, (3,)), Box(-1, 1, (2,)))
    policy = policies.GaussianMLPPolicy(spec, hidden_sizes=[2], seed=0)

    def dist_info(params, batch):
        return policy.dist_info_sym(batch, params=params)

    def loss(params, batch):
        return ops.mean(ops.square(dist_info(params, batch)["mean"] - 1))

    return policy, loss, MeanKL(dist_info, policy.distribution)


batch = np.random.default_rng(0).normal(size=(8, 3))
policy, loss, constraint = problem()
optimizer = ConjugateGradientOptimizer(reg_coeff=0.1)
optimizer.update_opt(loss, policy, (constraint, 0.01))
assert optimizer.optimize(batch).accepted
stored = (*problem(), batch, policy.get_param_values())
Path(__file__).with_name("constraint.pkl").write_bytes(cloudpickle.dumps(stored))
