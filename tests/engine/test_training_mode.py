import numpy as np
import pytest
import tensorflow as tf

import netspec
import netspec.layers as L
from netspec import MLP, NetspecError
from netspec.optimizers import FirstOrderOptimizer
from netspec.policies import DeterministicMLPPolicy, GaussianGRUPolicy
from netspec.q_functions import ContinuousMLPQFunction
from netspec.regressors import DeterministicMLPRegressor
from tests.helpers import BOX, assert_close, assert_equal, normal, randomize
from tests.table import dense, graph


def test_dropout_is_off_by_default_and_a_pure_function_of_the_seed():
    layers = [{"type": "dropout", "p": 0.25, "incoming": "x", "name": name} for name in "ab"]
    network, x = (
        netspec.build(graph([1000], *layers), outputs=["a", "b"]),
        np.ones((20, 1000), np.float32),
    )
    assert_equal([network.predict(x)["a"], network.predict_sym(x)["a"]], [x, x])
    traced = tf.function(lambda seed: network.predict_sym(x, training=True, seed=seed))
    first = network.predict_sym(x, training=True, seed=1)
    assert_equal(traced(tf.constant(1)), first)
    assert_close(np.unique(first["a"]), np.array([0, 4 / 3]))
    assert np.mean(first["a"]) == pytest.approx(1, abs=0.02)
    for other in (first["b"], traced(tf.constant(2))["a"], traced(None)["a"]):
        assert np.mean(other == first["a"]) == pytest.approx(0.25**2 + 0.75**2, abs=0.02)


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["numpy", "traced"])
def test_batch_norm_matches_keras_and_moves_only_when_told(wrap):
    network, x = (
        netspec.build(graph([2, 3], {"type": "batch_norm", "name": "n"})),
        3 * normal(8, 2, 3) + 1,
    )
    p = {
        "n/gamma": normal(3),
        "n/beta": normal(3, seed=1),
        "n/mean": normal(3, seed=2),
        "n/variance": np.float32([1, 2, 3]),
    }
    network.set_param_dict(p)
    keras = tf.keras.layers.BatchNormalization(momentum=0.9)
    keras.build(x.shape)
    keras.set_weights(list(p.values()))
    assert_close(network.predict(x), keras(x))
    assert_close(network.predict_sym(x, training=True), keras(x, training=True))
    assert_equal(network.get_param_dict(), p)
    wrap(lambda: network.update_statistics(x))()
    assert_close(network.get_param_dict(), dict(zip(p, keras.get_weights(), strict=True)))


def test_layer_norm_matches_keras():
    network, x = randomize(netspec.build(graph([2, 3], {"type": "layer_norm"}))), normal(4, 2, 3)
    keras = tf.keras.layers.LayerNormalization(epsilon=1e-5)
    keras.build(x.shape)
    keras.set_weights(list(network.get_param_dict().values())[::-1])
    assert_close(network.predict(x), keras(x))


@pytest.mark.parametrize("cell", ["gru", "lstm"])
def test_a_layer_normalized_cell_ignores_the_scale_of_its_matrices(cell):
    network, x = (
        randomize(
            netspec.build(
                graph([3], {"type": cell, "name": "c", "num_units": 4, "layer_normalization": True})
            )
        ),
        normal(2, 4, 3),
    )
    before, p = network.predict(x), network.get_param_dict()
    network.set_param_dict({"c/W_x": 9 * p["c/W_x"], "c/W_h": 5 * p["c/W_h"]}, strict=False)
    assert_close(network.predict(x), before, 2e-3)


def test_policies_and_critics_update_statistics_and_skip_padding():
    x, actions = normal(50, 3) + 4, normal(50, 2)
    policy, critic = DeterministicMLPPolicy(BOX, bn=True), ContinuousMLPQFunction(BOX, bn=True)
    policy.update_statistics(x)
    critic.update_statistics((x, actions))
    recurrent, valids = (
        GaussianGRUPolicy(BOX, feature_network=[{"type": "batch_norm", "name": "bn"}]),
        np.arange(10) < np.arange(1, 6)[:, None],
    )
    recurrent.update_statistics(
        {
            "observations": x.reshape(5, 10, 3),
            "agent_infos": {"prev_action": actions.reshape(5, 10, 2)},
            "valids": valids,
        }
    )
    assert_close(
        [
            policy.get_param_dict()["prob_network/input_bn/mean"],
            critic.get_param_dict()["input_bn/mean"],
        ],
        [0.1 * x.mean(0)] * 2,
    )
    assert_close(
        recurrent.get_param_dict()["feature_network/bn/mean"], 0.1 * x[valids.ravel()].mean(0)
    )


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


@pytest.mark.parametrize("kind", ["dense", "conv2d", "transposed_conv2d"])
def test_weight_normalization_and_initialization_from_data(kind):
    layer = dense(3) if kind == "dense" else {"type": kind, "num_filters": 3, "filter_size": 2}
    hidden = layer | {"weight_normalization": True}
    network, x = (
        netspec.build(
            graph(
                [5, 5, 2], hidden | {"name": "a"}, {"type": "nonlinearity"}, hidden | {"name": "b"}
            ),
            seed=0,
        ),
        3 * normal(30, 5, 5, 2) + 1,
    )
    network.initialize_from_data(x, init_scale=0.5)
    for y in network.get_output(["a", "b"], x):
        assert_close(
            [y.reshape(-1, 3).mean(0), y.reshape(-1, 3).std(0)], [np.zeros(3), np.full(3, 0.5)]
        )
    p, plain, unit = (
        network.get_param_dict(),
        netspec.build(graph([5, 5, 2], layer | {"name": "a"})),
        -2 if "transposed" in kind else -1,
    )
    V = np.moveaxis(p["a/V"], unit, -1)
    plain.set_param_dict(
        {
            "a/W": np.moveaxis(p["a/g"] * V / np.linalg.norm(V.reshape(-1, 3), axis=0), -1, unit),
            "a/b": p["a/b"],
        }
    )
    assert_close(plain.predict(x), network.get_output("a", x))
    with pytest.raises(NetspecError, match="no layer with weight_normalization"):
        MLP(1, input_shape=3).initialize_from_data(normal(4, 3))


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
    x, source = normal(2, 3), L.InputLayer((None, 3))
    layer = L.OpLayer(source, lambda x: tf.cumsum(x, axis=1)[:, 1:])
    assert layer.output_shape == (None, 2)
    assert_close(netspec.Network(layer).predict(x), x.cumsum(1)[:, 1:])
    with pytest.raises(
        NetspecError, match=r"declares the output_shape \(None, 5\), but gave shape \(2, 3\)"
    ):
        netspec.Network(L.OpLayer(source, tf.sin, output_shape=(None, 5))).predict(x)
