"""A network of layer objects: its order, its names and its inputs."""

import pytest

import netspec.layers as L
from netspec import MLP, NetspecError, Network
from tests.helpers import assert_close, normal


def input_layer(*shape, name=None):
    return L.InputLayer((None, *shape), name)


def test_order_is_post_order_with_shared_layers_once_and_names_depend_on_the_graph_alone():
    for _ in range(2):
        x = input_layer(2)
        shared = L.DenseLayer(x, 2, b=None)
        a = L.DenseLayer(shared, 2, b=None, name="a")
        b = L.DenseLayer(shared, 2, b=None)
        network = Network(outputs=[L.ConcatLayer([b, a]), a])
        assert list(network.get_param_dict()) == ["dense_0/W", "dense_1/W", "a/W"]
    p = network.get_param_dict()
    data = normal(3, 2)
    assert_close(network.get_output(a, {shared: data}), data @ p["a/W"])
    assert list(network.predict({x: data})) == ["concat_0", "a"]


def test_bad_inputs_are_named():
    x = input_layer(3, name="x")
    y = input_layer(2, name="y")
    network = Network(L.ConcatLayer([x, y]))
    for inputs, message in [
        ({"x": normal(2, 3)}, "no value was given for the input 'y'"),
        ({"x": normal(2, 3), "y": normal(3, 2)}, "same leading axes"),
        (
            {"x": normal(2, 4), "y": normal(2, 2)},
            r"'x' with rows of shape \(3,\), found shape \(2, 4\)",
        ),
        ({"x": normal(2, 3), "yy": normal(2, 2)}, "did you mean 'y'"),
        (normal(2, 3), "pass a dict"),
    ]:
        for predict in (network.predict, network.predict_sym):
            with pytest.raises(NetspecError, match=message):
                predict(inputs)
    with pytest.raises(NetspecError, match="no input shape"):
        MLP(2).get_param_values()
