"""An optimizer stops when it has stopped gaining, whatever the units of the loss."""

import numpy as np
import pytest

from netspec import MLP, ops
from netspec.optimizers import FirstOrderOptimizer, LbfgsOptimizer, PenaltyLbfgsOptimizer
from netspec.regressors import DeterministicMLPRegressor
from tests.helpers import assert_close, normal

GOAL = np.float32([1, -1])


def solved(optimizer, scale=1.0, offset=0.0, rows=1, constraint=None):
    """The vector, which starts at zero, and the result."""
    model = MLP(1, input_shape=1, hidden_sizes=[], output_W_init=0)

    def loss(params, batch):
        errors = np.float32([1, 10]) * ops.square(params - GOAL)
        return scale * (ops.sum(errors) + offset) * ops.mean(batch)

    optimizer.update_opt(loss, model, constraint)
    result = optimizer.optimize(np.ones(rows))
    return model.get_param_values(), result


@pytest.mark.parametrize(("scale", "offset"), [(1e-15, 0), (1e-5, 1), (1e6, 1), (1, 1e3)])
def test_adam_goes_on_to_the_minimum_and_stops_there(scale, offset):
    theta, result = solved(FirstOrderOptimizer(learning_rate=0.01), scale, offset)
    assert_close(theta, GOAL, 0.02)
    assert result.evaluations < 1000


@pytest.mark.parametrize("scale", [1e-9, 1e-25, 1e9])
def test_so_does_lbfgs(scale):
    assert_close(solved(LbfgsOptimizer(), scale)[0], GOAL, 1e-4)


def test_a_penalty_finds_the_edge_for_a_tiny_loss():
    ball = (lambda params, _: ops.sum(params * params), 0.04)
    assert 0.01 < solved(PenaltyLbfgsOptimizer(), 1e-9, constraint=ball)[1].constraint <= 0.04


def warm_up(steps):
    return {
        "type": "PolynomialDecay",
        "initial_learning_rate": 0,
        "decay_steps": steps,
        "end_learning_rate": 0.04,
    }


@pytest.mark.parametrize(
    ("settings", "rows"),
    [
        ({"learning_rate": 0.04, "gradient_accumulation_steps": 3}, 1),
        ({"learning_rate": 0.04, "gradient_accumulation_steps": 5}, 2),
        ({"learning_rate": warm_up(10)}, 1),
    ],
)
def test_an_epoch_that_waits_is_no_end(settings, rows):
    optimizer = FirstOrderOptimizer(
        optimizer={"type": "SGD", **settings}, batch_size=1, tolerance=1e-3
    )
    theta, result = solved(optimizer, offset=1, rows=rows)
    assert_close(theta, GOAL, 0.1)
    assert result.evaluations < 500


def test_nor_are_first_steps_that_the_loss_cannot_show():
    optimizer = FirstOrderOptimizer(
        optimizer={"type": "SGD", "learning_rate": warm_up(10**9)}, max_epochs=9
    )
    assert solved(optimizer)[1].reason == "ran 9 epochs"


@pytest.mark.parametrize(
    ("optimizer", "scale"),
    [
        ({"type": "FirstOrderOptimizer", "batch_size": None, "learning_rate": 2e-5}, 3e-3),
        ("LbfgsOptimizer", 1e-5),
    ],
)
def test_a_regressor_converges_only_once_it_has_fitted_small_targets(optimizer, scale):
    xs = normal(50, 2)
    regressor = DeterministicMLPRegressor(
        2, 1, hidden_sizes=[], output_W_init=0, normalize_outputs=False, optimizer=optimizer
    )
    result = regressor.fit(xs, scale * (xs[:, 0] - xs[:, 1] + 0.01 * normal(50, seed=1)))
    assert result.converged
    assert result.r2[0] > 0.999


def test_it_also_converges_amid_the_noise_of_minibatches():
    xs = normal(64, 1)
    ys = xs + normal(64, 1, seed=1)
    optimizer = FirstOrderOptimizer(max_epochs=30, batch_size=16, learning_rate=0.05)
    regressor = DeterministicMLPRegressor(1, 1, hidden_sizes=[], optimizer=optimizer, seed=0)
    assert any(regressor.fit(xs, ys).converged for _ in range(6))


def test_a_first_fit_leaves_a_frozen_output_layer_alone():
    regressor = DeterministicMLPRegressor(
        1, 1, param_tags={"*/output/*": {"trainable": False}}, seed=0
    )
    before = regressor.get_param_dict()["network/output/W"]
    regressor.fit(normal(9), normal(9, seed=1))
    assert_close(regressor.get_param_dict()["network/output/W"], before, 0)
