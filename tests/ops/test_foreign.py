"""Registered functions that NumPy cannot run."""

import warnings

import numpy as np
import pytest

import netspec
from netspec.policies import GaussianMLPPolicy
from tests.helpers import BOX, assert_close, normal


def test_a_function_that_needs_tensors_warns_once_and_is_not_tried_again():
    on_arrays = []

    @netspec.register
    def doubled_tensor(x):
        on_arrays.append(isinstance(x, np.ndarray))
        x.get_shape()
        return 2 * x

    policy = GaussianMLPPolicy(BOX, hidden_nonlinearity=doubled_tensor, seed=0)
    twin, x = policy.clone(hidden_nonlinearity=None), normal(3)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        actions = [
            model.get_action(x, deterministic=True)[0] for model in (policy, policy, policy.clone())
        ]
    assert_close(actions, [4 * twin.get_action(x, deterministic=True)[0]] * 3)
    (message,) = [str(warning.message) for warning in caught if warning.category is UserWarning]
    assert (
        "'doubled_tensor' fails on NumPy arrays (AttributeError: 'numpy.ndarray' object has no"
        in message
    )
    assert sum(on_arrays) == 1


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_function_that_fails_on_both_sides_raises_its_error_and_stays_in_numpy():
    on_arrays = []

    @netspec.register
    def only_positive(x):
        on_arrays.append(isinstance(x, np.ndarray))
        if np.min(x) < 0:
            raise ArithmeticError("a negative input")
        return x

    network = netspec.MLP(
        1, input_shape=1, hidden_sizes=[], output_W_init=1, output_nonlinearity=only_positive
    )
    with pytest.raises(ArithmeticError, match="a negative input"):
        network.predict([[-1]])
    assert (network.predict([[2]]).tolist(), on_arrays) == ([[2]], [True, False, True])
