"""Dropout and batch norm under `training=True`."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec.optimizers import FirstOrderOptimizer
from netspec.regressors import DeterministicMLPRegressor
from tests.helpers import assert_close, assert_equal, normal
from tests.table import dense, graph


def test_dropout_is_off_by_default_and_a_pure_function_of_the_seed():
    layers = [{"type": "dropout", "p": 0.25, "incoming": "x", "name": name} for name in "ab"]
    network = netspec.build(graph([1000], *layers), outputs=["a", "b"])
    x = np.ones((20, 1000), np.float32)
    assert_equal([network.predict(x)["a"], network.predict_sym(x)["a"]], [x, x])
    traced = tf.function(lambda seed: network.predict_sym(x, training=True, seed=seed))
    first = network.predict_sym(x, training=True, seed=1)
    assert_equal(traced(tf.constant(1)), first)
    assert_close(np.unique(first["a"]), np.array([0, 4 / 3]))
    assert np.mean(first["a"]) == pytest.approx(1, abs=0.02)
    for other in (first["b"], traced(tf.constant(2))["a"], traced(None)["a"]):
        assert np.mean(other == first["a"]) == pytest.approx(0.25**2 + 0.75**2, abs=0.02)


def test_minibatch_training_uses_dropout_and_moves_the_statistics_repeatably():
    def fitted(p):
        network = [
            {"type": "batch_norm", "name": "bn"},
            dense(16, nonlinearity="tanh"),
            {"type": "dropout", "p": p},
            dense(1),
        ]
        optimizer = FirstOrderOptimizer(max_epochs=10, learning_rate=0.02)
        regressor = DeterministicMLPRegressor(
            3, 1, network=network, optimizer=optimizer, normalize_inputs=False, seed=0
        )
        regressor.fit(xs, xs[:, 0])
        return regressor

    xs = 5 * normal(256, 3) + 20
    regressor = fitted(0.1)
    assert_close(regressor.get_param_dict()["network/bn/mean"], xs.mean(0), 0.05)
    assert np.std(regressor.predict(xs)[:, 0] - xs[:, 0]) < 1
    assert_equal(regressor.get_param_values(), fitted(0.1).get_param_values())
    assert not np.allclose(regressor.get_param_values(), fitted(0).get_param_values())
