"""The cells, against those of Keras and PyTorch."""

import numpy as np
import pytest
import tensorflow as tf
import torch

from netspec import GRUNetwork, NetspecError
from tests.helpers import assert_close, normal, randomize
from tests.table import built


def own_params(network):
    """The parameters of a network's one cell, by their short names."""
    return {name.partition("/")[2]: value for name, value in network.get_param_dict().items()}


def test_lstm_matches_keras():
    network = built([3], {"type": "lstm", "num_units": 4, "forget_bias": 0})
    x = normal(2, 5, 3)
    p = own_params(network)
    keras = tf.keras.layers.LSTM(4, return_sequences=True)
    keras.build(x.shape)
    keras.set_weights([p["W_x"], p["W_h"], p["b"]])
    start = [tf.tile([p[key]], [2, 1]) for key in ("h0", "c0")]
    assert_close(network.predict(x), keras(x, initial_state=start))


def test_gru_matches_keras():
    def in_keras_order(w):  # its first gate keeps the old state, so it is 1 - update
        reset, update, candidate = np.split(w, 3, -1)
        return np.concatenate([-update, reset, candidate], -1)

    network = built([3], {"type": "gru", "num_units": 4})
    x = normal(2, 5, 3)
    p = own_params(network)
    keras = tf.keras.layers.GRU(4, return_sequences=True)
    keras.build(x.shape)
    biases = np.stack([p["b"], 0 * p["b"]])  # Keras has a second, on the hidden state
    keras.set_weights([in_keras_order(w) for w in (p["W_x"], p["W_h"], biases)])
    assert_close(network.predict(x), keras(x, initial_state=[tf.tile([p["h0"]], [2, 1])]))


def test_unroll_goes_on_from_its_state():
    network = randomize(GRUNetwork(2, input_shape=3, hidden_dims=[4, 3]))
    x = normal(2, 6, 3)
    first, state = network.unroll(x[:, :2])
    assert_close(np.concatenate([first, network.unroll(x[:, 2:], state)[0]], 1), network.predict(x))
    with pytest.raises(NetspecError, match=r"\[batch, time, ...\]"):
        network.predict(x[0])


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_layer_normalized_cell_ignores_the_scale_of_its_matrices(cell):
    network = built([3], {"type": cell, "name": "c", "num_units": 4, "layer_normalization": True})
    x = normal(2, 4, 3)
    before = network.predict(x)
    p = own_params(network)
    network.set_param_dict({"c/W_x": 9 * p["W_x"], "c/W_h": 5 * p["W_h"]}, strict=False)
    assert_close(network.predict(x), before, 2e-3)


@pytest.mark.parametrize("kind", ["gru", "gru_steps"])
def test_a_gru_with_the_second_bias_matches_pytorch(kind):
    def in_torch_order(w):  # its second gate keeps the old state, so it is 1 - update
        reset, update, candidate = np.split(w.T, 3)
        return torch.tensor(np.concatenate([reset, -update, candidate]))

    layer = {"type": kind, "num_units": 4, "hidden_bias": True}
    network = built([3] if kind == "gru" else [5, 3], layer)
    p = own_params(network)
    gru = torch.nn.GRU(3, 4, batch_first=True).requires_grad_(False)
    ours = [in_torch_order(p[name]) for name in ("W_x", "W_h", "b", "b_h")]
    gru.load_state_dict(dict(zip(gru.state_dict(), ours, strict=True)))
    x = normal(2, 5, 3)
    first = torch.tensor(p.get("h0", np.zeros(4, "f"))).repeat(1, 2, 1)
    assert_close(network.predict(x), gru(torch.tensor(x), first)[0].numpy())
