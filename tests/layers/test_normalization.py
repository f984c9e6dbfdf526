"""Layer norm, against Keras's. `tests/engine` has the tests of batch norm's training mode."""

import tensorflow as tf

from tests.helpers import assert_close, normal
from tests.table import built


def test_layer_norm_matches_keras():
    network = built([2, 3], {"type": "layer_norm"})
    x = normal(4, 2, 3)
    keras = tf.keras.layers.LayerNormalization(epsilon=1e-5)
    keras.build(x.shape)
    keras.set_weights(list(network.get_param_dict().values())[::-1])
    assert_close(network.predict(x), keras(x))
