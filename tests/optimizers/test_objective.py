"""`FlatObjective`."""

import numpy as np
import pytest
import scipy.optimize

from netspec import FlatObjective, NetspecError
from tests.helpers import assert_close, assert_equal, normal, random_batch, surrogate
from tests.optimizers.problems import DATA, LEAST_SQUARES, line, squared_error_of
from tests.table import make


@pytest.mark.parametrize(
    ("method", "dtype"),
    [(None, np.float32), ("L-BFGS-B", np.float32), ("TNC", float), ("SLSQP", float)],
)
def test_scipy_minimizes_it(method, dtype):
    model = line()
    objective = FlatObjective(model, squared_error_of(model))
    theta = model.get_param_values(trainable=True).astype(dtype)
    found = scipy.optimize.minimize(
        objective.value_and_grad, theta, args=(DATA,), jac=True, method=method
    )
    assert_close(found.x, LEAST_SQUARES, 5e-3)
    assert_equal(model.get_param_values(), theta)


@pytest.mark.parametrize("name", ["gaussian_mlp", "categorical_gru", "gaussian_lstm"])
def test_its_derivatives_match_finite_differences(name):
    policy = make(name)
    _, loss = surrogate(policy)
    objective = FlatObjective(policy, loss)
    batch = random_batch(policy)
    theta = policy.get_param_values(trainable=True)
    v = normal(theta.size) / np.sqrt(theta.size)
    value_above, grad_above = objective.value_and_grad(theta + 3e-3 * v, batch)
    value_below, grad_below = objective.value_and_grad(theta - 3e-3 * v, batch)
    assert_close(objective.grad(theta, batch) @ v, (value_above - value_below) / 6e-3, 1e-3)
    assert_close(objective.hvp(theta, v, batch), (grad_above - grad_below) / 6e-3, 2e-3)


def test_it_gives_a_float_and_doubles():
    model = line()
    objective = FlatObjective(model, squared_error_of(model))
    assert type(objective.value(np.ones(4), DATA)) is float
    assert objective.grad(np.ones(4), DATA).dtype == np.float64


def test_the_whole_vector_is_no_theta():
    policy = make("gaussian_mlp")
    _, loss = surrogate(policy)
    params = policy.get_param_values()
    theta = policy.get_param_values(trainable=True)
    message = f"length {params.size}, expected a vector of length {theta.size}"
    with pytest.raises(NetspecError, match=message):
        FlatObjective(policy, loss).value(params, random_batch(policy))
