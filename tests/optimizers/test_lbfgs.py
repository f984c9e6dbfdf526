"""`LbfgsOptimizer` and `PenaltyLbfgsOptimizer`."""

import pickle

import numpy as np
import pytest
import tensorflow as tf

from netspec.optimizers import LbfgsOptimizer, PenaltyLbfgsOptimizer
from tests.helpers import assert_close
from tests.optimizers.problems import BOUND, DATA, attach_line, line


def test_lbfgs_steps_back_from_a_nan():
    start = line().get_param_values()

    def loss(params, batch):
        moved = params - start
        return tf.reduce_sum(50 * moved - tf.math.log(moved + 0.1))

    optimizer = LbfgsOptimizer()
    model = attach_line(optimizer, loss)
    assert optimizer.optimize(None).accepted
    assert_close(model.get_param_values() - start, np.full(4, -0.08), 1e-3)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"initial_penalty": 1e4, "max_penalty_itr": 30},
        {"initial_penalty": 0.01, "max_penalty_itr": 1},
    ],
)
def test_the_penalty_finds_the_edge_and_is_remembered(options):
    optimizer = PenaltyLbfgsOptimizer(**options)
    attach_line(optimizer)
    result = optimizer.optimize(DATA)
    assert result.accepted
    assert BOUND / 4 < result.constraint <= BOUND
    assert pickle.loads(pickle.dumps(optimizer)).penalty == optimizer.penalty
    doublings = np.log2(optimizer.penalty / options.get("initial_penalty", 1))
    assert doublings.is_integer()
