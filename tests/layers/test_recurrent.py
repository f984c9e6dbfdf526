"""The cells, against Keras's."""

import numpy as np
import pytest
import tensorflow as tf

import netspec.layers as L
from netspec import GRUNetwork, NetspecError, Network
from tests.helpers import (
    assert_close,
    normal,
    randomize,
)


def own_params(network):
    """The parameters of a network's one cell, by their short names."""
    return {name.partition("/")[2]: value for name, value in network.get_param_dict().items()}


def test_lstm_matches_keras():
    network = randomize(Network(L.LSTMLayer(L.InputLayer((None, 3)), 4, forget_bias=0, name="c")))
    x = normal(2, 5, 3)
    p = own_params(network)
    keras = tf.keras.layers.LSTM(4, return_sequences=True)
    keras.build(x.shape)
    keras.set_weights([p["W_x"], p["W_h"], p["b"]])
    assert_close(
        network.predict(x), keras(x, initial_state=[tf.tile([p[k]], [2, 1]) for k in ("h0", "c0")])
    )


def test_gru_matches_keras():
    def in_keras_order(w):  # its first gate keeps the old state, so it is 1 - update
        reset, update, candidate = np.split(w, 3, -1)
        return np.concatenate([-update, reset, candidate], -1)

    network = randomize(Network(L.GRULayer(L.InputLayer((None, 3)), 4, name="c")))
    x = normal(2, 5, 3)
    p = own_params(network)
    keras = tf.keras.layers.GRU(4, return_sequences=True)
    keras.build(x.shape)
    keras.set_weights(
        [in_keras_order(w) for w in (p["W_x"], p["W_h"], np.stack([p["b"], 0 * p["b"]]))]
    )
    assert_close(network.predict(x), keras(x, initial_state=[tf.tile([p["h0"]], [2, 1])]))


def test_unroll_goes_on_from_its_state():
    network = randomize(GRUNetwork(2, input_shape=3, hidden_dims=[4, 3]))
    x = normal(2, 6, 3)
    first, state = network.unroll(x[:, :2])
    assert_close(np.concatenate([first, network.unroll(x[:, 2:], state)[0]], 1), network.predict(x))
    with pytest.raises(NetspecError, match=r"\[batch, time, ...\]"):
        network.predict(x[0])
