"""Small problems that the optimizers' tests share."""

import numpy as np

from netspec import MLP, ops
from netspec.optimizers import ConjugateGradientOptimizer, MeanKL, PenaltyLbfgsOptimizer
from tests.helpers import normal, surrogate

DATA = {"x": normal(40, 3), "y": normal(40, 1, seed=1)}
LEAST_SQUARES = np.linalg.lstsq(np.c_[DATA["x"], np.ones(40)], DATA["y"][:, 0], None)[0]
BOUND = 0.04


def line():
    """A linear model of `DATA`: three weights and a bias."""
    return MLP(1, input_shape=3, hidden_sizes=[], seed=0)


def squared_error_of(model):
    def loss(params, batch):
        return ops.mean(ops.square(model.predict_sym(batch["x"], params) - batch["y"]))

    return loss


def attach_line(optimizer, loss=None):
    """Gives the optimizer a new `line`, and returns that. Any constraint is a ball around the start."""
    model = line()
    start = model.get_param_values()
    constraint = None
    if isinstance(optimizer, PenaltyLbfgsOptimizer | ConjugateGradientOptimizer):
        constraint = (lambda params, _: ops.sum(ops.square(params - start)), BOUND)
    optimizer.update_opt(loss or squared_error_of(model), model, constraint)
    return model


def attach_trpo(optimizer, policy, loss=None, comm=None):
    """Gives the optimizer TRPO's problem, with a KL of at most 0.01, and returns the optimizer."""
    dist_info, surrogate_loss = surrogate(policy)
    constraint = (MeanKL(dist_info, policy.distribution), 0.01)
    optimizer.update_opt(loss or surrogate_loss, policy, constraint, comm=comm)
    return optimizer
