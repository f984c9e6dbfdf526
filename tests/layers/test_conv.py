"""Convolution and pooling, against `tf.nn` and PyTorch."""

import numpy as np
import pytest
import tensorflow as tf
import torch
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import netspec
from tests.helpers import assert_close, normal
from tests.table import built, graph

pairs = st.tuples(st.integers(1, 4), st.integers(1, 4))
image_shapes = st.tuples(st.integers(1, 8), st.integers(1, 8), st.integers(1, 3))
kinds = st.sampled_from(["conv2d", "transposed_conv2d", "max_pool2d", "avg_pool2d"])


@settings(max_examples=200)
@given(kinds, image_shapes, pairs, pairs, st.sampled_from(["SAME", "VALID"]))
def test_image_layers_match_tf_nn(kind, shape, size, stride, pad):
    window_fits = shape[0] >= size[0] and shape[1] >= size[1]
    assume(window_fits or pad == "SAME" or kind == "transposed_conv2d")
    layer = {"type": kind, "stride": stride, "pad": pad}
    x = normal(2, *shape)
    strides = [1, *stride, 1]
    if "pool" in kind:
        network = built(shape, layer | {"pool_size": size})
        expected = getattr(tf.nn, kind)(x, [1, *size, 1], strides, pad)
    else:
        network = built(shape, layer | {"num_filters": 2, "filter_size": size, "b": None})
        [W] = network.get_param_dict().values()
        if kind == "conv2d":
            expected = tf.nn.conv2d(x, W, strides, pad)
        else:
            keras = tf.keras.layers.Conv2DTranspose(2, size, stride, pad.lower())
            output_shape = keras.compute_output_shape(x.shape)
            expected = tf.nn.conv2d_transpose(x, W, output_shape, strides, pad)
    assert network.output_layer.output_shape == (None, *expected.shape[1:])
    assert_close(network.predict(x), expected)
    assert_close(network.predict_sym(x, network.get_param_values()), expected)


def test_a_large_batch_is_convolved_in_pieces():
    network = netspec.build(
        graph([40, 40, 4], {"type": "conv2d", "num_filters": 2, "filter_size": 8})
    )
    x = normal(17, 40, 40, 4)
    assert_close(network.predict(x), network.predict_sym(x))


@pytest.mark.parametrize(("stride", "pad"), [(1, "same"), (1, "valid"), (2, "valid")])
def test_conv1d_equals_pytorch(stride, pad):
    network = built(
        [7, 2], {"type": "conv1d", "num_filters": 4, "filter_size": 3, "stride": stride, "pad": pad}
    )
    (W, b) = network.get_param_dict().values()
    x = normal(3, 7, 2)
    expected = torch.conv1d(torch.tensor(x).mT, torch.tensor(W.T), torch.tensor(b), stride, pad)
    assert_close(network.predict(x), expected.mT.numpy())


def test_spatial_softmax_finds_a_bright_spot():
    x = np.zeros((1, 3, 5, 2))
    x[0, 0, 4, 0] = x[0, 1, 1, 1] = 100
    network = built([3, 5, 2], {"type": "spatial_softmax"})
    assert_close(network.predict(x), np.array([[1, -1, -0.5, 0]]))


@pytest.mark.parametrize(
    ("pad", "widths"), [(2, (2, 2, 2, 2)), ([1, [0, 3]], (0, 3, 1, 1)), ("same", (1, 2, 2, 2))]
)
def test_dilation_and_padding_equal_pytorch(pad, widths):
    options = {"num_filters": 4, "filter_size": [3, 2], "dilation": [2, 3], "pad": pad}
    network = built([7, 6, 2], {"type": "conv2d", **options})
    W, b = map(torch.tensor, network.get_param_dict().values())
    x = normal(3, 7, 6, 2)
    padded = torch.nn.functional.pad(torch.tensor(x).permute(0, 3, 1, 2), widths)
    expected = torch.conv2d(padded, W.permute(3, 2, 0, 1), b, dilation=(2, 3))
    assert_close(network.predict(x), expected.permute(0, 2, 3, 1).numpy())
    with pytest.raises(netspec.SpecError, match="for each of 2 axes"):
        built([7, 6, 2], {"type": "conv2d", **options, "pad": [1, 2, 3]})
