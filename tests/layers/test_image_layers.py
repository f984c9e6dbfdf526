"""Convolutions and pooling against `tf.nn`."""

import tensorflow as tf
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import netspec
from tests.helpers import assert_close, normal, randomize
from tests.table import graph

pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))
pads = st.sampled_from(["SAME", "VALID"])
image_shapes = st.tuples(st.integers(1, 8), st.integers(1, 8), st.integers(1, 3))


@settings(max_examples=200)
@given(
    st.sampled_from(["conv2d", "transposed_conv2d", "max_pool2d", "avg_pool2d"]),
    image_shapes,
    pairs,
    pairs,
    pads,
)
def test_image_layers_match_tf_nn(kind, shape, size, stride, pad):
    assume(
        pad == "SAME"
        or kind == "transposed_conv2d"
        or (shape[0] >= size[0] and shape[1] >= size[1])
    )
    options = (
        {"pool_size": size}
        if "pool" in kind
        else {"num_filters": 2, "filter_size": size, "b": None}
    )
    network = netspec.build(graph(shape, {"type": kind, "stride": stride, "pad": pad, **options}))
    x = normal(2, *shape)
    W = list(randomize(network).get_param_dict().values())
    strides = [1, *stride, 1]
    if kind == "transposed_conv2d":
        output_shape = tf.keras.layers.Conv2DTranspose(
            2, size, stride, pad.lower()
        ).compute_output_shape(x.shape)
        expected = tf.nn.conv2d_transpose(x, *W, output_shape, strides, pad)
    else:
        expected = getattr(tf.nn, kind)(x, *(W or [[1, *size, 1]]), strides, pad)
    assert network.output_layer.output_shape == (None, *expected.shape[1:])
    assert_close(
        [network.predict(x), network.predict_sym(x, network.get_param_values())], [expected] * 2
    )


def test_a_large_batch_is_convolved_in_pieces():
    network = netspec.build(
        graph([40, 40, 4], {"type": "conv2d", "num_filters": 2, "filter_size": 8})
    )
    x = normal(17, 40, 40, 4)
    assert_close(network.predict(x), network.predict_sym(x))
