"""What each initializer draws."""

import numpy as np
import pytest
import tensorflow as tf

import netspec.layers as L
from netspec import MLP, GRUNetwork
from tests.helpers import assert_close


@pytest.mark.parametrize(
    ("spec", "mean", "std"),
    [
        ("xavier", 0, np.sqrt(2 / 500)),
        ({"type": "he", "gain": 2}, 0, 2 * np.sqrt(2 / 200)),
        ({"type": "normal", "mean": 1, "std": 2}, 1, 2),
        ({"type": "uniform", "low": 1, "high": 4}, 2.5, 3 / np.sqrt(12)),
        ({"type": "constant", "value": 3}, 3, 0),
        (tf.keras.initializers.RandomNormal(stddev=2, seed=0), 0, 2),
    ],
)
def test_initializer_moments(spec, mean, std):
    network = MLP(300, input_shape=200, hidden_sizes=[], output_W_init=spec, seed=0)
    W = network.get_param_dict()["output/W"]
    assert W.mean() == pytest.approx(mean, abs=0.02 * std)
    assert W.std() == pytest.approx(std, rel=0.02)


def test_each_gate_starts_orthogonal():
    W_h = GRUNetwork(1, input_shape=2, hidden_dim=5).get_param_dict()["gru/W_h"]
    for W in np.split(W_h, 3, -1):
        assert_close(W.T @ W, np.eye(5))
    wide = L.OrthogonalInitializer(2)((3, 7), np.random.default_rng(0))
    assert_close(wide @ wide.T, 4 * np.eye(3))
