"""`update_statistics` and `initialize_from_data`, which set parameters from a batch."""

import numpy as np
import pytest
import tensorflow as tf

import netspec
from netspec import MLP, NetspecError
from netspec.policies import DeterministicMLPPolicy, GaussianGRUPolicy
from netspec.q_functions import ContinuousMLPQFunction
from tests.helpers import BOX, assert_close, assert_equal, normal
from tests.table import dense, graph


@pytest.mark.parametrize("wrap", [lambda f: f, tf.function], ids=["numpy", "traced"])
def test_batch_norm_matches_keras_and_moves_only_when_told(wrap):
    network = netspec.build(graph([2, 3], {"type": "batch_norm", "name": "n"}))
    x = 3 * normal(8, 2, 3) + 1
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


def test_policies_and_critics_update_statistics_and_skip_padding():
    x = normal(50, 3) + 4
    actions = normal(50, 2)
    policy = DeterministicMLPPolicy(BOX, bn=True)
    critic = ContinuousMLPQFunction(BOX, bn=True)
    policy.update_statistics(x)
    critic.update_statistics((x, actions))
    recurrent = GaussianGRUPolicy(BOX, feature_network=[{"type": "batch_norm", "name": "bn"}])
    valids = np.arange(10) < np.arange(1, 6)[:, None]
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


@pytest.mark.parametrize("kind", ["dense", "conv2d", "transposed_conv2d"])
def test_weight_normalization_and_initialization_from_data(kind):
    layer = dense(3) if kind == "dense" else {"type": kind, "num_filters": 3, "filter_size": 2}
    hidden = layer | {"weight_normalization": True}
    network = netspec.build(
        graph([5, 5, 2], hidden | {"name": "a"}, {"type": "nonlinearity"}, hidden | {"name": "b"}),
        seed=0,
    )
    x = 3 * normal(30, 5, 5, 2) + 1
    network.initialize_from_data(x, init_scale=0.5)
    for y in network.get_output(["a", "b"], x):
        assert_close(
            [y.reshape(-1, 3).mean(0), y.reshape(-1, 3).std(0)], [np.zeros(3), np.full(3, 0.5)]
        )
    p = network.get_param_dict()
    plain = netspec.build(graph([5, 5, 2], layer | {"name": "a"}))
    unit = -2 if "transposed" in kind else -1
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
