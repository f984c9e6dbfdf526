"""Single layers on inputs whose answer is known: by hand, from Keras, or by an invariance."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import NetspecError
from tests.helpers import assert_close, assert_equal, normal, randomize
from tests.table import graph


def test_layer_norm_matches_keras():
    network = randomize(netspec.build(graph([2, 3], {"type": "layer_norm"})))
    x = normal(4, 2, 3)
    keras = tf.keras.layers.LayerNormalization(epsilon=1e-5)
    keras.build(x.shape)
    keras.set_weights(list(network.get_param_dict().values())[::-1])
    assert_close(network.predict(x), keras(x))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_layer_normalized_cell_ignores_the_scale_of_its_matrices(cell):
    network = randomize(
        netspec.build(
            graph([3], {"type": cell, "name": "c", "num_units": 4, "layer_normalization": True})
        )
    )
    x = normal(2, 4, 3)
    before = network.predict(x)
    p = network.get_param_dict()
    network.set_param_dict({"c/W_x": 9 * p["c/W_x"], "c/W_h": 5 * p["c/W_h"]}, strict=False)
    assert_close(network.predict(x), before, 2e-3)


def test_spatial_softmax_finds_a_bright_spot():
    x = np.zeros((1, 3, 5, 2))
    x[0, 0, 4, 0] = x[0, 1, 1, 1] = 100
    assert_close(
        netspec.build(graph([3, 5, 2], {"type": "spatial_softmax"})).predict(x),
        np.array([[1, -1, -0.5, 0]]),
    )


def test_an_embedding_looks_up_and_checks_its_indices():
    network = netspec.build(graph([], {"type": "embedding", "input_size": 3, "output_size": 2}))
    assert_equal(network.predict([2, 0]), network.get_param_values().reshape(3, 2)[[2, 0]])
    for bad in (-1, 3, 0.5):
        with pytest.raises(NetspecError, match=f"from 0 to 2, found {bad}"):
            network.predict([bad])


def test_an_op_in_tensorflow_only_acts_and_is_held_to_its_shape():
    x = normal(2, 3)
    source = L.InputLayer((None, 3))
    layer = L.OpLayer(source, lambda x: tf.cumsum(x, axis=1)[:, 1:])
    assert layer.output_shape == (None, 2)
    assert_close(netspec.Network(layer).predict(x), x.cumsum(1)[:, 1:])
    with pytest.raises(
        NetspecError, match=r"declares the output_shape \(None, 5\), but gave shape \(2, 3\)"
    ):
        netspec.Network(L.OpLayer(source, tf.sin, output_shape=(None, 5))).predict(x)
