import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import MLP, GRUNetwork, NetspecError, Network, SpecError
from tests.helpers import assert_close, assert_equal, normal, randomize


def input_layer(*shape, name=None):
    return L.InputLayer((None, *shape), name)


def test_lstm_matches_keras():
    network, x = (
        randomize(Network(L.LSTMLayer(input_layer(3), 4, forget_bias=0, name="c"))),
        normal(2, 5, 3),
    )
    p = {name[2:]: value for name, value in network.get_param_dict().items()}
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

    network, x = randomize(Network(L.GRULayer(input_layer(3), 4, name="c"))), normal(2, 5, 3)
    p = {name[2:]: value for name, value in network.get_param_dict().items()}
    keras = tf.keras.layers.GRU(4, return_sequences=True)
    keras.build(x.shape)
    keras.set_weights(
        [in_keras_order(w) for w in (p["W_x"], p["W_h"], np.stack([p["b"], 0 * p["b"]]))]
    )
    assert_close(network.predict(x), keras(x, initial_state=[tf.tile([p["h0"]], [2, 1])]))


def test_unroll_goes_on_from_its_state():
    network, x = randomize(GRUNetwork(2, input_shape=3, hidden_dims=[4, 3])), normal(2, 6, 3)
    first, state = network.unroll(x[:, :2])
    assert_close(np.concatenate([first, network.unroll(x[:, 2:], state)[0]], 1), network.predict(x))
    with pytest.raises(NetspecError, match=r"\[batch, time, ...\]"):
        network.predict(x[0])


def test_order_is_post_order_with_shared_layers_once_and_names_depend_on_the_graph_alone():
    for _ in range(2):
        x = input_layer(2)
        shared = L.DenseLayer(x, 2, b=None)
        a, b = L.DenseLayer(shared, 2, b=None, name="a"), L.DenseLayer(shared, 2, b=None)
        network = Network(outputs=[L.ConcatLayer([b, a]), a])
        assert list(network.get_param_dict()) == ["dense_0/W", "dense_1/W", "a/W"]
    p, data = network.get_param_dict(), normal(3, 2)
    assert_close(network.get_output(a, {shared: data}), data @ p["a/W"])
    assert list(network.predict({x: data})) == ["concat_0", "a"]


def test_a_layer_is_immutable_and_checked_when_made():
    x = input_layer(3, name="x")
    with pytest.raises(AttributeError, match="cannot be changed"):
        x.name = "y"
    with pytest.raises(
        SpecError,
        match=r"sum layer 's': expected equal shapes, found \(None, 3\) from 'x' and \(None, 2\)",
    ):
        L.ElemwiseSumLayer([x, L.DenseLayer(x, 2)], name="s")
    with pytest.raises(
        SpecError, match=r"W has shape \(3, 2\), but its initial value has shape \(2, 3\)"
    ):
        L.DenseLayer(x, 2, W=np.ones((2, 3)))
    with pytest.raises(SpecError, match="starts with null"):
        L.InputLayer((3,))


def test_bad_inputs_are_named():
    x, y = input_layer(3, name="x"), input_layer(2, name="y")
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
    W = MLP(300, input_shape=200, hidden_sizes=[], output_W_init=spec, seed=0).get_param_dict()[
        "output/W"
    ]
    assert W.mean() == pytest.approx(mean, abs=0.02 * std)
    assert W.std() == pytest.approx(std, rel=0.02)


def test_each_gate_starts_orthogonal():
    for W in np.split(
        GRUNetwork(1, input_shape=2, hidden_dim=5).get_param_dict()["gru/W_h"], 3, -1
    ):
        assert_close(W.T @ W, np.eye(5))
    wide = L.OrthogonalInitializer(2)((3, 7), np.random.default_rng(0))
    assert_close(wide @ wide.T, 4 * np.eye(3))


@netspec.register("gain")
class Gain(L.Layer):
    def __init__(self, incoming, start=1.0, **options):
        super().__init__(incoming, **options)
        self.add_param("g", (1, self.input_size), start)

    def forward(self, params, x):
        return x[:, :] * params["g"]


def test_a_user_s_layer_acts_from_yaml():
    policy = netspec.from_yaml(
        "{type: GaussianMLPPolicy, env_spec: Pendulum-v1, mean_network: [{type: gain, start: 2}, {type: slice, stop: 1}]}"
    )
    assert_equal(
        netspec.from_yaml(policy.to_yaml()).act([0.25, 0, 0], deterministic=True), np.array([0.5])
    )
